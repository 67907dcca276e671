//! Rotary position settings, as transformers 4 and 5 spell them.

use super::config::{Config, count, positive};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::f64::consts::TAU;

pub struct Rope {
    pub base: f64,
    pub scaling: Scaling,
}

#[derive(PartialEq)]
pub enum Scaling {
    None,
    Linear { factor: f64 },
    Yarn { factor: f64, original_context: usize },
    Llama3 { factor: f64, original_context: usize, slow_turns: f64, fast_turns: f64 },
}

impl Rope {
    /// Version 4 has `rope_theta` beside `rope_scaling`, and version 5 all in `rope_parameters`.
    /// Model cards tell users to add `rope_scaling` to either, and it then wins.
    pub fn of(config: &Config, default_base: f64) -> Result<Self> {
        config.allow_only("partial_rotary_factor", &[json!(1)])?;
        let scaling = config.section("rope_scaling")?.filter(|section| !section.0.is_empty());
        let section = scaling.or(config.section("rope_parameters")?).unwrap_or_default();
        Self::of_section(config, &section, "rope_theta", default_base)
    }

    /// The base is the section's own, or else that under `base_key` in the whole config.
    pub fn of_section(
        config: &Config,
        section: &Config,
        base_key: &str,
        default_base: f64,
    ) -> Result<Self> {
        section.allow_only("partial_rotary_factor", &[json!(1)])?;
        if let Some((by_layer_type, _)) = section.0.iter().find(|(_, value)| value.is_object()) {
            return Err(section.unsupported(by_layer_type));
        }
        let number = |key| section.required(key, positive);
        let original_context = || {
            let key = "original_max_position_embeddings";
            match config.optional(key, count)?.or(section.optional(key, count)?) {
                Some(context) => Ok(context),
                None => config.required("max_position_embeddings", count),
            }
        };
        let type_key = if section.has("rope_type") { "rope_type" } else { "type" };
        let scaling = match section.optional(type_key, Value::as_str)?.unwrap_or("default") {
            "default" => Scaling::None,
            "linear" => Scaling::Linear { factor: number("factor")? },
            "yarn" => {
                // llama.cpp reads these for few architectures, and would run another model.
                section.allow_only("beta_fast", &[json!(32)])?;
                section.allow_only("beta_slow", &[json!(1)])?;
                section.allow_only("truncate", &[json!(true)])?;
                section.allow_only("attention_factor", &[])?;
                section.allow_only("mscale_all_dim", &[json!(0)])?;
                Scaling::Yarn { factor: number("factor")?, original_context: original_context()? }
            }
            "llama3" => {
                let (slow_turns, fast_turns) =
                    (number("low_freq_factor")?, number("high_freq_factor")?);
                ensure!(
                    slow_turns <= fast_turns,
                    "config.json has a low_freq_factor above its high_freq_factor; mend it"
                );
                let (factor, original_context) = (number("factor")?, original_context()?);
                Scaling::Llama3 { factor, original_context, slow_turns, fast_turns }
            }
            _ => return Err(section.unsupported(type_key)),
        };
        let outer_base = config.optional(base_key, positive)?;
        let base = section.optional("rope_theta", positive)?.or(outer_base);
        // transformers gives its default only to a key that is absent.
        for (keys, key) in [(section, "rope_theta"), (config, base_key)] {
            ensure!(
                base.is_some() || !keys.0.contains_key(key),
                "config.json has {key} = null, and a guess would give another model; put in the value of the model that it came from"
            );
        }
        Ok(Self { base: base.unwrap_or(default_base), scaling })
    }

    /// What Llama 3 divides each pair's frequency by. A pair that turned often within the original
    /// context is kept, one that turned seldom is slowed by the whole factor, and a ramp joins them.
    pub fn divisors(&self, head_size: usize) -> Option<Vec<f32>> {
        let Scaling::Llama3 { factor, original_context, slow_turns, fast_turns } = self.scaling
        else {
            return None;
        };
        let divisor = |pair: usize| {
            let frequency = self.base.powf(-2.0 * pair as f64 / head_size as f64);
            let turns = original_context as f64 * frequency / TAU;
            let kept = match turns {
                _ if turns >= fast_turns => 1.0,
                _ if turns <= slow_turns => 0.0,
                _ => (turns - slow_turns) / (fast_turns - slow_turns),
            };
            (kept + (1.0 - kept) / factor).recip() as f32
        };
        Some((0..head_size / 2).map(divisor).collect())
    }
}
