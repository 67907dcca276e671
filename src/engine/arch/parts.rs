//! The pieces that architectures share, under GGUF's standard key and tensor names.

use super::keys::Keys;
use super::ollama;
use super::unsupported::support_only_if;
use crate::engine::blueprint::*;
use crate::gguf::{Metadata, Value};
use crate::support::text::excerpt;
use anyhow::Result;
use std::cell::RefCell;

pub const EMBEDDING: &str = "token_embd.weight";

const MAX_LAYERS: usize = 512;

/// A model's sizes and keys, with builders for the layers that architectures share. It records
/// every tensor that is asked for.
pub struct Parts<'a> {
    pub keys: Keys<'a>,
    has_tensor: &'a dyn Fn(&str) -> bool,
    weights: RefCell<Vec<Weight>>,
    pub vocabulary: usize,
    pub epsilon: f32,
    pub width: usize,
    pub layers: usize,
    /// The number of extra layers at the end, which only speculative decoding uses.
    drafting_layers: usize,
}

impl<'a> Parts<'a> {
    pub fn new(
        metadata: &'a Metadata,
        vocabulary: usize,
        has_tensor: &'a dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let keys = Keys::of(metadata)?;
        let all_layers = keys.required("block_count", |value| {
            value.as_count().filter(|count| (1..=MAX_LAYERS).contains(count))
        })?;
        let drafting_layers = keys
            .optional("nextn_predict_layers", |value| {
                value.as_count().filter(|count| *count < all_layers)
            })?
            .unwrap_or(0);
        Ok(Self {
            has_tensor,
            weights: RefCell::default(),
            vocabulary,
            epsilon: keys.required("attention.layer_norm_rms_epsilon", Value::as_float)?,
            width: keys.size("embedding_length")?,
            layers: all_layers - drafting_layers,
            drafting_layers,
            keys,
        })
    }

    pub fn into_weights(self) -> Vec<Weight> {
        self.weights.into_inner()
    }

    /// Whether a layer uses the sliding window. By default, all layers do but every `period`th.
    pub fn slides(&self, layer: usize, period: usize) -> Result<bool> {
        self.keys.layer_flag("attention.sliding_window_pattern", layer, period)
    }

    pub fn has(&self, tensor: &str) -> bool {
        (self.has_tensor)(tensor)
    }

    pub fn weight(&self, name: &str, dims: &[usize]) -> Weight {
        let weight = Weight::whole(name, dims);
        let mut weights = self.weights.borrow_mut();
        if !weights.contains(&weight) {
            weights.push(weight.clone());
        }
        weight
    }

    pub fn optional_weight(&self, name: &str, dims: &[usize]) -> Option<Weight> {
        self.has(name).then(|| self.weight(name, dims))
    }

    pub fn norm_named(&self, name: &str, size: usize) -> Norm {
        let weight = self.weight(&format!("{name}.weight"), &[size]);
        Norm { weight, epsilon: self.epsilon, gain: 1.0 }
    }

    pub fn norm(&self, layer: usize, name: &str) -> Norm {
        self.norm_named(&format!("blk.{layer}.{name}"), self.width)
    }

    pub fn linear(&self, layer: usize, name: &str, inputs: usize, outputs: usize) -> Linear {
        Linear {
            weight: self.weight(&format!("blk.{layer}.{name}.weight"), &[inputs, outputs]),
            bias: self.optional_weight(&format!("blk.{layer}.{name}.bias"), &[outputs]),
        }
    }

    /// Projections of the residual stream, which a file may hold as separate tensors or as the
    /// single tensor `merged`.
    pub fn linears<const N: usize>(
        &self,
        layer: usize,
        merged: &str,
        apart: [(&str, usize); N],
    ) -> [Linear; N] {
        if self.has(&format!("blk.{layer}.{merged}.weight")) {
            let outputs = apart.map(|(_, outputs)| outputs);
            return self.linear(layer, merged, self.width, outputs.iter().sum()).split(outputs);
        }
        apart.map(|(name, outputs)| self.linear(layer, name, self.width, outputs))
    }

    /// The first block of a layer, which mixes information between tokens.
    pub fn mixer(&self, layer: usize, operation: Operation) -> Block {
        self.block("attn_norm", layer, operation)
    }

    pub fn block(&self, norm: &str, layer: usize, operation: Operation) -> Block {
        Block { before: Some(self.norm(layer, norm)), operation, after: None, scale: None }
    }

    pub fn feed_forward(&self, layer: usize, activation: Activation) -> Result<Block> {
        self.feed_forward_after("ffn_norm", layer, activation)
    }

    pub fn feed_forward_after(
        &self,
        norm: &str,
        layer: usize,
        activation: Activation,
    ) -> Result<Block> {
        let hidden = self.keys.layer_count("feed_forward_length", layer)?;
        if let Some(named) = self.keys.optional("hidden_activation", Value::as_text)? {
            let names: &[&str] = match activation {
                Activation::Silu => &["silu", "swiglu"],
                Activation::Gelu => &["gelu", "geglu", "gelu_pytorch_tanh"],
            };
            support_only_if!(names.contains(&named), "the activation {} here", excerpt(named));
        }
        let operation = Operation::FeedForward(Box::new(FeedForward {
            gate: self.linear(layer, "ffn_gate", self.width, hidden),
            up: self.linear(layer, "ffn_up", self.width, hidden),
            down: self.linear(layer, "ffn_down", hidden, self.width),
            activation,
        }));
        Ok(self.block(norm, layer, operation))
    }

    /// Embedding, the blocks of each layer, a final norm, and the output layer.
    pub fn decoder<const N: usize>(
        &self,
        final_norm: &str,
        layer: impl Fn(usize) -> Result<[Block; N]>,
    ) -> Result<Blueprint> {
        let table = [self.width, self.vocabulary];
        let embedding = self.weight(EMBEDDING, &table);
        Ok(Blueprint {
            blocks: (0..self.layers).map(layer).collect::<Result<Vec<_>>>()?.into_flattened(),
            output_norm: self.norm_named(final_norm, self.width),
            output: self
                .optional_weight("output.weight", &table)
                .unwrap_or_else(|| embedding.clone()),
            embedding,
            embedding_scale: 1.0,
            logit_cap: None,
            layer_inputs: None,
            spare_tensors: (self.layers..self.layers + self.drafting_layers)
                .map(|layer| format!("blk.{layer}."))
                .chain(ollama::NOT_FOR_TEXT.map(str::to_owned))
                .collect(),
        })
    }
}
