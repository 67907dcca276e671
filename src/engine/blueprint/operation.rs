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
    /// Whether each query head is followed by a gate of the same size, whose sigmoid scales the
    /// head's result.
    pub is_gated: bool,
    /// A projection with one output for each query head, whose sigmoid scales that head's whole
    /// result.
    pub head_gates: Option<Linear>,
    /// `None` in a layer that only reads the cache that an earlier layer fills.
    pub keys_values: Option<KeysValues>,
    /// The index of the layer that fills the cache that this layer reads.
    pub cache: usize,
    pub output: Linear,
    pub heads: Heads,
    /// The rotary position embedding, which may cover only the start of a head.
    pub rope: Rope,
    pub scale: f32,
    pub temperature: Temperature,
    /// The sliding window: a token sees this many positions, its own included.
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
        let gates = self.head_gates.iter().map(|gates| (gates, Step::Query));
        [(&self.query, Step::Query)].into_iter().chain(own).chain(gates).collect()
    }
}

#[derive(Clone, Debug)]
pub struct KeysValues {
    pub key: Linear,
    pub value: Linear,
    /// Applied to each key head, before rope.
    pub key_norm: Option<Norm>,
    /// If set, each value head is normalized with this epsilon, and without weights.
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

impl FeedForward {
    pub fn projections(&self) -> [Vec<(&Linear, Step)>; 2] {
        [vec![(&self.gate, Step::Gate), (&self.up, Step::Up)], vec![(&self.down, Step::Down)]]
    }
}

/// A feed-forward with no gate: `down(relu(up(x))²)`
#[derive(Clone, Debug)]
pub struct SquaredRelu {
    pub up: Linear,
    pub down: Linear,
}

/// A mixture of experts. Each expert's score is `sigmoid(router(x))`, and the `used` experts with
/// the highest score plus bias run. The result is their mean, weighted by the scores without the
/// biases.
#[derive(Clone, Debug)]
pub struct Experts {
    pub router: Linear,
    pub choice_biases: Weight,
    pub used: usize,
    /// The experts. In the file, each expert's matrices follow the previous expert's.
    pub each: Vec<FeedForward>,
}

impl Experts {
    pub const MOST: usize = 256;
    /// The lower bound on the sum of the chosen scores, which keeps the division by it safe.
    pub const LEAST_TOTAL: f32 = 1.0 / 16384.0;

    /// Fills `chosen` with one token's experts and their shares, from the router's outputs.
    pub fn choose(logits: &[f32], biases: &[f32], chosen: &mut [(usize, f32)]) {
        let mut scores = [0.0; Self::MOST];
        for (score, logit) in scores.iter_mut().zip(logits) {
            *score = 1.0 / (1.0 + (-logit).exp());
        }
        let merit = |expert: &usize| scores[*expert] + biases[*expert];
        for slot in 0..chosen.len() {
            let is_free = |expert: &usize| chosen[..slot].iter().all(|(taken, _)| taken != expert);
            let free = (0..biases.len()).filter(is_free);
            let best = free.min_by(|a, b| merit(b).total_cmp(&merit(a))).unwrap_or(0);
            chosen[slot] = (best, scores[best]);
        }
        let total = chosen.iter().map(|(_, score)| score).sum::<f32>().max(Self::LEAST_TOTAL);
        chosen.iter_mut().for_each(|(_, share)| *share /= total);
    }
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

/// A Mamba-2 layer. With `[v, b, c] = silu(convolve(signals(x)) + kernel_biases)`, each head keeps a
/// state `S` for its own part of v, and the heads of a group share that group's b and c:
///
/// ```text
/// step = softplus(steps(x) + step_bias)
/// S = S * exp(rate * step) + b ⊗ v * step
/// result = output(norm((c S + skip * v) * silu(gate(x))))
/// ```
#[derive(Clone, Debug)]
pub struct StateSpace {
    pub signals: Linear,
    pub gate: Linear,
    pub steps: Linear,
    /// `[taps, signals]`, oldest tap first.
    pub kernel: Weight,
    pub kernel_biases: Weight,
    pub step_biases: Weight,
    pub rates: Weight,
    pub skips: Weight,
    /// A norm over all heads of a group together. Each group has its own weights.
    pub norm: Norm,
    pub output: Linear,
    pub heads: usize,
    pub head_size: usize,
    pub groups: usize,
    /// The length of one group's b, and of its c.
    pub state_size: usize,
}

impl StateSpace {
    /// The projections of the input.
    pub fn inputs(&self) -> [(&Linear, Step); 3] {
        [&self.signals, &self.gate, &self.steps].map(|linear| (linear, Step::ScanInput))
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
    /// The norm. Its epsilon is scaled so that the division by `sqrt(width)` can be left out.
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
    SquaredRelu(Box<SquaredRelu>),
    ShortConv(Box<ShortConv>),
    Experts(Box<Experts>),
    StateSpace(Box<StateSpace>),
}

impl Operation {
    /// The operation's projections in the order of their use. Projections that share an input are
    /// grouped.
    pub fn projections(&self) -> Vec<Vec<(&Linear, Step)>> {
        match self {
            Self::DeltaNet(plan) => {
                vec![plan.inputs().into(), vec![(&plan.output, Step::DeltaOutput)]]
            }
            Self::StateSpace(plan) => {
                vec![plan.inputs().into(), vec![(&plan.output, Step::ScanOutput)]]
            }
            Self::LayerInput(plan) => {
                [&plan.gate, &plan.output].map(|linear| vec![(linear, Step::LayerInput)]).into()
            }
            Self::Attention(plan) => {
                vec![plan.inputs(), vec![(&plan.output, Step::AttentionOutput)]]
            }
            Self::FeedForward(plan) => plan.projections().into(),
            Self::SquaredRelu(plan) => {
                vec![vec![(&plan.up, Step::Up)], vec![(&plan.down, Step::Down)]]
            }
            Self::Experts(plan) => {
                let of_experts = plan.each.iter().flat_map(FeedForward::projections);
                [vec![(&plan.router, Step::Route)]].into_iter().chain(of_experts).collect()
            }
            Self::ShortConv(plan) => {
                vec![vec![(&plan.input, Step::ConvInput)], vec![(&plan.output, Step::ConvOutput)]]
            }
        }
    }

    /// Whether the operation folds all tokens into one state, from which no token can be removed
    /// again.
    pub fn is_recurrent(&self) -> bool {
        match self {
            Self::ShortConv(_) | Self::DeltaNet(_) | Self::StateSpace(_) => true,
            Self::Attention(_)
            | Self::FeedForward(_)
            | Self::SquaredRelu(_)
            | Self::Experts(_)
            | Self::LayerInput(_) => false,
        }
    }
}
