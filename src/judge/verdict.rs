//! The verdict on one metric, from its interval and its threshold.

use super::Criteria;
use crate::results::Metric;
use crate::stats::difference::Difference;
use serde::Serialize;

/// While a gate may still add pairs: the chance of any wrong verdict in its whole table.
const FALSE_ALARM_RISK: f64 = 0.01;
/// With no more runs to come: the chance of missing the truth at each end of one interval.
pub(super) const LAST_LOOK_RISK: f64 = 0.05;
/// An undecided figure that is this many times as bad as the baseline's does not pass.
const ALARMING_FACTOR: f64 = 1.5;
/// An undecided figure that is worse by this many times its threshold does not pass either.
const ALARMING_THRESHOLDS: f64 = 2.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regression,
    Improvement,
    NoChange,
    Inconclusive,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Regression => "regression",
            Self::Improvement => "improvement",
            Self::NoChange => "no worse",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// One metric of one case. Changes are shares of the base, so -0.1 is a tenth less.
#[derive(Clone, Debug, Serialize)]
pub struct Judgement {
    pub metric: Metric,
    pub verdict: Verdict,
    /// `base` and `new` are the values that were judged, so `change` follows from them.
    pub base: f64,
    pub new: f64,
    /// The baseline's and the new side's plain medians.
    pub medians: [f64; 2],
    pub change: f64,
    pub interval: Option<[f64; 2]>,
    pub threshold: f64,
    /// Pairs in a gate, or the fewest runs of a side.
    pub samples: usize,
    /// Whether the case's own runs are much worse than its ratio to the reference workload says. Left out if false.
    #[serde(rename = "contradicted", skip_serializing_if = "std::ops::Not::not")]
    pub is_contradicted: bool,
    /// New over base for each pair of a gate, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ratios: Vec<f64>,
}

impl Judgement {
    /// `base` is the baseline's value, by the statistic that gave `difference`.
    pub(super) fn new(
        metric: Metric,
        base: f64,
        difference: Difference,
        samples: usize,
        criteria: &Criteria,
    ) -> Self {
        let change = difference.estimate.exp_m1();
        let interval = difference.interval.map(|ends| ends.map(f64::exp_m1));
        let new = base * (1.0 + change);
        let threshold = criteria.threshold(metric);
        let worse = |change: f64| metric.worsening(change);
        let worsening =
            interval.map(|[low, high]| [worse(low).min(worse(high)), worse(low).max(worse(high))]);
        let verdict = match worsening {
            Some([least, _]) if least > threshold => Verdict::Regression,
            Some([_, most]) if most < 0.0 && worse(change) < -threshold => Verdict::Improvement,
            Some([_, most]) if most < threshold || most <= 0.0 => Verdict::NoChange,
            _ => Verdict::Inconclusive,
        };
        Self {
            metric,
            verdict,
            base,
            new,
            medians: [base, new],
            change,
            interval,
            threshold,
            samples,
            is_contradicted: false,
            ratios: Vec::new(),
        }
    }

    /// Whether it is undecided in a way that may not pass: it has no interval, or looks far worse.
    pub(super) fn is_unjudged(&self) -> bool {
        let looks_far_worse = self.metric.worsening(self.change.ln_1p()) > ALARMING_FACTOR.ln()
            && self.metric.worsening(self.change) > self.threshold;
        self.verdict == Verdict::Inconclusive && (self.interval.is_none() || looks_far_worse)
    }

    /// Whether it is undecided, and looks too bad to pass without being decided.
    pub(super) fn must_be_decided(&self) -> bool {
        let looks_worse = self.metric.worsening(self.change) > ALARMING_THRESHOLDS * self.threshold;
        self.verdict == Verdict::Inconclusive
            && (looks_worse || self.is_contradicted || self.is_unjudged())
    }

    /// What would decide an inconclusive verdict. `more` is advice on getting that many further samples.
    pub(super) fn advice(&self, more: impl Fn(usize) -> String) -> Option<String> {
        /// The most times as many samples as so far that it is practical to advise.
        const MOST_GROWTH: f64 = 20.0;
        let title = (self.verdict == Verdict::Inconclusive).then(|| self.metric.title())?;
        if self.is_contradicted {
            let [base, new] = self.medians.map(|median| self.metric.show(median));
            return Some(format!(
                "{title} went from {base} to {new} in the case's own runs, which neither the reference workload nor the machine's probes explain; to decide it, use `bench gate`"
            ));
        }
        let Some([low, high]) = self.interval else {
            return Some(format!(
                "{title} has too few runs for an interval; {}",
                more(3usize.saturating_sub(self.samples).max(1))
            ));
        };
        let most = self.metric.worsening(low).max(self.metric.worsening(high));
        // An interval narrows with the square root of the samples.
        let growth =
            ((high - low) / 2.0 / (self.metric.worsening(self.change) - self.threshold).abs())
                .powi(2);
        let by_samples = (growth < MOST_GROWTH)
            .then(|| more((self.samples as f64 * (growth - 1.0).max(0.5)).ceil() as usize));
        if self.must_be_decided() {
            let way = by_samples.unwrap_or(
                "measure both sides in turns with `bench gate`, or on a quieter machine".to_owned(),
            );
            return Some(format!(
                "{title} is undecided, and looks too much worse to pass; to decide it, {way}"
            ));
        }
        let by_threshold =
            format!("it would pass a threshold of {:.0}%", (100.0 * most).floor() + 1.0);
        let ways: Vec<_> = by_samples.into_iter().chain([by_threshold]).collect();
        Some(format!("{title} is undecided: {}", ways.join(", or ")))
    }
}

/// Bonferroni's share of the table's risk for each metric of each case.
pub(super) fn risk_per_judgement(cases: usize) -> f64 {
    FALSE_ALARM_RISK / (Metric::JUDGED.len() * cases.max(1)) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_follow_the_interval_the_threshold_and_the_metrics_direction() {
        let verdict = |metric, [low, change, high]: [f64; 3]| {
            let difference = Difference {
                estimate: change.ln_1p(),
                interval: Some([low.ln_1p(), high.ln_1p()]),
            };
            Judgement::new(metric, 1.0, difference, 9, &Criteria::default()).verdict
        };
        for (changes, time, rate) in [
            ([0.06, 0.1, 0.2], Verdict::Regression, Verdict::Improvement),
            ([-0.2, -0.1, -0.06], Verdict::Improvement, Verdict::Regression),
            ([0.01, 0.06, 0.2], Verdict::Inconclusive, Verdict::Improvement),
            ([-0.01, 0.1, 0.2], Verdict::Inconclusive, Verdict::NoChange),
            ([0.01, 0.04, 0.06], Verdict::Inconclusive, Verdict::NoChange),
            ([0.01, 0.02, 0.04], Verdict::NoChange, Verdict::NoChange),
        ] {
            assert_eq!(
                [Metric::Ttft, Metric::PeakMemory, Metric::Decode]
                    .map(|metric| verdict(metric, changes)),
                [time, time, rate]
            );
        }
    }
}
