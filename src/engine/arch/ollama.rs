//! Where the files of Ollama's own converter differ from llama.cpp's.

use crate::gguf::{Gguf, Metadata, Value};
use anyhow::Result;

/// The name prefixes of the tensors that serve images, sound or drafting.
pub const NOT_FOR_TEXT: [&str; 5] = ["v.", "a.", "mm.", "mtp.", "model.vision_tower."];

/// Pairs of Ollama's name for a key and llama.cpp's name.
const RENAMED_KEYS: [(&str, &str); 6] = [
    ("rope.global.freq_base", "rope.freq_base"),
    ("rope.local.freq_base", "rope.freq_base_swa"),
    ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
    ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
    ("rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"),
    ("rope.scaling_beta", "attention.temperature_scale"),
];

/// The Gemma 3 models with this context all scale their rope by 8.
const GEMMA3_LONG_CONTEXT: usize = 131_072;

/// The architecture's keys, as llama.cpp's converter would have written them.
pub fn standard_keys(file: &Gguf) -> Result<Metadata> {
    let architecture = file.metadata.architecture()?;
    let key = |name: &str| format!("{architecture}.{name}");
    let given = |name: &str| file.metadata.0.get(&key(name));
    let own = file.metadata.0.iter().filter(|(name, _)| name.starts_with(&key("")));
    let mut keys = Metadata(own.map(|(name, value)| (name.clone(), value.clone())).collect());
    keys.set("general.architecture", architecture);
    let mut fill = |name: &str, value: Value| {
        keys.0.entry(key(name)).or_insert(value);
    };
    for (theirs, standard) in RENAMED_KEYS {
        given(theirs).into_iter().for_each(|value| fill(standard, value.clone()));
    }

    if architecture == "gemma3" {
        let epsilon = "attention.layer_norm_rms_epsilon";
        let is_ollamas = given(epsilon).is_none()
            || given("rope.global.freq_base").is_some()
            || file.tensors.keys().any(|name| name.starts_with("v."));
        fill(epsilon, Value::Float(1e-6));
        fill("rope.freq_base", Value::Float(1e6));
        let context = given("context_length").and_then(Value::as_count);
        if is_ollamas && context >= Some(GEMMA3_LONG_CONTEXT) {
            fill("rope.scaling.factor", Value::Float(8.0));
        }
    }
    // Ollama's LFM2 files give the feed-forward length from before the model's own rounding, so the
    // tensor's shape is used.
    if architecture == "lfm2"
        && file.tensors.contains_key("output_norm.weight")
        && let Some(down) = file.tensors.get("blk.0.ffn_down.weight")
    {
        keys.set(key("feed_forward_length"), down.dims[0]);
    }
    Ok(keys)
}
