//! Granite 4's hybrids, where most layers have Mamba-2 in place of attention.

use super::keys::MAX_COUNT;
use super::unsupported::support_only_if;
use super::{Parts, granite};
use crate::engine::blueprint::{Blueprint, Norm, Operation, StateSpace};
use anyhow::Result;

pub fn describe(parts: &Parts) -> Result<Blueprint> {
    granite::with_mixer(parts, |layer| {
        match parts.keys.layer_count("attention.head_count_kv", layer)? {
            0 => Ok(Operation::StateSpace(mamba(parts, layer)?.into())),
            _ => granite::attention(parts, layer),
        }
    })
}

fn mamba(parts: &Parts, layer: usize) -> Result<StateSpace> {
    let size = |name: &str| parts.keys.size(&format!("ssm.{name}"));
    let (inner, heads, groups) =
        (size("inner_size")?, size("time_step_rank")?, size("group_count")?);
    let (state_size, taps) = (size("state_size")?, size("conv_kernel")?);
    support_only_if!(groups == 1, "an ssm.group_count of {groups}");
    support_only_if!(
        inner.is_multiple_of(32 * heads)
            && state_size.is_multiple_of(32)
            && state_size <= 256
            && (2..MAX_COUNT / inner).contains(&taps),
        "{heads} Mamba heads over {inner} values, with a state of {state_size} and {taps} taps"
    );
    let channels = inner + 2 * state_size;
    let all_inputs = parts.linear(layer, "ssm_in", parts.width, inner + channels + heads);
    let [gate, signals, steps] = all_inputs.split([inner, channels, heads]);
    let weight = |name: &str, dims: &[usize]| parts.weight(&format!("blk.{layer}.{name}"), dims);
    let epsilon = parts.keys.float("ssm.norm_epsilon")?.unwrap_or(parts.epsilon);
    Ok(StateSpace {
        signals,
        gate,
        steps,
        kernel: weight("ssm_conv1d.weight", &[taps, channels]),
        kernel_biases: weight("ssm_conv1d.bias", &[channels]),
        step_biases: weight("ssm_dt.bias", &[heads]),
        rates: weight("ssm_a", &[1, heads]),
        skips: weight("ssm_d", &[1, heads]),
        norm: Norm { epsilon, ..parts.norm_named(&format!("blk.{layer}.ssm_norm"), inner) },
        output: parts.linear(layer, "ssm_out", inner, parts.width),
        heads,
        head_size: inner / heads,
        state_size,
    })
}
