//! The attention layers that architectures share.

use super::keys::MAX_COUNT;
use super::parts::Parts;
use super::rope;
use super::unsupported::support_only_if;
use crate::engine::blueprint::{Attention, Heads, KeysValues, Pairing, Rope, Temperature};
use anyhow::{Result, ensure};

/// How an architecture's attention differs from Llama's.
#[derive(Clone, Copy, Default)]
pub struct Form {
    pub norms_heads: bool,
    pub norms_values: bool,
    pub is_gated: bool,
    /// The earlier layer whose keys and values this layer reads, if it has none of its own.
    pub borrowed_cache: Option<usize>,
}

impl Parts<'_> {
    pub fn heads(&self, layer: usize, size_key: &str) -> Result<Heads> {
        let query = self.keys.layer_count("attention.head_count", layer)?;
        let grouped = self.keys.optional("attention.head_count_kv", Some)?.is_some();
        let key_value =
            if grouped { self.keys.layer_count("attention.head_count_kv", layer)? } else { query };
        let size = self.keys.count(size_key)?.unwrap_or(self.width / query.max(1));
        ensure!(
            query > 0
                && query.is_multiple_of(key_value)
                && size > 0
                && size.is_multiple_of(2)
                && query * size <= MAX_COUNT,
            "the model's attention.head_count of {query} with {key_value} key heads of size {size} is impossible; convert it again"
        );
        let value_size = self.keys.count(&size_key.replace("key_", "value_"))?.unwrap_or(size);
        support_only_if!(
            value_size == size,
            "key heads of {size} with value heads of {value_size}"
        );
        Ok(Heads { query, key_value, size })
    }

    /// Grouped-query attention over all earlier positions.
    pub fn attention(&self, layer: usize, pairing: Pairing) -> Result<Attention> {
        let heads = self.heads(layer, "attention.key_length")?;
        Ok(self.attention_of(layer, heads, rope::of_model(self, pairing, heads)?, Form::default()))
    }

    /// Attention whose query and key heads are each normalized.
    pub fn normed_attention(&self, layer: usize) -> Result<Attention> {
        let heads = self.heads(layer, "attention.key_length")?;
        let form = Form { norms_heads: true, ..Form::default() };
        Ok(self.attention_of(layer, heads, rope::of_model(self, Pairing::Halves, heads)?, form))
    }

    pub fn attention_of(&self, layer: usize, heads: Heads, rope: Rope, form: Form) -> Attention {
        let norm = |name| {
            form.norms_heads.then(|| self.norm_named(&format!("blk.{layer}.{name}"), heads.size))
        };
        let queries = heads.query * heads.size;
        let keys = heads.key_value * heads.size;
        let with_gates = queries * (1 + usize::from(form.is_gated));
        let (query, query_norm, keys_values) = match form.borrowed_cache {
            Some(_) => {
                (self.linear(layer, "attn_q", self.width, with_gates), norm("attn_q_norm"), None)
            }
            None => {
                let apart = [("attn_q", with_gates), ("attn_k", keys), ("attn_v", keys)];
                let [query, key, value] = self.linears(layer, "attn_qkv", apart);
                let [query_norm, key_norm] = ["attn_q_norm", "attn_k_norm"].map(norm);
                let value_epsilon = form.norms_values.then_some(self.epsilon);
                (query, query_norm, Some(KeysValues { key, value, key_norm, value_epsilon }))
            }
        };
        Attention {
            query,
            query_norm,
            is_gated: form.is_gated,
            head_gates: None,
            keys_values,
            cache: form.borrowed_cache.unwrap_or(layer),
            output: self.linear(layer, "attn_output", queries, self.width),
            heads,
            rope,
            scale: (heads.size as f32).powf(-0.5),
            temperature: Temperature::NONE,
            window: None,
        }
    }
}
