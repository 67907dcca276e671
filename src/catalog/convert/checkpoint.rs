//! An open checkpoint: the file that it implies, and the writing of that file.

use super::architectures::describe;
use super::config::USE_LLAMA_CPP;
use super::description::Description;
use super::files::CheckpointFiles;
use super::form::{Form, OUTPUT, Source};
use super::shards::{Shards, StoredTensor};
use super::tensor::TensorConverter;
use crate::catalog::family::{CheckpointSource, Layout};
use crate::catalog::recipe::{Recipe, Variant};
use crate::engine::arch;
use crate::gguf::TensorInfo;
use crate::support::monitor::{Event, Monitor};
use crate::support::text::excerpt;
use crate::tokenizer::TokenizerFiles;
use crate::{cache, gguf};
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

/// Raise this when the same checkpoint would give another file.
pub const VERSION: u32 = 2;
pub const ORIGIN_KEY: &str = "bench.converted_from";

pub struct Checkpoint {
    pub files: CheckpointFiles,
    /// The files' sizes and times when they were opened, to notice a change.
    pub stamp: String,
    shards: Shards,
    form: Form,
    /// The pre-tokenizer's name from the catalog. Without one, it is found from the tokenizer.
    pre_tokenizer: Option<String>,
}

/// A checkpoint that has its own config, which its tensors have been checked against.
pub struct Configured {
    pub checkpoint: Checkpoint,
    description: Description,
    has_output: bool,
}

impl Configured {
    pub fn open(files: CheckpointFiles) -> Result<Self> {
        let description = describe(files.config()?)?;
        let checkpoint = Checkpoint::open(files, description.form.clone())?;
        // Many checkpoints store a tied output layer all the same. If training has changed it,
        // transformers unties the two.
        let stored = |name| checkpoint.stored(&checkpoint.form.stored_name(name));
        let has_output = match (stored(OUTPUT), stored("token_embd.weight")) {
            _ if !description.ties_output => true,
            (Ok(output), Ok(embedding)) => !output.is_copy_of(embedding)?,
            _ => false,
        };
        let configured = Self { checkpoint, description, has_output };
        let tensors = configured.layout("", Variant::F16)?.tensors;
        configured.checkpoint.check_all_tensors_are_used(&tensors)?;
        configured.checkpoint.check_shapes(&tensors, "config.json")?;
        Ok(configured)
    }

    pub fn layout(&self, title: &str, variant: Variant) -> Result<Layout> {
        let Description { metadata, form, vocabulary, optional_tensors, .. } = &self.description;
        let mut metadata = metadata.clone();
        metadata.set("general.name", title);
        metadata.set("general.file_type", variant.file_type());
        metadata.set("general.quantization_version", 2);
        let has_tensor = |name: &str| match name {
            OUTPUT => self.has_output,
            _ if form.computed(name).is_some() => true,
            _ => optional_tensors.iter().any(|part| name.ends_with(&format!(".{part}"))),
        };
        let (blueprint, weights) = arch::describe(&metadata, *vocabulary, &has_tensor)?;
        let recipe = Recipe { variant, importance_matrix: false, bfloat: false };
        Ok(Layout { metadata, tensors: recipe.assign_types(&weights), blueprint })
    }
}

impl Checkpoint {
    fn open(files: CheckpointFiles, form: Form) -> Result<Self> {
        let stamp = files.stamp()?;
        let shards = Shards::open(&files.weights)?;
        Ok(Self { files, stamp, shards, form, pre_tokenizer: None })
    }

    /// Downloads the checkpoint that a catalog entry names, and checks it against the entry.
    pub fn of_catalog(from: &CheckpointSource, layout: &Layout, monitor: &Monitor) -> Result<Self> {
        ensure!(
            layout.metadata.architecture()? == "llama",
            "a catalog can convert only the llama architecture; give --model hf:{} instead",
            from.repo
        );
        let checkpoint = Self::open(CheckpointFiles::of_catalog(from, monitor)?, Form::llama())?;
        checkpoint.check_shapes(&layout.tensors, "the catalog's entry")?;
        Ok(Self { pre_tokenizer: Some(from.pre_tokenizer.clone()), ..checkpoint })
    }

    fn stored(&self, name: &str) -> Result<&StoredTensor> {
        self.shards.0.get(name).with_context(|| {
            format!("it lacks the tensor {name}; save the whole language model again")
        })
    }

    fn sources(&self, tensors: &[TensorInfo]) -> Vec<Source> {
        let stored = tensors.iter().filter(|tensor| self.form.computed(&tensor.name).is_none());
        stored.flat_map(|tensor| self.form.sources(tensor)).collect()
    }

    fn check_shapes(&self, tensors: &[TensorInfo], authority: &str) -> Result<()> {
        for Source { name, dims, .. } in self.sources(tensors) {
            let shape = &self.stored(&name)?.shape;
            let wanted = dims.iter().rev();
            // A convolution's kernel has a middle axis of length one.
            let is_long = |length: &&usize| **length != 1;
            ensure!(
                shape.iter().filter(is_long).eq(wanted.clone().filter(is_long)),
                "its tensor {name} has the shape {} where {authority} implies {:?}; mend that, or save the model again",
                excerpt(&format!("{shape:?}")),
                wanted.collect::<Vec<_>>()
            );
        }
        Ok(())
    }

    /// Fails if the checkpoint has a tensor that the file would lack, since that would be a different model.
    fn check_all_tensors_are_used(&self, tensors: &[TensorInfo]) -> Result<()> {
        let names = self.sources(tensors).into_iter().map(|source| source.name);
        let used: HashSet<_> = names.chain([self.form.stored_name(OUTPUT)]).collect();
        let is_left = |(name, tensor): &(&String, &StoredTensor)| {
            let is_unused = self.form.unused.iter().any(|start| name.starts_with(start));
            !used.contains(*name) && !is_unused && !tensor.shape.contains(&0)
        };
        let left: Vec<_> = self.shards.0.iter().filter(is_left).map(|(name, _)| name).collect();
        ensure!(
            !left.iter().any(|name| name.contains(".lora_")),
            "it holds LoRA tensors that are not merged; call PEFT's merge_and_unload before save_pretrained"
        );
        if let Some(name) = left.first() {
            bail!(
                "its tensor {} is not part of the language model that config.json describes; mend that, or {USE_LLAMA_CPP}",
                excerpt(name)
            );
        }
        Ok(())
    }

    /// Writes the file at `path`, unless another process has meanwhile. `name` is for progress.
    pub fn convert(
        &self,
        name: &str,
        mut layout: Layout,
        path: &Path,
        monitor: &Monitor,
    ) -> Result<()> {
        monitor.note(format!("Converting {name} (once)"));
        TokenizerFiles::read(|name| self.files.settings.get(name).cloned())?.store(
            &mut layout.metadata,
            layout.blueprint.vocabulary(),
            self.pre_tokenizer.as_deref(),
        )?;
        if let Some(origin) = &self.files.origin {
            layout.metadata.set(ORIGIN_KEY, origin.as_str());
        }
        let made = cache::make_once(path, |out| self.write(out, &layout, name, monitor));
        monitor.report(Event::Finished);
        made
    }

    fn write(
        &self,
        out: &mut impl Write,
        layout: &Layout,
        name: &str,
        monitor: &Monitor,
    ) -> Result<()> {
        let head_size = layout.blueprint.attentions().next().map_or(2, |plan| plan.heads.size);
        let mut done_bytes = 0;
        let total_bytes = layout.tensor_bytes();
        gguf::write_in_pieces(out, &layout.metadata, &layout.tensors, |wanted, take| {
            if let Some(values) = self.form.computed(&wanted.name) {
                return take(&wanted.kind.quantize(values.to_vec())?);
            }
            for Source { name: stored_name, values, .. } in self.form.sources(wanted) {
                let stored = self.stored(&stored_name)?;
                TensorConverter { form: &self.form, head_size, stored, values, wanted }.convert(
                    |piece| {
                        monitor.check()?;
                        let percent = (100 * done_bytes / total_bytes) as usize;
                        monitor.step(percent, 100, &format!("{percent}% of {name}"));
                        done_bytes += piece.len() as u64;
                        take(piece)
                    },
                )?;
            }
            Ok(())
        })?;
        // The hub's files never change, but other programs link to them, which alters their status.
        ensure!(
            self.files.origin.is_some() || self.files.stamp()? == self.stamp,
            "the checkpoint changed while it was read; try again once it is saved"
        );
        Ok(())
    }
}
