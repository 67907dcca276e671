//! Judges pairs of neighbouring runs as they come in.

use super::verdict::{LAST_LOOK_RISK, risk_per_judgement};
use super::{CaseVerdicts, Criteria, Judgement, Verdict};
use crate::results::{Case, Metric};
use crate::stats::difference::Difference;
use crate::stats::{difference, median};
use crate::support::units;
use std::collections::HashMap;

/// The evidence on one case. Each pair must come from workers of its own.
pub struct PairedSamples<'a> {
    criteria: &'a Criteria,
    risk: f64,
    fewest_pairs: usize,
    /// The baseline's and the new side's value in each pair.
    pairs: HashMap<Metric, Vec<[f64; 2]>>,
}

impl<'a> PairedSamples<'a> {
    pub fn new(criteria: &'a Criteria, cases_in_table: usize, fewest_pairs: usize) -> Self {
        Self {
            criteria,
            risk: risk_per_judgement(cases_in_table),
            fewest_pairs,
            pairs: Default::default(),
        }
    }

    /// Adds one pair of values, unless the metric is decided, so that its verdict stands.
    pub fn add(&mut self, metric: Metric, base: Option<f64>, new: Option<f64>) {
        if let Some((base, new)) =
            base.zip(new).filter(|(base, new)| base.min(*new) > 0.0 && !self.is_decided(metric))
        {
            self.pairs.entry(metric).or_default().push([base, new]);
        }
    }

    /// The verdict so far, which stays valid however often it is asked for.
    fn judgement(&self, metric: Metric) -> Option<Judgement> {
        self.judge_by(metric, |log_ratios| {
            difference::sequential_with_early_looks(log_ratios, self.risk)
        })
    }

    /// The verdict once no more pairs will come. One that is still open gets a last look, with the
    /// narrower interval that suits a fixed number of pairs.
    fn last_judgement(&self, metric: Metric) -> Option<Judgement> {
        let so_far = self.judgement(metric)?;
        let last_look =
            self.judge_by(metric, |log_ratios| difference::paired(log_ratios, LAST_LOOK_RISK))?;
        Some(if so_far.verdict == Verdict::Inconclusive && last_look.interval.is_some() {
            last_look
        } else {
            so_far
        })
    }

    fn judge_by(
        &self,
        metric: Metric,
        estimate: impl Fn(&[f64]) -> Option<Difference>,
    ) -> Option<Judgement> {
        let pairs = self.pairs.get(&metric)?;
        let ratios: Vec<f64> = pairs.iter().map(|[base, new]| new / base).collect();
        let difference = estimate(&ratios.iter().map(|ratio| ratio.ln()).collect::<Vec<_>>())?;
        let side = |side: usize| median(&pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>());
        Some(Judgement {
            ratios,
            medians: [side(0)?, side(1)?],
            ..Judgement::new(metric, side(0)?, difference, pairs.len(), self.criteria)
        })
    }

    fn is_decided(&self, metric: Metric) -> bool {
        self.judgement(metric).is_some_and(|judgement| {
            judgement.verdict != Verdict::Inconclusive && judgement.samples >= self.fewest_pairs
        })
    }

    /// Whether more pairs are wanted. A metric that the first pair did not give never comes.
    pub fn is_open(&self, metric: Metric) -> bool {
        self.pairs.is_empty() || (self.pairs.contains_key(&metric) && !self.is_decided(metric))
    }

    pub fn judgements(&self) -> Vec<Judgement> {
        Metric::JUDGED.into_iter().filter_map(|metric| self.judgement(metric)).collect()
    }

    pub fn verdicts(&self, base: &Case, new: &Case) -> CaseVerdicts {
        let judgements =
            Metric::JUDGED.into_iter().filter_map(|metric| self.last_judgement(metric));
        let mut verdicts = CaseVerdicts::judged(base, new, judgements.collect(), self.criteria);
        let more =
            |pairs| format!("raise --max-time for about {}", units::count(pairs, "more pair"));
        verdicts.advise(more);
        verdicts.note_unshared_footprint(&[base, new]);
        verdicts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus as Random;

    /// About what five minutes allow for the default model's short prompt.
    const MOST_PAIRS: usize = 200;

    /// Takes rates in ABBA order, with the new side's time multiplied by `1 + slowdown`.
    fn replay(
        mut rates: impl Iterator<Item = f64>,
        slowdown: f64,
        pairs: usize,
        criteria: &Criteria,
    ) -> Verdict {
        let mut samples = PairedSamples::new(criteria, 1, 0);
        for pair in 0..pairs {
            let [first, second] = [(); 2].map(|()| rates.next().unwrap());
            let (base, new) = if pair % 2 == 0 { (first, second) } else { (second, first) };
            samples.add(Metric::Decode, Some(base), Some(new / (1.0 + slowdown)));
            if !samples.is_open(Metric::Decode) {
                break;
            }
        }
        samples.last_judgement(Metric::Decode).unwrap().verdict
    }

    fn regressions(replays: usize, rates: &[f64], slowdown: f64, criteria: &Criteria) -> usize {
        let mut random = Random::seed_from_u64(1);
        let backwards: Vec<f64> = rates.iter().rev().copied().collect();
        let once = |_: &usize| {
            let series = if random.random() { rates } else { &backwards };
            let from_anywhere =
                series.iter().copied().cycle().skip(random.random_range(0..rates.len()));
            replay(from_anywhere, slowdown, MOST_PAIRS, criteria) == Verdict::Regression
        };
        (0..replays).filter(once).count()
    }

    fn recorded_rates() -> Vec<f64> {
        let noise: serde_json::Value =
            serde_json::from_str(include_str!("../../tests/data/decode-noise.json")).unwrap();
        serde_json::from_value(noise["tokens_per_s"].clone()).unwrap()
    }

    #[test]
    fn replay_of_recorded_noise_calls_only_changes_past_the_threshold() {
        for (fall, allowed) in [
            (0.0, 0..=2),
            (0.03, 0..=10),
            (0.04, 0..=50),
            (0.06, 300..=1000),
            (0.1, 990..=1000),
            (0.5, 1000..=1000),
        ] {
            let called = regressions(
                1000,
                &recorded_rates(),
                1.0 / (1.0 - fall) - 1.0,
                &Criteria::default(),
            );
            println!(
                "gate, recorded noise: a fall of {}% is called in {called} of 1000",
                100.0 * fall
            );
            assert!(allowed.contains(&called), "{fall}: {called}");
        }
    }

    #[test]
    fn replay_at_a_threshold_of_zero_finds_the_smallest_slowdown_that_shows() {
        let rates = recorded_rates();
        let criteria = Criteria { threshold: Some(0.0), ..Criteria::default() };
        let smallest = (1..=20)
            .map(|step| 0.0025 * f64::from(step))
            .find(|slowdown| regressions(100, &rates, *slowdown, &criteria) >= 90);
        println!(
            "gate, recorded noise: {:.2}% is told from zero nine times in ten",
            100.0 * smallest.expect("under 5%")
        );
    }

    #[test]
    fn a_machine_that_slows_each_run_hides_no_slowdown_and_fakes_none() {
        let verdict = |slowdown| {
            replay((0..).map(|run| 0.99f64.powi(run)), slowdown, 20, &Criteria::default())
        };
        assert_eq!([0.0, 0.15].map(verdict), [Verdict::NoChange, Verdict::Regression]);
    }
}
