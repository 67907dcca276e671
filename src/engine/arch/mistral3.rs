//! Ministral 3: Llama with YaRN, and with queries that grow beyond the original context.

use super::{Parts, rope};
use crate::engine::blueprint::{Activation, Attention, Blueprint, Operation, Pairing, Temperature};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    let temperature = match parts.keys.float("attention.temperature_scale")? {
        Some(strength) => Temperature { strength, period: rope::original_context(&parts.keys)? },
        None => Temperature::NONE,
    };
    parts.decoder("output_norm", |layer| {
        let attention = Attention { temperature, ..parts.attention(layer, Pairing::Interleaved)? };
        let attention = Operation::Attention(attention.into());
        Ok([parts.mixer(layer, attention), parts.feed_forward(layer, Activation::Silu)?])
    })
}
