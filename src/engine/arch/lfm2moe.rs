//! LFM2 with a mixture of experts in place of each feed-forward but the first few.

use super::unsupported::support_only_if;
use super::{Parts, lfm2};
use crate::engine::blueprint::{Activation, Blueprint, Experts, FeedForward, Linear, Operation};
use anyhow::Result;

/// GGUF's number for scores that come from a sigmoid.
const SIGMOID_GATING: usize = 2;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    let dense_layers = parts.keys.count("leading_dense_block_count")?.unwrap_or(0);
    lfm2::with_feed_forward(parts, |layer| {
        if layer < dense_layers {
            return parts.feed_forward(layer, Activation::Silu);
        }
        Ok(parts.block("ffn_norm", layer, Operation::Experts(experts(parts, layer)?.into())))
    })
}

fn experts(parts: &Parts, layer: usize) -> Result<Experts> {
    let keys = &parts.keys;
    let width = parts.width;
    let count = keys.size("expert_count")?;
    let used = keys.size("expert_used_count")?;
    support_only_if!(used <= count && count <= Experts::MOST, "{used} of {count} experts");
    let gating = keys.size("expert_gating_func")?;
    support_only_if!(gating == SIGMOID_GATING, "an expert_gating_func of {gating}");

    let hidden = keys.layer_count("expert_feed_forward_length", layer)?;
    let stack = |name: &str, inputs: usize, outputs: usize| {
        let all = parts.weight(&format!("blk.{layer}.{name}.weight"), &[inputs, outputs, count]);
        move |expert: usize| Linear { weight: all.rows(expert * outputs, outputs), bias: None }
    };
    let [gate, up] = ["ffn_gate_exps", "ffn_up_exps"].map(|name| stack(name, width, hidden));
    let down = stack("ffn_down_exps", hidden, width);
    let activation = Activation::Silu;
    let expert =
        |index| FeedForward { gate: gate(index), up: up(index), down: down(index), activation };
    Ok(Experts {
        router: parts.linear(layer, "ffn_gate_inp", width, count),
        choice_biases: parts.weight(&format!("blk.{layer}.exp_probs_b.bias"), &[count]),
        used,
        each: (0..count).map(expert).collect(),
    })
}
