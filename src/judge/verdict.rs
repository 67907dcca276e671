//! Verdicts on a change: of one metric, of a case, and of a whole table.

use super::Criteria;
use crate::results::{Acceptance, Aspect, Case, Limits, Metric, Output, Status, bytes_of_ids};
use crate::stats::difference::Difference;
use serde::Serialize;

/// While a gate may still add pairs: the chance of any wrong verdict in its whole table.
const FALSE_ALARM_RISK: f64 = 0.01;
/// With no more runs to come: the chance of missing the truth at each end of one interval.
pub(super) const LAST_LOOK_RISK: f64 = 0.05;
/// An undecided figure that is this many times as bad as the baseline's does not pass.
const ALARMING_FACTOR: f64 = 1.5;
/// Nor does one whose estimate is worse by this many times its threshold.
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
    /// This and the next are the values that were judged, so `change` follows from them.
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
        let (change, interval) =
            (difference.estimate.exp_m1(), difference.interval.map(|ends| ends.map(f64::exp_m1)));
        let (new, threshold) = (base * (1.0 + change), criteria.threshold(metric));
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
}

impl Judgement {
    /// Whether it is undecided in a way that may not pass: it has no interval, or looks far worse.
    fn is_unjudged(&self) -> bool {
        let looks_far_worse = self.metric.worsening(self.change.ln_1p()) > ALARMING_FACTOR.ln()
            && self.metric.worsening(self.change) > self.threshold;
        self.verdict == Verdict::Inconclusive && (self.interval.is_none() || looks_far_worse)
    }

    /// Whether it is undecided, and looks too bad to pass without being decided.
    fn must_be_decided(&self) -> bool {
        let looks_worse = self.metric.worsening(self.change) > ALARMING_THRESHOLDS * self.threshold;
        self.verdict == Verdict::Inconclusive
            && (looks_worse || self.is_contradicted || self.is_unjudged())
    }

    /// What would decide an inconclusive verdict. `more` is advice on getting that many further samples.
    fn advice(&self, more: impl Fn(usize) -> String) -> Option<String> {
        /// Beyond this many times the samples so far, more of them are no practical advice.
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

/// Why a case has no verdicts, or lacks one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// It failed or did not finish, on the new side or in a gate.
    Failed,
    MissingInNew,
    NotComparable,
    /// The base has no usable result for it, which is no fault of the change.
    NoBaseline,
    /// A verdict is undecided, and either has no interval or looks far worse.
    Undecided,
    /// The baseline has a memory figure that the new side lacks.
    FigureLost,
    /// It has no figure for one of the limits.
    LimitUnapplied,
}

#[derive(Clone, Debug, Serialize)]
pub struct CaseVerdicts {
    /// Names the case with all its settings.
    pub label: String,
    /// The model's name, marked if its weights are synthetic.
    pub model: String,
    /// The backend's name, marked if its device is emulated.
    pub backend: String,
    pub threads: Option<usize>,
    pub prompt: String,
    pub obstacle: Option<Obstacle>,
    pub metrics: Vec<Judgement>,
    /// The index of the first output token that differs, or 0 if the output differs and has no ids.
    pub output_changed_at: Option<usize>,
    /// Absolute limits that were missed, and a changed output if that is to fail.
    pub failures: Vec<String>,
    pub notes: Vec<String>,
}

impl CaseVerdicts {
    fn of(case: &Case) -> Self {
        Self {
            label: case.label(),
            model: case.model.label(),
            backend: case.backend.short_label(),
            threads: case.backend.settings.threads,
            prompt: case.prompt.name.clone(),
            obstacle: None,
            metrics: Vec::new(),
            output_changed_at: None,
            failures: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn blocked(case: &Case, obstacle: Obstacle, note: String) -> Self {
        Self { obstacle: Some(obstacle), notes: vec![note], ..Self::of(case) }
    }

    /// The refusal to judge, if either side is emulated.
    pub fn refusing_emulation<'a>(
        bases: impl IntoIterator<Item = &'a Case>,
        new: &Case,
    ) -> Option<Self> {
        let sides = match (bases.into_iter().any(Case::is_emulated), new.is_emulated()) {
            (false, false) => return None,
            (true, false) => "the baseline",
            (false, true) => "the new side",
            (true, true) => "both sides",
        };
        let note = format!(
            "{sides} ran on an emulated device, whose times and memory say nothing of a real one; measure on the real device, or leave this backend out"
        );
        Some(Self::blocked(new, Obstacle::NotComparable, note))
    }

    /// The refusal to judge, if a debug build measured the baseline or the new side.
    pub fn refusing_debug_build(
        [is_base_debug, is_new_debug]: [bool; 2],
        new: &Case,
    ) -> Option<Self> {
        let side = if is_base_debug { "the baseline" } else { "the new side" };
        let note = format!(
            "{side} was measured by a debug build, whose timings mean nothing; measure it with a build made with --release"
        );
        (is_base_debug || is_new_debug).then(|| Self::blocked(new, Obstacle::NotComparable, note))
    }

    /// The refusal to judge, if the two sides' workers report different values for something that `across` does not excuse.
    pub fn refusing_unlike(base: &Case, new: &Case, across: &[Aspect]) -> Option<Self> {
        // An older worker may not report a setting, which is no sign that it differs.
        let in_both = |case: &Case, other: &Case| {
            let mut backend = case.backend.clone();
            backend.settings = backend
                .settings
                .filtered(|setting| setting.value(&other.backend.settings).is_some());
            backend.runtime.offloaded_share =
                other.backend.runtime.offloaded_share.and(backend.runtime.offloaded_share);
            backend.runtime.device_name =
                other.backend.runtime.device_name.as_ref().and(backend.runtime.device_name);
            Case { backend, ..Case::default() }
        };
        let sides = [in_both(base, new), in_both(new, base)];
        let mut judged = [Aspect::Device, Aspect::Threads, Aspect::Kernels, Aspect::Settings]
            .into_iter()
            .filter(|aspect| !across.iter().any(|across| across.excuses(*aspect)));
        judged.find_map(|aspect| {
        let [base_value, new_value] = sides.each_ref().map(|side| side.key().describe(aspect));
        let name = aspect.name();
        let note = format!("the sides ran with other {name} (\"{base_value}\" against \"{new_value}\"); ask both for the same, or pass --across {name} if that is the change");
        (base_value != new_value).then(|| Self::blocked(new, Obstacle::NotComparable, note))
    })
    }

    /// Says what would settle each open metric. An error quotes the first note, so a cause of one goes there.
    pub(super) fn advise(&mut self, more: impl Fn(usize) -> String + Copy) {
        let is_the_cause = self.obstacle == Some(Obstacle::Undecided);
        let place = if is_the_cause { 0 } else { self.notes.len() };
        let advice = self.metrics.iter().filter_map(|judgement| judgement.advice(more));
        self.notes.splice(place..place, advice);
    }

    /// Says so if memory was judged without the footprint that some of `sides` have.
    pub(super) fn note_unshared_footprint(&mut self, sides: &[&Case]) {
        if sides.iter().any(|case| case.peak_footprint_bytes > case.memory_bytes_among(sides)) {
            self.notes.push("not every side has macOS's footprint, so memory is judged by resident size, which leaves out Metal's buffers; measure both sides on macOS with this bench".to_owned());
        }
    }

    /// Whether this case alone would let a change through.
    pub fn passes(&self, criteria: &Criteria) -> bool {
        let is_allowed = |judgement: &Judgement| match judgement.verdict {
            Verdict::NoChange | Verdict::Improvement => true,
            Verdict::Inconclusive => !criteria.strict && !judgement.must_be_decided(),
            Verdict::Regression => false,
        };
        let is_unobstructed = match self.obstacle {
            None => true,
            Some(Obstacle::FigureLost) => !criteria.strict,
            Some(Obstacle::NoBaseline) => criteria.allows_no_baseline && !criteria.strict,
            Some(_) => false,
        };
        is_unobstructed && self.failures.is_empty() && self.metrics.iter().all(is_allowed)
    }

    pub(super) fn check_limits(&mut self, case: &Case, limits: &Limits) {
        self.failures.extend(limits.missed_by(case));
        let unapplied = limits.unapplied_to(case);
        if !unapplied.is_empty() {
            self.obstacle = Some(Obstacle::LimitUnapplied);
            self.notes.splice(..0, unapplied);
        }
    }

    /// Adds what needs no statistics: the absolute limits, and the outputs.
    pub(super) fn judged(
        base: &Case,
        new: &Case,
        metrics: Vec<Judgement>,
        criteria: &Criteria,
    ) -> Self {
        let mut verdicts = Self { metrics, ..Self::of(new) };
        let is_lost = |metric: &Metric| {
            !metric.samples(base).is_empty() && metric.samples(new).is_empty() && !new.is_imported()
        };
        for metric in [Metric::PeakMemory, Metric::GpuMemory].into_iter().filter(is_lost) {
            verdicts.obstacle = Some(Obstacle::FigureLost);
            verdicts.notes.push(format!(
                "the new side has no figure for {}; check its worker",
                metric.title()
            ));
        }
        if verdicts.metrics.iter().any(Judgement::is_unjudged) {
            verdicts.obstacle = Some(Obstacle::Undecided);
        }
        verdicts.check_limits(new, &criteria.limits);
        let Some([base_output, new_output]) = comparable_outputs(base, new) else {
            let reason = match base.output.is_some() && new.output.is_some() {
                true => {
                    "only one side kept its text, so a change of output cannot be ruled out; measure both with --keep-text, or both without"
                }
                false => {
                    "one side has no repeatable output, so a change cannot be ruled out; see its warnings, or leave out --fail-on-output-change"
                }
            };
            verdicts.failures.extend(criteria.fail_on_output_change.then(|| reason.to_owned()));
            return verdicts;
        };
        if !base_output.is_same_as(&new_output) {
            let pairs = base_output.ids.iter().zip(&new_output.ids);
            let is_place_known = pairs.len() > 0;
            let shared = pairs.take_while(|(base, new)| base == new).count();
            verdicts.output_changed_at = Some(shared);
            let place =
                if is_place_known { format!(", from token {shared} on") } else { String::new() };
            let list = if criteria.fail_on_output_change {
                &mut verdicts.failures
            } else {
                &mut verdicts.notes
            };
            list.push(format!("the output changed{place}"));
        }
        verdicts
    }
}

/// Both outputs in one form. Beside a private one, the other is hashed with its prompt, if that was kept.
fn comparable_outputs(base: &Case, new: &Case) -> Option<[Output; 2]> {
    let is_any_private = base.prompt.is_private || new.prompt.is_private;
    let output_of = |case: &Case| {
        let (output, prompt) = (case.output.clone()?, &case.prompt);
        if prompt.is_private == is_any_private {
            return Some(output);
        }
        prompt.has_ids().then(|| output.made_private(&bytes_of_ids(&prompt.ids)))
    };
    Some([output_of(base)?, output_of(new)?])
}

/// The worst that a table holds, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Regression,
    CaseFailed,
    NotComparable,
    Inconclusive,
    Pass,
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub outcome: Outcome,
    /// Whether the exit status is 0. An inconclusive outcome may pass or not.
    #[serde(rename = "passed")]
    pub has_passed: bool,
    pub cases: Vec<CaseVerdicts>,
}

impl Comparison {
    /// Checks the absolute limits alone, with no baseline.
    pub fn of_budget(cases: &[Case], criteria: &Criteria) -> Self {
        let check = |case: &Case| match CaseVerdicts::refusing_emulation([], case) {
            _ if case.status != Status::Ok => {
                let note =
                    format!("it did not finish: {}", case.error.as_deref().unwrap_or_default());
                CaseVerdicts::blocked(case, Obstacle::Failed, note)
            }
            Some(refusal) => refusal,
            None => {
                let mut verdicts = CaseVerdicts::of(case);
                verdicts.check_limits(case, &criteria.limits);
                verdicts
            }
        };
        let mut comparison = Self::of(cases.iter().map(check).collect(), criteria);
        if !cases.is_empty() && comparison.cases.iter().all(|case| case.passes(criteria)) {
            (comparison.outcome, comparison.has_passed) = (Outcome::Pass, true);
        }
        comparison
    }

    /// Records in each of `cases`, which were judged in this order, whether it may serve as a baseline.
    pub fn mark(&self, cases: &mut [Case], criteria: &Criteria, accepts: bool) {
        for (case, verdicts) in cases.iter_mut().zip(&self.cases) {
            case.acceptance = Some(match (verdicts.passes(criteria), accepts) {
                (true, _) => Acceptance::Passed,
                (false, true) => Acceptance::Accepted,
                (false, false) => Acceptance::Rejected,
            });
        }
    }

    /// The places of the cases with an open verdict on a speed, unless the whole has failed already.
    pub fn cases_worth_more_runs(&self) -> Vec<usize> {
        let is_open = |judgement: &Judgement| {
            judgement.verdict == Verdict::Inconclusive
                && !judgement.metric.is_memory()
                && !judgement.is_contradicted
        };
        let has_failed = matches!(self.outcome, Outcome::Regression | Outcome::CaseFailed);
        let places = 0..if has_failed { 0 } else { self.cases.len() };
        places.filter(|place| self.cases[*place].metrics.iter().any(is_open)).collect()
    }

    pub fn of(cases: Vec<CaseVerdicts>, criteria: &Criteria) -> Self {
        let verdicts: Vec<Verdict> = cases
            .iter()
            .flat_map(|case| &case.metrics)
            .map(|judgement| judgement.verdict)
            .collect();
        let any = |obstacle| cases.iter().any(|case| case.obstacle == Some(obstacle));
        let lacks_only_baselines = !cases.is_empty()
            && cases.iter().all(|case| case.obstacle == Some(Obstacle::NoBaseline));
        let outcome = if verdicts.contains(&Verdict::Regression)
            || cases.iter().any(|case| !case.failures.is_empty())
        {
            Outcome::Regression
        } else if any(Obstacle::Failed) || (any(Obstacle::MissingInNew) && !verdicts.is_empty()) {
            Outcome::CaseFailed
        } else if (verdicts.is_empty() && !lacks_only_baselines)
            || any(Obstacle::NotComparable)
            || any(Obstacle::Undecided)
            || any(Obstacle::LimitUnapplied)
        {
            Outcome::NotComparable
        } else if verdicts.contains(&Verdict::Inconclusive)
            || any(Obstacle::NoBaseline)
            || any(Obstacle::FigureLost)
        {
            Outcome::Inconclusive
        } else {
            Outcome::Pass
        };
        let may_pass = matches!(outcome, Outcome::Pass | Outcome::Inconclusive);
        let has_passed = may_pass && cases.iter().all(|case| case.passes(criteria));
        Self { outcome, has_passed, cases }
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
