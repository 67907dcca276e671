//! From each architecture's config to GGUF's keys. The defaults are those of transformers.

use super::config::{Config, USE_LLAMA_CPP, count, index, positive};
use super::form::{Form, Names};
use super::rope::{Rope, Scaling};
use crate::gguf::{Metadata, Value};
use crate::support::text::excerpt;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};

const MAX_LAYERS: usize = 512;
const FULL: &str = "full_attention";
const SLIDING: &str = "sliding_attention";

type Describe = fn(Config) -> Result<Description>;

/// By the config's `model_type`.
const ARCHITECTURES: [(&str, Describe); 7] = [
    ("gemma3", gemma3_with_vision),
    ("gemma3_text", gemma3),
    ("lfm2", lfm2),
    ("llama", llama),
    ("qwen2", qwen2),
    ("qwen3", qwen3),
    ("smollm3", smollm3),
];

/// All that a config says of the file to make.
pub struct Description {
    architecture: &'static str,
    pub metadata: Metadata,
    pub form: Form,
    pub vocabulary: usize,
    pub ties_output: bool,
    /// The projections that have a bias, by their names in GGUF.
    pub biased: Vec<&'static str>,
    layers: usize,
    width: usize,
    heads: usize,
    key_heads: usize,
    head_size: usize,
}

pub fn describe(config: Config) -> Result<Description> {
    // The second key is MLX's.
    ensure!(
        !config.has("quantization_config") && !config.has("quantization"),
        "it is quantized already, and quantizing twice would measure another model; give --model the 16-bit checkpoint that it came from, or use --backend mlx if it is MLX's"
    );
    let name = config.required("model_type", Json::as_str)?;
    let (_, describe) = ARCHITECTURES.iter().find(|(known, _)| *known == name).with_context(|| {
        format!(
            "its architecture \"{}\" is not one of {}; {USE_LLAMA_CPP}, with --backend llama.cpp if the built-in engine refuses it",
            excerpt(name),
            ARCHITECTURES.map(|(known, _)| known).join(", ")
        )
    })?;
    describe(config)
}

impl Description {
    /// The keys that every architecture has.
    fn new(architecture: &'static str, config: &Config, epsilon_key: &str) -> Result<Self> {
        config.allow_only("is_causal", &[json!(true)])?;
        config.allow_only("use_bidirectional_attention", &[json!(false)])?;
        config.allow_only("per_layer_config", &[json!({})])?;
        let (width, heads) = (
            config.required("hidden_size", count)?,
            config.required("num_attention_heads", count)?,
        );
        let mut model = Self {
            architecture,
            metadata: Metadata::default(),
            form: Form::default(),
            vocabulary: config.required("vocab_size", count)?,
            ties_output: config.flag("tie_word_embeddings")?,
            biased: Vec::new(),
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
    fn like_llama(architecture: &'static str, config: &Config, rope_base: f64) -> Result<Self> {
        config.allow_only("hidden_act", &[json!("silu"), json!("swish")])?;
        let mut model = Self::new(architecture, config, "rms_norm_eps")?;
        model.layer_types(config, &[FULL])?;
        model.set_rope(&Rope::of(config, rope_base)?)?;
        Ok(model)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(format!("{}.{key}", self.architecture), value);
    }

    fn set_float(&mut self, key: &str, value: f64) {
        self.set(key, Value::Float(value as f32));
    }

    fn set_rope(&mut self, rope: &Rope) -> Result<()> {
        self.set_float("rope.freq_base", rope.base);
        match rope.scaling {
            Scaling::None => {}
            Scaling::Linear { factor } => {
                self.set("rope.scaling.type", "linear");
                self.set_float("rope.scaling.factor", factor);
            }
            Scaling::Yarn { factor, original_context } => {
                self.set("rope.scaling.type", "yarn");
                self.set_float("rope.scaling.factor", factor);
                self.set("rope.scaling.original_context_length", original_context);
            }
            Scaling::Llama3 { .. } if self.architecture == "llama" => {
                self.form.rope_divisors = rope.divisors(self.head_size);
            }
            Scaling::Llama3 { .. } => bail!(
                "config.json has rope_type = \"llama3\", which GGUF holds only for Llama; measure the folder as it is with --backend mlx"
            ),
        }
        Ok(())
    }

    /// Each layer's type, if the config lists them.
    fn layer_types<'a>(&self, config: &'a Config, known: &[&str]) -> Result<Option<Vec<&'a str>>> {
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

    /// Without `layer_types`, a sliding window starts at the layer `first_sliding`.
    fn refuse_window(&self, config: &Config, first_sliding: usize) -> Result<()> {
        let slides = config.flag("use_sliding_window")?
            && config.has("sliding_window")
            && !config.has("layer_types")
            && first_sliding < self.layers;
        if slides { Err(config.unsupported("use_sliding_window")) } else { Ok(()) }
    }
}

fn llama(config: Config) -> Result<Description> {
    let config =
        config.with_defaults(json!({ "max_position_embeddings": 2048, "rms_norm_eps": 1e-6 }));
    let mut model = Description::like_llama("llama", &config, 1e4)?;
    model.form.rotates_neighbours = true;
    if config.flag("attention_bias")? {
        model.biased.extend(["attn_q", "attn_k", "attn_v", "attn_output"]);
    }
    if config.flag("mlp_bias")? {
        model.biased.extend(["ffn_gate", "ffn_up", "ffn_down"]);
    }
    Ok(model)
}

fn smollm3(config: Config) -> Result<Description> {
    /// Every fourth layer does not rotate. GGUF has no key for another interval.
    const INTERVAL: usize = 4;
    let config = config.with_defaults(json!({
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": true,
    }));
    config.allow_only("attention_bias", &[json!(false)])?;
    config.allow_only("mlp_bias", &[json!(false)])?;
    let mut model = Description::like_llama("smollm3", &config, 2e6)?;
    model.form.rotates_neighbours = true;
    model.refuse_window(&config, INTERVAL - 1)?;
    let rotates = (1..=model.layers).map(|number| usize::from(number % INTERVAL != 0));
    match config.list("no_rope_layers", index)? {
        Some(stated) if stated.iter().copied().take(model.layers).eq(rotates) => {}
        Some(_) => return Err(config.unsupported("no_rope_layers")),
        None => config.allow_only("no_rope_layer_interval", &[json!(INTERVAL)])?,
    }
    Ok(model)
}

fn qwen(architecture: &'static str, config: Config) -> Result<Description> {
    let config = config.with_defaults(json!({
        "max_position_embeddings": 32768,
        "max_window_layers": 28,
        "num_key_value_heads": 32,
        "rms_norm_eps": 1e-6,
        "sliding_window": 4096,
    }));
    let model = Description::like_llama(architecture, &config, 1e4)?;
    model.refuse_window(&config, config.optional("max_window_layers", index)?.unwrap_or(0))?;
    Ok(model)
}

fn qwen2(config: Config) -> Result<Description> {
    Ok(Description { biased: vec!["attn_q", "attn_k", "attn_v"], ..qwen("qwen2", config)? })
}

fn qwen3(config: Config) -> Result<Description> {
    config.allow_only("attention_bias", &[json!(false)])?;
    qwen("qwen3", config.with_defaults(json!({ "head_dim": 128 })))
}

fn lfm2(mut config: Config) -> Result<Description> {
    const NAMES: Names = &[
        ("token_embd_norm", "embedding_norm"),
        ("attn_norm", "operator_norm"),
        ("attn_q_norm", "self_attn.q_layernorm"),
        ("attn_k_norm", "self_attn.k_layernorm"),
        ("attn_output", "self_attn.out_proj"),
        ("shortconv.in_proj", "conv.in_proj"),
        ("shortconv.conv", "conv.conv"),
        ("shortconv.out_proj", "conv.out_proj"),
        ("ffn_norm", "ffn_norm"),
        ("ffn_gate", "feed_forward.w1"),
        ("ffn_up", "feed_forward.w3"),
        ("ffn_down", "feed_forward.w2"),
    ];
    for (old, new) in
        [("block_ff_dim", "intermediate_size"), ("tie_embedding", "tie_word_embeddings")]
    {
        if let Some(value) = config.0.remove(old) {
            config.0.insert(new.to_owned(), value);
        }
    }
    let config = config.with_defaults(json!({
        "block_auto_adjust_ff_dim": true,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 256,
        "conv_L_cache": 3,
        "max_position_embeddings": 128_000,
        "norm_eps": 1e-5,
        "num_key_value_heads": 8,
        "tie_word_embeddings": true,
    }));
    config.allow_only("conv_bias", &[json!(false)])?;
    let mut model = Description::new("lfm2", &config, "norm_eps")?;
    model.form.names = NAMES;
    model.set_rope(&Rope::of(&config, 1e6)?)?;
    model.set("shortconv.l_cache", config.required("conv_L_cache", count)?);
    if config.flag("block_auto_adjust_ff_dim")? {
        let mut hidden = 2 * config.required("intermediate_size", count)? / 3;
        if let Some(multiplier) = config.optional("block_ffn_dim_multiplier", positive)? {
            let multiple = config.required("block_multiple_of", count)?;
            hidden = ((multiplier * hidden as f64) as u32 as usize).next_multiple_of(multiple);
        }
        model.set("feed_forward_length", hidden);
    }
    let types = model.layer_types(&config, &[FULL, "conv"])?;
    let listed = config.list("full_attn_idxs", index)?;
    let key_heads = (0..model.layers).map(|layer| {
        let attends = match (&types, &listed) {
            (Some(types), _) => types[layer] == FULL,
            (None, listed) => listed.as_ref().is_none_or(|listed| listed.contains(&layer)),
        };
        Value::from(if attends { model.key_heads } else { 0 })
    });
    model.set("attention.head_count_kv", Value::List(key_heads.collect()));
    Ok(model)
}

/// The larger Gemma 3 models wrap the text model together with one for pictures.
fn gemma3_with_vision(config: Config) -> Result<Description> {
    let mut text = config.section("text_config")?.unwrap_or_default();
    if let Some(ties) = config.optional("tie_word_embeddings", Json::as_bool)? {
        text.0.insert("tie_word_embeddings".to_owned(), ties.into());
    }
    gemma3(text)
}

fn gemma3(config: Config) -> Result<Description> {
    const NAMES: Names = &[
        ("post_attention_norm", "post_attention_layernorm"),
        ("ffn_norm", "pre_feedforward_layernorm"),
        ("post_ffw_norm", "post_feedforward_layernorm"),
    ];
    /// GGUF's readers know this one model's different scale of attention by its depth.
    const LAYERS_OF_27B: usize = 62;
    let config = config.with_defaults(json!({
        "head_dim": 256,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "max_position_embeddings": 131_072,
        "num_attention_heads": 8,
        "num_hidden_layers": 26,
        "num_key_value_heads": 4,
        "query_pre_attn_scalar": 256,
        "rms_norm_eps": 1e-6,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "tie_word_embeddings": true,
        "vocab_size": 262_208,
    }));
    config.allow_only("hidden_activation", &[json!("gelu_pytorch_tanh")])?;
    config.allow_only("attention_bias", &[json!(false)])?;
    config.allow_only("attn_logit_softcapping", &[])?;
    let mut model = Description::new("gemma3", &config, "rms_norm_eps")?;
    let assumed =
        if model.layers == LAYERS_OF_27B { model.width / model.heads } else { model.head_size };
    let scale = (assumed as f64 / config.required("query_pre_attn_scalar", positive)?).sqrt();
    model.form = Form {
        names: NAMES,
        norms_lack_one: true,
        query_scale: Some(scale as f32),
        ..Form::default()
    };
    if let Some(cap) = config.optional("final_logit_softcapping", positive)? {
        model.set_float("final_logit_softcapping", cap);
    }
    set_gemma3_ropes(&mut model, &config)?;
    set_gemma3_window(&mut model, &config)?;
    Ok(model)
}

fn set_gemma3_ropes(model: &mut Description, config: &Config) -> Result<()> {
    let by_layer_type = config.section("rope_parameters")?.unwrap_or_default();
    let mut full = by_layer_type.section(FULL)?.unwrap_or_default();
    full.0.extend(config.section("rope_scaling")?.unwrap_or_default().0);
    model.set_rope(&Rope::of_section(config, &full, "rope_theta", 1e6)?)?;

    let sliding = by_layer_type.section(SLIDING)?.unwrap_or_default();
    let sliding = Rope::of_section(config, &sliding, "rope_local_base_freq", 1e4)?;
    if sliding.scaling != Scaling::None {
        return Err(by_layer_type.unsupported(SLIDING));
    }
    model.set_float("rope.freq_base_swa", sliding.base);
    Ok(())
}

/// GGUF gives the layers without a window as a period.
fn set_gemma3_window(model: &mut Description, config: &Config) -> Result<()> {
    const USUAL_PERIOD: usize = 6;
    let period = match model.layer_types(config, &[FULL, SLIDING])? {
        None => config.required("sliding_window_pattern", count)?,
        Some(types) => {
            let fits = |period: &usize| {
                (1..).zip(&types).all(|(number, kind)| (number % period == 0) == (*kind == FULL))
            };
            let mut periods = [USUAL_PERIOD].into_iter().chain(1..=model.layers + 1);
            periods.find(fits).ok_or_else(|| config.unsupported("layer_types"))?
        }
    };
    if period > 1 {
        model.set("attention.sliding_window", config.required("sliding_window", count)?);
        model.set("attention.sliding_window_pattern", period);
    }
    Ok(())
}
