//! Finds the same case in another result file.

use crate::results::{Case, ResultFile};
use crate::support::hash;
use clap::ValueEnum;

/// A way in which two cases can differ that makes their times incomparable.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Field {
    Model,
    Backend,
    Device,
    Weights,
    Threads,
    Context,
    /// The prompt's ids, and the number of tokens out
    Prompt,
    Kernels,
    /// The cache's type and window, the activations' type and the share on the GPU
    Settings,
}

/// A case, with the file that says where it ran.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub file: &'a ResultFile,
    pub case: &'a Case,
}

impl Field {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn value(self, Located { file, case }: Located) -> String {
        let joined = |parts: &[Option<String>]| {
            parts.iter().flatten().cloned().collect::<Vec<_>>().join(", ")
        };
        let short = |hash: &str| hash.chars().take(12).collect::<String>();
        let (device, backend, prompt, runtime) =
            (&file.device, &case.backend, &case.prompt, &case.backend.runtime);
        match self {
            Self::Model => case.model.name.clone(),
            Self::Backend => backend.name.clone(),
            Self::Device => joined(&[
                device.cpu.clone(),
                device.cores.map(|cores| format!("{cores} cores")),
                runtime.device_name.clone(),
            ]),
            Self::Weights => joined(&[
                Some(case.model.label())
                    .filter(|label| *label != case.model.name)
                    .map(|_| "synthetic".to_owned()),
                case.model.sha256.clone(),
            ]),
            Self::Threads => joined(&[backend.threads.map(|threads| threads.to_string())]),
            Self::Context => joined(&[backend.context.map(|context| context.to_string())]),
            Self::Prompt => format!(
                "{}:{}, ids {}",
                prompt.requested_tokens.unwrap_or(prompt.tokens),
                prompt.output_tokens,
                short(&hash::sha256(bytemuck::cast_slice(&prompt.ids)))
            ),
            Self::Kernels => joined(std::slice::from_ref(&runtime.kernels)),
            Self::Settings => joined(&[
                runtime.kv_type.clone(),
                runtime.activation_type.clone(),
                backend.kv_window.map(|window| format!("window {window}")),
                case.visible.as_ref().map(|_| "visible".to_owned()),
                runtime.offloaded_share.map(|share| format!("{:.0}% offloaded", 100.0 * share)),
            ]),
        }
    }

    pub fn describe(self, base: Located, new: Located) -> String {
        format!(
            "{} differs (\"{}\" against \"{}\")",
            self.name(),
            self.value(base),
            self.value(new)
        )
    }

    /// Comparing across one field takes in those that must differ with it.
    fn is_excused_by(self, across: Self) -> bool {
        self == across
            || matches!(
                (across, self),
                (Self::Model, Self::Weights | Self::Prompt)
                    | (Self::Backend | Self::Device, Self::Kernels | Self::Threads)
                    | (Self::Backend, Self::Settings | Self::Device)
                    | (Self::Kernels, Self::Settings)
            )
    }
}

fn all_differences(base: Located, new: Located) -> impl Iterator<Item = Field> {
    Field::value_variants()
        .iter()
        .copied()
        .filter(move |field| field.value(base) != field.value(new))
}

/// The fields that differ and are not to be compared across.
pub fn differences(base: Located, new: Located, across: &[Field]) -> Vec<Field> {
    let has_runtime = |side: Located| side.case.load_ms.is_some() || !side.case.runs.is_empty();
    // A case that never loaded cannot say what it ran on.
    let is_unknown = |field: Field| {
        matches!(field, Field::Kernels | Field::Settings | Field::Device)
            && !(has_runtime(base) && has_runtime(new))
    };
    all_differences(base, new)
        .filter(|field| {
            !is_unknown(*field) && !across.iter().any(|across| field.is_excused_by(*across))
        })
        .collect()
}

/// For each case of `new`, the index of its counterpart in `base`. Closer matches choose first.
pub fn counterparts(base: &ResultFile, new: &ResultFile, across: &[Field]) -> Vec<Option<usize>> {
    let mut candidates = Vec::new();
    for (new_index, new_case) in new.results.iter().enumerate() {
        for (base_index, base_case) in base.results.iter().enumerate() {
            let same_model =
                base_case.model.name == new_case.model.name || across.contains(&Field::Model);
            let same_backend =
                base_case.backend.name == new_case.backend.name || across.contains(&Field::Backend);
            if same_model && same_backend && base_case.prompt.name == new_case.prompt.name {
                let distance = all_differences(
                    Located { file: base, case: base_case },
                    Located { file: new, case: new_case },
                )
                .count();
                candidates.push((distance, new_index, base_index));
            }
        }
    }
    candidates.sort_unstable();
    let mut chosen = vec![None; new.results.len()];
    for (_, new_index, base_index) in candidates {
        if chosen[new_index].is_none() && !chosen.contains(&Some(base_index)) {
            chosen[new_index] = Some(base_index);
        }
    }
    chosen
}
