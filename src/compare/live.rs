//! Judges pairs of neighbouring runs as they come in.

use super::{CaseVerdicts, Criteria, Judgement, Metric, Verdict, risk_per_judgement};
use crate::results::Case;
use crate::stats::{difference, median};

/// The evidence on one case. Each pair must come from workers of its own.
pub struct PairedSamples<'a> {
    criteria: &'a Criteria,
    risk: f64,
    fewest_pairs: usize,
    /// Base and new values, for each of [`Metric::JUDGED`].
    pairs: [Vec<[f64; 2]>; 3],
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

    /// A metric that is decided takes no more, so its verdict stands.
    pub fn add(&mut self, metric: Metric, base: Option<f64>, new: Option<f64>) {
        if let Some((base, new)) =
            base.zip(new).filter(|(base, new)| base.min(*new) > 0.0 && !self.is_decided(metric))
        {
            self.pairs[metric as usize].push([base, new]);
        }
    }

    fn judgement(&self, metric: Metric) -> Option<Judgement> {
        let pairs = &self.pairs[metric as usize];
        let ratios: Vec<f64> = pairs.iter().map(|[base, new]| new / base).collect();
        let difference = difference::sequential(
            &ratios.iter().map(|ratio| ratio.ln()).collect::<Vec<_>>(),
            self.risk,
        )?;
        let side = |side: usize| median(&pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>());
        Some(Judgement {
            ratios,
            ..Judgement::new(metric, [side(0)?, side(1)?], difference, pairs.len(), self.criteria)
        })
    }

    fn is_decided(&self, metric: Metric) -> bool {
        self.judgement(metric).is_some_and(|judgement| {
            judgement.verdict != Verdict::Inconclusive && judgement.samples >= self.fewest_pairs
        })
    }

    /// Whether more pairs are wanted. A metric that the first pair did not give never comes.
    pub fn is_open(&self, metric: Metric) -> bool {
        let has_begun = self.pairs.iter().any(|pairs| !pairs.is_empty());
        !has_begun || (!self.pairs[metric as usize].is_empty() && !self.is_decided(metric))
    }

    pub fn judgements(&self) -> Vec<Judgement> {
        Metric::JUDGED.into_iter().filter_map(|metric| self.judgement(metric)).collect()
    }

    pub fn verdicts(&self, base: &Case, new: &Case) -> CaseVerdicts {
        let mut verdicts = CaseVerdicts::judged(base, new, self.judgements(), self.criteria);
        verdicts.note_unshared_footprint(&[base, new]);
        if verdicts.metrics.iter().any(|judgement| judgement.verdict == Verdict::Inconclusive) {
            verdicts.notes.push("the time ran out before all was decided; raise --max-time or the threshold, or use a shorter prompt".to_owned());
        }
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
        samples.judgements()[0].verdict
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
    fn replay_of_recorded_noise_raises_few_false_alarms_and_catches_ten_percent() {
        let [false_alarms, caught] = [0.0, 0.1]
            .map(|slowdown| regressions(1000, &recorded_rates(), slowdown, &Criteria::default()));
        println!(
            "gate, recorded noise: {caught} of 1000 slowdowns caught, {false_alarms} false regressions"
        );
        assert!(false_alarms <= 10 && caught >= 950);
    }

    #[test]
    fn replay_at_a_threshold_of_zero_finds_the_smallest_slowdown_that_shows() {
        let (rates, criteria) =
            (recorded_rates(), Criteria { threshold: Some(0.0), ..Criteria::default() });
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
