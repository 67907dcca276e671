//! Compares stored cases by how much one binary's figures move from one invocation to the next.

use crate::results::{Case, Metric, RelativeSpeed};
use crate::stats::difference::{Difference, KnownSpread};
use crate::stats::{difference, median};

/// The spread of the ratio to the reference workload between invocations, beyond what its workers'
/// own scatter explains. `benches/stored_trials.py` measures it.
const TTFT_SD: f64 = 0.022;
const DECODE_SD: f64 = 0.016;
const MEASURED_INVOCATIONS: f64 = 20.0;
/// The fewest baselines whose own spread says enough about the noise.
const FEWEST_BASELINES: usize = 3;

/// The logarithm of an invocation's ratio to the reference workload, and its standard deviation.
pub struct Level {
    pub log: f64,
    pub sd: f64,
}

/// The level of each case, if all have the same version of the reference workload.
pub fn relative_levels(metric: Metric, cases: &[&Case]) -> Option<Vec<Level>> {
    let (value, between_sd): (fn(&RelativeSpeed) -> Option<f64>, _) = match metric {
        Metric::Ttft => (|worker| Some(worker.ttft), TTFT_SD),
        Metric::Decode => (|worker| worker.decode, DECODE_SD),
        _ => return None,
    };
    let version = cases.first()?.reference.as_ref()?.version;
    let level = |case: &&Case| {
        let reference = case.reference.as_ref().filter(|reference| reference.version == version)?;
        let values =
            reference.workers.iter().map(|worker| value(worker).filter(|value| *value > 0.0));
        let (log, standard_error) =
            difference::trimmed_log_mean(&values.collect::<Option<Vec<_>>>()?)?;
        Some(Level { log, sd: between_sd.hypot(standard_error?) })
    };
    cases.iter().map(level).collect()
}

/// The change in the ratio to the reference workload, against those of `bases` that have its version.
pub fn by_reference(metric: Metric, bases: &[&Case], new: &Case, risk: f64) -> Option<Difference> {
    let version = |case: &Case| case.reference.as_ref().map(|reference| reference.version);
    let alike = bases.iter().copied().filter(|base| version(base) == version(new));
    let levels = relative_levels(metric, &alike.chain([new]).collect::<Vec<_>>())?;
    let (new, earlier) = levels.split_last().filter(|(_, earlier)| !earlier.is_empty())?;
    // The new side's uncertainty counts in full, and the baselines' shrinks with their number.
    let count = earlier.len() as f64;
    let of_earlier: f64 = earlier.iter().map(|level| (level.sd / count).powi(2)).sum();
    let known = KnownSpread {
        sd: ((new.sd.powi(2) + of_earlier) / (1.0 + 1.0 / count)).sqrt(),
        degrees_of_freedom: MEASURED_INVOCATIONS - 1.0,
    };
    let logs: Vec<f64> = earlier.iter().map(|level| level.log).collect();
    Some(difference::between_invocations(&logs, new.log, known, risk))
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
