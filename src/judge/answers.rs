//! Two cases' answers to the same examples, held against each other one by one.

use super::Verdict;
use crate::results::{Case, Grade};
use crate::stats::shares;
use serde::Serialize;

/// The chance of calling a change real when the sides are equally good. A gate asks only whether it is worse.
const GATE_RISK: f64 = 0.05;
/// The risk for a ranking, in which either side may be found ahead.
const RANKING_RISK: f64 = GATE_RISK / 2.0;

/// How the answers changed from one case to another.
#[derive(Clone, Debug, Serialize)]
pub struct AnswerChanges {
    pub total: usize,
    pub base_passed: usize,
    pub new_passed: usize,
    /// The lines of the examples that were right, and no longer are.
    pub broke: Vec<usize>,
    /// The lines of the examples that were not right, and now are.
    pub mended: Vec<usize>,
}

/// The verdict on accuracy.
#[derive(Clone, Debug, Serialize)]
pub struct AnswerVerdict {
    pub verdict: Verdict,
    /// The share of the examples that may be lost.
    pub threshold: f64,
    /// The chance of so great a loss beyond the threshold between equally good sides, by McNemar's exact test.
    pub p_value: f64,
    #[serde(flatten)]
    pub changes: AnswerChanges,
}

impl AnswerChanges {
    /// `None` unless both have answered the same examples.
    pub fn between(base: &Case, new: &Case) -> Option<Self> {
        let (of_base, of_new) = base.accuracy.as_ref().zip(new.accuracy.as_ref())?;
        let are_same =
            base.workload.prompt.examples_sha256() == new.workload.prompt.examples_sha256();
        let lines = |was_right: bool| {
            let pairs = of_base.examples.iter().zip(&of_new.examples);
            let changed = pairs.filter(|(base, new)| {
                [base, new].map(|one| one.outcome == Grade::Right) == [was_right, !was_right]
            });
            changed.map(|(_, new)| new.line).collect()
        };
        (are_same && of_base.total == of_new.total).then(|| Self {
            total: of_new.total,
            base_passed: of_base.passed,
            new_passed: of_new.passed,
            broke: lines(true),
            mended: lines(false),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.broke.is_empty() && self.mended.is_empty()
    }

    /// Whether the examples show that the base is the more accurate.
    pub fn show_base_ahead(&self) -> bool {
        shares::chance_of_lead(self.broke.len(), self.mended.len()) <= RANKING_RISK
    }

    /// How many further examples would show that the base is ahead, if they went as these did. `None` unless the base has more right.
    pub fn examples_to_show_base_ahead(&self) -> Option<usize> {
        let growth =
            shares::growth_to_show_lead(self.broke.len(), self.mended.len(), RANKING_RISK)?;
        Some((self.total as f64 * (growth - 1.0)).ceil() as usize)
    }

    pub fn judge(self, threshold: f64) -> AnswerVerdict {
        // The small addition keeps 29% of 100 from being 28.
        let allowed = (threshold * self.total as f64 + 1e-9) as usize;
        let lost_beyond = self.broke.len().saturating_sub(allowed);
        let gained = self.mended.len();
        let p_value = shares::chance_of_lead(lost_beyond, gained);
        let verdict = if p_value <= GATE_RISK {
            Verdict::Regression
        } else if shares::chance_of_lead(gained, self.broke.len()) <= GATE_RISK {
            Verdict::Improvement
        } else if lost_beyond <= gained {
            Verdict::NoChange
        } else {
            Verdict::Inconclusive
        };
        AnswerVerdict { verdict, threshold, p_value, changes: self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::answered_case;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    fn changes(base: &[bool], new: &[bool]) -> AnswerChanges {
        let [base, new] = [base, new].map(|are_right| answered_case("m", are_right, 100.0));
        AnswerChanges::between(&base, &new).unwrap()
    }

    #[test]
    fn equally_good_models_raise_few_false_alarms() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(26);
        let mut trial = || {
            // They disagree on a fifth, each way as often.
            let example = |_| match random.random_range(0..10) {
                0 => (true, false),
                1 => (false, true),
                agreed => (agreed > 3, agreed > 3),
            };
            let (base, new): (Vec<bool>, Vec<bool>) = (0..100).map(example).unzip();
            let [forth, back] = [changes(&base, &new), changes(&new, &base)];
            (
                forth.show_base_ahead() || back.show_base_ahead(),
                forth.judge(0.0).verdict == Verdict::Regression,
            )
        };
        let (ranked, alarmed): (Vec<bool>, Vec<bool>) = (0..2000).map(|_| trial()).unzip();
        let counts = [ranked, alarmed].map(|all| all.into_iter().filter(|is_so| *is_so).count());
        println!("of 2000: {counts:?} told apart, and failed a gate");
        assert!(counts.iter().all(|count| (20..=100).contains(count)), "{counts:?}");
    }

    #[test]
    fn fifteen_lost_answers_are_always_caught_and_named() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(26);
        for right in 15..=100 {
            let base: Vec<bool> = (0..100).map(|place| place < right).collect();
            let mut lost: Vec<usize> = rand::seq::index::sample(&mut random, right, 15)
                .into_iter()
                .map(|place| place + 1)
                .collect();
            lost.sort_unstable();
            let new: Vec<bool> =
                (1..=100).map(|line| line <= right && !lost.contains(&line)).collect();
            let judged = changes(&base, &new).judge(0.0);
            assert_eq!((judged.verdict, judged.changes.broke), (Verdict::Regression, lost));
        }
    }

    #[test]
    fn the_threshold_is_the_loss_that_is_allowed() {
        let first = |count: usize| (0..100).map(|place| place < count).collect::<Vec<_>>();
        for (new, threshold, verdict) in [
            (80, 0.0, Verdict::NoChange),
            (76, 0.0, Verdict::Inconclusive),
            (75, 0.0, Verdict::Regression),
            (51, 0.29, Verdict::NoChange),
            (50, 0.29, Verdict::Inconclusive),
            (46, 0.29, Verdict::Regression),
            (85, 0.0, Verdict::Improvement),
        ] {
            assert_eq!(changes(&first(80), &first(new)).judge(threshold).verdict, verdict, "{new}");
        }
    }
}
