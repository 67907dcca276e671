//! The architectures. Each turns a file's metadata into a [`Blueprint`], for every device.

mod gemma3;
mod gemma4;
mod lfm2;
mod llama;
mod parts;
mod qwen2;
mod qwen3;
mod qwen35;

use super::blueprint::{Blueprint, Weight};
use crate::gguf::{Gguf, Metadata, TensorType};
use crate::support::text::excerpt;
use anyhow::{Context, Result, ensure};
use parts::Parts;

type Describe = fn(&Parts) -> Result<Blueprint>;

const ARCHITECTURES: [(&str, Describe); 7] = [
    ("gemma3", gemma3::describe),
    ("gemma4", gemma4::describe),
    ("lfm2", lfm2::describe),
    ("llama", llama::describe),
    ("qwen2", qwen2::describe),
    ("qwen3", qwen3::describe),
    ("qwen35", qwen35::describe),
];

pub fn names() -> Vec<&'static str> {
    ARCHITECTURES.iter().map(|(name, _)| *name).collect()
}

/// The blueprint, and every tensor that it uses. `has_tensor` is asked about optional ones.
pub fn describe(
    metadata: &Metadata,
    vocabulary: usize,
    has_tensor: &dyn Fn(&str) -> bool,
) -> Result<(Blueprint, Vec<Weight>)> {
    let name = metadata.architecture()?;
    let (_, describe) = ARCHITECTURES.iter().find(|(known, _)| *known == name).with_context(|| {
        format!("the built-in engine does not know the architecture \"{}\"; try --backend llama.cpp, or use a model of one of these: {}", excerpt(name), names().join(", "))
    })?;
    let parts = Parts::new(metadata, vocabulary, has_tensor)?;
    Ok((describe(&parts)?, parts.into_weights()))
}

/// The blueprint of a file whose tensors are exactly the ones it needs, in types that load.
pub fn check(file: &Gguf) -> Result<Blueprint> {
    let vocabulary = file.tensors.get(parts::EMBEDDING).and_then(|table| table.dims.get(1));
    let (blueprint, weights) =
        describe(&file.metadata, vocabulary.copied().unwrap_or(1), &|name| {
            file.tensors.contains_key(name)
        })?;
    for Weight { name, dims } in &weights {
        let tensor = file.tensor(name)?;
        let longer_than_one =
            |dims: &[usize]| dims.iter().copied().filter(|dim| *dim > 1).collect::<Vec<_>>();
        ensure!(
            tensor.dims[0] == dims[0] && longer_than_one(&tensor.dims) == longer_than_one(dims),
            "tensor {name} has the shape {:?} where the header implies {dims:?}; download or convert the model again",
            tensor.dims
        );
        ensure!(
            tensor.kind.candle.is_some(),
            "tensor {name} has the unsupported type {}; try --backend llama.cpp, or use a file with only these types: {}",
            tensor.kind,
            TensorType::loadable().map(|kind| kind.name).collect::<Vec<_>>().join(", ")
        );
    }
    // Skipping a tensor would time less work than the model does.
    if let Some(unused) = file.tensors.keys().find(|name| {
        !blueprint.is_spare(name) && weights.iter().all(|weight| weight.name != **name)
    }) {
        anyhow::bail!(
            "the built-in engine has no use for tensor {}, so it does not support this variant of the architecture; use a dense text model",
            excerpt(unused)
        );
    }
    Ok(blueprint)
}
