//! Finds the same case in another result file.

use super::imported;
use crate::protocol::Runtime;
use crate::results::{Aspect, Case, ResultFile};
use crate::settings::Setting;
use regex::Regex;
use std::sync::LazyLock;

/// A case, with the file that says where it ran.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub file: &'a ResultFile,
    pub case: &'a Case,
}

impl Located<'_> {
    pub fn is_debug_build(self) -> bool {
        self.file.tool.debug_build || self.case.backend.debug_build
    }

    /// Two cases differ in an aspect exactly if their descriptions against each other do.
    fn describe(self, aspect: Aspect, other: Self) -> String {
        if (self.case.is_imported() || other.case.is_imported())
            && let Some(words) = imported::describe(aspect, self.case, other.case)
        {
            return words;
        }
        let own = self.case.key().describe(aspect);
        if aspect == Aspect::Settings
            && let Some(variants) = self.case.kernel_variants_against(other.case)
        {
            return format!("{own}, --tuning {variants}");
        }
        if aspect != Aspect::Device {
            return own;
        }
        let device = &self.file.device;
        let cores = device.cores.map(|cores| format!("{cores} cores"));
        let parts = [device.name(), cores, Some(own).filter(|gpu| !gpu.is_empty())];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// How the work of the two cases differs. An imported test is never equal to one of ours, but may match it.
fn work_difference(base: &Case, new: &Case) -> Option<String> {
    imported::mixed_pair(base, new).map_or_else(|| base.work_difference(new), |_| None)
}

fn describe_difference(aspect: Aspect, base: Located, new: Located) -> String {
    if let Some(words) = work_difference(base.case, new.case).filter(|_| aspect == Aspect::Prompt) {
        return words;
    }
    static HASH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b([0-9a-f]{12})[0-9a-f]{52}\b").expect("a fixed pattern"));
    let [old_value, new_value] = [base.describe(aspect, new), new.describe(aspect, base)]
        .map(|value| HASH.replace_all(&value, "$1").into_owned());
    let name = aspect.name();
    let verb = if name.ends_with('s') { "differ" } else { "differs" };
    format!("{name} {verb} (\"{old_value}\" against \"{new_value}\")")
}

fn all_differences(base: Located, new: Located) -> impl Iterator<Item = Aspect> {
    Aspect::ALL.into_iter().filter(move |aspect| {
        base.describe(*aspect, new) != new.describe(*aspect, base)
            || (*aspect == Aspect::Prompt && work_difference(base.case, new.case).is_some())
    })
}

/// The aspects that differ and are not to be compared across.
pub fn differences(base: Located, new: Located, across: &[Aspect]) -> Vec<Aspect> {
    let has_runtime = |side: Located| side.case.load_ms.is_some() || !side.case.runs.is_empty();
    // A case that never loaded cannot say what it ran on.
    let is_unknown = |aspect: Aspect| {
        matches!(aspect, Aspect::Kernels | Aspect::Settings | Aspect::Device)
            && !(has_runtime(base) && has_runtime(new))
    };
    let is_allowed = |aspect: Aspect| match work_difference(base.case, new.case) {
        // Other work is judged only when asked for by name, and another kind of work never.
        Some(_) if aspect == Aspect::Prompt => {
            across.contains(&aspect) && base.case.workload.kind == new.case.workload.kind
        }
        _ => across.iter().any(|across| across.excuses(aspect)),
    };
    all_differences(base, new)
        .filter(|aspect| !is_unknown(*aspect) && !is_allowed(*aspect))
        .collect()
}

/// How the two differ and what to do about it, unless `across` allows for all of that.
pub fn objection(base: Located, new: Located, across: &[Aspect]) -> Option<String> {
    let aspects = differences(base, new, across);
    let causes: Vec<_> =
        aspects.iter().map(|aspect| describe_difference(*aspect, base, new)).collect();
    let names: Vec<_> = aspects.iter().map(|aspect| aspect.name()).collect();
    let remedy = match base.case.workload.kind == new.case.workload.kind {
        true => format!("pass --across {} to compare anyway", names.join(",")),
        false => "measure both in the same way".to_owned(),
    };
    (!aspects.is_empty()).then(|| format!("{}; {remedy}", causes.join(", and ")))
}

/// `case` as it was planned, before its engine said anything.
pub fn as_planned(case: &Case) -> Case {
    let mut model = case.model.clone();
    let mut backend = case.backend.clone();
    let mut prompt = case.prompt.clone();
    model.name = model.requested_name.take().unwrap_or(model.name);
    backend.settings = backend.requested.clone();
    backend.runtime = Runtime { in_process: backend.runtime.in_process, ..Runtime::default() };
    if std::mem::take(&mut prompt.requested_raw) {
        prompt.templated = Some(false);
    }
    Case { model, backend, prompt, workload: case.workload.clone(), ..Case::default() }
}

/// The [`objection`] that there is sure to be once `planned` has run.
pub fn foreseen_objection(base: Located, planned: Located, across: &[Aspect]) -> Option<String> {
    // Only the settings that are asked for now can be compared with the baseline's. Where that is nothing, or
    // what the baseline asked for, the engine may well answer as it did then.
    let asked = &planned.case.backend.requested;
    let known = &base.case.backend;
    let is_changed = |setting: &Setting| setting.value(asked) != setting.value(&known.requested);
    let mut sides = [base.case, planned.case].map(as_planned);
    sides[0].backend.settings = known.settings.clone();
    sides[1].backend.settings = asked.filtered(is_changed).or(&known.settings);
    // With a load time, a case counts as one that has said what it runs on.
    sides.iter_mut().for_each(|side| side.load_ms = Some(0.0));
    objection(Located { case: &sides[0], ..base }, Located { case: &sides[1], ..planned }, across)
}

/// For each case of `new`, the index of its counterpart in `base`. Closer matches choose first.
pub fn counterparts(base: &ResultFile, new: &ResultFile, across: &[Aspect]) -> Vec<Option<usize>> {
    let mut candidates = Vec::new();
    for (new_index, new_case) in new.results.iter().enumerate() {
        for (base_index, base_case) in base.results.iter().enumerate() {
            let same_model =
                base_case.model.name == new_case.model.name || across.contains(&Aspect::Model);
            let same_backend = base_case.backend.name == new_case.backend.name
                || across.contains(&Aspect::Backend);
            let mixed = imported::mixed_pair(base_case, new_case);
            let same_prompt =
                mixed.map_or(base_case.prompt.name == new_case.prompt.name, imported::is_same_work);
            if same_model && same_backend && same_prompt {
                let distance = all_differences(
                    Located { file: base, case: base_case },
                    Located { file: new, case: new_case },
                )
                .count();
                // No aspect tells llama-bench's CPU from its GPU once the backends differ anyway.
                let is_elsewhere =
                    mixed.is_some() && base_case.backend.device != new_case.backend.device;
                candidates.push(((is_elsewhere, distance), new_index, base_index));
            }
        }
    }
    candidates.sort_unstable();
    let mut chosen = vec![None; new.results.len()];
    let mut is_taken = vec![false; base.results.len()];
    for (_, new_index, base_index) in candidates {
        if chosen[new_index].is_none() && !is_taken[base_index] {
            (chosen[new_index], is_taken[base_index]) = (Some(base_index), true);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{measured_case, result_file};

    #[test]
    fn results_with_other_kernel_variants_are_not_judged_unless_that_is_asked_for() {
        let objection_to = |variants: [Option<&str>; 2], across: &[Aspect]| {
            let files = variants.map(|variants| {
                let mut case = measured_case("m", "metal", &[9.0]);
                case.backend.runtime.kernel_variants = variants.map(str::to_owned);
                result_file(vec![case])
            });
            let [base, new] = files.each_ref().map(|file| Located { file, case: &file.results[0] });
            objection(base, new, across)
        };
        let unlike = [Some("plain"), Some("q4_0:rows8")];
        assert!(objection_to(unlike, &[]).unwrap().contains("--tuning q4_0:rows8"));
        assert_eq!(objection_to(unlike, &[Aspect::Kernels]), None);
        assert_eq!(objection_to([unlike[1]; 2], &[]), None);
        assert_eq!(objection_to([None, unlike[1]], &[]), None);
    }
}
