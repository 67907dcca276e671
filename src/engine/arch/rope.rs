//! A model's rope and its scaling, from the header.

use super::keys::Keys;
use super::parts::Parts;
use super::unsupported::support_only_if;
use crate::engine::blueprint::{Heads, Pairing, Rope};
use crate::gguf::Value;
use crate::support::text::excerpt;
use anyhow::{Result, ensure};

const DEFAULT_BASE: f32 = 10_000.0;

/// The context that the model had before it was extended.
pub fn original_context(keys: &Keys) -> Result<usize> {
    let original = keys.count("rope.scaling.original_context_length")?;
    original.map_or_else(|| keys.size("context_length"), Ok)
}

/// The rope of sliding-window layers, which is never scaled.
pub fn of_sliding_layers(keys: &Keys, heads: Heads) -> Result<Rope> {
    let base = keys.float("rope.freq_base_swa")?.unwrap_or(DEFAULT_BASE);
    let size = turning_size(keys, "rope.dimension_count_swa", heads)?;
    Ok(Rope::unscaled(Pairing::Halves, size, base))
}

fn turning_size(keys: &Keys, key: &str, heads: Heads) -> Result<usize> {
    let size = keys.count(key)?.unwrap_or(heads.size);
    ensure!(
        size <= heads.size && size.is_multiple_of(2),
        "rope over {size} of a head's {} values is impossible; convert the model again",
        heads.size
    );
    Ok(size)
}

pub fn of_model(parts: &Parts, pairing: Pairing, heads: Heads) -> Result<Rope> {
    let keys = &parts.keys;
    let size = turning_size(keys, "rope.dimension_count", heads)?;
    let scaling = keys.optional("rope.scaling.type", Value::as_text)?.unwrap_or("linear");
    support_only_if!(
        ["none", "linear", "yarn", "longrope"].contains(&scaling),
        "{} rope scaling",
        excerpt(scaling)
    );
    let factor = keys.float("rope.scaling.factor")?.or(keys.float("rope.scale_linear")?);
    let divisors = |name: &str| parts.optional_weight(&format!("{name}.weight"), &[size / 2]);
    let mut rope = Rope {
        linear_scale: factor.filter(|_| scaling != "none").unwrap_or(1.0),
        magnitude: keys.float("rope.scaling.attn_factor")?.unwrap_or(1.0),
        divisors: divisors("rope_freqs").or_else(|| divisors("rope_factors_short")),
        ..Rope::unscaled(pairing, size, keys.float("rope.freq_base")?.unwrap_or(DEFAULT_BASE))
    };
    if let Some(long) = divisors("rope_factors_long") {
        rope.long_divisors = Some((original_context(keys)?, long));
    }
    if scaling == "yarn" {
        apply_yarn(keys, &mut rope)?;
    }
    Ok(rope)
}

/// As in "YaRN: Efficient Context Window Extension of Large Language Models" (Peng et al., 2023).
fn apply_yarn(keys: &Keys, rope: &mut Rope) -> Result<()> {
    let context = original_context(keys)? as f32;
    let size = rope.size as f32;
    let pair_that_turns =
        |times: f32| size / 2.0 * (context / (times * std::f32::consts::TAU)).ln() / rope.base.ln();
    let mut start = pair_that_turns(keys.float("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0));
    let mut end = pair_that_turns(keys.float("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0));
    if keys.flag("rope.scaling.yarn_truncate")?.unwrap_or(true) {
        start = start.floor();
        end = end.ceil();
    }
    rope.ramp = Some(start.max(0.0)..end.min(size - 1.0));

    let growth = |multiplier: f32| 1.0 + 0.1 * multiplier * rope.linear_scale.max(1.0).ln();
    let cancelled = keys.float("rope.scaling.yarn_log_multiplier")?.map_or(1.0, growth);
    let usual = growth(1.0) / cancelled;
    rope.magnitude *= keys.float("rope.scaling.yarn_attn_factor")?.unwrap_or(usual);
    Ok(())
}
