//! What a config says of the file to make, and the keys that architectures share.

use super::config::{Config, FULL, count, positive};
use super::form::{Form, ROPE_DIVISORS};
use super::rope::{Rope, Scaling};
use crate::gguf::{Metadata, Value};
use anyhow::{Result, ensure};
use serde_json::{Value as Json, json};

const MAX_LAYERS: usize = 512;

/// All that a config says of the file to make.
pub struct Description {
    architecture: &'static str,
    pub metadata: Metadata,
    pub form: Form,
    pub vocabulary: usize,
    pub ties_output: bool,
    /// The tensors of a layer that the architecture can do without and this model has, by their names in GGUF.
    pub optional_tensors: Vec<&'static str>,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
}

impl Description {
    /// The keys that every architecture has.
    pub fn new(architecture: &'static str, config: &Config, epsilon_key: &str) -> Result<Self> {
        config.allow_only("is_causal", &[json!(true)])?;
        config.allow_only("use_bidirectional_attention", &[json!(false)])?;
        config.allow_only("per_layer_config", &[json!({})])?;
        let width = config.required("hidden_size", count)?;
        let heads = config.required("num_attention_heads", count)?;
        let mut model = Self {
            architecture,
            metadata: Metadata::default(),
            form: Form::default(),
            vocabulary: config.required("vocab_size", count)?,
            ties_output: config.flag("tie_word_embeddings")?,
            optional_tensors: Vec::new(),
            layers: config.required("num_hidden_layers", |value| {
                count(value).filter(|layers| *layers <= MAX_LAYERS)
            })?,
            width,
            heads,
            key_heads: config.optional("num_key_value_heads", count)?.unwrap_or(heads),
            head_size: config.optional("head_dim", count)?.unwrap_or(width / heads),
        };
        model.metadata.set("general.architecture", architecture);
        model.set("block_count", model.layers);
        model.set("context_length", config.required("max_position_embeddings", count)?);
        model.set("embedding_length", width);
        model.set("feed_forward_length", config.required("intermediate_size", count)?);
        model.set("attention.head_count", heads);
        model.set("attention.head_count_kv", model.key_heads);
        model.set("attention.key_length", model.head_size);
        model.set("attention.value_length", model.head_size);
        model
            .set_float("attention.layer_norm_rms_epsilon", config.required(epsilon_key, positive)?);
        Ok(model)
    }

    /// For the architectures whose every layer is attention over all positions, then SwiGLU.
    pub fn like_llama(architecture: &'static str, config: &Config, rope_base: f64) -> Result<Self> {
        config.allow_only("hidden_act", &[json!("silu"), json!("swish")])?;
        let mut model = Self::new(architecture, config, "rms_norm_eps")?;
        model.layer_types(config, &[FULL])?;
        model.set_rope(&Rope::of(config, rope_base)?)?;
        Ok(model)
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{}.{key}", self.architecture), value);
    }

    pub fn set_float(&mut self, key: &str, value: f64) {
        self.set(key, Value::Float(value as f32));
    }

    /// Sets a key to a list with a value for each layer.
    pub fn set_by_layer<T: Into<Value>>(&mut self, key: &str, of_layer: impl Fn(usize) -> T) {
        self.set(key, Value::List((0..self.layers).map(|layer| of_layer(layer).into()).collect()));
    }

    /// GGUF marks a layer that has no attention by its having no key heads.
    pub fn set_attention_layers(&mut self, attends: impl Fn(usize) -> bool) {
        let key_heads = self.key_heads;
        self.set_by_layer(
            "attention.head_count_kv",
            |layer| if attends(layer) { key_heads } else { 0 },
        );
    }

    /// Sets the RoPE keys. Fails on a kind of RoPE that GGUF cannot hold for this architecture.
    pub fn set_rope(&mut self, rope: &Rope) -> Result<()> {
        /// A divisor so large that a pair of values is not rotated.
        const NO_ROTATION: f32 = 1e30;
        let architecture = self.architecture;
        let holds = |kind: &str, architectures: &[&str]| {
            ensure!(
                architectures.contains(&architecture),
                "config.json has {kind}, which GGUF does not hold for {architecture}; measure the folder as it is with --backend mlx"
            );
            Ok(())
        };
        let rotated_values = (self.head_size as f64 * rope.share) as usize;
        self.set_float("rope.freq_base", rope.base);
        if rope.share < 1.0 && rope.scaling != Scaling::Proportional {
            holds("a partial_rotary_factor", &["phi3", "qwen35"])?;
            self.set("rope.dimension_count", rotated_values);
        }
        match rope.scaling {
            Scaling::None => {}
            Scaling::Linear { factor } => {
                self.set("rope.scaling.type", "linear");
                self.set_float("rope.scaling.factor", factor);
            }
            Scaling::Yarn { factor, original_context, cancels_growth } => {
                if cancels_growth {
                    holds("an mscale_all_dim", &["mistral3"])?;
                    self.set_float("rope.scaling.yarn_log_multiplier", 1.0);
                }
                self.set("rope.scaling.type", "yarn");
                self.set_float("rope.scaling.factor", factor);
                self.set("rope.scaling.original_context_length", original_context);
            }
            Scaling::Llama3 { .. } => {
                holds("rope_type = \"llama3\"", &["llama"])?;
                self.form
                    .computed
                    .extend(rope.divisors(self.head_size).map(|all| (ROPE_DIVISORS, all)));
            }
            Scaling::Proportional => {
                holds("rope_type = \"proportional\"", &["gemma4", "lfm3"])?;
                let divisor = |pair| if pair < rotated_values / 2 { 1.0 } else { NO_ROTATION };
                self.form
                    .computed
                    .push((ROPE_DIVISORS, (0..self.head_size / 2).map(divisor).collect()));
            }
            Scaling::Long { ref short, ref long, original_context, magnitude } => {
                holds("rope_type = \"longrope\"", &["phi3"])?;
                ensure!(
                    short.len() == rotated_values / 2 && long.len() == rotated_values / 2,
                    "config.json's short_factor and long_factor must each have {} values; mend it",
                    rotated_values / 2
                );
                self.set("rope.scaling.original_context_length", original_context);
                self.set_float("rope.scaling.attn_factor", magnitude);
                self.form.computed.push(("rope_factors_short.weight", short.clone()));
                self.form.computed.push(("rope_factors_long.weight", long.clone()));
            }
        }
        Ok(())
    }

    pub fn set_ropes_of_layer_types(&mut self, config: &Config) -> Result<()> {
        let [full, sliding] = Rope::of_layer_types(config)?;
        self.set_float("rope.freq_base_swa", sliding.base);
        self.set_rope(&full)
    }

    /// Each layer's type, if the config lists them.
    pub fn layer_types<'a>(
        &self,
        config: &'a Config,
        known: &[&str],
    ) -> Result<Option<Vec<&'a str>>> {
        let Some(types) = config.list("layer_types", Json::as_str)? else { return Ok(None) };
        ensure!(
            types.len() == self.layers,
            "config.json has {} layer_types for {} layers; mend it",
            types.len(),
            self.layers
        );
        match types.iter().all(|kind| known.contains(kind)) {
            true => Ok(Some(types)),
            false => Err(config.unsupported("layer_types")),
        }
    }

    /// Fails if the config turns on a sliding window, which without `layer_types` starts at the
    /// layer `first_sliding`.
    pub fn refuse_window(&self, config: &Config, first_sliding: usize) -> Result<()> {
        let slides = config.flag("use_sliding_window")?
            && config.has("sliding_window")
            && !config.has("layer_types")
            && first_sliding < self.layers;
        if slides { Err(config.unsupported("use_sliding_window")) } else { Ok(()) }
    }
}

/// The N for which every Nth layer, and no other, has full attention.
pub fn period_of_full_layers(types: &[&str]) -> Option<usize> {
    let fits = |period: &usize| {
        (1..).zip(types).all(|(number, kind)| (number % period == 0) == (*kind == FULL))
    };
    (1..=types.len() + 1).find(fits)
}
