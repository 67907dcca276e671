//! What the unit tests of several modules share.

use crate::catalog::{Catalog, Variant, synthetic};
use crate::gguf::{Gguf, Metadata, TensorInfo};
use crate::results::{Case, ResultFile, Run, Status};
use proptest::test_runner::{Config, RngSeed};
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempDir};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A file of llama.cpp's `models` folder, read where it lies.
pub fn llama_cpp_data(name: &str) -> PathBuf {
    let source = std::env::var_os("LLAMA_CPP_SOURCE")
        .expect("LLAMA_CPP_SOURCE names llama.cpp's source folder");
    Path::new(&source).join("models").join(name)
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

/// A synthetic model of a few megabytes. `retype` may change any tensor's type.
pub fn tiny_model(
    architecture: &str,
    variant: Variant,
    retype: impl FnMut(&mut TensorInfo),
) -> (NamedTempFile, Gguf) {
    let catalog = Catalog::tiny().unwrap();
    let (family, _) = catalog
        .entries()
        .find(|(family, _)| family.name == format!("tiny-{architecture}"))
        .unwrap();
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
    (case.model.name, case.backend.name, case.backend.device) =
        (model.to_owned(), backend.to_owned(), backend.to_owned());
    (case.prompt.name, case.prompt.tokens, case.prompt.output_tokens) = ("short".to_owned(), 50, 5);
    case.summarize();
    case
}

pub fn result_file(results: Vec<Case>) -> ResultFile {
    ResultFile { schema_version: 1, results, ..ResultFile::default() }
}
