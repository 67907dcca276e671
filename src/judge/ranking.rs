//! The one rule for whether a case is ahead of another, level with it, or cannot be told from it.

use super::case_pair::{CasePair, typical_samples};
use super::result_set::Entry;
use crate::results::Metric;
use crate::stats::difference::Difference;
use crate::stats::sorted;

/// The logarithm of a ratio too small to matter. Cases whose whole interval lies within it are the same.
const NEGLIGIBLE: f64 = 0.03;
/// Runs of one invocation lie far apart if the nearest two differ by this factor.
const FAR_APART: f64 = 1.5;
/// The factor that is enough with six runs or more, or with three if the cases took turns.
const FAR_APART_IN_MANY: f64 = 1.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeadVerdict {
    /// The interval shows that it is ahead.
    Ahead,
    /// The interval is too wide to show it, but each of its runs is well ahead of each of the other's.
    AheadInEveryRun,
    /// It measured ahead, but timing the other engine through its server may have cost that much.
    WithinBias,
    Same,
    CannotTell,
}

/// How the better of two cases stands to the other.
pub struct Lead<'a> {
    pub better: &'a Entry<'a>,
    pub other: &'a Entry<'a>,
    /// The logarithm of how many times as good it is.
    pub by: Difference,
    /// The factor, from 1 up, that may come from timing the other engine through its server.
    pub allowance: f64,
    pub verdict: LeadVerdict,
}

impl<'a> Lead<'a> {
    /// `None` unless both have the metric, and may be ranked against each other.
    pub fn between(a: &'a Entry<'a>, b: &'a Entry<'a>, metric: Metric) -> Option<Self> {
        let pair = CasePair { first: a, other: b };
        let change = pair.difference(metric)?;
        let gain = if metric.more_is_better() { change } else { change.negated() };
        let (better, other, by) =
            if gain.estimate > 0.0 { (b, a, gain) } else { (a, b, gain.negated()) };
        let [a_runs, b_runs] = [a, b].map(|entry| sorted(&typical_samples(metric, entry.case)));
        let gap = (a_runs.first()? / b_runs.last()?).max(b_runs.first()? / a_runs.last()?);
        let lie_far_apart = |gap: f64| match a_runs.len().min(b_runs.len()) {
            _ if !pair.is_of_one_invocation() => false,
            6.. => gap >= FAR_APART_IN_MANY,
            3.. if pair.took_turns() => gap >= FAR_APART_IN_MANY,
            2.. => gap >= FAR_APART,
            _ => false,
        };
        // A cost that both sides bear leaves their order as it is.
        let handicap = metric.bias_factor(other.case) / metric.bias_factor(better.case);
        let allowance = handicap.max(1.0);
        let verdict = if by.interval.is_some_and(|[low, _]| low > allowance.ln()) {
            LeadVerdict::Ahead
        } else if lie_far_apart(gap / allowance) {
            LeadVerdict::AheadInEveryRun
        } else if allowance > 1.0 && (by.excludes_zero() || lie_far_apart(gap)) {
            LeadVerdict::WithinBias
        } else if by.interval.is_some_and(|ends| {
            ends.iter().all(|end| end.abs().max((end - handicap.ln()).abs()) < NEGLIGIBLE)
        }) {
            LeadVerdict::Same
        } else {
            LeadVerdict::CannotTell
        };
        Some(Self { better, other, by, allowance, verdict })
    }

    pub fn is_clear(&self) -> bool {
        matches!(self.verdict, LeadVerdict::Ahead | LeadVerdict::AheadInEveryRun)
    }
}

pub struct Ranking<'a> {
    /// The case with the best median.
    pub leader: &'a Entry<'a>,
    pub median: f64,
    /// The others that it is not clearly ahead of, best first.
    pub not_behind: Vec<(&'a Entry<'a>, LeadVerdict)>,
    /// Its lead over the best of the rest.
    pub lead: Option<Lead<'a>>,
}

/// The case that is ahead of all the others, if there are others and one is.
pub fn winner<'a>(entries: &[&'a Entry<'a>], metric: Metric) -> Option<&'a Entry<'a>> {
    let ranking = rank(entries, metric)?;
    (ranking.lead.is_some() && ranking.not_behind.is_empty()).then_some(ranking.leader)
}

/// The ranking of cases that do the same work. `None` if none has the metric.
pub fn rank<'a>(entries: &[&'a Entry<'a>], metric: Metric) -> Option<Ranking<'a>> {
    let mut medians: Vec<_> =
        entries.iter().filter_map(|entry| Some((metric.typical(entry.case)?, *entry))).collect();
    medians.sort_by(|a, b| metric.worsening(a.0).total_cmp(&metric.worsening(b.0)));
    let (&(median, leader), others) = medians.split_first()?;
    let mut ranking = Ranking { leader, median, not_behind: Vec::new(), lead: None };
    for (other, lead) in
        others.iter().filter_map(|(_, other)| Some((*other, Lead::between(leader, other, metric)?)))
    {
        match (lead.is_clear(), std::ptr::eq(lead.better, leader)) {
            (true, true) => _ = ranking.lead.get_or_insert(lead),
            // Neighbouring runs favour the other case, and the medians the leader.
            (true, false) => ranking.not_behind.push((other, LeadVerdict::CannotTell)),
            (false, _) => ranking.not_behind.push((other, lead.verdict)),
        }
    }
    Some(ranking)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::result_set::ResultSet;
    use crate::results::{Bias, Case, Sustained};
    use crate::testing::{measured_case, result_file, seeded};
    use crate::workload::Pool;
    use proptest::prelude::*;

    /// The better one's name and its verdict.
    fn verdict(a: &[f64], b: &[f64], took_turns: bool) -> (String, LeadVerdict) {
        let mut cases = vec![measured_case("a", "cpu", a), measured_case("b", "cpu", b)];
        cases[1].turn_group = Some(usize::from(!took_turns));
        let files = [result_file(cases)];
        let set = ResultSet::of(&files);
        let lead = Lead::between(&set.entries[0], &set.entries[1], Metric::Decode).unwrap();
        (lead.better.setup.clone(), lead.verdict)
    }

    #[test]
    fn the_same_is_not_the_same_as_cannot_tell() {
        let steady = [100.0, 100.5, 99.5, 100.2, 99.8, 100.1];
        assert_eq!(verdict(&steady, &[100.0; 6], true).1, LeadVerdict::Same);
        assert_eq!(
            verdict(&steady, &[80.0, 120.0, 90.0, 110.0, 100.0, 101.0], true).1,
            LeadVerdict::CannotTell
        );
        assert_eq!(verdict(&[100.0], &[110.0], true).1, LeadVerdict::CannotTell);
    }

    #[test]
    fn an_engine_does_not_lose_by_what_the_way_to_it_may_have_cost() {
        let verdict = |sides: [(f64, f64); 2]| {
            let cases = [("a", sides[0]), ("b", sides[1])].map(|(name, (rate, low_by))| {
                let mut case = measured_case(name, "cpu", &[rate; 6]);
                case.backend.bias = Some(Bias { decode_low_by: Some(low_by), ttft_high_by: None });
                case
            });
            let files = [result_file(cases.into())];
            let set = ResultSet::of(&files);
            Lead::between(&set.entries[0], &set.entries[1], Metric::Decode).unwrap().verdict
        };
        assert_eq!(verdict([(100.0, 0.0), (85.0, 0.2)]), LeadVerdict::WithinBias);
        assert_eq!(verdict([(85.0, 0.2), (100.0, 0.0)]), LeadVerdict::WithinBias);
        assert_eq!(verdict([(100.0, 0.0), (75.0, 0.2)]), LeadVerdict::Ahead);
        assert_eq!(verdict([(100.0, 0.2), (95.0, 0.0)]), LeadVerdict::Ahead);
        assert_eq!(verdict([(100.0, 0.2), (95.0, 0.19)]), LeadVerdict::Ahead);
        assert_eq!(verdict([(100.0, 0.0), (100.0, 0.2)]), LeadVerdict::CannotTell);
    }

    #[test]
    fn one_run_is_never_ahead() {
        assert_eq!(verdict(&[10.0], &[100.0], true).1, LeadVerdict::CannotTell);
        assert_eq!(verdict(&[10.0], &[100.0; 9], false).1, LeadVerdict::CannotTell);
    }

    #[test]
    fn separate_invocations_need_many_runs_and_a_wide_gap() {
        let is_clear = |factor: f64, runs: usize| {
            let files = [50.0, 50.0 * factor]
                .map(|rate| result_file(vec![measured_case("m", "cpu", &vec![rate; runs])]));
            let set = ResultSet::of(&files);
            Lead::between(&set.entries[0], &set.entries[1], Metric::Decode).unwrap().is_clear()
        };
        assert!(!is_clear(1.65, 3) && !is_clear(4.0, 5) && !is_clear(1.3, 30) && is_clear(2.0, 6));
    }

    #[test]
    fn pooled_conversations_are_ranked_by_the_median_that_tables_show() {
        // The rounds' medians are 20 and 50, and the median of all six runs is 45.
        let mut case = measured_case("m", "cpu", &[10.0, 20.0, 90.0, 40.0, 50.0, 60.0]);
        case.prompt.pool = Some(Pool { conversations: vec![1, 2, 3], available: 3, seed: None });
        let files = [result_file(vec![case])];
        let set = ResultSet::of(&files);
        let median = rank(&[&set.entries[0]], Metric::Decode).unwrap().median;
        assert!((median - 45.0).abs() < 1e-9, "{median}");
    }

    #[test]
    fn a_sustained_case_is_ranked_by_the_rate_at_which_it_settled() {
        let throttling = [[90.0; 9].as_slice(), &[20.0; 3]].concat();
        let cases = [("hot", throttling), ("cool", vec![50.0; 12])].map(|(name, rates)| {
            let sustained = Sustained {
                duration_s: 9.0,
                peak_tps: rates[0],
                settled_tps: rates[11],
                throttled_at_s: None,
            };
            Case { sustained: Some(sustained), ..measured_case(name, "cpu", &rates) }
        });
        let files = [result_file(cases.into())];
        let set = ResultSet::of(&files);
        let entries: Vec<_> = set.ranked().collect();
        assert_eq!(winner(&entries, Metric::Decode).unwrap().setup, "cool");
    }

    #[test]
    fn no_recorded_study_calls_runs_that_lie_far_apart_a_tie() {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/studies");
        let paths = ["phone-models", "engines"].map(|name| folder.join(format!("{name}.json")));
        let files = paths.map(|path| crate::results::read(&path).unwrap());
        let set = ResultSet::of(&files);
        let pairs = set.entries.iter().flat_map(|a| set.entries.iter().map(move |b| (a, b)));
        let rate = |entry: &Entry| entry.case.decode_tps.as_ref().unwrap().p50;
        let alike = pairs.filter(|(a, b)| a.file == b.file && a.work == b.work);
        let far_apart: Vec<_> = alike.filter(|(a, b)| rate(a) > 1.7 * rate(b)).collect();
        assert!(far_apart.len() > 10);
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
        fn runs_that_lie_far_apart_are_never_a_tie_in_either_order(slow in prop::collection::vec(5.0..20.0f64, 2..12), fast in prop::collection::vec(30.0..300.0f64, 2..12), took_turns: bool) {
            for (a, b, better) in [(&slow, &fast, "b"), (&fast, &slow, "a")] {
                let (name, verdict) = verdict(a, b, took_turns);
                prop_assert!(name == better && [LeadVerdict::Ahead, LeadVerdict::AheadInEveryRun].contains(&verdict));
            }
        }
    }
}
