//! A test's settings, under the names of llama-server's long flags.

use super::device::BACKEND_SWITCHES;
use super::row::{Row, decimal, switch};
use super::test::Test;
use crate::protocol::{NumberType, Settings};
use crate::results;
use crate::support::text::excerpt;
use std::collections::{BTreeMap, HashMap, HashSet};

/// llama-bench's default for all layers, before that became -1.
const ALL_LAYERS: usize = 99;

#[derive(Clone, Copy)]
enum Form {
    Text,
    Switch,
    /// A switch whose field means the opposite, such as `no_kv_offload`.
    Negated,
}

/// A setting of llama-bench's that we know, with its names in each format.
struct Known {
    field: &'static str,
    /// The setting's column heading in Markdown.
    column: &'static str,
    flag: &'static str,
    form: Form,
    /// The values that a test has if the setting is not given. Some defaults changed between
    /// versions.
    defaults: &'static [&'static str],
}

const fn known(
    field: &'static str,
    column: &'static str,
    flag: &'static str,
    form: Form,
    defaults: &'static [&'static str],
) -> Known {
    Known { field, column, flag, form, defaults }
}

const KNOWN: &[Known] = &[
    known("n_batch", "n_batch", "batch-size", Form::Text, &["2048"]),
    known("n_ubatch", "n_ubatch", "ubatch-size", Form::Text, &["512"]),
    known("type_v", "type_v", "cache-type-v", Form::Text, &[]),
    known("flash_attn", "fa", "flash-attn", Form::Switch, &["auto"]),
    known("cpu_mask", "cpu_mask", "cpu-mask", Form::Text, &["0x0"]),
    known("cpu_strict", "cpu_strict", "cpu-strict", Form::Switch, &["off"]),
    known("poll", "poll", "poll", Form::Text, &["50"]),
    known("n_cpu_moe", "ncmoe", "n-cpu-moe", Form::Text, &["0"]),
    known("split_mode", "sm", "split-mode", Form::Text, &["layer"]),
    known("main_gpu", "main_gpu", "main-gpu", Form::Text, &["0"]),
    known("no_kv_offload", "nkvo", "kv-offload", Form::Negated, &["on"]),
    known("devices", "dev", "device", Form::Text, &["auto"]),
    known("tensor_split", "ts", "tensor-split", Form::Text, &["0"]),
    known("tensor_buft_overrides", "ot", "override-tensor", Form::Text, &["none"]),
    known("override_tensor", "ot", "override-tensor", Form::Text, &["none"]),
    known("use_mmap", "mmap", "mmap", Form::Switch, &["on"]),
    known("use_direct_io", "dio", "direct-io", Form::Switch, &["off"]),
    known("load_mode", "lm", "load-mode", Form::Text, &["auto", "mmap"]),
    known("lazy_mode", "lazy_mode", "lazy-mode", Form::Text, &["auto"]),
    known("embeddings", "embd", "embeddings", Form::Switch, &["off"]),
    known("no_op_offload", "nopo", "op-offload", Form::Negated, &["on"]),
    known("no_host", "noh", "no-host", Form::Switch, &["off"]),
    known("repack", "rpk", "repack", Form::Switch, &["on"]),
    known("fit_target", "fitt", "fit-target", Form::Text, &["0"]),
    known("fit_min_ctx", "fitc", "fit-ctx", Form::Text, &["0"]),
    known("rtr", "rtr", "run-time-repack", Form::Switch, &["off"]),
];

/// The fields that say what was run or measured, or that have a place of their own in a result.
const NOT_OPTIONS: [&str; 22] = [
    "build_commit",
    "build_number",
    "cpu_info",
    "gpu_info",
    "backends",
    "backend",
    "blas",
    "model_filename",
    "model_type",
    "model_size",
    "model_n_params",
    "size",
    "params",
    "n_prompt",
    "n_gen",
    "n_depth",
    "n_gpu_layers",
    "type_k",
    "f16_kv",
    "test",
    "test_time",
    "t/s",
];
/// A fork's field with one of these words in its name is a measurement, and not a setting.
const MEASURING_WORDS: [&str; 14] = [
    "avg",
    "stddev",
    "samples",
    "ns",
    "us",
    "ms",
    "ts",
    "time",
    "timestamp",
    "date",
    "mib",
    "rss",
    "vram",
    "id",
];

pub fn field_of_column(column: &str) -> &str {
    KNOWN.iter().find(|known| known.column == column).map_or(column, |known| known.field)
}

struct Value {
    text: String,
    /// Whether the value is the default. `None` for a fork's setting, whose default we do not know.
    is_default: Option<bool>,
}

fn kv_type(row: &Row) -> Option<&str> {
    let of_oldest =
        row.text("f16_kv").and_then(switch).map(|is_f16| if is_f16 { "f16" } else { "f32" });
    row.text("type_k").or(of_oldest)
}

/// A value in its plain form: a whole number without the decimals that a spreadsheet may have
/// added, or a text without paths and addresses.
fn plain(text: &str) -> String {
    let whole = decimal(text).filter(|number| number.fract() == 0.0 && number.abs() < 1e15);
    // Only a text with one of these characters can be a path or an address, and redacting is slow.
    let may_be_private = text.contains(['/', '\\', '.', ':', '@']);
    match whole {
        Some(number) => number.to_string(),
        None if may_be_private => results::redact(&excerpt(text)),
        None => excerpt(text),
    }
}

fn known_value(known: &Known, text: &str, row: &Row) -> Value {
    let word = |is_on| if is_on { "on" } else { "off" }.to_owned();
    let value = match (known.form, switch(text)) {
        (Form::Switch, Some(is_on)) => word(is_on),
        (Form::Negated, Some(is_on)) => word(!is_on),
        (Form::Switch, None) if decimal(text) == Some(-1.0) => "auto".to_owned(),
        _ => plain(text),
    };
    let is_default = match known.field {
        // `--kv-type` sets the type of both keys and values.
        "type_v" => value == kv_type(row).unwrap_or("f16"),
        // Flash attention was off by default until it gained `auto`. A table has its column only if
        // it was given.
        "flash_attn" => value == "auto" || (value == "off" && !row.is_markdown),
        _ => known.defaults.contains(&value.as_str()),
    };
    Value { text: value, is_default: Some(is_default) }
}

/// Every setting that the row gives and that bench has no flag for.
fn options(test: &Test) -> BTreeMap<String, Value> {
    let row = &test.row;
    let has_switches = !row.fields.contains_key("backends");
    let option = |name: &String| {
        let text = row.text(name)?;
        // In ik_llama.cpp, which has no `backends`, this is another feature, and off by default.
        let name = if name == "repack" && has_switches { "rtr" } else { name };
        if let Some(known) = KNOWN.iter().find(|known| known.field == name) {
            return Some((known.flag.to_owned(), known_value(known, text, row)));
        }
        let lowercase = name.to_lowercase();
        let words: Vec<&str> = lowercase.split(['_', ' ']).collect();
        let is_no_option = NOT_OPTIONS.contains(&name)
            || (has_switches && BACKEND_SWITCHES.contains(&name))
            || (name == "n_threads" && test.threads.is_some())
            || words.iter().any(|word| MEASURING_WORDS.contains(word));
        (!is_no_option)
            .then(|| (excerpt(&words.join("-")), Value { text: plain(text), is_default: None }))
    };
    row.fields.keys().filter_map(option).collect()
}

/// The keys that have several values among `pairs`.
fn varying<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>) -> HashSet<&'a String> {
    let mut first_values = HashMap::new();
    let differing = pairs.filter(|(key, text)| first_values.entry(*key).or_insert(*text) != text);
    differing.map(|(key, _)| key).collect()
}

/// For each test, the settings that it reports, and the subset that counts as requested: those that
/// were swept or differ from the default.
pub fn of_each(tests: &[&Test]) -> Vec<[Settings; 2]> {
    let all: Vec<_> = tests.iter().map(|test| options(test)).collect();
    let pairs = || all.iter().flatten();
    let swept = varying(pairs().map(|(key, value)| (key, &value.text)));
    // The type of cached values does not count as swept if it only follows the type of cached keys.
    let follows_keys =
        pairs().all(|(key, value)| key != "cache-type-v" || value.is_default == Some(true));
    let sweeps_layers = tests.iter().any(|test| test.gpu_layers != tests[0].gpu_layers);
    let settings = |(test, options): (&&Test, &BTreeMap<String, Value>)| {
        let is_asked = |(key, value): &(&String, &Value)| {
            let is_swept = swept.contains(key) && !(follows_keys && *key == "cache-type-v");
            is_swept || !value.is_default.unwrap_or(!test.row.is_markdown)
        };
        let as_text = |(key, value): (&String, &Value)| (key.clone(), value.text.clone());
        let layers = test.gpu_layers.and_then(|layers| usize::try_from(layers).ok());
        let reported = Settings {
            threads: test.threads,
            gpu_layers: layers,
            kv_type: kv_type(&test.row).map(|name| NumberType::from(excerpt(name).as_str())),
            engine_options: options.iter().map(as_text).collect(),
            ..Settings::default()
        };
        let requested = Settings {
            // Zero layers on the GPU is left out, since the backend's name already says `cpu`.
            gpu_layers: layers
                .filter(|layers| *layers > 0 && (sweeps_layers || *layers < ALL_LAYERS)),
            engine_options: options.iter().filter(is_asked).map(as_text).collect(),
            ..reported.clone()
        };
        [reported, requested]
    };
    tests.iter().zip(&all).map(settings).collect()
}
