//! The GGUF file format: header, tensor data, tokenizer and chat template.

mod header;
mod metadata;
mod template;
mod tensor;
mod tokenizer;
mod writer;

pub use metadata::{Metadata, Value};
pub use template::ChatTemplate;
pub use tensor::{TensorInfo, TensorType};
pub use tokenizer::{TokenKind, Tokenizer, Vocabulary, byte_alphabet};
pub use writer::write;

use anyhow::{Context, Result, ensure};
use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt, path::Path};

/// An open file whose header has been checked: every tensor lies inside it.
pub struct Gguf {
    file: File,
    pub bytes: u64,
    pub metadata: Metadata,
    pub tensors: BTreeMap<String, TensorInfo>,
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        let cannot_open = || format!("cannot open {name}; check the path and its permissions");
        let status = path.metadata().with_context(cannot_open)?;
        ensure!(status.is_file(), "{name} is not a file; give the path of a .gguf file");
        let file = File::open(path).with_context(cannot_open)?;
        let (metadata, tensors) =
            header::read(&file, status.len()).with_context(|| format!("cannot use {name}"))?;
        Ok(Self { file, bytes: status.len(), metadata, tensors })
    }

    pub fn tensor(&self, name: &str) -> Result<&TensorInfo> {
        self.tensors
            .get(name)
            .with_context(|| format!("the file has no tensor {name}; download or convert it again"))
    }

    /// Fills `buffer` from a tensor's data, starting `skip_bytes` in.
    pub fn read_part(
        &self,
        tensor: &TensorInfo,
        skip_bytes: usize,
        buffer: &mut [u8],
    ) -> Result<()> {
        self.file
            .read_exact_at(buffer, tensor.offset + skip_bytes as u64)
            .context("cannot read the model's weights")
    }

    pub fn read(&self, tensor: &TensorInfo) -> Result<Vec<u8>> {
        let mut data = vec![0; tensor.bytes()];
        self.read_part(tensor, 0, &mut data)?;
        Ok(data)
    }

    pub fn parameters(&self) -> u64 {
        self.tensors.values().map(|tensor| tensor.elements() as u64).sum()
    }

    pub fn tensor_bytes(&self) -> u64 {
        self.tensors.values().map(|tensor| tensor.bytes() as u64).sum()
    }
}
