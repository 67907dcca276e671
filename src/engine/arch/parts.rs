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
    pub vocabulary: usize,
    pub epsilon: f32,
    pub width: usize,
    pub layers: usize,
    /// The number of extra layers at the end, which only speculative decoding uses.
    drafting_layers: usize,
}

/// How an architecture's attention differs from Llama's.
#[derive(Clone, Copy, Default)]
pub struct Form {
    pub norms_heads: bool,
    pub norms_values: bool,
    pub is_gated: bool,
    /// The earlier layer whose keys and values it reads.
    pub borrowed_cache: Option<usize>,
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
        let all_layers = metadata.required(&key("block_count"), up_to(MAX_LAYERS))?;
        let drafting_layers = metadata
            .optional(&key("nextn_predict_layers"), |value| {
                value.as_count().filter(|count| *count < all_layers)
            })?
            .unwrap_or(0);
        let layers = all_layers - drafting_layers;
        Ok(Self {
            metadata,
            architecture,
            has_tensor,
            weights: RefCell::default(),
            vocabulary,
            epsilon: metadata
                .required(&key("attention.layer_norm_rms_epsilon"), Value::as_float)?,
            width: metadata.required(&key("embedding_length"), up_to(MAX_COUNT))?,
            layers,
            drafting_layers,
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

    /// A count that must be there, and above zero.
    pub fn size(&self, name: &str) -> Result<usize> {
        self.metadata.required(&self.key(name), |value| bounded(value).filter(|size| *size > 0))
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

    pub fn optional_weight(&self, name: &str, dims: &[usize]) -> Option<Weight> {
        (self.has_tensor)(name).then(|| self.weight(name, dims))
    }

    pub fn norm_named(&self, name: &str, size: usize) -> Norm {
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

    pub fn heads(&self, layer: usize, size_key: &str) -> Result<Heads> {
        let query = self.layer_count("attention.head_count", layer)?;
        let grouped = self.metadata.0.contains_key(&self.key("attention.head_count_kv"));
        let key_value =
            if grouped { self.layer_count("attention.head_count_kv", layer)? } else { query };
        let size = self.count(size_key)?.unwrap_or(self.width / query.max(1));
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

    pub fn rope(&self, pairing: Pairing, heads: Heads) -> Result<Rope> {
        let size = self.count("rope.dimension_count")?.unwrap_or(heads.size);
        ensure!(
            size <= heads.size && size.is_multiple_of(2),
            "rope over {size} of a head's {} values is impossible; convert the model again",
            heads.size
        );
        let linear_scale = match self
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
            linear_scale: linear_scale.unwrap_or(1.0),
            divisors: self.optional_weight("rope_freqs.weight", &[size / 2]),
        })
    }

    /// Grouped-query attention over all earlier positions.
    pub fn attention(&self, layer: usize, pairing: Pairing) -> Result<Attention> {
        let heads = self.heads(layer, "attention.key_length")?;
        Ok(self.attention_of(layer, heads, self.rope(pairing, heads)?, Form::default()))
    }

    /// Attention whose query and key heads are each normalized.
    pub fn normed_attention(&self, layer: usize) -> Result<Attention> {
        let heads = self.heads(layer, "attention.key_length")?;
        let form = Form { norms_heads: true, ..Form::default() };
        Ok(self.attention_of(layer, heads, self.rope(Pairing::Halves, heads)?, form))
    }

    pub fn attention_of(&self, layer: usize, heads: Heads, rope: Rope, form: Form) -> Attention {
        let norm = |name| {
            form.norms_heads.then(|| self.norm_named(&format!("blk.{layer}.{name}"), heads.size))
        };
        let (queries, keys) = (heads.query * heads.size, heads.key_value * heads.size);
        Attention {
            query: self.linear(
                layer,
                "attn_q",
                self.width,
                queries * (1 + usize::from(form.is_gated)),
            ),
            query_norm: norm("attn_q_norm"),
            is_gated: form.is_gated,
            keys_values: form.borrowed_cache.is_none().then(|| KeysValues {
                key: self.linear(layer, "attn_k", self.width, keys),
                value: self.linear(layer, "attn_v", self.width, keys),
                key_norm: norm("attn_k_norm"),
                value_epsilon: form.norms_values.then_some(self.epsilon),
            }),
            cache: form.borrowed_cache.unwrap_or(layer),
            output: self.linear(layer, "attn_output", queries, self.width),
            heads,
            rope,
            scale: (heads.size as f32).powf(-0.5),
            window: None,
        }
    }

    /// The first block of a layer, in which tokens see each other.
    pub fn mixer(&self, layer: usize, operation: Operation) -> Block {
        Block { before: Some(self.norm(layer, "attn_norm")), operation, after: None, scale: None }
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
        let hidden = self.layer_count("feed_forward_length", layer)?;
        let operation = Operation::FeedForward(Box::new(FeedForward {
            gate: self.linear(layer, "ffn_gate", self.width, hidden),
            up: self.linear(layer, "ffn_up", self.width, hidden),
            down: self.linear(layer, "ffn_down", hidden, self.width),
            activation,
        }));
        Ok(Block { before: Some(self.norm(layer, norm)), operation, after: None, scale: None })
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
                .collect(),
        })
    }
}
