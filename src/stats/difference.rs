//! How much two sides differ, with an interval.
//!
//! All of it works on logarithms, where a ratio is a difference and both directions weigh the same.
//! `risk` is the chance that the truth lies beyond one given end of the interval.

use super::summary::{mean_and_sd, median, median_interval, sorted};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The logarithm of a ratio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    pub estimate: f64,
    /// The confidence interval. `None` where there are too few runs.
    pub interval: Option<[f64; 2]>,
}

impl Difference {
    pub fn negated(self) -> Self {
        Self { estimate: -self.estimate, interval: self.interval.map(|[low, high]| [-high, -low]) }
    }

    pub fn widened(self, down: f64, up: f64) -> Self {
        Self { interval: self.interval.map(|[low, high]| [low - down, high + up]), ..self }
    }

    pub fn excludes_zero(self) -> bool {
        self.interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0)
    }
}

/// The median of paired log ratios, with the sign test's interval. The number of pairs must have
/// been fixed beforehand.
pub fn paired(log_ratios: &[f64], risk: f64) -> Option<Difference> {
    Some(Difference {
        estimate: median(log_ratios)?,
        interval: median_interval(&sorted(log_ratios), 2.0 * risk),
    })
}

/// The mean of paired log ratios, with Student's interval. Unlike the median, the mean counts a
/// large gain on a few pairs.
pub fn mean_of_pairs(log_ratios: &[f64], risk: f64) -> Option<Difference> {
    let (mean, sd) = mean_and_sd(log_ratios);
    let count = log_ratios.len() as f64;
    let margin = sd
        .zip(student_quantile(risk, count - 1.0))
        .map(|(sd, quantile)| quantile * sd / count.sqrt());
    let interval = margin.map(|margin| [mean - margin, mean + margin]);
    (!log_ratios.is_empty()).then_some(Difference { estimate: mean, interval })
}

/// The median of pairs, with a confidence sequence: an interval that holds however often one looks.
///
/// It is a sequential sign test. A value is ruled out once the e-value against its being the median
/// reaches `1 / risk`. By Ville's inequality, that ever happens to the true median with a chance of
/// at most `risk`, whatever the shape of the noise. See Robbins, "Statistical methods related to
/// the law of the iterated logarithm" (1970), for mixtures of likelihood ratios, and Waudby-Smith
/// and Ramdas, "Estimating means of bounded random variables by betting" (2024).
pub fn sequential(log_ratios: &[f64], risk: f64) -> Option<Difference> {
    let sorted = sorted(log_ratios);
    let count = log_ratios.len();
    let rank = (0..count / 2)
        .take_while(|against| mixture_e_value(count - against, *against) >= 1.0 / risk)
        .last();
    Some(Difference {
        estimate: median(log_ratios)?,
        interval: rank.map(|rank| [sorted[rank], sorted[count - 1 - rank]]),
    })
}

/// Like [`sequential`], but with an interval from the third pair on, where the sign test needs
/// about twelve pairs.
///
/// Until the sign test gives an interval, Student's interval is used, which assumes that the log
/// ratios are about normal. A quarter of `risk` is shared among those early looks, so only a large
/// and consistent change is decided there.
pub fn sequential_with_early_looks(log_ratios: &[f64], risk: f64) -> Option<Difference> {
    const EARLY_LOOKS: std::ops::RangeInclusive<usize> = 3..=14;
    /// A floor on the standard deviation, since a few pairs can agree more closely than this by
    /// chance.
    const SMALLEST_SD: f64 = 0.01;
    let by_signs = sequential(log_ratios, 0.75 * risk)?;
    let count = log_ratios.len();
    if by_signs.interval.is_some() || !EARLY_LOOKS.contains(&count) {
        return Some(by_signs);
    }
    let (mean, sd) = mean_and_sd(log_ratios);
    let quantile = student_quantile(0.25 * risk / EARLY_LOOKS.count() as f64, count as f64 - 1.0)?;
    let margin = quantile * sd?.max(SMALLEST_SD) / (count as f64).sqrt();
    Some(Difference { interval: Some([mean - margin, mean + margin]), ..by_signs })
}

/// The value that Student's t exceeds with a chance of `risk`.
fn student_quantile(risk: f64, degrees_of_freedom: f64) -> Option<f64> {
    Some(StudentsT::new(0.0, 1.0, degrees_of_freedom).ok()?.inverse_cdf(1.0 - risk))
}

/// The likelihood ratio against a fair coin, averaged over several chances that a pair lies above.
fn mixture_e_value(above: usize, below: usize) -> f64 {
    const ALTERNATIVES: [f64; 5] = [0.6, 0.7, 0.8, 0.9, 0.99];
    let likelihood_ratio = |probability: f64| {
        (above as f64 * (2.0 * probability).ln() + below as f64 * (2.0 - 2.0 * probability).ln())
            .exp()
    };
    ALTERNATIVES.map(likelihood_ratio).iter().sum::<f64>() / ALTERNATIVES.len() as f64
}

struct Trimmed {
    mean: f64,
    squared_error: f64,
    degrees_of_freedom: f64,
    /// The variance of the winsorized sample.
    variance: f64,
}

/// The trimmed statistics of the values' logarithms. A fifth is left out at each end, so that a few
/// disturbed runs do not decide.
fn trimmed(values: &[f64]) -> Option<Trimmed> {
    let sorted = sorted(&values.iter().map(|value| value.ln()).collect::<Vec<_>>());
    let cut = values.len() / 5;
    let kept = &sorted[cut..sorted.len() - cut];
    let lowest = *kept.first()?;
    let highest = *kept.last()?;
    let winsorized: Vec<f64> = sorted.iter().map(|value| value.clamp(lowest, highest)).collect();
    let variance = mean_and_sd(&winsorized).1.unwrap_or(f64::NAN).powi(2);
    let degrees_of_freedom = kept.len() as f64 - 1.0;
    let squared_error =
        variance * (values.len() - 1) as f64 / (kept.len() as f64 * degrees_of_freedom);
    Some(Trimmed { mean: mean_and_sd(kept).0, squared_error, degrees_of_freedom, variance })
}

/// The trimmed mean of positive values' logarithms, and its standard error if there are several
/// values.
pub fn trimmed_log_mean(values: &[f64]) -> Option<(f64, Option<f64>)> {
    let Trimmed { mean, squared_error, .. } = trimmed(values)?;
    Some((mean, Some(squared_error.sqrt()).filter(|error| error.is_finite())))
}

/// The ratio of `new` to `base` for independent runs. See Yuen, "The two-sample trimmed t for
/// unequal population variances" (1974).
fn independent(base: &Trimmed, new: &Trimmed, risk: f64) -> Difference {
    let estimate = new.mean - base.mean;
    let squared_error = base.squared_error + new.squared_error;
    let degrees_of_freedom = squared_error.powi(2)
        / (base.squared_error.powi(2) / base.degrees_of_freedom
            + new.squared_error.powi(2) / new.degrees_of_freedom);
    let margin = match StudentsT::new(0.0, 1.0, degrees_of_freedom) {
        _ if squared_error == 0.0 => Some(0.0),
        Ok(distribution) => Some(distribution.inverse_cdf(1.0 - risk) * squared_error.sqrt()),
        Err(_) => None,
    };
    Difference { estimate, interval: margin.map(|margin| [estimate - margin, estimate + margin]) }
}

/// The ratio of `new` to `base`, for positive values from runs that were not interleaved.
///
/// All runs of one invocation find the machine at about the same speed, so more runs do not average
/// that speed out. The interval therefore also allows each side's level to be off by the spread of
/// its runs.
pub fn unpaired(base: &[f64], new: &[f64], risk: f64) -> Option<Difference> {
    let base = trimmed(base)?;
    let new = trimmed(new)?;
    let between_run_sd = (base.variance + new.variance).sqrt();
    Some(independent(&base, &new, risk).widened(between_run_sd, between_run_sd))
}

/// Like [`unpaired`], for runs of one study. A side's level is assumed to drift as much as its runs
/// scatter, but by no more than `most_drift_sd`. That uncertainty is independent of the uncertainty
/// of the runs themselves.
pub fn with_drift(base: &[f64], new: &[f64], most_drift_sd: f64, risk: f64) -> Option<Difference> {
    let drifting = |values: &[f64]| {
        let side = trimmed(values)?;
        let drift = side.variance.min(most_drift_sd.powi(2));
        Some(Trimmed { squared_error: side.squared_error + drift, ..side })
    };
    Some(independent(&drifting(base)?, &drifting(new)?, risk))
}

/// The spread between invocations that is known beforehand, as the standard deviation of a logarithm.
#[derive(Clone, Copy)]
pub struct KnownSpread {
    pub sd: f64,
    /// The weight of this prior knowledge, as a number of invocations.
    pub degrees_of_freedom: f64,
}

/// One invocation's logarithm minus the mean of earlier invocations' logarithms, with a prediction
/// interval.
///
/// The spread is that of the earlier invocations, pooled with `known`.
pub fn between_invocations(earlier: &[f64], new: f64, known: KnownSpread, risk: f64) -> Difference {
    let (mean, sd) = mean_and_sd(earlier);
    let count = earlier.len() as f64;
    let degrees_of_freedom = known.degrees_of_freedom + count - 1.0;
    let squares =
        known.degrees_of_freedom * known.sd.powi(2) + (count - 1.0) * sd.unwrap_or(0.0).powi(2);
    let standard_error = (squares / degrees_of_freedom * (1.0 + 1.0 / count)).sqrt();
    let estimate = new - mean;
    let margin =
        student_quantile(risk, degrees_of_freedom).map(|quantile| quantile * standard_error);
    Difference { estimate, interval: margin.map(|margin| [estimate - margin, estimate + margin]) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use serde_json::Value;

    fn numbers(value: &Value) -> Vec<f64> {
        serde_json::from_value(value.clone()).unwrap()
    }

    /// tests/support/scipy_values.py writes the file.
    #[test]
    fn intervals_are_scipys() {
        let cases: Vec<Value> =
            serde_json::from_str(include_str!("../../tests/data/scipy-values.json")).unwrap();
        assert!(cases.len() >= 5);
        for case in cases {
            let base = numbers(&case["base"]);
            let new = numbers(&case["new"]);
            let close = |found: Option<[f64; 2]>, name: &str| match found {
                Some(found) => assert!(
                    found.iter().zip(numbers(&case[name])).all(|(a, b)| (a - b).abs() < 1e-6),
                    "{name}: {found:?} in {case}"
                ),
                None => assert!(case[name].is_null(), "{name} in {case}"),
            };
            close(
                independent(&trimmed(&base).unwrap(), &trimmed(&new).unwrap(), 0.01).interval,
                "yuen_98",
            );
            close(paired(&base, 0.025).unwrap().interval, "median_95");
            let summary = crate::stats::Summary::of(&base).unwrap();
            close(Some([summary.p10, summary.p90]), "p10_p90");
        }
    }

    /// Follows every path of fair coins exactly, looking after each of 300 pairs.
    #[test]
    fn repeated_looks_stay_within_the_risk() {
        let mut chances = vec![1.0];
        let mut ever_wrong = 0.0;
        for count in 1..=300 {
            chances = (0..=count)
                .map(|below| {
                    chances.get(below).unwrap_or(&0.0) / 2.0
                        + below.checked_sub(1).map_or(0.0, |fewer| chances[fewer] / 2.0)
                })
                .collect();
            let ranks: Vec<f64> = (0..count).map(|rank| rank as f64).collect();
            if let Some([low, _]) = sequential(&ranks, 0.01).unwrap().interval {
                ever_wrong += chances[..=low as usize].iter_mut().map(std::mem::take).sum::<f64>();
            }
        }
        assert!((0.002..=0.01).contains(&ever_wrong), "{ever_wrong}");
    }

    #[test]
    fn one_run_has_no_interval_and_identical_runs_a_point() {
        assert_eq!(unpaired(&[2.0], &[2.0, 3.0], 0.01).unwrap().interval, None);
        assert_eq!(unpaired(&[2.0; 3], &[2.0; 3], 0.01).unwrap().interval, Some([0.0; 2]));
        assert_eq!(unpaired(&[], &[1.0], 0.01), None);
    }

    proptest! {
        #![proptest_config(seeded(100))]
        #[test]
        fn swapping_the_sides_negates_the_difference(a in prop::collection::vec(1.0..9.0f64, 12..30), b in prop::collection::vec(1.0..9.0f64, 3..30)) {
            let negated: Vec<f64> = a.iter().map(|value| -value).collect();
            for (one, other) in [(unpaired(&a, &b, 0.01), unpaired(&b, &a, 0.01)), (sequential(&a, 0.01), sequential(&negated, 0.01))] {
                let one = one.unwrap();
                let other = other.unwrap().negated();
                let [low, high] = one.interval.unwrap();
                let theirs = other.interval.unwrap();
                prop_assert!(low <= one.estimate && one.estimate <= high);
                prop_assert!((one.estimate - other.estimate).abs() + (low - theirs[0]).abs() + (high - theirs[1]).abs() < 1e-9);
            }
        }
    }

    #[test]
    fn twice_as_slow_shows_after_four_pairs_and_a_tenth_does_not() {
        let lowest = |factor: f64, pairs: usize| {
            let ratios = [1.03, 0.98, 1.0, 0.96].map(|noise| (factor * noise).ln());
            sequential_with_early_looks(&ratios[..pairs], 0.003)
                .unwrap()
                .interval
                .map(|[low, _]| low.exp())
        };
        assert!(
            lowest(2.0, 2).is_none() && lowest(2.0, 4) > Some(1.05) && lowest(1.1, 4) < Some(1.0)
        );
    }
}
