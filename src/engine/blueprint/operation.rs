//! The operations that a block may hold.

use super::rope::Rope;
use super::weight::{Linear, Norm, Weight};
use crate::engine::profile::Step;

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    /// How many query heads share one key and value head.
    pub fn group(self) -> usize {
        self.query / self.key_value
    }
}

/// Sharpens attention late in a long context: a query is multiplied by
/// `1 + strength * ln(1 + floor(position / period))`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Temperature {
    pub strength: f32,
    pub period: usize,
}

impl Temperature {
    pub const NONE: Self = Self { strength: 0.0, period: i32::MAX as usize };

    pub fn factor(self, position: usize) -> f32 {
        1.0 + self.strength * ((position / self.period) as f32).ln_1p()
    }
}

#[derive(Clone, Debug)]
pub struct Attention {
    pub query: Linear,
    /// Applied to each query head, before rope.
    pub query_norm: Option<Norm>,
    /// Each query head is followed by as many values, whose sigmoid scales the head's result.
    pub is_gated: bool,
    /// `None` only reads the cache that an earlier layer fills.
    pub keys_values: Option<KeysValues>,
    /// The layer that fills the cache.
    pub cache: usize,
    pub output: Linear,
    pub heads: Heads,
    /// The rotary position embedding, which may cover only the start of a head.
    pub rope: Rope,
    pub scale: f32,
    pub temperature: Temperature,
    /// A token sees this many positions, its own included.
    pub window: Option<usize>,
}

impl Attention {
    /// The distance in values from one query head to the next.
    pub fn query_stride(&self) -> usize {
        self.heads.size * (1 + usize::from(self.is_gated))
    }

    /// The projections of the input.
    pub fn inputs(&self) -> Vec<(&Linear, Step)> {
        let own = self
            .keys_values
            .iter()
            .flat_map(|own| [(&own.key, Step::Key), (&own.value, Step::Value)]);
        [(&self.query, Step::Query)].into_iter().chain(own).collect()
    }
}

#[derive(Clone, Debug)]
pub struct KeysValues {
    pub key: Linear,
    pub value: Linear,
    /// Applied to each key head, before rope.
    pub key_norm: Option<Norm>,
    /// Each value head is normalized with this epsilon, and no weights.
    pub value_epsilon: Option<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Silu,
    /// The tanh approximation.
    Gelu,
}

/// `down(activation(gate(x)) * up(x))`
#[derive(Clone, Debug)]
pub struct FeedForward {
    pub gate: Linear,
    pub up: Linear,
    pub down: Linear,
    pub activation: Activation,
}

/// With `[b, c, v] = input(x)`: `output(c * convolve(b * v))`, causal and per channel.
#[derive(Clone, Debug)]
pub struct ShortConv {
    pub input: Linear,
    /// `[taps, width]`, oldest tap first.
    pub kernel: Weight,
    pub output: Linear,
}

/// Linear attention by the gated delta rule. With `[q, k, v] = silu(convolve(signals(x)))`, and
/// q and k of unit length, each value head keeps a square state `S`:
///
/// ```text
/// S *= exp(rate * softplus(alpha(x) + step_bias))
/// S += k ⊗ (v - k S) * sigmoid(beta(x))
/// result = output(norm(q S / sqrt(size)) * silu(gate(x)))
/// ```
#[derive(Clone, Debug)]
pub struct DeltaNet {
    pub signals: Linear,
    pub gate: Linear,
    pub beta: Linear,
    pub alpha: Linear,
    /// `[taps, signals]`, oldest tap first.
    pub kernel: Weight,
    pub step_biases: Weight,
    pub rates: Weight,
    pub norm: Norm,
    pub output: Linear,
    /// Value head `h` uses key head `h % key_heads`.
    pub key_heads: usize,
    pub value_heads: usize,
    pub size: usize,
}

impl DeltaNet {
    /// The projections of the input.
    pub fn inputs(&self) -> [(&Linear, Step); 4] {
        [&self.signals, &self.gate, &self.beta, &self.alpha]
            .map(|linear| (linear, Step::DeltaInput))
    }
}

/// `output(gelu(gate(x)) * input)`, with this layer's part of the [`LayerInputs`].
#[derive(Clone, Debug)]
pub struct LayerInput {
    pub gate: Linear,
    pub output: Linear,
    pub layer: usize,
}

/// A short vector for each token and layer, from the token's id and its embedding `x`:
/// `(table[id] * sqrt(size) + norm(projection(x) / sqrt(width))) / sqrt(2)`.
#[derive(Clone, Debug)]
pub struct LayerInputs {
    /// `[layers * size, vocabulary]`
    pub table: Weight,
    pub projection: Linear,
    /// Its epsilon takes in the division by `sqrt(width)`, which then need not be done.
    pub norm: Norm,
}

impl LayerInputs {
    pub fn size(&self) -> usize {
        self.norm.weight.dims[0]
    }
}

#[derive(Clone, Debug)]
pub enum Operation {
    DeltaNet(Box<DeltaNet>),
    LayerInput(Box<LayerInput>),
    Attention(Box<Attention>),
    FeedForward(Box<FeedForward>),
    ShortConv(Box<ShortConv>),
}

impl Operation {
    /// Its projections in the order of their use, with those that share an input together.
    pub fn projections(&self) -> [Vec<(&Linear, Step)>; 2] {
        match self {
            Self::DeltaNet(plan) => [plan.inputs().into(), vec![(&plan.output, Step::DeltaOutput)]],
            Self::LayerInput(plan) => {
                [&plan.gate, &plan.output].map(|linear| vec![(linear, Step::LayerInput)])
            }
            Self::Attention(plan) => [plan.inputs(), vec![(&plan.output, Step::AttentionOutput)]],
            Self::FeedForward(plan) => [
                vec![(&plan.gate, Step::Gate), (&plan.up, Step::Up)],
                vec![(&plan.down, Step::Down)],
            ],
            Self::ShortConv(plan) => {
                [vec![(&plan.input, Step::ConvInput)], vec![(&plan.output, Step::ConvOutput)]]
            }
        }
    }
}
