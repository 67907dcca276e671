//! What makes two cases the same case, and how a case is named.

use super::case::{Backend, Case, SPECULATES, Weights};
use crate::protocol::{DeviceName, Settings};
use crate::settings::{Setting, SettingGroup};
use crate::workload::Workload;

const BUILT_IN: &str = "built-in ";
const BUILT_IN_ENGINE: &str = "bench's built-in engine";
const SPECULATING: &str = "speculating";
/// The suffix of a backend name that lets the engine choose its GPU.
const ANY_GPU: &str = ":gpu";

/// All that tells one case from another. Resuming, comparing, verifying and every label use it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CaseKey<'a> {
    /// The model's name, marked if its weights are synthetic.
    pub model: String,
    model_name: &'a str,
    /// The model that was asked for, if a server answered with another model.
    requested_model: Option<&'a str>,
    is_synthetic: bool,
    weights_sha256: Option<&'a str>,
    drafter_sha256: Option<&'a str>,
    projector_sha256: Option<&'a str>,
    /// Whether the case's cold starts found the model in the page cache.
    has_warm_file: bool,
    pub backend: BackendKey<'a>,
    pub prompt: PromptKey<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BackendKey<'a> {
    pub name: &'a str,
    /// The GPU that the engine chose, if the backend's name leaves that choice to it.
    chosen_device: Option<&'a DeviceName>,
    context: Option<usize>,
    requested: &'a Settings,
    /// The settings that the engine applied. Like the fields below, they are known only once it has
    /// loaded.
    applied: &'a Settings,
    is_emulated: bool,
    speculates_unasked: bool,
    is_in_process: bool,
    offloaded_percent: Option<u32>,
    gpu: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PromptKey<'a> {
    pub name: &'a str,
    /// The prompt's length. `None` for a text that the engine tokenizes and that was cut to no
    /// length.
    tokens: Option<usize>,
    workload: &'a Workload,
    ids_sha256: Option<&'a str>,
    templated: Option<bool>,
    is_templated_unasked: bool,
}

/// A way in which two cases can differ that makes their times incomparable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aspect {
    Model,
    Backend,
    Device,
    Weights,
    Threads,
    Context,
    Prompt,
    Kernels,
    Settings,
}

impl Aspect {
    pub const ALL: [Self; 9] = [
        Self::Model,
        Self::Backend,
        Self::Device,
        Self::Weights,
        Self::Threads,
        Self::Context,
        Self::Prompt,
        Self::Kernels,
        Self::Settings,
    ];

    /// The aspect in which two values of `setting` differ.
    pub fn of_setting(setting: &Setting) -> Self {
        match setting.group {
            SettingGroup::Threads => Self::Threads,
            SettingGroup::Kernels => Self::Kernels,
            SettingGroup::Other | SettingGroup::ComparedByEffect => Self::Settings,
        }
    }

    /// Whether comparing across `self` also allows `aspect` to differ. For example, another model
    /// has other weights and token ids.
    pub fn excuses(self, aspect: Self) -> bool {
        aspect == self
            || matches!(
                (self, aspect),
                (Self::Model, Self::Weights | Self::Prompt)
                    | (Self::Backend | Self::Device, Self::Kernels | Self::Threads)
                    | (Self::Backend, Self::Settings | Self::Device)
                    | (Self::Kernels, Self::Settings)
            )
    }

    /// The name as `compare --across` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Backend => "backend",
            Self::Device => "device",
            Self::Weights => "weights",
            Self::Threads => "threads",
            Self::Context => "context",
            Self::Prompt => "prompt",
            Self::Kernels => "kernels",
            Self::Settings => "settings",
        }
    }
}

impl Case {
    pub fn key(&self) -> CaseKey<'_> {
        let prompt = &self.prompt;
        let is_counted_by_engine = !prompt.has_ids() && prompt.templated.is_some();
        CaseKey {
            model: self.model.label(),
            model_name: &self.model.name,
            requested_model: self.model.requested_name.as_deref(),
            is_synthetic: self.model.weights == Weights::Synthetic,
            weights_sha256: self.model.sha256.as_deref(),
            drafter_sha256: self.drafter.as_ref().and_then(|drafter| drafter.sha256.as_deref()),
            projector_sha256: self
                .projector
                .as_ref()
                .and_then(|projector| projector.sha256.as_deref()),
            has_warm_file: self.has_warm_file(),
            backend: self.backend.key(),
            prompt: PromptKey {
                name: &prompt.name,
                tokens: if is_counted_by_engine {
                    prompt.requested_tokens
                } else {
                    Some(prompt.tokens)
                },
                workload: &self.workload,
                ids_sha256: prompt.ids_sha256.as_deref(),
                templated: prompt.templated,
                is_templated_unasked: prompt.requested_raw,
            },
        }
    }

    /// The case's kernel variants, if `other` ran the same weights on the same GPU and names its
    /// variants too. Only then can a difference in variants be due to chance in tuning.
    pub fn kernel_variants_against(&self, other: &Self) -> Option<&str> {
        let own = &self.backend.runtime;
        let theirs = &other.backend.runtime;
        let is_alike =
            (&self.model.sha256, &own.device_name) == (&other.model.sha256, &theirs.device_name);
        own.kernel_variants.as_deref().filter(|_| is_alike && theirs.kernel_variants.is_some())
    }

    /// Names the case for a person, as in `qwen3-0.6b-4bit on built-in cpu ×4 (avx2), short`.
    pub fn label(&self) -> String {
        format!("{} on {}, {}", self.model.label(), self.backend.label(), self.prompt.name)
    }

    /// Names the case for a program, with the backend as `--backend` takes it.
    pub fn plain_label(&self) -> String {
        format!("{} on {}, {}", self.model.label(), self.backend.plain_label(), self.prompt.name)
    }
}

impl Backend {
    pub fn key(&self) -> BackendKey<'_> {
        BackendKey {
            name: &self.name,
            chosen_device: Some(&self.device)
                .filter(|device| self.name.ends_with(ANY_GPU) && **device != DeviceName::Gpu),
            context: self.context,
            requested: &self.requested,
            applied: &self.settings,
            is_emulated: self.runtime.emulated,
            speculates_unasked: self.speculates_unasked(),
            is_in_process: self.runtime.in_process,
            offloaded_percent: self
                .runtime
                .offloaded_share
                .map(|share| (100.0 * share).round() as u32),
            gpu: self.runtime.device_name.as_deref(),
        }
    }

    /// The name for a person, as in `built-in cpu` or `llama.cpp:vulkan`.
    pub fn title(&self) -> String {
        with_engine(self.key().shown_name())
    }

    /// The name for a view that shows no settings, which must never hide that the device is emulated, or that a server speculates.
    pub fn short_label(&self) -> String {
        match self.speculates_unasked() {
            true => format!("{} ({SPECULATING})", self.title()),
            false => marked_if_emulated(&self.title(), self.runtime.emulated),
        }
    }

    pub fn speculates_unasked(&self) -> bool {
        self.runtime.caveats.iter().any(|caveat| caveat == SPECULATES)
    }

    /// The name with threads, code path and settings, such as `built-in cpu ×4 (avx2)`.
    pub fn label(&self) -> String {
        with_engine(self.plain_label())
    }

    /// Like [`Self::label`], but for a program: the name is as `--backend` takes it.
    pub fn plain_label(&self) -> String {
        self.key().label()
    }

    /// The engine, as a sentence names it.
    pub fn engine_in_words(&self) -> String {
        match self.engine.name() {
            "builtin" => BUILT_IN_ENGINE.to_owned(),
            "server" => format!("the {}", self.name.replace(':', " ")),
            "worker" => "your own worker".to_owned(),
            name => name.to_owned(),
        }
    }
}

/// Puts "built-in" before a label that starts with a bare device, as the built-in engine's backend
/// names do.
pub fn with_engine(label: String) -> String {
    match label.split(' ').next().map(DeviceName::from) {
        Some(DeviceName::Cpu | DeviceName::Metal | DeviceName::Cuda) => {
            format!("{BUILT_IN}{label}")
        }
        _ => label,
    }
}

/// Undoes [`with_engine`].
pub fn without_engine(label: &str) -> &str {
    label.strip_prefix(BUILT_IN).unwrap_or(label)
}

/// A backend's label as a sentence first gives it, as in `bench's built-in engine on cpu`.
pub fn in_words(label: &str) -> String {
    label
        .strip_prefix(BUILT_IN)
        .map_or(label.to_owned(), |rest| format!("{BUILT_IN_ENGINE} on {rest}"))
}

pub fn marked_if_emulated(backend: &str, emulated: bool) -> String {
    if emulated { format!("{backend} (emulated)") } else { backend.to_owned() }
}

/// The labels of the settings that belong to one of `groups`.
fn labels(settings: &Settings, groups: &[SettingGroup]) -> Vec<String> {
    let wanted = settings.values().filter(|(setting, _)| groups.contains(&setting.group));
    wanted.filter_map(|(setting, value)| (setting.label)(&value)).collect()
}

impl BackendKey<'_> {
    /// The name, with the device that really ran.
    fn shown_name(&self) -> String {
        match self.chosen_device.zip(self.name.strip_suffix(ANY_GPU)) {
            Some((device, engine)) => format!("{engine}:{device}"),
            None => self.name.to_owned(),
        }
    }

    /// What sets the backend apart besides threads and kernels, in a few words each: emulation,
    /// speculation, and the other settings that were asked for.
    pub fn details(&self) -> Vec<String> {
        let emulated = self.is_emulated.then(|| "emulated".to_owned());
        emulated
            .into_iter()
            .chain(self.speculates_unasked.then(|| SPECULATING.to_owned()))
            .chain(labels(self.requested, &[SettingGroup::Other, SettingGroup::ComparedByEffect]))
            .collect()
    }

    pub fn label(&self) -> String {
        let details = [labels(self.applied, &[SettingGroup::Kernels]), self.details()].concat();
        let mut words = vec![self.shown_name()];
        words.extend(labels(self.applied, &[SettingGroup::Threads]));
        words.extend((!details.is_empty()).then(|| format!("({})", details.join(", "))));
        words.join(" ")
    }
}

impl<'a> CaseKey<'a> {
    /// The key as it was before the engine loaded: only what was asked for.
    pub fn as_requested(mut self) -> Self {
        let backend = &mut self.backend;
        backend.applied = backend.requested;
        backend.chosen_device = None;
        backend.is_emulated = false;
        backend.offloaded_percent = None;
        backend.gpu = None;
        backend.speculates_unasked = false;
        if let Some(name) = self.requested_model.take() {
            self.model = name.to_owned();
            self.model_name = name;
        }
        if std::mem::take(&mut self.prompt.is_templated_unasked) {
            self.prompt.templated = Some(false);
        }
        Self { has_warm_file: false, ..self }
    }

    /// Describes one aspect of the case in words. For the prompt it gives only the tokens, since
    /// the workload describes the rest.
    pub fn describe(&self, aspect: Aspect) -> String {
        let backend = &self.backend;
        let prompt = &self.prompt;
        let applied = |group: SettingGroup| {
            backend.applied.values().filter(move |(setting, _)| setting.group == group)
        };
        let parts: Vec<String> = match aspect {
            Aspect::Model => vec![self.model_name.to_owned()],
            Aspect::Backend => vec![backend.shown_name()],
            Aspect::Device => backend.gpu.map(str::to_owned).into_iter().collect(),
            Aspect::Weights => {
                let mark = self.is_synthetic.then_some("synthetic");
                mark.into_iter()
                    .chain(self.weights_sha256)
                    .chain(self.projector_sha256)
                    .map(str::to_owned)
                    .collect()
            }
            Aspect::Threads => applied(SettingGroup::Threads).map(|(_, count)| count).collect(),
            Aspect::Context => backend.context.iter().map(usize::to_string).collect(),
            Aspect::Prompt => {
                let tokens = prompt.tokens.map_or("?".to_owned(), |tokens| tokens.to_string());
                let form = match prompt.ids_sha256 {
                    Some(hash) => format!("ids {hash:.12}"),
                    None if prompt.templated == Some(false) => "raw text".to_owned(),
                    None => "text".to_owned(),
                };
                vec![format!("{tokens} tokens"), form]
            }
            Aspect::Kernels => applied(SettingGroup::Kernels).map(|(_, name)| name).collect(),
            Aspect::Settings => applied(SettingGroup::Other)
                .map(|(setting, value)| format!("{} {value}", setting.flag))
                .chain(self.drafter_sha256.map(|hash| format!("drafter {hash:.12}")))
                .chain(backend.speculates_unasked.then(|| SPECULATING.to_owned()))
                .chain(backend.is_in_process.then(|| "in process".to_owned()))
                .chain(self.has_warm_file.then(|| "warm file".to_owned()))
                .chain(backend.offloaded_percent.map(|percent| format!("{percent}% offloaded")))
                .collect(),
        };
        parts.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::{SETTINGS, Values};

    #[test]
    fn every_setting_shows_in_the_label_the_key_and_the_comparison() {
        for setting in SETTINGS {
            let two_values = match &setting.values {
                Values::Counts(allowed) => format!("{},{}", allowed.start(), allowed.end()),
                Values::OneOf(names) => names[..2].join(","),
                Values::NameOrAuto => "auto,portable".to_owned(),
                Values::Cores => "all,4-7".to_owned(),
                Values::Pairs => "key=1,2".to_owned(),
                Values::Speculations => "off,ngram".to_owned(),
            };
            let case = |settings: &Settings| {
                let backend = Backend {
                    settings: settings.clone(),
                    requested: settings.clone(),
                    ..Backend::default()
                };
                Case { backend, ..Case::default() }
            };
            let values = setting.parse(&two_values).unwrap();
            let a = case(&values[0]);
            let b = case(&values[1]);
            assert_ne!(a.label(), b.label());
            assert_ne!(a.key().as_requested(), b.key().as_requested());
            let differs = |aspect: &Aspect| a.key().describe(*aspect) != b.key().describe(*aspect);
            assert_eq!(
                Aspect::ALL.iter().any(differs),
                setting.group != SettingGroup::ComparedByEffect,
                "{}",
                setting.flag
            );
        }
    }
}
