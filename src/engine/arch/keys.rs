//! Reads an architecture's keys from the header, and checks that no key which affects the output
//! goes unread.

use super::unsupported::support_only_if;
use crate::gguf::{Metadata, Value};
use anyhow::Result;
use std::cell::RefCell;
use std::collections::BTreeSet;

pub const MAX_COUNT: usize = 1 << 22;

/// GGUF's keys that affect the output, each with its neutral values. A flag counts as 0 or 1. A
/// file with any other value is refused, unless its architecture reads that key.
const CHANGE_THE_OUTPUT: &[(&str, &[f32])] = &[
    ("attention.causal", &[1.0]),
    ("attention.clamp_kqv", &[0.0]),
    ("attention.max_alibi_bias", &[0.0]),
    ("attention.output_scale", &[0.0, 1.0]),
    ("attention.recurrent_layers", &[]),
    ("attention.rope_pattern", &[]),
    ("attention.scale", &[0.0]),
    ("attention.shared_kv_layers", &[0.0]),
    ("attention.temperature_length", &[0.0]),
    ("attention.temperature_scale", &[0.0]),
    ("attention.value_scale", &[0.0, 1.0]),
    ("attn_logit_softcapping", &[0.0]),
    ("decision.block_count", &[0.0]),
    ("embedding_scale", &[0.0, 1.0]),
    ("expert_count", &[0.0]),
    ("expert_group_count", &[0.0, 1.0]),
    ("expert_shared_count", &[0.0]),
    ("expert_weights_norm", &[1.0]),
    ("expert_weights_scale", &[0.0, 1.0]),
    ("final_logit_softcapping", &[0.0]),
    ("logit_scale", &[0.0, 1.0]),
    ("loop.count", &[0.0, 1.0]),
    ("num_loops", &[0.0, 1.0]),
    ("realtime_delay_tokens", &[0.0]),
    ("residual_scale", &[0.0, 1.0]),
    ("rope.scaling.alpha", &[0.0]),
    ("rope.scaling.mscale", &[1.0]),
    ("rope.scaling.yarn_ext_factor", &[1.0]),
    ("ssm.dt_b_c_rms", &[0.0]),
    ("ssm.v_head_reordered", &[1.0]),
    ("swiglu_clamp", &[0.0]),
    ("use_parallel_residual", &[0.0]),
];

/// The keys of one architecture, named without the architecture's prefix. It remembers which keys
/// were read.
pub struct Keys<'a> {
    metadata: &'a Metadata,
    architecture: &'a str,
    read: RefCell<BTreeSet<String>>,
}

fn bounded(value: &Value) -> Option<usize> {
    value.as_count().filter(|count| *count <= MAX_COUNT)
}

fn as_flag(value: &Value) -> Option<bool> {
    value.as_bool().or(value.as_count().map(|count| count > 0))
}

impl<'a> Keys<'a> {
    pub fn of(metadata: &'a Metadata) -> Result<Self> {
        Ok(Self { metadata, architecture: metadata.architecture()?, read: RefCell::default() })
    }

    fn in_full(&self, name: &str) -> String {
        self.read.borrow_mut().insert(name.to_owned());
        format!("{}.{name}", self.architecture)
    }

    pub fn optional<T>(
        &self,
        name: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.metadata.optional(&self.in_full(name), read)
    }

    pub fn required<T>(&self, name: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<T> {
        self.metadata.required(&self.in_full(name), read)
    }

    /// An optional count. Zero means that the feature is off, and gives `None`.
    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        Ok(self.optional(name, bounded)?.filter(|count| *count > 0))
    }

    pub fn float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.optional(name, Value::as_float)?.filter(|value| *value > 0.0))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.optional(name, as_flag)
    }

    /// A required count, which must be above zero.
    pub fn size(&self, name: &str) -> Result<usize> {
        self.required(name, |value| bounded(value).filter(|size| *size > 0))
    }

    /// A count given either once or for each layer.
    pub fn layer_count(&self, name: &str, layer: usize) -> Result<usize> {
        self.required(name, |value| {
            bounded(value.as_list().map_or(Some(value), |list| list.get(layer))?)
        })
    }

    /// One layer's flag, from a list with a flag for each layer. The file may give a period
    /// instead, and `period` is the default: the flag is then set for all layers but the last of
    /// each period.
    pub fn layer_flag(&self, name: &str, layer: usize, period: usize) -> Result<bool> {
        let by_period = |period: usize| period == 0 || !(layer + 1).is_multiple_of(period);
        let flag = self.optional(name, |value| match value {
            Value::List(flags) => as_flag(flags.get(layer)?),
            period => period.as_count().map(by_period),
        })?;
        Ok(flag.unwrap_or(by_period(period)))
    }

    /// Fails if the architecture has not read a key that would change the output.
    pub fn check_none_is_ignored(&self) -> Result<()> {
        let was_read = self.read.take();
        for (name, neutral) in CHANGE_THE_OUTPUT.iter().filter(|key| !was_read.contains(key.0)) {
            let number = |value: &Value| value.as_float().or(value.as_bool().map(f32::from));
            let is_neutral = |value| Some(number(value).is_some_and(|it| neutral.contains(&it)));
            support_only_if!(
                self.optional(name, is_neutral)?.unwrap_or(true),
                "this file's {}",
                self.in_full(name)
            );
        }
        let name = "attention.sliding_window";
        if let Some(window) = self.count(name)?.filter(|_| !was_read.contains(name)) {
            let context = self.optional("context_length", Value::as_count)?;
            support_only_if!(
                context.is_some_and(|context| context <= window),
                "this file's {}",
                self.in_full(name)
            );
        }
        Ok(())
    }
}
