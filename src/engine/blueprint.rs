//! A model as a list of coarse operations. Architectures write it; each code path builds from it.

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
    Neighbours,
    /// `i` and `i + size / 2`
    Halves,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    pub pairing: Pairing,
    pub size: usize,
    pub base: f32,
    /// Linear scaling: positions are divided by this.
    pub stretch: f32,
    /// Divides each pair's frequency.
    pub divisors: Option<Weight>,
}

impl Rope {
    /// Cosines and sines, each `[positions, size / 2]`.
    pub fn tables(&self, positions: usize, divisors: Option<&[f32]>) -> (Vec<f32>, Vec<f32>) {
        let frequency = |pair: usize| {
            let divisor = self.stretch * divisors.map_or(1.0, |divisors| divisors[pair]);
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
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
    /// Applied to each query head and each key head, before rope.
    pub head_norms: Option<[Norm; 2]>,
    pub heads: Heads,
    pub rope: Rope,
    pub scale: f32,
    /// A token sees this many positions, its own included.
    pub window: Option<usize>,
}

/// The first position that the token at `position` may see.
pub fn first_visible(position: usize, window: Option<usize>) -> usize {
    window.map_or(0, |window| (position + 1).saturating_sub(window))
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

#[derive(Clone, Debug)]
pub enum Operation {
    Attention(Box<Attention>),
    FeedForward(Box<FeedForward>),
    ShortConv(Box<ShortConv>),
}

/// `x += after(operation(before(x)))`
#[derive(Clone, Debug)]
pub struct Block {
    pub before: Norm,
    pub operation: Operation,
    pub after: Option<Norm>,
}

#[derive(Clone, Debug)]
pub struct Blueprint {
    /// `[width, vocabulary]`
    pub embedding: Weight,
    pub embedding_scale: f32,
    pub blocks: Vec<Block>,
    pub output_norm: Norm,
    /// The embedding again, where the two are tied.
    pub output: Weight,
    /// Logits become `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
}

impl Blueprint {
    pub fn width(&self) -> usize {
        self.embedding.dims[0]
    }

    pub fn vocabulary(&self) -> usize {
        self.embedding.dims[1]
    }

    /// From this block on nothing keeps state, so only a prompt's last token needs computing.
    pub fn stateless_from(&self) -> usize {
        let stateful = |block: &Block| !matches!(block.operation, Operation::FeedForward(_));
        self.blocks.iter().rposition(stateful).map_or(0, |index| index + 1)
    }

    pub fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.blocks.iter().filter_map(|block| match &block.operation {
            Operation::Attention(attention) => Some(&**attention),
            _ => None,
        })
    }

    /// Keys and values stored for `context` positions.
    pub fn cache_values(&self, context: usize) -> usize {
        self.attentions()
            .map(|attention| 2 * attention.heads.key_value * attention.heads.size * context)
            .sum()
    }
}
