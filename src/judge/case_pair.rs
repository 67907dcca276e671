//! Cases of one file that do the same work on different backends or settings.

use crate::judge::stored;
use crate::results::{Case, Metric, Status};
use crate::stats::difference;
use crate::stats::difference::Difference;
use crate::support::lists::grouped;

/// The chance of missing the truth at each end of an interval, which makes it a 95% one.
const RISK: f64 = 0.025;
/// How far one binary's speed moves between invocations on a shared machine, from `benches/stored_trials.py`.
const MOST_DRIFT_SD: f64 = 0.16;

#[derive(Clone, Copy)]
pub struct CasePair<'a> {
    pub first: &'a Case,
    pub other: &'a Case,
}

/// Each finished case against the first that has its model and prompt. Emulated ones take no part.
pub fn of(cases: &[Case]) -> Vec<CasePair<'_>> {
    let finished = cases
        .iter()
        .filter(|case| case.status == Status::Ok && case.visible.is_none() && !case.is_emulated());
    let groups = grouped(finished, |case| (case.model.label(), &case.workload));
    groups
        .iter()
        .flat_map(|(_, cases)| cases[1..].iter().map(|other| CasePair { first: cases[0], other }))
        .collect()
}

impl CasePair<'_> {
    /// Whether their runs alternated. It is meaningful only for cases of one file.
    pub fn took_turns(self) -> bool {
        self.first.turn_group.is_some() && self.first.turn_group == self.other.turn_group
    }

    /// The other's value over the first's: from neighbouring runs if they took turns.
    pub fn difference(self, metric: Metric) -> Option<Difference> {
        let (first, other) = (metric.samples(self.first), metric.samples(self.other));
        if !self.took_turns() || first.len() != other.len() || metric.is_memory() {
            return self.unpaired_difference(metric);
        }
        difference::paired(
            &first.iter().zip(other).map(|(first, other)| (other / first).ln()).collect::<Vec<_>>(),
            RISK,
        )
    }

    /// The same for runs that did not alternate, allowing for the machine's drift between them.
    pub fn unpaired_difference(self, metric: Metric) -> Option<Difference> {
        if metric.is_memory() {
            return stored::memory_difference(metric, self.first, self.other);
        }
        let [first, other] = [self.first, self.other].map(|case| metric.samples(case));
        difference::with_drift(&first, &other, MOST_DRIFT_SD, RISK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::measured_case;

    #[test]
    fn only_taking_turns_sees_through_drift() {
        let drifting = |speed: f64| {
            (0..10).map(|run| speed * (100.0 - 5.0 * f64::from(run))).collect::<Vec<_>>()
        };
        let mut cases = [
            measured_case("m", "cpu", &drifting(1.0)),
            measured_case("n", "cpu", &[1.0]),
            measured_case("m", "metal", &drifting(1.1)),
        ];
        let [pair] = of(&cases)[..] else { panic!("one pair") };
        assert!(
            pair.difference(Metric::Decode).unwrap().interval.unwrap().iter().all(|end| (end
                .exp()
                - 1.1)
                .abs()
                < 1e-9)
        );
        cases[2].turn_group = Some(1);
        assert!(!of(&cases)[0].difference(Metric::Decode).unwrap().excludes_zero());
    }
}
