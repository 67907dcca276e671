//! Turns a Llama-style safetensors checkpoint into a GGUF file that llama.cpp loads too.

use super::family::{CheckpointSource, Layout};
use super::hub::HubFile;
use crate::gguf;
use crate::gguf::{Metadata, TensorInfo, Value};
use crate::support::monitor::Monitor;
use crate::support::text;
use crate::tokenizer::{TokenKind, Vocabulary};
use anyhow::{Context, Result, ensure};
use candle_core::quantized::QTensor;
use candle_core::safetensors::BufferedSafetensors;
use candle_core::{Device, Tensor};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

/// Raise this when the same checkpoint would give another file.
pub const VERSION: u32 = 1;
const MAX_JSON_BYTES: u64 = 64_000_000;
pub const ORIGIN_KEY: &str = "bench.converted_from";

/// GGUF's name for each tensor, then the checkpoint's.
const NAMES: [(&str, &str); 12] = [
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("output", "lm_head"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

#[derive(Deserialize)]
struct TokenizerFile {
    added_tokens: Vec<AddedToken>,
    model: BytePairModel,
}

#[derive(Deserialize)]
struct AddedToken {
    id: usize,
    content: String,
    special: bool,
}

#[derive(Deserialize)]
struct BytePairModel {
    vocab: HashMap<String, usize>,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair(String, String),
}

#[derive(Deserialize)]
struct TokenizerSettings {
    bos_token: String,
    eos_token: String,
    chat_template: Option<String>,
    #[serde(default)]
    add_bos_token: bool,
}

pub struct Checkpoint {
    weights: PathBuf,
    tokenizer: TokenizerFile,
    settings: TokenizerSettings,
    pre_tokenizer: String,
    origin: String,
}

pub fn weights_file(from: &CheckpointSource) -> Result<HubFile> {
    HubFile::new(&from.repo, "model.safetensors", from.bytes)
}

fn fetch_json<T: DeserializeOwned>(repo: &str, name: &str, monitor: &Monitor) -> Result<T> {
    let path = HubFile::new(repo, name, None)?.fetch(monitor)?.path;
    serde_json::from_str(&text::read(&path, MAX_JSON_BYTES)?).with_context(|| {
        format!("cannot convert {repo}: its {name} has an unknown form; use a published GGUF file")
    })
}

impl Checkpoint {
    pub fn fetch(from: &CheckpointSource, monitor: &Monitor) -> Result<Self> {
        let tokenizer = fetch_json(&from.repo, "tokenizer.json", monitor)?;
        let settings = fetch_json(&from.repo, "tokenizer_config.json", monitor)?;
        let file = weights_file(from)?;
        let weights = file.fetch(monitor)?;
        let origin = file.origin(weights.revision.as_deref());
        Ok(Self {
            weights: weights.path,
            tokenizer,
            settings,
            pre_tokenizer: from.pre_tokenizer.clone(),
            origin,
        })
    }

    pub fn write(&self, out: &mut impl Write, layout: Layout) -> Result<()> {
        let Layout { mut metadata, tensors, blueprint } = layout;
        ensure!(
            metadata.architecture()? == "llama",
            "only the llama architecture can be converted; name a published GGUF file"
        );
        metadata.set(ORIGIN_KEY, self.origin.as_str());
        self.store_tokenizer(&mut metadata, blueprint.vocabulary())?;
        let head_size =
            blueprint.attentions().next().context("the model has no attention")?.heads.size;
        let weights = BufferedSafetensors::new(std::fs::read(&self.weights)?)?;
        gguf::write(out, &metadata, &tensors, |tensor| convert_tensor(&weights, tensor, head_size))
    }

    fn store_tokenizer(&self, metadata: &mut Metadata, size: usize) -> Result<()> {
        let mut vocabulary = Vocabulary::default();
        (0..size).for_each(|id| vocabulary.push(format!("[PAD{id}]"), TokenKind::Unused));
        let learned =
            self.tokenizer.model.vocab.iter().map(|(text, id)| (*id, text, TokenKind::Normal));
        let added = self.tokenizer.added_tokens.iter().map(|token| {
            (
                token.id,
                &token.content,
                if token.special { TokenKind::Control } else { TokenKind::UserDefined },
            )
        });
        for (id, text, kind) in learned.chain(added) {
            ensure!(
                id < size,
                "the tokenizer has more than the catalog's {size} tokens; mend the entry"
            );
            (vocabulary.texts[id], vocabulary.kinds[id]) = (text.clone(), kind);
        }
        for (role, text) in [("bos", &self.settings.bos_token), ("eos", &self.settings.eos_token)] {
            let id = vocabulary.texts.iter().position(|known| known == text);
            metadata.set(
                format!("tokenizer.ggml.{role}_token_id"),
                id.with_context(|| format!("the vocabulary lacks {text}"))?,
            );
        }
        vocabulary.store(metadata);
        let merges = self.tokenizer.model.merges.iter().map(|merge| match merge {
            Merge::Joined(text) => Value::Text(text.clone()),
            Merge::Pair(left, right) => Value::Text(format!("{left} {right}")),
        });
        metadata.set("tokenizer.ggml.merges", Value::List(merges.collect()));
        metadata.set("tokenizer.ggml.model", "gpt2");
        metadata.set("tokenizer.ggml.pre", self.pre_tokenizer.as_str());
        metadata.set("tokenizer.ggml.add_bos_token", Value::Bool(self.settings.add_bos_token));
        if let Some(template) = &self.settings.chat_template {
            metadata.set("tokenizer.chat_template", template.as_str());
        }
        Ok(())
    }
}

fn convert_tensor(
    weights: &BufferedSafetensors,
    tensor: &TensorInfo,
    head_size: usize,
) -> Result<Vec<u8>> {
    let rename =
        |part| NAMES.iter().find(|(ours, _)| *ours == part).map_or(part, |(_, theirs)| *theirs);
    let name = tensor
        .name
        .split('.')
        .map(rename)
        .collect::<Vec<_>>()
        .join(".")
        .replace("blk.", "model.layers.");
    let mut values = weights.load(&name, &Device::Cpu)?;
    ensure!(
        values.dims().iter().rev().eq(&tensor.dims),
        "{name} has the shape {:?}, not the catalog's; mend the entry",
        values.dims()
    );
    if name.contains("q_proj") || name.contains("k_proj") {
        values = interleave_halves(&values, head_size)?;
    }
    let dtype = tensor.kind.candle.context("candle cannot write this type")?;
    Ok(QTensor::quantize(&values, dtype)?.data()?.into_owned())
}

/// Checkpoints rotate row `i` of a head with row `i + size / 2`; GGUF's Llama rotates neighbours.
fn interleave_halves(rows: &Tensor, head_size: usize) -> Result<Tensor> {
    let heads = rows.dim(0)? / head_size;
    Ok(rows.reshape((heads, 2, head_size / 2, ()))?.transpose(1, 2)?.reshape(rows.shape())?)
}
