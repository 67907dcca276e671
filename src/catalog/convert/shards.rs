//! The text model's tensors in a set of safetensors files, read piece by piece.

use crate::support::files::name_of;
use crate::support::system::read_exact_at;
use crate::support::text::excerpt;
use anyhow::{Context, Result, anyhow, bail, ensure};
use candle_core::{DType, Device, Tensor};
use safetensors::Dtype;
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_HEADER_BYTES: u64 = 32_000_000;
/// The prefixes of the text model's tensors, whether it is saved alone or inside a wrapper.
const PREFIXES: [&str; 5] =
    ["model.language_model.", "language_model.model.", "language_model.", "model.", "backbone."];
/// Parts for pictures, sound and drafting, which a plain pass over text never uses.
const TOWERS: [&str; 7] = [
    "vision_tower.",
    "visual.",
    "audio_tower.",
    "multi_modal_projector.",
    "embed_vision.",
    "embed_audio.",
    "mtp.",
];

/// The tensors, by their names without the prefix of the whole model.
pub struct Shards(pub BTreeMap<String, StoredTensor>);

/// A tensor in a file. It is read and not mapped, since mapped pages would count as this process's memory.
pub struct StoredTensor {
    file: Arc<File>,
    offset: u64,
    dtype: Dtype,
    /// The shape, with the row length last.
    pub shape: Vec<usize>,
}

impl Shards {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for path in paths {
            for (stored_name, tensor) in read_header(path)? {
                let unprefixed =
                    PREFIXES.iter().find_map(|prefix| stored_name.strip_prefix(prefix));
                let name = unprefixed.unwrap_or(&stored_name);
                // Old checkpoints store rope's frequencies, which transformers computes afresh.
                if TOWERS.iter().any(|tower| name.starts_with(tower)) || name.ends_with(".inv_freq")
                {
                    continue;
                }
                ensure!(
                    matches!(tensor.dtype, Dtype::BF16 | Dtype::F16 | Dtype::F32),
                    "its tensor {} has the type {}, so it may be quantized already; give --model a checkpoint in BF16, F16 or F32, or use --backend mlx if it is MLX's",
                    excerpt(name),
                    tensor.dtype
                );
                if tensors.insert(name.to_owned(), tensor).is_some() {
                    bail!("it holds the tensor {} twice; save the model again", excerpt(name));
                }
            }
        }
        Ok(Self(tensors))
    }
}

fn read_header(path: &Path) -> Result<Vec<(String, StoredTensor)>> {
    let damaged = |cause: &str| {
        anyhow!("{} is damaged ({}); save or download it again", name_of(path), excerpt(cause))
    };
    let file = Arc::new(
        File::open(path)
            .with_context(|| format!("cannot open {}; check its permissions", path.display()))?,
    );
    let file_bytes = file.metadata()?.len();
    let mut start = [0; 8];
    read_exact_at(&file, &mut start, 0).map_err(|_| damaged("it is cut short"))?;
    ensure!(
        &start != b"version ",
        "{} is only Git LFS's pointer to the weights; run `git lfs pull` in its folder",
        name_of(path)
    );
    let header_bytes = u64::from_le_bytes(start);
    ensure!(header_bytes <= MAX_HEADER_BYTES, damaged("it has no safetensors header"));
    let mut header = vec![0; header_bytes as usize];
    read_exact_at(&file, &mut header, 8).map_err(|_| damaged("it is cut short"))?;
    // The crate checks that the tensors lie end to end, each as long as its shape implies.
    let header: safetensors::tensor::Metadata =
        serde_json::from_slice(&header).map_err(|error| damaged(&error.to_string()))?;
    let data_start = 8 + header_bytes;
    ensure!(
        file_bytes.saturating_sub(data_start) >= header.data_len() as u64,
        damaged("it is cut short")
    );
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let file = Arc::clone(&file);
        let offset = data_start + info.data_offsets.0 as u64;
        (name, StoredTensor { file, offset, dtype: info.dtype, shape: info.shape.clone() })
    });
    Ok(tensors.collect())
}

impl StoredTensor {
    pub fn read(&self, values: Range<usize>) -> Result<Vec<f32>> {
        let count = values.len();
        let bytes = self.read_bytes(values)?;
        let stored =
            Tensor::from_raw_buffer(&bytes, self.dtype.try_into()?, &[count], &Device::Cpu)?;
        Ok(stored.to_dtype(DType::F32)?.to_vec1()?)
    }

    fn read_bytes(&self, values: Range<usize>) -> Result<Vec<u8>> {
        let value_bytes = self.dtype.bitsize() / 8;
        let mut bytes = vec![0; values.len() * value_bytes];
        read_exact_at(&self.file, &mut bytes, self.offset + (values.start * value_bytes) as u64)
            .context("cannot read the checkpoint's weights; check that nothing is writing them")?;
        Ok(bytes)
    }

    pub fn is_copy_of(&self, other: &Self) -> Result<bool> {
        const PIECE_VALUES: usize = 1 << 20;
        if (self.dtype, &self.shape) != (other.dtype, &other.shape) {
            return Ok(false);
        }
        let count: usize = self.shape.iter().product();
        for start in (0..count).step_by(PIECE_VALUES) {
            let piece = start..count.min(start + PIECE_VALUES);
            if self.read_bytes(piece.clone())? != other.read_bytes(piece)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
