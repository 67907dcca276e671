//! The pieces that architectures share, under GGUF's standard key and tensor names.

use crate::engine::blueprint::*;
use crate::gguf::{Metadata, Value};
use crate::support::text::excerpt;
use anyhow::{Result, bail, ensure};
use std::cell::RefCell;

pub const EMBEDDING: &str = "token_embd.weight";

const MAX_LAYERS: usize = 512;
const MAX_COUNT: usize = 1 << 22;

pub struct Parts<'a> {
    metadata: &'a Metadata,
    architecture: &'a str,
    has_tensor: &'a dyn Fn(&str) -> bool,
    weights: RefCell<Vec<Weight>>,
    vocabulary: usize,
    epsilon: f32,
    pub width: usize,
    pub layers: usize,
}

fn bounded(value: &Value) -> Option<usize> {
    value.as_count().filter(|count| *count <= MAX_COUNT)
}

impl<'a> Parts<'a> {
    pub fn new(
        metadata: &'a Metadata,
        vocabulary: usize,
        has_tensor: &'a dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let architecture = metadata.architecture()?;
        let key = |name: &str| format!("{architecture}.{name}");
        let up_to = |most: usize| {
            move |value: &Value| value.as_count().filter(|count| (1..=most).contains(count))
        };
        Ok(Self {
            metadata,
            architecture,
            has_tensor,
            weights: RefCell::default(),
            vocabulary,
            epsilon: metadata
                .required(&key("attention.layer_norm_rms_epsilon"), Value::as_float)?,
            width: metadata.required(&key("embedding_length"), up_to(MAX_COUNT))?,
            layers: metadata.required(&key("block_count"), up_to(MAX_LAYERS))?,
        })
    }

    pub fn into_weights(self) -> Vec<Weight> {
        self.weights.into_inner()
    }

    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }

    /// A setting of zero means that the feature is off.
    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        Ok(self.metadata.optional(&self.key(name), bounded)?.filter(|count| *count > 0))
    }

    pub fn float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.metadata.optional(&self.key(name), Value::as_float)?.filter(|value| *value > 0.0))
    }

    /// A count given either once or for each layer.
    pub fn layer_count(&self, name: &str, layer: usize) -> Result<usize> {
        self.metadata.required(&self.key(name), |value| {
            bounded(value.as_list().map_or(Some(value), |list| list.get(layer))?)
        })
    }

    /// Whether a layer uses the sliding window, where by default every `period`th does not.
    pub fn slides(&self, layer: usize, period: usize) -> Result<bool> {
        let by_period = |period: usize| period == 0 || !(layer + 1).is_multiple_of(period);
        let slides =
            self.metadata.optional(&self.key("attention.sliding_window_pattern"), |value| {
                match value {
                    Value::List(flags) => flags
                        .get(layer)
                        .and_then(|flag| flag.as_bool().or(flag.as_count().map(|n| n > 0))),
                    period => period.as_count().map(by_period),
                }
            })?;
        Ok(slides.unwrap_or(by_period(period)))
    }

    pub fn weight(&self, name: &str, dims: &[usize]) -> Weight {
        let weight = Weight { name: name.to_owned(), dims: dims.to_vec() };
        let mut weights = self.weights.borrow_mut();
        if !weights.contains(&weight) {
            weights.push(weight.clone());
        }
        weight
    }

    fn optional_weight(&self, name: &str, dims: &[usize]) -> Option<Weight> {
        (self.has_tensor)(name).then(|| self.weight(name, dims))
    }

    fn norm_named(&self, name: &str, size: usize) -> Norm {
        Norm { weight: self.weight(&format!("{name}.weight"), &[size]), epsilon: self.epsilon }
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

    fn heads(&self, layer: usize) -> Result<Heads> {
        let query = self.layer_count("attention.head_count", layer)?;
        let grouped = self.metadata.0.contains_key(&self.key("attention.head_count_kv"));
        let key_value =
            if grouped { self.layer_count("attention.head_count_kv", layer)? } else { query };
        let size = self.count("attention.key_length")?.unwrap_or(self.width / query.max(1));
        ensure!(
            query > 0
                && query.is_multiple_of(key_value)
                && size > 0
                && size.is_multiple_of(2)
                && query * size <= MAX_COUNT,
            "the model's attention.head_count of {query} with {key_value} key heads of size {size} is impossible; convert it again"
        );
        Ok(Heads { query, key_value, size })
    }

    fn rope(&self, pairing: Pairing, size: usize) -> Result<Rope> {
        let rotated = self.count("rope.dimension_count")?.unwrap_or(size);
        ensure!(
            rotated == size,
            "rope over {rotated} of a head's {size} values is not supported; use another model"
        );
        let stretch = match self
            .metadata
            .optional(&self.key("rope.scaling.type"), Value::as_text)?
        {
            Some("none") => None,
            Some("linear") | None => {
                self.float("rope.scaling.factor")?.or(self.float("rope.scale_linear")?)
            }
            Some(other) => bail!(
                "{} rope scaling is not supported; use the model's file without extended context",
                excerpt(other)
            ),
        };
        Ok(Rope {
            pairing,
            size,
            base: self.float("rope.freq_base")?.unwrap_or(10_000.0),
            stretch: stretch.unwrap_or(1.0),
            divisors: self.optional_weight("rope_freqs.weight", &[size / 2]),
        })
    }

    /// Grouped-query attention over all earlier positions.
    pub fn attention(&self, layer: usize, pairing: Pairing) -> Result<Attention> {
        let heads = self.heads(layer)?;
        Ok(Attention {
            query: self.linear(layer, "attn_q", self.width, heads.query * heads.size),
            key: self.linear(layer, "attn_k", self.width, heads.key_value * heads.size),
            value: self.linear(layer, "attn_v", self.width, heads.key_value * heads.size),
            output: self.linear(layer, "attn_output", heads.query * heads.size, self.width),
            head_norms: None,
            heads,
            rope: self.rope(pairing, heads.size)?,
            scale: (heads.size as f32).powf(-0.5),
            window: None,
        })
    }

    /// Attention whose query and key heads are each normalized.
    pub fn normed_attention(&self, layer: usize) -> Result<Attention> {
        let attention = self.attention(layer, Pairing::Halves)?;
        let norm = |name| self.norm_named(&format!("blk.{layer}.{name}"), attention.heads.size);
        Ok(Attention { head_norms: Some(["attn_q_norm", "attn_k_norm"].map(norm)), ..attention })
    }

    /// The first block of a layer, in which tokens see each other.
    pub fn mixer(&self, layer: usize, operation: Operation) -> Block {
        Block { before: self.norm(layer, "attn_norm"), operation, after: None }
    }

    pub fn feed_forward(&self, layer: usize, activation: Activation) -> Result<Block> {
        let hidden = self.layer_count("feed_forward_length", layer)?;
        let operation = FeedForward {
            gate: self.linear(layer, "ffn_gate", self.width, hidden),
            up: self.linear(layer, "ffn_up", self.width, hidden),
            down: self.linear(layer, "ffn_down", hidden, self.width),
            activation,
        };
        Ok(Block {
            before: self.norm(layer, "ffn_norm"),
            operation: Operation::FeedForward(operation.into()),
            after: None,
        })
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
        })
    }
}
