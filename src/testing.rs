//! What the unit tests of several modules share.

use crate::catalog::{Catalog, Variant, synthetic};
use crate::gguf::{Gguf, Metadata, TensorInfo};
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
