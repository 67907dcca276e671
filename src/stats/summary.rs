//! Describes one sample.

use hdrhistogram::Histogram;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

/// Exact statistics over runs. Percentiles interpolate linearly, as NumPy's do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    pub min: f64,
    pub p10: f64,
    pub p50: f64,
    pub p90: f64,
    pub max: f64,
    pub mean: f64,
    /// Sample standard deviation; null for one run.
    pub sd: Option<f64>,
    /// An interval that holds the true median with at least 95% confidence; null for fewer than six
    /// runs.
    pub median_interval: Option<[f64; 2]>,
}

impl Summary {
    /// The median's interval, or the extremes where there are too few runs for an interval. A
    /// single run has neither.
    pub fn interval_or_extremes(&self) -> Option<[f64; 2]> {
        self.median_interval.or(self.sd.map(|_| [self.min, self.max]))
    }

    pub fn of(values: &[f64]) -> Option<Self> {
        let sorted = sorted(values);
        let min = *sorted.first()?;
        let max = *sorted.last()?;
        let (mean, sd) = mean_and_sd(values);
        let [p10, p50, p90] = [0.1, 0.5, 0.9].map(|share| quantile(&sorted, share));
        Some(Self {
            min,
            p10,
            p50,
            p90,
            max,
            mean,
            sd,
            median_interval: median_interval(&sorted, 0.05),
        })
    }
}

pub fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

pub fn mean_and_sd(values: &[f64]) -> (f64, Option<f64>) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, (values.len() > 1).then(|| (squares / (count - 1.0)).sqrt()))
}

/// The quantile at `share`, from 0 to 1, of values that are sorted and not empty.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let rank = share * (sorted.len() - 1) as f64;
    let below = sorted[rank.floor() as usize];
    let above = sorted[rank.ceil() as usize];
    below + (above - below) * rank.fract()
}

pub fn median(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| quantile(&sorted(values), 0.5))
}

/// The narrowest pair of order statistics that misses the median with a chance of at most `risk`.
pub fn median_interval(sorted: &[f64], risk: f64) -> Option<[f64; 2]> {
    let below_median = Binomial::new(0.5, sorted.len() as u64).ok()?;
    let rank = (0..sorted.len() / 2)
        .take_while(|rank| below_median.cdf(*rank as u64) <= risk / 2.0)
        .last()?;
    Some([sorted[rank], sorted[sorted.len() - 1 - rank]])
}

/// Order statistics that hold the true p90 with about 95% confidence. With few values, the upper
/// end is just the largest value.
pub fn p90_interval(sorted: &[f64]) -> Option<[f64; 2]> {
    let below_p90 = Binomial::new(0.9, sorted.len() as u64).ok()?;
    let [low, high] = [0.025, 0.975].map(|chance| {
        (0..sorted.len()).take_while(|rank| below_p90.cdf(*rank as u64) < chance).count()
    });
    Some([*sorted.get(low.saturating_sub(1))?, sorted[high.min(sorted.len() - 1)]])
}

/// Percentiles of many short times, from a histogram with three significant digits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tails {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
}

impl Tails {
    pub fn of_ms(times_ms: impl Iterator<Item = f64>) -> Option<Self> {
        let mut nanoseconds = Histogram::<u64>::new(3).ok()?;
        for time_ms in times_ms {
            nanoseconds.record((time_ms * 1e6).round() as u64).ok()?;
        }
        let [p50, p90, p99] =
            [0.5, 0.9, 0.99].map(|share| nanoseconds.value_at_quantile(share) as f64 / 1e6);
        (!nanoseconds.is_empty()).then_some(Self { p50, p90, p99 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[test]
    fn ten_runs_give_numpys_percentiles_and_the_second_and_ninth_as_interval() {
        let summary = Summary::of(&[7., 1., 9., 3., 5., 10., 2., 8., 4., 6.]).unwrap();
        assert_eq!((summary.p50, summary.median_interval), (5.5, Some([2., 9.])));
        assert!((summary.p10 - 1.9).abs() < 1e-12 && (summary.p90 - 9.1).abs() < 1e-12);
    }

    #[test]
    fn large_values_keep_their_precision() {
        let summary =
            Summary::of(&[12140144300., 12308847400., 12225136900., 12154929400., 11909783400.])
                .unwrap();
        assert_eq!((summary.mean, summary.sd.unwrap().trunc()), (12147768280., 148894758.));
    }

    #[test]
    fn too_few_runs_give_null_and_not_zero() {
        assert_eq!(Summary::of(&[]), None);
        assert_eq!(Summary::of(&[1.]).unwrap().sd, None);
        assert_eq!(Summary::of(&[1., 2., 3., 4., 5.]).unwrap().median_interval, None);
        assert_eq!(Tails::of_ms(std::iter::empty()), None);
    }

    #[test]
    fn tails_are_within_the_histograms_precision() {
        let tails = Tails::of_ms((1..=100).map(f64::from)).unwrap();
        for (found, exact) in [(tails.p50, 50.), (tails.p90, 90.), (tails.p99, 99.)] {
            assert!((found / exact - 1.0).abs() < 0.001);
        }
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn percentiles_are_ordered(values in prop::collection::vec(1e-3..1e9f64, 6..40)) {
            let summary = Summary::of(&values).unwrap();
            let [low, high] = summary.median_interval.unwrap();
            prop_assert!([summary.min, summary.p10, summary.p50, summary.p90, summary.max].is_sorted());
            prop_assert!([summary.min, low, summary.p50, high, summary.max].is_sorted());
        }
    }
}
