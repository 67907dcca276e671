//! A model as a list of coarse operations. Architectures write it; each code path builds from it.

use super::profile::Step;

/// A tensor that the file must hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Weight {
    pub name: String,
    /// Row length first.
    pub dims: Vec<usize>,
}

/// RMS normalization.
#[derive(Clone, Debug)]
pub struct Norm {
    pub weight: Weight,
    pub epsilon: f32,
}

#[derive(Clone, Debug)]
pub struct Linear {
    /// `[inputs, outputs]`
    pub weight: Weight,
    pub bias: Option<Weight>,
}

/// Which two values of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    /// `2i` and `2i + 1`
    Interleaved,
    /// `i` and `i + size / 2`
    Halves,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    pub pairing: Pairing,
    pub size: usize,
    pub base: f32,
    /// Linear scaling: positions are divided by this.
    pub linear_scale: f32,
    /// Divides each pair's frequency.
    pub divisors: Option<Weight>,
}

impl Rope {
    /// Cosines and sines, each `[positions, size / 2]`.
    pub fn tables(&self, positions: usize, divisors: Option<&[f32]>) -> (Vec<f32>, Vec<f32>) {
        let frequency = |pair: usize| {
            let divisor = self.linear_scale * divisors.map_or(1.0, |divisors| divisors[pair]);
            f64::from(self.base).powf(-2.0 * pair as f64 / self.size as f64) / f64::from(divisor)
        };
        let frequencies: Vec<f64> = (0..self.size / 2).map(frequency).collect();
        (0..positions)
            .flat_map(|position| {
                frequencies.iter().map(move |frequency| (position as f64 * frequency).sin_cos())
            })
            .map(|(sin, cos)| (cos as f32, sin as f32))
            .unzip()
    }
}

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

/// `x = scale * (x + after(operation(before(x))))`
#[derive(Clone, Debug)]
pub struct Block {
    pub before: Option<Norm>,
    pub operation: Operation,
    pub after: Option<Norm>,
    /// A single value.
    pub scale: Option<Weight>,
}

#[derive(Clone, Debug)]
pub struct Blueprint {
    /// `[width, vocabulary]`
    pub embedding: Weight,
    pub embedding_scale: f32,
    pub layer_inputs: Option<LayerInputs>,
    pub blocks: Vec<Block>,
    pub output_norm: Norm,
    /// The embedding again, where the two are tied.
    pub output: Weight,
    /// Logits become `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
    /// How the names of tensors start that a file may hold, and that no token needs.
    pub spare_tensors: Vec<String>,
}

impl Blueprint {
    pub fn width(&self) -> usize {
        self.embedding.dims[0]
    }

    pub fn vocabulary(&self) -> usize {
        self.embedding.dims[1]
    }

    /// Every projection but the output layer, with those that share an input together.
    pub fn projections(&self) -> impl Iterator<Item = Vec<(&Linear, Step)>> {
        let for_layers =
            self.layer_inputs.iter().map(|inputs| vec![(&inputs.projection, Step::LayerInput)]);
        for_layers.chain(self.blocks.iter().flat_map(|block| block.operation.projections()))
    }

    /// Every matrix that a path multiplies by or looks up.
    pub fn matrices(&self) -> impl Iterator<Item = &Weight> {
        let projections = self.projections().flatten().map(|(linear, _)| &linear.weight);
        projections.chain([&self.embedding, &self.output])
    }

    /// From this block on nothing keeps state, so only a prompt's last token needs computing.
    pub fn stateless_from(&self) -> usize {
        let stateful = |block: &Block| match &block.operation {
            Operation::Attention(attention) => attention.keys_values.is_some(),
            Operation::ShortConv(_) | Operation::DeltaNet(_) => true,
            Operation::FeedForward(_) | Operation::LayerInput(_) => false,
        };
        self.blocks.iter().rposition(stateful).map_or(0, |index| index + 1)
    }

    /// Whether some layer folds all tokens into one state, from which none can be taken out again.
    pub fn is_recurrent(&self) -> bool {
        self.blocks.iter().any(|block| match block.operation {
            Operation::ShortConv(_) | Operation::DeltaNet(_) => true,
            Operation::Attention(_) | Operation::FeedForward(_) | Operation::LayerInput(_) => false,
        })
    }

    pub fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.blocks.iter().filter_map(|block| match &block.operation {
            Operation::Attention(attention) => Some(&**attention),
            _ => None,
        })
    }

    /// Keys and values stored for `positions`.
    pub fn cache_values(&self, positions: usize) -> usize {
        let owners = self.attentions().filter(|attention| attention.keys_values.is_some());
        owners
            .map(|attention| 2 * attention.heads.key_value * attention.heads.size * positions)
            .sum()
    }

    /// Keys and values that a token reads after `positions` others.
    pub fn cache_values_read(&self, positions: usize) -> usize {
        let read = |Attention { heads, window, .. }: &Attention| {
            2 * heads.key_value * heads.size * positions.min(window.unwrap_or(usize::MAX))
        };
        self.attentions().map(read).sum()
    }

    /// Whether each token reads all of this tensor, and not one row or nothing.
    pub fn reads_whole(&self, tensor: &str) -> bool {
        let is_table = (tensor == self.embedding.name && self.embedding != self.output)
            || self.layer_inputs.as_ref().is_some_and(|inputs| inputs.table.name == tensor);
        !is_table && !self.is_spare(tensor)
    }

    pub fn is_spare(&self, tensor: &str) -> bool {
        self.spare_tensors.iter().any(|start| tensor.starts_with(start))
    }
}
