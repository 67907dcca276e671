//! The Mamba-2 layer that hybrid architectures share.

use super::Parts;
use super::keys::MAX_COUNT;
use super::unsupported::support_only_if;
use crate::engine::blueprint::{Norm, Operation, StateSpace};
use anyhow::Result;

pub fn layer(parts: &Parts, layer: usize) -> Result<Operation> {
    let size = |name: &str| parts.keys.size(&format!("ssm.{name}"));
    let inner = size("inner_size")?;
    let heads = size("time_step_rank")?;
    let groups = size("group_count")?;
    let state_size = size("state_size")?;
    let taps = size("conv_kernel")?;
    support_only_if!(
        inner.is_multiple_of(16 * heads)
            && inner.is_multiple_of(32 * groups)
            && heads.is_multiple_of(groups)
            && state_size.is_multiple_of(32)
            && state_size <= 256
            && (2..MAX_COUNT / inner).contains(&taps),
        "{heads} Mamba heads in {groups} groups over {inner} values, with a state of {state_size} and {taps} taps"
    );
    let channels = inner + 2 * groups * state_size;
    let all_inputs = parts.linear(layer, "ssm_in", parts.width, inner + channels + heads);
    let [gate, signals, steps] = all_inputs.split([inner, channels, heads]);
    let weight = |name: &str, dims: &[usize]| parts.weight(&format!("blk.{layer}.{name}"), dims);
    let norm_dims: &[usize] = if groups == 1 { &[inner] } else { &[inner / groups, groups] };
    let epsilon = parts.keys.float("ssm.norm_epsilon")?.unwrap_or(parts.epsilon);
    let plan = StateSpace {
        signals,
        gate,
        steps,
        kernel: weight("ssm_conv1d.weight", &[taps, channels]),
        kernel_biases: weight("ssm_conv1d.bias", &[channels]),
        step_biases: weight("ssm_dt.bias", &[heads]),
        rates: weight("ssm_a", &[1, heads]),
        skips: weight("ssm_d", &[1, heads]),
        norm: Norm { weight: weight("ssm_norm.weight", norm_dims), epsilon, gain: 1.0 },
        output: parts.linear(layer, "ssm_out", inner, parts.width),
        heads,
        head_size: inner / heads,
        groups,
        state_size,
    };
    Ok(Operation::StateSpace(plan.into()))
}
