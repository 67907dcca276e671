//! `--engine-option`: which engine gets each key, and which keys a suite may set.

use super::definition::Study;
use crate::backend::BackendName;
use crate::protocol::{EngineKind, SCHEDULE_KEY, Settings};
use crate::results::Case;
use crate::support::lists::{grouped, unique};
use anyhow::{Result, ensure};

pub const FLAG: &str = "engine-option";

/// The keys that are known to take only a number or a choice.
///
/// Checking values alone would not be safe: another key may take a plain `1` as the name of a file to write.
const KEYS_FOR_SUITES: &[&str] = &[
    SCHEDULE_KEY,
    // llama.cpp
    "flash-attn",
    "batch-size",
    "ubatch-size",
    "cache-type-k",
    "cache-type-v",
    "threads-batch",
    "poll",
    "swa-full",
    "mmap",
    "mlock",
    "repack",
    "kv-offload",
    "op-offload",
    "n-cpu-moe",
    "load-mode",
    "ctx-checkpoints",
    "backend-sampling",
    "image-min-tokens",
    "image-max-tokens",
    "mmproj-offload",
    "spec-draft-p-min",
    "spec-draft-n-min",
    // mlx
    "prefill-step-size",
    "kv-bits",
    "kv-group-size",
    // onnx
    "chunk-size",
    "past-present-share-buffer",
    "graph-optimization-level",
    "cpu-mem-arena",
    "mem-pattern",
    "spinning",
    "graph-capture",
    // litert
    "ringbuffers-local-attention",
    "weight-cache",
    // openvino
    "attention-backend",
    "kv-cache-precision",
    "inference-precision",
    "dynamic-quantization-group-size",
];

/// The engine that a key is for, if it names one, and the key itself.
fn split_key(typed: &str) -> (Option<EngineKind>, &str) {
    match typed.split_once(':') {
        Some((engine, key)) => (Some(engine.to_lowercase().as_str().into()), key),
        None => (None, typed),
    }
}

fn given(study: &Study) -> impl Iterator<Item = (&String, &String)> {
    study.sweeps.get(FLAG).into_iter().flatten().flat_map(|settings| &settings.engine_options)
}

/// The built-in engine takes only its own key, so that it can stand beside an engine that has others.
fn may_take(study: &Study, engine: &EngineKind, key: &str) -> bool {
    *engine != EngineKind::BuiltIn || study.programs.worker.is_some() || key == SCHEDULE_KEY
}

/// Whether the built-in engine's one key is given, and not for another engine.
pub fn has_schedule(study: &Study) -> bool {
    !axes(study, &EngineKind::BuiltIn).is_empty()
}

/// For each key that this engine gets, the values to try.
pub fn axes(study: &Study, engine: &EngineKind) -> Vec<Vec<Settings>> {
    let own = given(study).filter_map(|(typed, value)| {
        let (named, key) = split_key(typed);
        (may_take(study, engine, key) && named.is_none_or(|named| named == *engine))
            .then_some((key, value))
    });
    let holding = |(key, value): (&str, &String)| Settings {
        engine_options: [(key.to_owned(), value.clone())].into(),
        ..Settings::default()
    };
    let by_key = grouped(own, |(key, _)| *key).into_iter();
    by_key.map(|(_, pairs)| unique(pairs.into_iter().map(holding))).collect()
}

/// `given`, and the options of `others` whose keys it does not have.
pub fn or(given: Vec<Settings>, others: impl IntoIterator<Item = Settings>) -> Vec<Settings> {
    let keys = |settings: &Settings| -> Vec<String> {
        settings.engine_options.keys().map(|typed| split_key(typed).1.to_owned()).collect()
    };
    let given_keys: Vec<String> = given.iter().flat_map(keys).collect();
    let others =
        others.into_iter().filter(|other| keys(other).iter().all(|key| !given_keys.contains(key)));
    unique(others.chain(given))
}

/// `given`, and the other keys that `cases` were measured with, each for its own engine.
pub fn with_stored(given: Vec<Settings>, cases: &[&Case]) -> Vec<Settings> {
    let has_engines = unique(cases.iter().map(|case| &case.backend.engine)).len() > 1;
    let stored = cases.iter().flat_map(|case| {
        case.backend.requested.engine_options.iter().map(move |(key, value)| {
            let key =
                if has_engines { format!("{}:{key}", case.backend.engine) } else { key.clone() };
            Settings { engine_options: [(key, value.clone())].into(), ..Settings::default() }
        })
    });
    or(given, stored)
}

/// Fails if a key names an engine that none of `takers` has.
pub fn check_named_engines(study: &Study, takers: &[&BackendName]) -> Result<()> {
    for (typed, _) in given(study) {
        let (named, key) = split_key(typed);
        let takes = |backend: &&BackendName| {
            named.as_ref().is_none_or(|named| backend.engine == *named)
                && may_take(study, &backend.engine, key)
        };
        ensure!(
            !key.is_empty() && takers.iter().any(takes),
            "--{FLAG} {typed} is for no engine of this study; give KEY=VALUE or ENGINE:KEY=VALUE, with an engine from --backend"
        );
    }
    Ok(())
}

/// Fails if the study that a suite describes could name a file or a program through an option.
pub fn check_safe_in_suite(study: &Study) -> Result<()> {
    for (typed, value) in given(study) {
        let is_plain = value
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "_-".contains(character));
        ensure!(
            is_plain && KEYS_FOR_SUITES.contains(&split_key(typed).1),
            "a suite may not set the engine option {typed} to this value, since it could name a file or a program; give it on the command line. A suite may give a number or a word to {}",
            KEYS_FOR_SUITES.join(", ")
        );
    }
    Ok(())
}
