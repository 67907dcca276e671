//! Two cases that do the same work, and how much their speeds differ.

use super::result_set::{Entry, ResultSet};
use crate::results::{Case, Metric};
use crate::stats::difference;
use crate::stats::difference::Difference;
use crate::support::lists::grouped;

/// The chance of missing the truth at each end of an interval, which makes it a 95% one.
const RISK: f64 = 0.025;
/// The standard normal value that leaves that chance.
const Z_95: f64 = 1.96;
/// How far one binary's speed moves between invocations on a shared machine, from `benches/stored_trials.py`.
const INVOCATION_SD: f64 = 0.16;
/// The fewest runs that rank cases of different invocations. Fewer can all fall in one busy spell.
const FEWEST_RUNS_APART: usize = 6;

#[derive(Clone, Copy)]
pub struct CasePair<'a> {
    pub first: &'a Entry<'a>,
    pub other: &'a Entry<'a>,
}

/// Pairs each ranked case with the first case of its file that has the same model and work.
pub fn of<'a>(set: &'a ResultSet<'a>) -> Vec<CasePair<'a>> {
    let groups = grouped(set.ranked(), |entry| (entry.file, entry.case.model.label(), entry.work));
    groups
        .iter()
        .flat_map(|(_, same)| same[1..].iter().map(|other| CasePair { first: same[0], other }))
        .collect()
}

/// The values whose median is a case's typical speed. Of a sustained run's rates, the settled quarter.
pub fn typical_samples(metric: Metric, case: &Case) -> Vec<f64> {
    let mut samples = metric.samples(case);
    if metric == Metric::Decode && case.sustained.is_some() {
        samples.drain(..samples.len() * 3 / 4);
    }
    samples
}

/// The logarithm of `other`'s figure over `first`'s, at each example where both have one.
/// `None` unless they ran the same set of examples or fresh prompts.
pub fn log_ratios_by_example(metric: Metric, first: &Case, other: &Case) -> Option<Vec<f64>> {
    let examples = first.workload.set_sha256()?;
    let figure = |run| metric.of_run(first.workload.kind, run).filter(|figure| *figure > 0.0);
    let pairs = first.runs.iter().zip(&other.runs);
    let log_ratios =
        pairs.filter_map(|(first, other)| Some((figure(other)? / figure(first)?).ln()));
    (other.workload.set_sha256() == Some(examples)).then(|| log_ratios.collect())
}

impl CasePair<'_> {
    pub fn is_of_one_invocation(self) -> bool {
        self.first.file == self.other.file
    }

    /// Whether their runs alternated.
    pub fn took_turns(self) -> bool {
        let group = self.first.case.turn_group;
        self.is_of_one_invocation() && group.is_some() && group == self.other.case.turn_group
    }

    /// The other's speed figure over the first's. `None` unless the two may be ranked against each other.
    pub fn difference(self, metric: Metric) -> Option<Difference> {
        let cases = [self.first.case, self.other.case];
        if self.first.work != self.other.work || !cases.iter().all(|case| case.is_rankable()) {
            return None;
        }
        if let Some(log_ratios) = log_ratios_by_example(metric, cases[0], cases[1]) {
            let drift = if self.took_turns() {
                0.0
            } else {
                Z_95 * INVOCATION_SD * std::f64::consts::SQRT_2
            };
            return Some(difference::paired(&log_ratios, RISK)?.widened(drift, drift));
        }
        let [first, other] = cases.map(|case| typical_samples(metric, case));
        if !self.is_of_one_invocation() {
            return between_invocations(&first, &other);
        }
        let log_ratios: Vec<f64> =
            first.iter().zip(&other).map(|(first, other)| (other / first).ln()).collect();
        let are_paired = self.took_turns() && first.len() == other.len();
        difference::paired(&log_ratios, RISK)
            .filter(|paired| are_paired && paired.interval.is_some())
            .or_else(|| difference::with_drift(&first, &other, INVOCATION_SD, RISK))
    }
}

/// Runs that agree with each other say nothing of the machine's speed at another time.
fn between_invocations(first: &[f64], other: &[f64]) -> Option<Difference> {
    let Difference { estimate, interval } = difference::with_drift(first, other, 0.0, RISK)?;
    let widened = |[_, high]: [f64; 2]| {
        let margin = (high - estimate).hypot(Z_95 * INVOCATION_SD * std::f64::consts::SQRT_2);
        [estimate - margin, estimate + margin]
    };
    let has_enough_runs = first.len().min(other.len()) >= FEWEST_RUNS_APART;
    Some(Difference { estimate, interval: interval.filter(|_| has_enough_runs).map(widened) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{measured_case, result_file};

    #[test]
    fn only_taking_turns_sees_through_drift() {
        let drifting = |speed: f64| {
            (0..10).map(|run| speed * (100.0 - 5.0 * f64::from(run))).collect::<Vec<_>>()
        };
        let difference = |turn_group| {
            let files = [result_file(vec![
                measured_case("m", "cpu", &drifting(1.0)),
                measured_case("n", "cpu", &[1.0]),
                Case { turn_group, ..measured_case("m", "metal", &drifting(1.1)) },
            ])];
            let set = ResultSet::of(&files);
            let [pair] = of(&set)[..] else { panic!("one pair") };
            pair.difference(Metric::Decode).unwrap()
        };
        let ends = difference(Some(0)).interval.unwrap();
        assert!(ends.iter().all(|end| (end.exp() - 1.1).abs() < 1e-9));
        assert!(!difference(Some(1)).excludes_zero());
    }
}
