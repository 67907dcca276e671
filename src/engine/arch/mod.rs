//! The architectures. Each turns a file's metadata into a [`Blueprint`], for every device.

mod attention;
mod gemma3;
mod gemma4;
mod granite;
mod granitehybrid;
mod keys;
mod lfm2;
mod lfm2moe;
mod lfm3;
mod llama;
mod mamba;
mod mistral3;
mod nemotron_h;
mod ollama;
mod parts;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen35;
mod rope;
mod smollm3;
mod unsupported;

pub use unsupported::Unsupported;

use super::blueprint::{Blueprint, Weight};
use crate::gguf::{Gguf, Metadata};
use crate::support::text::excerpt;
use anyhow::{Result, bail, ensure};
use parts::Parts;
use unsupported::support_only_if;

type Describe = fn(&Parts) -> Result<Blueprint>;

const ARCHITECTURES: &[(&str, Describe)] = &[
    ("gemma3", gemma3::describe),
    ("gemma4", gemma4::describe),
    ("granite", granite::describe),
    ("granitehybrid", granitehybrid::describe),
    ("lfm2", lfm2::describe),
    ("lfm2moe", lfm2moe::describe),
    ("lfm3", lfm3::describe),
    ("llama", llama::describe),
    ("mistral3", mistral3::describe),
    ("nemotron_h", nemotron_h::describe),
    ("phi3", phi3::describe),
    ("qwen2", qwen2::describe),
    ("qwen3", qwen3::describe),
    ("qwen35", qwen35::describe),
    ("smollm3", smollm3::describe),
];

pub fn names() -> Vec<&'static str> {
    ARCHITECTURES.iter().map(|(name, _)| *name).collect()
}

/// The model's blueprint, and every tensor that it uses. `has_tensor` says whether an optional
/// tensor exists.
pub fn describe(
    metadata: &Metadata,
    vocabulary: usize,
    has_tensor: &dyn Fn(&str) -> bool,
) -> Result<(Blueprint, Vec<Weight>)> {
    let name = metadata.architecture()?;
    let Some((_, describe)) = ARCHITECTURES.iter().find(|(known, _)| *known == name) else {
        bail!(Unsupported(format!("the architecture \"{}\"", excerpt(name))))
    };
    let parts = Parts::new(metadata, vocabulary, has_tensor)?;
    let blueprint = describe(&parts)?;
    parts.keys.check_none_is_ignored()?;
    Ok((blueprint, parts.into_weights()))
}

/// The blueprint of a file. Fails unless the file has exactly the tensors that the blueprint needs,
/// in types that load.
pub fn check(file: &Gguf) -> Result<Blueprint> {
    let vocabulary = file.tensors.get(parts::EMBEDDING).and_then(|table| table.dims.get(1));
    let (blueprint, weights) =
        describe(&ollama::standard_keys(file)?, vocabulary.copied().unwrap_or(1), &|name| {
            file.tensors.contains_key(name)
        })?;
    // Skipping a tensor would time less work than the model does.
    for name in file.tensors.keys() {
        support_only_if!(
            blueprint.is_spare(name) || weights.iter().any(|weight| weight.name == *name),
            "a {} model with the tensor {}",
            file.metadata.architecture()?,
            excerpt(name)
        );
    }
    for Weight { name, dims, .. } in &weights {
        let tensor = file.tensor(name)?;
        let longer_than_one =
            |dims: &[usize]| dims.iter().copied().filter(|dim| *dim > 1).collect::<Vec<_>>();
        ensure!(
            tensor.dims[0] == dims[0] && longer_than_one(&tensor.dims) == longer_than_one(dims),
            "tensor {name} has the shape {:?} where the header implies {dims:?}; download or convert the model again",
            tensor.dims
        );
        support_only_if!(tensor.kind.is_loadable(), "the type {} of tensor {name}", tensor.kind);
    }
    Ok(blueprint)
}
