//! Whether one case is ahead of another, level with it, or cannot be told from it.

use super::result_set::Entry;
use crate::results::Metric;
use crate::stats::difference::Difference;
use crate::stats::{median, sorted};

/// Cases whose whole interval lies within this logarithm of each other are the same for any purpose.
const NEGLIGIBLE: f64 = 0.03;
/// Runs lie far apart if the nearest two differ by this factor, given so many runs on each side.
const FAR_APART: [(usize, f64); 2] = [(3, 1.05), (1, 1.5)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// The interval shows it.
    Ahead,
    /// The interval is too wide to show it, but each of its runs is well ahead of each of the other's.
    AheadInEveryRun,
    Same,
    CannotTell,
}

/// How the better of two cases stands to the other.
pub struct Lead<'a> {
    pub better: &'a Entry<'a>,
    pub other: &'a Entry<'a>,
    /// The logarithm of how many times as good it is.
    pub by: Difference,
    pub standing: Standing,
}

impl<'a> Lead<'a> {
    /// `None` unless both have the metric.
    pub fn between(a: &'a Entry<'a>, b: &'a Entry<'a>, metric: Metric) -> Option<Self> {
        let change = a.difference(b, metric)?;
        let gain = if metric.more_is_better() { change } else { change.negated() };
        let (better, other, by) =
            if gain.estimate > 0.0 { (b, a, gain) } else { (a, b, gain.negated()) };
        let [a_runs, b_runs] = [a, b].map(|entry| sorted(&metric.samples(entry.case)));
        let gap = (a_runs.first()? / b_runs.last()?).max(b_runs.first()? / a_runs.last()?);
        let fewest_runs = a_runs.len().min(b_runs.len());
        let standing = if by.excludes_zero() {
            Standing::Ahead
        } else if FAR_APART.iter().any(|(runs, factor)| fewest_runs >= *runs && gap >= *factor) {
            Standing::AheadInEveryRun
        } else if by.interval.is_some_and(|ends| ends.iter().all(|end| end.abs() < NEGLIGIBLE)) {
            Standing::Same
        } else {
            Standing::CannotTell
        };
        Some(Self { better, other, by, standing })
    }

    pub fn is_clear(&self) -> bool {
        matches!(self.standing, Standing::Ahead | Standing::AheadInEveryRun)
    }
}

pub struct Ranking<'a> {
    /// The case with the best median.
    pub leader: &'a Entry<'a>,
    pub median: f64,
    /// The others that it is not clearly ahead of, best first.
    pub not_behind: Vec<(&'a Entry<'a>, Standing)>,
    /// Its lead over the best of the rest.
    pub lead: Option<Lead<'a>>,
}

/// `None` if no case has the metric.
pub fn rank<'a>(entries: &[&'a Entry<'a>], metric: Metric) -> Option<Ranking<'a>> {
    let mut medians: Vec<_> = entries
        .iter()
        .filter_map(|entry| Some((median(&metric.samples(entry.case))?, *entry)))
        .collect();
    medians.sort_by(|a, b| metric.worsening(a.0).total_cmp(&metric.worsening(b.0)));
    let (&(median, leader), others) = medians.split_first()?;
    let mut ranking = Ranking { leader, median, not_behind: Vec::new(), lead: None };
    for (other, lead) in
        others.iter().filter_map(|(_, other)| Some((*other, Lead::between(leader, other, metric)?)))
    {
        match (lead.is_clear(), std::ptr::eq(lead.better, leader)) {
            (true, true) => _ = ranking.lead.get_or_insert(lead),
            // Neighbouring runs favour the other case, and the medians the leader.
            (true, false) => ranking.not_behind.push((other, Standing::CannotTell)),
            (false, _) => ranking.not_behind.push((other, lead.standing)),
        }
    }
    Some(ranking)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::result_set::ResultSet;
    use crate::testing::{measured_case, result_file, seeded};
    use proptest::prelude::*;

    /// The better one's name and its standing.
    fn standing(a: &[f64], b: &[f64], took_turns: bool) -> (String, Standing) {
        let mut cases = vec![measured_case("a", "cpu", a), measured_case("b", "cpu", b)];
        cases[1].turn_group = Some(usize::from(!took_turns));
        let files = [result_file(cases)];
        let set = ResultSet::of(&files);
        let lead = Lead::between(&set.entries[0], &set.entries[1], Metric::Decode).unwrap();
        (lead.better.setup.clone(), lead.standing)
    }

    #[test]
    fn the_same_is_not_the_same_as_cannot_tell() {
        let steady = [100.0, 100.5, 99.5, 100.2, 99.8, 100.1];
        assert_eq!(standing(&steady, &[100.0; 6], true).1, Standing::Same);
        assert_eq!(
            standing(&steady, &[80.0, 120.0, 90.0, 110.0, 100.0, 101.0], true).1,
            Standing::CannotTell
        );
        assert_eq!(standing(&[100.0], &[110.0], true).1, Standing::CannotTell);
    }

    #[test]
    fn no_example_result_calls_runs_that_lie_far_apart_a_tie() {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("results");
        let paths = ["phone-models", "smollm2", "engines", "cpu-cuda"]
            .map(|name| folder.join(format!("{name}.json")));
        let files = paths.map(|path| crate::results::read(&path).unwrap());
        let set = ResultSet::of(&files);
        let pairs = set.entries.iter().flat_map(|a| set.entries.iter().map(move |b| (a, b)));
        let rate = |entry: &Entry| entry.case.decode_tps.as_ref().unwrap().p50;
        let far_apart: Vec<_> = pairs.filter(|(a, b)| rate(a) > 1.7 * rate(b)).collect();
        assert!(far_apart.len() > 100);
        for (a, b) in far_apart {
            assert!(
                Lead::between(a, b, Metric::Decode).unwrap().is_clear(),
                "{} and {}",
                a.series,
                b.series
            );
        }
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn runs_that_lie_far_apart_are_never_a_tie_in_either_order(slow in prop::collection::vec(5.0..20.0f64, 1..12), fast in prop::collection::vec(30.0..300.0f64, 1..12), took_turns: bool) {
            for (a, b, better) in [(&slow, &fast, "b"), (&fast, &slow, "a")] {
                let (name, standing) = standing(a, b, took_turns);
                prop_assert!(name == better && [Standing::Ahead, Standing::AheadInEveryRun].contains(&standing));
            }
        }
    }
}
