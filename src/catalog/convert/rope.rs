//! Rotary position settings, as transformers 4 and 5 spell them.

use super::config::{Config, FULL, SLIDING, count, positive};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::f64::consts::TAU;

pub struct Rope {
    pub base: f64,
    pub scaling: Scaling,
    /// The share of a head's values that are rotated.
    pub share: f64,
}

#[derive(PartialEq)]
pub enum Scaling {
    None,
    Linear {
        factor: f64,
    },
    /// YaRN. With `cancels_growth`, the rotated values keep their magnitude.
    Yarn {
        factor: f64,
        original_context: usize,
        cancels_growth: bool,
    },
    /// The rotated pairs have the frequencies that they would have if all pairs were rotated.
    Proportional,
    /// A divisor for each pair, within the original context and beyond it.
    Long {
        short: Vec<f32>,
        long: Vec<f32>,
        original_context: usize,
        magnitude: f64,
    },
    Llama3 {
        factor: f64,
        original_context: usize,
        slow_turns: f64,
        fast_turns: f64,
    },
}

impl Scaling {
    fn long(config: &Config, section: &Config, original_context: usize) -> Result<Self> {
        let divisors = |key| {
            section.required(key, |list| {
                list.as_array()?.iter().map(|divisor| Some(positive(divisor)? as f32)).collect()
            })
        };
        let original = original_context as f64;
        let stretch = config.required("max_position_embeddings", count)? as f64 / original;
        let stretch = section.optional("factor", positive)?.unwrap_or(stretch).max(1.0);
        let usual = (1.0 + stretch.ln() / original.ln()).sqrt();
        Ok(Self::Long {
            short: divisors("short_factor")?,
            long: divisors("long_factor")?,
            original_context,
            magnitude: section.optional("attention_factor", positive)?.unwrap_or(usual),
        })
    }
}

impl Rope {
    /// The ropes of full layers and of sliding ones, where `rope_parameters` has one for each.
    pub fn of_layer_types(config: &Config) -> Result<[Self; 2]> {
        let by_layer_type = config.section("rope_parameters")?.unwrap_or_default();
        let mut full = by_layer_type.section(FULL)?.unwrap_or_default();
        full.0.extend(config.section("rope_scaling")?.unwrap_or_default().0);
        let sliding = by_layer_type.section(SLIDING)?.unwrap_or_default();
        let sliding = Self::of_section(config, &sliding, "rope_local_base_freq", 1e4)?;
        if sliding.scaling != Scaling::None || sliding.share != 1.0 {
            return Err(by_layer_type.unsupported(SLIDING));
        }
        Ok([Self::of_section(config, &full, "rope_theta", 1e6)?, sliding])
    }

    /// Version 4 has `rope_theta` beside `rope_scaling`, and version 5 all in `rope_parameters`.
    /// Model cards tell users to add `rope_scaling` to either, and it then wins.
    pub fn of(config: &Config, default_base: f64) -> Result<Self> {
        let scaling = config.section("rope_scaling")?.filter(|section| !section.0.is_empty());
        let section = scaling.or(config.section("rope_parameters")?).unwrap_or_default();
        Self::of_section(config, &section, "rope_theta", default_base)
    }

    /// The base is the section's own, or else that under `base_key` in the whole config.
    fn of_section(
        config: &Config,
        section: &Config,
        base_key: &str,
        default_base: f64,
    ) -> Result<Self> {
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
                section.allow_only("mscale_all_dim", &[json!(0), json!(1)])?;
                let cancels_growth = section.has("mscale")
                    && section.optional("mscale_all_dim", Value::as_f64)? == Some(1.0);
                if cancels_growth {
                    section.allow_only("mscale", &[json!(1)])?;
                }
                Scaling::Yarn {
                    factor: number("factor")?,
                    original_context: original_context()?,
                    cancels_growth,
                }
            }
            "proportional" => {
                section.allow_only("factor", &[json!(1)])?;
                Scaling::Proportional
            }
            "longrope" | "su" => Scaling::long(config, section, original_context()?)?,
            "llama3" => {
                let slow_turns = number("low_freq_factor")?;
                let fast_turns = number("high_freq_factor")?;
                ensure!(
                    slow_turns <= fast_turns,
                    "config.json has a low_freq_factor above its high_freq_factor; mend it"
                );
                let factor = number("factor")?;
                let original_context = original_context()?;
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
        let share = |keys: &Config| {
            keys.optional("partial_rotary_factor", |value| {
                positive(value).filter(|share| *share <= 1.0)
            })
        };
        let share = share(section)?.or(share(config)?).unwrap_or(1.0);
        Ok(Self { base: base.unwrap_or(default_base), scaling, share })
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
