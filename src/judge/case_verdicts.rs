//! All the verdicts on one case, or why it has none.

use super::answers::{AnswerChanges, AnswerVerdict};
use super::{Criteria, Judgement, Verdict};
use crate::results::{Aspect, Case, Limits, Metric, Output, Run, bytes_of_ids};
use crate::support::units;
use serde::Serialize;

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
    /// The label for a person, with the engine named.
    #[serde(skip)]
    pub title: String,
    /// The model's name, marked if its weights are synthetic.
    pub model: String,
    /// The backend's name, marked if its device is emulated.
    pub backend: String,
    pub threads: Option<usize>,
    pub prompt: String,
    pub obstacle: Option<Obstacle>,
    pub metrics: Vec<Judgement>,
    /// The verdict on accuracy. Left out unless both sides answered the same examples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<AnswerVerdict>,
    /// The index of the first output token that differs, or 0 if the output differs and has no ids.
    pub output_changed_at: Option<usize>,
    /// Absolute limits that were missed, and a changed output if that is to fail.
    pub failures: Vec<String>,
    pub notes: Vec<String>,
}

impl CaseVerdicts {
    pub(super) fn of(case: &Case) -> Self {
        Self {
            label: case.plain_label(),
            title: case.label(),
            model: case.model.label(),
            backend: crate::results::marked_if_emulated(&case.backend.name, case.is_emulated()),
            threads: case.backend.settings.threads,
            prompt: case.prompt.name.clone(),
            obstacle: None,
            metrics: Vec::new(),
            accuracy: None,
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

    /// Adds a note on what would decide each inconclusive metric. An error quotes only the first note,
    /// so a note that explains a failure goes first.
    pub(super) fn advise(&mut self, more: impl Fn(usize) -> String + Copy) {
        let is_the_cause = self.obstacle == Some(Obstacle::Undecided);
        let place = if is_the_cause { 0 } else { self.notes.len() };
        let mut worst_first: Vec<_> = self.metrics.iter().collect();
        worst_first
            .sort_by_key(|judgement| (!judgement.is_unjudged(), !judgement.must_be_decided()));
        let advice = worst_first.into_iter().filter_map(|judgement| judgement.advice(more));
        self.notes.splice(place..place, advice);
    }

    /// Says so if memory was judged without the footprint that some of `sides` have.
    pub(super) fn note_unshared_footprint(&mut self, sides: &[&Case]) {
        if sides.iter().any(|case| case.peak_footprint_bytes > case.memory_bytes_among(sides)) {
            self.notes.push("not every side has macOS's footprint, so memory is judged by resident size, which leaves out Metal's buffers; measure both sides on macOS with this bench".to_owned());
        }
    }

    /// The verdict on its accuracy, if there is one, and then the verdicts on its metrics.
    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        let of_metrics = self.metrics.iter().map(|judgement| judgement.verdict);
        self.accuracy.iter().map(|accuracy| accuracy.verdict).chain(of_metrics)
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
        let is_accurate = self.accuracy.as_ref().is_none_or(|accuracy| match accuracy.verdict {
            Verdict::NoChange | Verdict::Improvement => true,
            Verdict::Inconclusive => !criteria.strict,
            Verdict::Regression => false,
        });
        is_unobstructed
            && is_accurate
            && self.failures.is_empty()
            && self.metrics.iter().all(is_allowed)
    }

    pub(super) fn check_limits(&mut self, case: &Case, limits: &Limits) {
        self.failures.extend(limits.missed_by(case));
        let unapplied = limits.unapplied_to(case);
        if !unapplied.is_empty() {
            self.obstacle = Some(Obstacle::LimitUnapplied);
            self.notes.splice(..0, unapplied);
        }
    }

    fn judge_answers(&mut self, base: &Case, new: &Case, criteria: &Criteria) {
        let changes = AnswerChanges::between(base, new);
        self.accuracy = changes.map(|changes| changes.judge(criteria.threshold(Metric::Accuracy)));
        if self.accuracy.is_none() {
            self.obstacle = Some(Obstacle::Undecided);
            self.notes.insert(0, "the sides answered other examples, so their accuracy cannot be judged; measure the baseline on these".to_owned());
            return;
        }
        // A private reply's hash includes its prompt's ids, so it cannot be compared with a plain hash.
        let are_comparable = base.prompt.is_private == new.prompt.is_private
            && (!new.prompt.is_private || base.prompt.ids_sha256 == new.prompt.ids_sha256);
        let hash = |run: &Run| run.reply.as_ref().map(|reply| reply.sha256.clone());
        let pairs = base.runs.iter().zip(&new.runs).take(new.workload.examples().unwrap_or(0));
        let remark = match pairs.filter(|(base, new)| hash(base) != hash(new)).count() {
            _ if !are_comparable => criteria.fail_on_output_change.then(|| {
                "the sides' replies are hashed differently, so a change cannot be ruled out; measure both with --keep-text".to_owned()
            }),
            0 => None,
            changed => {
                self.output_changed_at = Some(0);
                Some(format!("the output changed in {}", units::count(changed, "example")))
            }
        };
        if criteria.fail_on_output_change {
            self.failures.extend(remark)
        } else {
            self.notes.extend(remark)
        }
    }

    /// Adds the checks that are no ratio of two figures: the absolute limits, the outputs, and the answers.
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
        let is_served = |case: &Case| case.backend.bias.is_some();
        if is_served(base) != is_served(new) {
            let (side, served) =
                if is_served(new) { ("new side", new) } else { ("baseline", base) };
            let [decode, ttft] =
                [Metric::Decode, Metric::Ttft].map(|metric| metric.bias_factor(served));
            verdicts.notes.push(format!(
                "the {side} was timed through its server, which may cost it up to {decode:.2}× in decode rate and {ttft:.2}× in TTFT"
            ));
        }
        verdicts.check_limits(new, &criteria.limits);
        if new.accuracy.is_some() {
            verdicts.judge_answers(base, new, criteria);
            return verdicts;
        }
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

/// Both outputs in one form. If only one is private, the other is hashed with its prompt, if that was kept.
fn comparable_outputs(base: &Case, new: &Case) -> Option<[Output; 2]> {
    let is_any_private = base.prompt.is_private || new.prompt.is_private;
    let output_of = |case: &Case| {
        let output = case.output.clone()?;
        let prompt = &case.prompt;
        if prompt.is_private == is_any_private {
            return Some(output);
        }
        prompt.has_ids().then(|| output.made_private(&bytes_of_ids(&prompt.ids)))
    };
    Some([output_of(base)?, output_of(new)?])
}
