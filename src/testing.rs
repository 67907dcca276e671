//! What the unit tests of several modules share.

use crate::catalog::{Catalog, Family, Variant, synthetic};
use crate::gguf::{Gguf, Metadata, TensorInfo};
use crate::results::{Case, ResultFile, Run, Status};
use crate::workload::Source;
use proptest::test_runner::{Config, RngSeed};
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempDir};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The path of a file in the `models` folder of llama.cpp's source.
pub fn llama_cpp_data(name: &str) -> PathBuf {
    let source = std::env::var_os("LLAMA_CPP_SOURCE")
        .expect("LLAMA_CPP_SOURCE names llama.cpp's source folder");
    Path::new(&source).join("models").join(name)
}

/// The folder of candle's own Metal kernels, which Cargo fetches if it has not yet.
#[cfg(feature = "metal-emulator")]
pub fn candle_metal_source() -> PathBuf {
    let cargo = std::process::Command::new(env!("CARGO"))
        .args(
            "metadata --format-version=1 --locked --filter-platform=aarch64-apple-darwin"
                .split(' '),
        )
        .output()
        .unwrap();
    assert!(cargo.status.success(), "{}", String::from_utf8_lossy(&cargo.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&cargo.stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let package = packages.find(|package| package["name"] == "candle-metal-kernels").unwrap();
    Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src/metal_src")
}

pub fn stand_in_metadata(vocabulary: usize) -> Metadata {
    let mut metadata = Metadata::default();
    synthetic::store_stand_in_tokenizer(&mut metadata, vocabulary);
    metadata
}

pub fn file_tree(files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, contents) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }
    root
}

pub fn tiny_family(architecture: &str) -> Family {
    let catalog = Catalog::tiny().unwrap();
    let name = format!("tiny-{architecture}");
    catalog.entries().find(|(family, _)| family.name == name).unwrap().0.clone()
}

/// A synthetic model of a few megabytes. `retype` may change any tensor's type.
pub fn tiny_model(
    architecture: &str,
    variant: Variant,
    retype: impl FnMut(&mut TensorInfo),
) -> (NamedTempFile, Gguf) {
    synthetic_model(&tiny_family(architecture), variant, retype)
}

pub fn synthetic_model(
    family: &Family,
    variant: Variant,
    retype: impl FnMut(&mut TensorInfo),
) -> (NamedTempFile, Gguf) {
    let mut layout = family.layout(variant).unwrap();
    layout.tensors.iter_mut().for_each(retype);
    let mut file = NamedTempFile::new().unwrap();
    synthetic::write(&mut file, layout).unwrap();
    let gguf = Gguf::open(file.path()).unwrap();
    (file, gguf)
}

/// A finished case of 50 tokens in and 5 out, with a run at each decode rate and a TTFT to match.
pub fn measured_case(model: &str, backend: &str, decode_tps: &[f64]) -> Case {
    let run = |rate: &f64| {
        Run::from_times(50, (10..15).map(|token| 1e3 * f64::from(token) / rate).collect())
    };
    let mut case = Case {
        status: Status::Ok,
        turn_group: Some(0),
        peak_memory_bytes: Some(500_000_000),
        runs: decode_tps.iter().map(run).collect(),
        ..Case::default()
    };
    case.model.name = model.to_owned();
    case.backend.name = backend.to_owned();
    case.backend.device = backend.into();
    case.prompt.name = "short".to_owned();
    case.prompt.tokens = 50;
    case.prompt.output_tokens = 5;
    case.workload.prompt = Source::Named { name: "short".to_owned() };
    case.workload.output_tokens = 5;
    case.summarize();
    case
}

/// A case on the CPU that has answered an example for each of `are_right`, each in about `reply_ms`.
pub fn answered_case(model: &str, are_right: &[bool], reply_ms: f64) -> Case {
    let run = |(line, is_right): (usize, &bool)| {
        let completion_ms = reply_ms * (1.0 + (line % 7) as f64 / 100.0);
        let reply = serde_json::json!({
            "task": "", "first_text_ms": completion_ms / 2.0, "visible_tps": 1e4 / completion_ms,
            "completion_ms": completion_ms, "ended_by_itself": true, "text": "", "sha256": is_right.to_string(),
        });
        let answer = serde_json::json!({"outcome": if *is_right { "right" } else { "wrong" }});
        serde_json::from_value(
            serde_json::json!({"conversation": line, "reply": reply, "answer": answer}),
        )
        .unwrap()
    };
    let mut case =
        Case { runs: (1..).zip(are_right).map(run).collect(), ..measured_case(model, "cpu", &[]) };
    let sample = crate::workload::Sample { conversations: are_right.len(), seed: None };
    case.workload.kind = crate::workload::Kind::Examples;
    case.workload.prompt = Source::Examples { file: None, sample, sha256: String::new() };
    case.summarize();
    case
}

/// A case of fresh prompts, in five kinds of task, whose replies take these times.
pub fn fresh_case(speculate: Option<&str>, reply_ms: &[f64]) -> Case {
    let mut case = measured_case("m", "llama.cpp:cpu", &[]);
    case.workload.kind = crate::workload::Kind::FreshPrompts;
    case.backend.requested.speculate = speculate.map(str::to_owned);
    let run = |(place, ms): (usize, &f64)| crate::results::Run {
        conversation: Some(place + 1),
        category: Some(format!("task {}", place % 5)),
        reply: Some(crate::results::Reply { completion_ms: *ms, ..Default::default() }),
        ..Default::default()
    };
    case.runs = reply_ms.iter().enumerate().map(run).collect();
    case.summarize();
    case
}

pub fn result_file(results: Vec<Case>) -> ResultFile {
    ResultFile { schema_version: 1, results, ..ResultFile::default() }
}
