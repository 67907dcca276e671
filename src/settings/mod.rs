//! The table of settings. Flags, suites, sweeps, labels, `--resume` and `compare` all read it.
//!
//! To add a setting, give [`Settings`] a field and this table a row. The engine then applies the
//! field, and repeats it in its answer to `load`.

mod pairs;
pub mod speculation;

use crate::protocol::{DeviceName, EngineKind, PLAIN_KERNELS, Settings};
use crate::support::cpu_list;
use crate::support::units::parse_count;
use speculation::Speculation;
use std::ops::RangeInclusive;

/// The most positions that a context may have.
pub const MAX_TOKENS: usize = 1 << 20;
/// The smallest `--kv-window`. A window keeps the first four tokens, and needs room for one more.
pub const SMALLEST_WINDOW: usize = 5;

const CORE_KINDS: [&str; 3] = ["performance", "efficiency", "all"];

/// One row of the table of settings.
pub struct Setting {
    /// The name on the command line and in a suite.
    pub flag: &'static str,
    pub short_flag: Option<char>,
    pub value_name: &'static str,
    pub help: &'static str,
    pub values: Values,
    field: Field,
    pub is_taken_by: fn(&Candidate) -> bool,
    /// The backends that take this setting, in words for a message.
    pub takers: &'static str,
    /// Words a value for a case's label. It gives `None` for the usual value.
    pub label: fn(&str) -> Option<String>,
    pub group: SettingGroup,
    /// Whether the setting changes the generated tokens on purpose, so that a reference engine must
    /// have it too.
    pub changes_output: bool,
}

/// What may be typed for a setting, in a list with commas.
pub enum Values {
    /// Numbers, or ranges such as `1-4`.
    Counts(RangeInclusive<usize>),
    OneOf(&'static [&'static str]),
    /// Any name. `auto` leaves the choice to the engine.
    NameOrAuto,
    /// `KEY=VALUE`, with further values of that key or further pairs after it. Each key is swept by itself.
    Pairs,
    /// Kinds of core, each of which is a value to sweep, or numbers of cores, which together are
    /// one value.
    Cores,
    /// `off`, or a method of speculative decoding.
    Speculations,
}

/// The group that a setting belongs to. It decides what `compare --across` must be given to judge
/// cases that differ in the setting.
#[derive(Clone, Copy, PartialEq)]
pub enum SettingGroup {
    Threads,
    Kernels,
    /// Needs `--across settings`.
    Other,
    /// Needs no `--across`: cases are compared by the setting's effect, and not by its value.
    ComparedByEffect,
}

/// A backend, as [`Setting::is_taken_by`] sees it.
pub struct Candidate<'a> {
    pub engine: &'a EngineKind,
    pub device: &'a DeviceName,
    /// Whether the engine is the user's own, from `--worker`.
    pub is_custom: bool,
    /// One value of each setting that the study gives.
    pub given: &'a Settings,
}

/// Reads and writes one field of [`Settings`].
struct Field {
    get: fn(&Settings) -> Option<String>,
    set: fn(&mut Settings, &str),
    /// Copies the field from the first `Settings` to the second, and changes its text on the way.
    copy: fn(&Settings, &mut Settings, TextChange),
}

type TextChange<'a> = &'a dyn Fn(&str) -> String;

macro_rules! field {
    ($name:ident) => {
        Field {
            get: |settings| settings.$name.as_ref().map(ToString::to_string),
            set: |settings, text| settings.$name = text.parse().ok(),
            copy: |from, to, change| {
                to.$name = from.$name.iter().find_map(|own| change(&own.to_string()).parse().ok())
            },
        }
    };
}

/// Every setting, in the order of a sweep: the first changes slowest.
pub static SETTINGS: &[Setting] = &[
    Setting {
        flag: "kernels",
        short_flag: None,
        value_name: "NAME",
        help: "The built-in engine's code path: auto, portable, fused (GPU), or an instruction set that `bench doctor` lists [default: auto]",
        values: Values::NameOrAuto,
        field: field!(kernels),
        is_taken_by: |backend| *backend.engine == EngineKind::BuiltIn,
        takers: "the built-in engine",
        label: |name| Some(name.to_owned()),
        group: SettingGroup::Kernels,
        changes_output: false,
    },
    Setting {
        flag: "tuning",
        short_flag: None,
        value_name: "VARIANTS",
        help: "Variants of the built-in engine's GPU kernels: auto (the fastest, found once), plain, or a result's own, such as q4_0:rows8+q4_0:direct64 [default: auto]",
        values: Values::NameOrAuto,
        field: field!(tuning),
        is_taken_by: |backend| {
            *backend.engine == EngineKind::BuiltIn && backend.device.is_accelerator()
        },
        takers: "the built-in engine on a GPU",
        label: |variants| Some(format!("tuning {variants}")),
        group: SettingGroup::ComparedByEffect,
        changes_output: false,
    },
    Setting {
        flag: "cores",
        short_flag: None,
        value_name: "KIND|LIST",
        help: "Pin the threads to performance, efficiency or all cores, or to a list such as 4-7; repeat it to sweep lists (Linux and Android)",
        values: Values::Cores,
        field: field!(cores),
        is_taken_by: |backend| {
            let is_ours = matches!(
                backend.engine,
                EngineKind::BuiltIn | EngineKind::CandleTransformers | EngineKind::LlamaCpp
            );
            is_ours && *backend.device == DeviceName::Cpu
        },
        takers: "cpu, candle-transformers:cpu and llama.cpp:cpu",
        label: |cores| match CORE_KINDS.contains(&cores) {
            true => Some(format!("{cores} cores")),
            false => Some(format!("cores {cores}")),
        },
        group: SettingGroup::Other,
        changes_output: false,
    },
    Setting {
        flag: "threads",
        short_flag: Some('t'),
        value_name: "N",
        help: "Counts or ranges, such as 1,2,4 or 1-6 [default: the usable performance cores, or those of --cores]",
        values: Values::Counts(1..=1024),
        field: field!(threads),
        is_taken_by: |backend| match backend.engine {
            EngineKind::Mlx => false,
            EngineKind::LlamaCpp if backend.given.gpu_layers.is_some() => true,
            _ => *backend.device == DeviceName::Cpu,
        },
        takers: "backends that compute on the CPU, other than mlx",
        label: |count| Some(format!("×{count}")),
        group: SettingGroup::Threads,
        changes_output: false,
    },
    Setting {
        flag: "llama-route",
        short_flag: None,
        value_name: "ROUTE",
        help: "How to reach llama.cpp [default: library, where its headers and a C compiler are found]",
        values: Values::OneOf(&["library", "server"]),
        field: field!(llama_route),
        is_taken_by: |backend| *backend.engine == EngineKind::LlamaCpp && !backend.is_custom,
        takers: "llama.cpp",
        label: |route| (route != "server").then(|| route.to_owned()),
        group: SettingGroup::Other,
        changes_output: false,
    },
    Setting {
        flag: "gpu-layers",
        short_flag: None,
        value_name: "N",
        help: "Layers on the GPU (llama.cpp) [default: all]",
        values: Values::Counts(1..=9999),
        field: field!(gpu_layers),
        is_taken_by: |backend| {
            *backend.engine == EngineKind::LlamaCpp && backend.device.is_accelerator()
        },
        takers: "llama.cpp on a GPU",
        label: |layers| Some(format!("{layers} GPU layers")),
        group: SettingGroup::ComparedByEffect,
        changes_output: false,
    },
    Setting {
        flag: "kv-type",
        short_flag: None,
        value_name: "TYPE",
        help: "The cache's type (llama.cpp) [default: f16]",
        values: Values::OneOf(&[
            "f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl",
        ]),
        field: field!(kv_type),
        is_taken_by: |backend| *backend.engine == EngineKind::LlamaCpp,
        takers: "llama.cpp",
        label: |name| (name != "f16").then(|| format!("{name} cache")),
        group: SettingGroup::Other,
        changes_output: false,
    },
    Setting {
        flag: "activations",
        short_flag: None,
        value_name: "TYPE",
        help: "The activations' type (litert)",
        values: Values::OneOf(&["f32", "f16"]),
        field: field!(activation_type),
        is_taken_by: |backend| *backend.engine == EngineKind::Litert,
        takers: "litert",
        label: |name| Some(name.to_owned()),
        group: SettingGroup::Other,
        changes_output: false,
    },
    Setting {
        flag: "kv-window",
        short_flag: None,
        value_name: "N",
        help: "Keep only the first four tokens and the latest, N in all (built-in engine and mlx)",
        values: Values::Counts(SMALLEST_WINDOW..=MAX_TOKENS),
        field: field!(kv_window),
        is_taken_by: |backend| matches!(backend.engine, EngineKind::BuiltIn | EngineKind::Mlx),
        takers: "the built-in engine and mlx",
        label: |tokens| Some(format!("window {tokens}")),
        group: SettingGroup::Other,
        changes_output: true,
    },
    Setting {
        flag: speculation::FLAG,
        short_flag: None,
        value_name: "METHOD",
        help: "Have the engine guess tokens ahead: off, draft:MODEL (llama.cpp, mlx), ngram, ngram-mod, mtp[:MODEL], eagle3:MODEL, dflash:MODEL, dspark:MODEL (llama.cpp), or on (litert)",
        values: Values::Speculations,
        field: field!(speculate),
        is_taken_by: can_speculate,
        takers: "llama.cpp, mlx and litert, since bench's built-in engine does not speculate and a server has its own settings",
        label: |method| Some(if method == "on" { "speculating" } else { method }.to_owned()),
        group: SettingGroup::Other,
        changes_output: false,
    },
    Setting {
        flag: speculation::LENGTH_FLAG,
        short_flag: None,
        value_name: "N",
        help: "The most tokens to guess ahead in one step [default: 4, or 64 for ngram-mod]",
        values: Values::Counts(1..=256),
        field: field!(draft_tokens),
        is_taken_by: can_speculate,
        takers: "llama.cpp and mlx",
        label: |tokens| Some(format!("drafting {tokens}")),
        group: SettingGroup::Other,
        changes_output: false,
    },
    Setting {
        flag: "engine-option",
        short_flag: None,
        value_name: "KEY=VALUE",
        help: "One of the engine's own options, such as flash-attn=on,off. JSON, or a text in double quotes, is one value. With several engines, name one: llama.cpp:ubatch-size=128",
        values: Values::Pairs,
        field: Field {
            get: engine_options_as_text,
            set: add_engine_option,
            copy: copy_engine_options,
        },
        is_taken_by: |backend| {
            backend.is_custom
                || !matches!(backend.engine, EngineKind::BuiltIn | EngineKind::CandleTransformers)
        },
        takers: "llama.cpp, mlx, onnx, litert, executorch, openvino, a server and --worker, and with the key schedule to cpu",
        label: |pairs| Some(pairs.to_owned()),
        group: SettingGroup::Other,
        changes_output: false,
    },
];

fn can_speculate(backend: &Candidate) -> bool {
    backend.is_custom
        || matches!(backend.engine, EngineKind::LlamaCpp | EngineKind::Mlx | EngineKind::Litert)
}

fn engine_options_as_text(settings: &Settings) -> Option<String> {
    Some(pairs::text(&settings.engine_options)).filter(|text| !text.is_empty())
}

fn add_engine_option(settings: &mut Settings, pair: &str) {
    let option = pair.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
    settings.engine_options.extend(option);
}

/// Adds the engine options of `from` to those that `to` already has, so that several sweeps
/// combine.
fn copy_engine_options(from: &Settings, to: &mut Settings, change: TextChange) {
    let options = from.engine_options.iter().map(|(key, value)| (change(key), change(value)));
    to.engine_options.extend(options);
}

/// The most values in one list, since a study may have no more cases than this.
const MAX_VALUES: usize = 10_000;

impl Setting {
    /// This setting's value in `settings`, as it is typed on the command line.
    pub fn value(&self, settings: &Settings) -> Option<String> {
        (self.field.get)(settings)
    }

    /// Parses a list of values. Each `Settings` in the result holds one value of this setting, and
    /// nothing else.
    pub fn parse(&self, list: &str) -> Result<Vec<Settings>, String> {
        let holding = |text: &str| {
            let mut settings = Settings::default();
            (self.field.set)(&mut settings, text);
            settings
        };
        let items: Vec<String> = match self.values {
            // Not made lower case, since an engine's options may be case-sensitive.
            Values::Pairs => {
                pairs::parse(list)?.iter().map(|(key, value)| format!("{key}={value}")).collect()
            }
            // Not made lower case, since a drafter may be a path.
            Values::Speculations => list.split(',').map(|item| item.trim().to_owned()).collect(),
            _ => list.split(',').map(|item| item.trim().to_lowercase()).collect(),
        };
        let mut parsed = Vec::new();
        let mut cpus = cpu_list::Cpus::new();
        for item in items.iter().map(String::as_str).filter(|item| !item.is_empty()) {
            match &self.values {
                Values::Counts(allowed) => {
                    let counts = parse_range(item, allowed)?.take(MAX_VALUES + 1);
                    parsed.extend(counts.map(|count| holding(&count.to_string())));
                }
                Values::OneOf(names) if !names.contains(&item) => {
                    return Err(format!("give one of {}", names.join(", ")));
                }
                Values::NameOrAuto if item == "auto" => parsed.push(Settings::default()),
                Values::Speculations if item.eq_ignore_ascii_case(speculation::OFF) => {
                    parsed.push(Settings::default())
                }
                Values::Speculations => parsed.push(holding(&Speculation::parse(item)?.text())),
                Values::Cores if !CORE_KINDS.contains(&item) => {
                    let remedy = format!("give {}, or a list such as 4-7", CORE_KINDS.join(", "));
                    cpus.extend(cpu_list::parse(item).ok_or(remedy)?);
                }
                Values::OneOf(_) | Values::NameOrAuto | Values::Cores | Values::Pairs => {
                    parsed.push(holding(item))
                }
            }
            if parsed.len() > MAX_VALUES {
                return Err(format!("it is over the limit of {MAX_VALUES} values; ask for fewer"));
            }
        }
        parsed.extend((!cpus.is_empty()).then(|| holding(&cpu_list::text(&cpus))));
        if parsed.is_empty() {
            Err("it is empty; give it a value or leave it out".to_owned())
        } else {
            Ok(parsed)
        }
    }
}

/// Reads `4`, `1-6` or `1..6`.
fn parse_range(
    text: &str,
    allowed: &RangeInclusive<usize>,
) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once('-').or(text.split_once("..")).unwrap_or((text, text));
    let range = parse_count(first, allowed.clone())?..=parse_count(last, allowed.clone())?;
    if range.is_empty() {
        Err("give the smaller number first, as in 1-6".to_owned())
    } else {
        Ok(range)
    }
}

impl Settings {
    /// Whether `tuning` asks for a variant of the fused kernels. There is then no fallback to the
    /// portable kernels.
    pub fn names_variants(&self) -> bool {
        self.tuning.as_ref().is_some_and(|variants| variants != PLAIN_KERNELS)
    }

    pub fn speculation(&self) -> Option<Speculation<'_>> {
        Speculation::parse(self.speculate.as_ref()?).ok()
    }

    /// These settings, without those that turn speculation on or tune it.
    pub fn without_speculation(&self) -> Self {
        let mut plain = Self { speculate: None, draft_tokens: None, ..self.clone() };
        plain.engine_options.retain(|key, _| !key.starts_with(speculation::TUNING_PREFIX));
        plain
    }

    /// These settings, with those that they leave open taken from `fallback`.
    pub fn or(&self, fallback: &Self) -> Self {
        let mut merged = fallback.clone();
        self.copy_to(&mut merged, |_| true);
        merged
    }

    /// Only the settings that `is_kept` accepts.
    pub fn filtered(&self, is_kept: impl Fn(&Setting) -> bool) -> Self {
        let mut kept = Self::default();
        self.copy_to(&mut kept, is_kept);
        kept
    }

    /// These settings with `change` applied to the text of each value.
    pub fn map_values(&self, change: impl Fn(&str) -> String) -> Self {
        let mut changed = Self::default();
        self.values().for_each(|(setting, _)| (setting.field.copy)(self, &mut changed, &change));
        changed
    }

    fn copy_to(&self, other: &mut Self, is_copied: impl Fn(&Setting) -> bool) {
        for (setting, _) in self.values().filter(|(setting, _)| is_copied(setting)) {
            (setting.field.copy)(self, other, &str::to_owned);
        }
    }

    /// Each setting that has a value, with that value as it is typed.
    pub fn values(&self) -> impl Iterator<Item = (&'static Setting, String)> {
        SETTINGS.iter().filter_map(|setting| Some((setting, setting.value(self)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(flag: &str, list: &str) -> Result<Vec<Option<String>>, String> {
        let setting = SETTINGS.iter().find(|setting| setting.flag == flag).unwrap();
        Ok(setting.parse(list)?.iter().map(|settings| setting.value(settings)).collect())
    }

    #[test]
    fn lists_take_ranges_any_case_and_auto() {
        let values = |texts: &[&str]| Ok(texts.iter().map(|text| Some(text.to_string())).collect());
        assert_eq!(parsed("threads", "4, 1-2,"), values(&["4", "1", "2"]));
        assert_eq!(parsed("cores", "6,Performance,0-2,3"), values(&["performance", "0-3,6"]));
        assert_eq!(parsed("kv-type", "Q8_0"), values(&["q8_0"]));
        assert_eq!(parsed("kernels", "auto,AVX2"), Ok(vec![None, Some("avx2".to_owned())]));
        assert_eq!(
            parsed("engine-option", "--a = On,off, b=x=1"),
            values(&["a=On", "a=off", "b=x=1"])
        );
        for bad in ["on", "a=", "=1", "a b=1"] {
            assert!(parsed("engine-option", bad).is_err(), "{bad}");
        }
        for bad in ["0", "3-1", "two", "1-99999999999", ",", "-1"] {
            assert!(parsed("threads", bad).is_err(), "{bad}");
            assert!(bad == "0" || parsed("cores", bad).is_err(), "{bad}");
        }
        assert!(parsed("kv-window", "5-1000000").unwrap_err().contains("limit"));
    }

    #[test]
    fn each_field_has_one_row_of_its_own() {
        let example = |setting: &Setting| match &setting.values {
            Values::Counts(allowed) => allowed.start().to_string(),
            Values::OneOf(names) => names[0].to_owned(),
            Values::NameOrAuto => "name".to_owned(),
            Values::Cores => "all".to_owned(),
            Values::Pairs => "key=value".to_owned(),
            Values::Speculations => "ngram".to_owned(),
        };
        let each =
            SETTINGS.iter().map(|setting| setting.parse(&example(setting)).unwrap().remove(0));
        let all =
            serde_json::to_value(each.fold(Settings::default(), |all, one| all.or(&one))).unwrap();
        let fields = all.as_object().unwrap();
        assert!(
            fields.len() == SETTINGS.len() && fields.values().all(|value| !value.is_null()),
            "{all}"
        );
    }
}
