//! Judges one metric of a stored case, by the best evidence that both sides have.

use super::case_pair::log_ratios_by_example;
use super::verdict::LAST_LOOK_RISK;
use super::{Criteria, Judgement, Verdict, invocations};
use crate::protocol::Probes;
use crate::results::{Aspect, Case, MEMORY_RESOLUTION, Metric};
use crate::stats::difference::Difference;
use crate::stats::{difference, mean_and_sd, median};

/// How many times as much as a short probe a model may be slowed by other load.
const PROBE_LEVERAGE: f64 = 2.0;
/// A case's own runs may be worse than its ratio to the reference workload by this factor, without
/// the probes showing why: they come some seconds before the turns, and a shared machine changes.
const UNEXPLAINED_FACTOR: f64 = 1.25;

/// How often a verdict on stored results may get more runs, and another look.
pub const MOST_FURTHER_PASSES: usize = 4;
/// The risk of each look, at which all five together err no more often than one does at `LAST_LOOK_RISK` (Pocock, 1977).
const RISK_OF_EACH_LOOK: f64 = 0.0169;

/// A case, and the stored cases that it is judged against.
pub struct Sides<'a> {
    pub bases: &'a [&'a Case],
    pub new: &'a Case,
    pub criteria: &'a Criteria,
}

impl Sides<'_> {
    pub fn judge(&self, metric: Metric) -> Option<Judgement> {
        let by_baselines = || {
            let difference = invocations::by_baselines(metric, self.bases, self.new, self.risk())?;
            self.judgement(metric, self.baselines_level(metric)?, difference)
        };
        self.by_reference(metric).or_else(by_baselines).or_else(|| self.by_own_runs(metric))
    }

    fn risk(&self) -> f64 {
        if self.criteria.looks_again { RISK_OF_EACH_LOOK } else { LAST_LOOK_RISK }
    }

    /// On another device the machine's speed differs by nature, and that difference is what is asked about.
    pub fn is_across_devices(&self) -> bool {
        self.criteria.across.contains(&Aspect::Device)
    }

    /// For each baseline, how far the machine's own speed has moved since, where the probes tell.
    pub fn machine_changes(&self) -> impl Iterator<Item = Option<[f64; 2]>> {
        self.bases
            .iter()
            .map(|base| machine_change(base, self.new).filter(|_| !self.is_across_devices()))
    }

    /// The new side's value is what it would have been at the speed that the baselines' machine had.
    pub fn by_reference(&self, metric: Metric) -> Option<Judgement> {
        let difference = invocations::by_reference(metric, self.bases, self.new, self.risk());
        let difference = difference.filter(|_| !self.is_across_devices())?;
        let mut judgement = self.judgement(metric, self.baselines_level(metric)?, difference)?;
        let contradicts = |own: Judgement| {
            let beyond_ratio = metric.worsening(own.change.ln_1p() - difference.estimate);
            own.verdict == Verdict::Regression && beyond_ratio > UNEXPLAINED_FACTOR.ln()
        };
        if judgement.verdict != Verdict::Regression
            && self.by_own_runs(metric).is_some_and(contradicts)
        {
            judgement.verdict = Verdict::Inconclusive;
            judgement.is_contradicted = true;
        }
        Some(judgement)
    }

    /// The verdict from the cases' own runs. Its interval spans the intervals against each baseline.
    fn by_own_runs(&self, metric: Metric) -> Option<Judgement> {
        let each = self.bases.iter().zip(self.machine_changes()).filter_map(|(base, change)| {
            let samples = [base, self.new].map(|case| self.samples(metric, case));
            let difference = match log_ratios_by_example(metric, base, self.new) {
                _ if metric.is_memory() => return of_peaks(samples),
                // Examples differ far more from each other than from themselves.
                Some(log_ratios) => difference::paired(&log_ratios, self.risk()),
                None => difference::unpaired(&samples[0], &samples[1], self.risk()),
            };
            Some(allowing_for(change, metric, difference?))
        });
        let (estimates, intervals): (Vec<_>, Vec<_>) =
            each.map(|difference| (difference.estimate, difference.interval)).unzip();
        let interval = intervals
            .into_iter()
            .reduce(|a, b| a.zip(b).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])]))?;
        let estimate = median(&estimates)?;
        let (new_level, _) = difference::trimmed_log_mean(&self.samples(metric, self.new))?;
        self.judgement(metric, (new_level - estimate).exp(), Difference { estimate, interval })
    }

    fn samples(&self, metric: Metric, case: &Case) -> Vec<f64> {
        metric.samples_among(case, &[self.bases, &[self.new]].concat())
    }

    fn baselines_medians(&self, metric: Metric) -> Vec<f64> {
        self.bases.iter().filter_map(|base| median(&self.samples(metric, base))).collect()
    }

    /// The geometric mean of the baselines' medians.
    fn baselines_level(&self, metric: Metric) -> Option<f64> {
        let logs: Vec<f64> = self.baselines_medians(metric).into_iter().map(f64::ln).collect();
        (!logs.is_empty()).then(|| mean_and_sd(&logs).0.exp())
    }

    fn judgement(&self, metric: Metric, base: f64, difference: Difference) -> Option<Judgement> {
        let all = self.bases.iter().chain([&self.new]);
        let samples = all.map(|case| self.samples(metric, case).len()).min()?;
        let medians =
            [median(&self.baselines_medians(metric))?, median(&self.samples(metric, self.new))?];
        let judgement = Judgement::new(metric, base, difference, samples, self.criteria);
        // A peak is one figure, which needs no estimate.
        let [base, new] = if metric.is_memory() { medians } else { [base, judgement.new] };
        Some(Judgement { base, new, medians, ..judgement })
    }
}

/// The largest fall and the largest rise among the probes, as logarithms of new over base.
fn machine_change(base: &Case, new: &Case) -> Option<[f64; 2]> {
    let change = |probe: fn(Probes) -> f64| {
        let level = |case: &Case| {
            median(&case.samples(|run| run.probes.map(probe).filter(|rate| *rate > 0.0)))
        };
        Some((level(new)? / level(base)?).ln())
    };
    let memory = change(|probes| probes.memory_gbps)?;
    let arithmetic = change(|probes| probes.arithmetic_gops)?;
    Some([memory.min(arithmetic).min(0.0), memory.max(arithmetic).max(0.0)])
}

/// `new` over `base`, by the memory counters that both have.
pub fn memory_difference(metric: Metric, base: &Case, new: &Case) -> Option<Difference> {
    let samples = [base, new].map(|case| metric.samples_among(case, &[base, new]));
    of_peaks(samples)
}

fn of_peaks([base, new]: [Vec<f64>; 2]) -> Option<Difference> {
    let estimate = (new.first()? / base.first()?).ln();
    Some(Difference {
        estimate,
        interval: Some([estimate - MEMORY_RESOLUTION, estimate + MEMORY_RESOLUTION]),
    })
}

/// `difference`, widened by whatever the machine's own change could explain.
fn allowing_for(
    machine_change: Option<[f64; 2]>,
    metric: Metric,
    difference: Difference,
) -> Difference {
    let [slower, faster] =
        machine_change.unwrap_or_default().map(|change| PROBE_LEVERAGE * change.abs());
    if metric.more_is_better() {
        difference.widened(faster, slower)
    } else {
        difference.widened(slower, faster)
    }
}
