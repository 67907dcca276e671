//! Compares stored cases by how much one binary's figures move from one invocation to the next.

use super::Metric;
use crate::results::{Case, RelativeSpeed};
use crate::stats::difference::{Difference, KnownSpread};
use crate::stats::{difference, mean_and_sd, median};

/// The spreads of the ratio to the reference workload, from `benches/stored_trials.py`.
const TTFT_SD: f64 = 0.079;
const DECODE_SD: f64 = 0.052;
const MEASURED_INVOCATIONS: f64 = 20.0;
/// With fewer, their own spread says too little.
const FEWEST_BASELINES: usize = 3;

/// The logarithm of each worker's speed relative to the reference workload.
fn relative_logs(metric: Metric, case: &Case) -> Option<Vec<f64>> {
    let value = |worker: &RelativeSpeed| match metric {
        Metric::Ttft => Some(worker.ttft),
        Metric::Decode => worker.decode,
        Metric::Prefill | Metric::PeakMemory | Metric::GpuMemory => None,
    };
    let workers = case.reference.as_ref()?.workers.iter();
    let logs: Vec<f64> = workers
        .map(|worker| value(worker).filter(|value| *value > 0.0).map(f64::ln))
        .collect::<Option<_>>()?;
    (!logs.is_empty()).then_some(logs)
}

/// The change in the ratio to the reference workload, if all cases have one of the same version.
pub fn by_reference(metric: Metric, bases: &[&Case], new: &Case, risk: f64) -> Option<Difference> {
    let version = |case: &Case| Some(case.reference.as_ref()?.version);
    let same_version =
        |base: &&Case| relative_logs(metric, base).filter(|_| version(base) == version(new));
    let (earlier, new_logs) =
        (bases.iter().map(same_version).collect::<Option<Vec<_>>>()?, relative_logs(metric, new)?);
    let measured_sd = if metric == Metric::Ttft { TTFT_SD } else { DECODE_SD };
    // Workers that disagree show a noisier machine than the one that was measured.
    let standard_error =
        |logs: &Vec<f64>| mean_and_sd(logs).1.unwrap_or(0.0) / (logs.len() as f64).sqrt();
    let seen: Vec<f64> =
        earlier.iter().chain([&new_logs]).map(|logs| standard_error(logs).powi(2)).collect();
    let known = KnownSpread {
        sd: measured_sd.max(mean_and_sd(&seen).0.sqrt()),
        degrees_of_freedom: MEASURED_INVOCATIONS - 1.0,
    };
    let levels: Vec<f64> = earlier.iter().map(|logs| mean_and_sd(logs).0).collect();
    Some(difference::between_invocations(&levels, mean_and_sd(&new_logs).0, known, risk))
}

/// The change in the median, if there are enough baselines to show their own spread.
pub fn by_baselines(metric: Metric, bases: &[&Case], new: &Case, risk: f64) -> Option<Difference> {
    let level = |case: &Case| median(&metric.samples(case)).map(f64::ln);
    let levels: Vec<f64> = bases.iter().filter_map(|base| level(base)).collect();
    // Baselines that happen to agree exactly do not make the next invocation certain.
    let known = KnownSpread { sd: 0.01, degrees_of_freedom: 0.5 };
    let is_enough = levels.len() >= FEWEST_BASELINES && !metric.is_memory();
    is_enough.then_some(difference::between_invocations(&levels, level(new)?, known, risk))
}
