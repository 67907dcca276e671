//! Finds the same case in another result file.

use super::imported;
use crate::results::{Aspect, Case, ResultFile};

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
        if aspect != Aspect::Device {
            return own;
        }
        let device = &self.file.device;
        let cores = device.cores.map(|cores| format!("{cores} cores"));
        let parts = [device.name(), cores, Some(own).filter(|gpu| !gpu.is_empty())];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// How the two do other work. An imported test has a counterpart among ours, and no equal.
fn work_difference(base: &Case, new: &Case) -> Option<String> {
    imported::mixed_pair(base, new).map_or_else(|| base.work_difference(new), |_| None)
}

pub fn describe_difference(aspect: Aspect, base: Located, new: Located) -> String {
    if let Some(words) = work_difference(base.case, new.case).filter(|_| aspect == Aspect::Prompt) {
        return words;
    }
    format!(
        "{} differs (\"{}\" against \"{}\")",
        aspect.name(),
        base.describe(aspect, new),
        new.describe(aspect, base)
    )
}

/// Comparing across one aspect takes in those that must differ with it, such as another model's token ids.
pub fn is_excused(aspect: Aspect, across: Aspect) -> bool {
    aspect == across
        || matches!(
            (across, aspect),
            (Aspect::Model, Aspect::Weights | Aspect::Prompt)
                | (Aspect::Backend | Aspect::Device, Aspect::Kernels | Aspect::Threads)
                | (Aspect::Backend, Aspect::Settings | Aspect::Device)
                | (Aspect::Kernels, Aspect::Settings)
        )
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
        _ => across.iter().any(|across| is_excused(aspect, *across)),
    };
    all_differences(base, new)
        .filter(|aspect| !is_unknown(*aspect) && !is_allowed(*aspect))
        .collect()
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
    let (mut chosen, mut is_taken) =
        (vec![None; new.results.len()], vec![false; base.results.len()]);
    for (_, new_index, base_index) in candidates {
        if chosen[new_index].is_none() && !is_taken[base_index] {
            (chosen[new_index], is_taken[base_index]) = (Some(base_index), true);
        }
    }
    chosen
}
