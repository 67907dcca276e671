//! The state of a gated delta net, advanced by a span of tokens at once.
//!
//! Each token adds `key ⊗ change` to the state, and its change depends on the earlier tokens'
//! changes. Within a span those dependencies are one triangular system, which a few matrix products
//! solve. Mamba-2 is the simpler case in which a change is the value itself.

use super::ops::{
    Unary, {self},
};
use anyhow::Result;
use candle_core::{DType, Device, Tensor};

/// The tokens in a span. Longer spans save launches, but their arithmetic grows with the cube of
/// their length.
const SPAN_TOKENS: usize = 64;

/// Each is `[tokens, heads, size]`, but for the last two, which have one value a head.
pub struct Signals {
    pub queries: Tensor,
    pub keys: Tensor,
    pub values: Tensor,
    pub strengths: Tensor,
    pub log_decays: Tensor,
}

impl Signals {
    /// The signals of some of the tokens, with the heads as the first dimension.
    fn span(&self, first: usize, tokens: usize) -> Result<Self> {
        let part = |all: &Tensor| ops::contiguous(&all.narrow(0, first, tokens)?.transpose(0, 1)?);
        Ok(Self {
            queries: part(&self.queries)?,
            keys: part(&self.keys)?,
            values: part(&self.values)?,
            strengths: part(&self.strengths)?,
            log_decays: part(&self.log_decays)?,
        })
    }
}

/// Square patterns of ones and zeros. The top left corner of each serves a shorter span.
struct Masks {
    identity: Tensor,
    /// Ones where the column's token is the row's token or an earlier token.
    causal: Tensor,
    later: Tensor,
    /// For halves of 1, 2, 4 and more tokens: what a block's second half takes from its first.
    across_halves: Vec<Tensor>,
}

impl Masks {
    fn new(device: &Device) -> Result<Self> {
        let mask = |holds: &dyn Fn(usize, usize) -> bool| {
            let cells = (0..SPAN_TOKENS * SPAN_TOKENS)
                .map(|cell| f32::from(holds(cell / SPAN_TOKENS, cell % SPAN_TOKENS)));
            Tensor::from_vec(cells.collect(), (SPAN_TOKENS, SPAN_TOKENS), device)
        };
        let across =
            |level: u32| mask(&|row, column| row > column && (row ^ column).ilog2() == level);
        Ok(Self {
            identity: mask(&|row, column| column == row)?,
            causal: mask(&|row, column| column <= row)?,
            later: mask(&|row, column| column > row)?,
            across_halves: (0..SPAN_TOKENS.ilog2()).map(across).collect::<Result<_, _>>()?,
        })
    }

    /// The inverse of the identity plus what lies below the diagonal of `matrices`, by doubling
    /// the solved blocks. A power series would cancel away all precision where keys repeat.
    fn invert(&self, matrices: &Tensor) -> Result<Tensor> {
        let tokens = matrices.dim(1)?;
        let across = |level: u32| {
            ops::multiply(matrices, &corner(&self.across_halves[level as usize], tokens)?)
        };
        let mut inverse = ops::subtract(&corner(&self.identity, tokens)?, &across(0)?)?;
        for level in 1..tokens.next_power_of_two().ilog2() {
            let joined = ops::matmul(&ops::matmul(&inverse, &across(level)?)?, &inverse)?;
            inverse = ops::subtract(&inverse, &joined)?;
        }
        Ok(inverse)
    }

    /// The share that each token still sees of the span's first state, and of each token's change.
    fn fading(&self, log_decays: &Tensor) -> Result<(Tensor, Tensor)> {
        let (heads, tokens, _) = log_decays.dims3()?;
        let causal = ops::contiguous(&corner(&self.causal, tokens)?)?;
        let running_product = |logarithms: &Tensor| {
            ops::unary(Unary::Exp, &ops::matmul(&logarithms.reshape(((), tokens))?, &causal.t()?)?)
        };
        // The sum is taken separately for each start, since the difference of two long sums is
        // imprecise.
        let after_each = ops::multiply(&log_decays.t()?, &corner(&self.later, tokens)?)?;
        let of_changes = running_product(&after_each)?.reshape((heads, tokens, tokens))?;
        Ok((
            running_product(log_decays)?.reshape((heads, tokens, 1))?,
            ops::multiply(&of_changes.t()?, &causal)?,
        ))
    }
}

fn corner(mask: &Tensor, tokens: usize) -> Result<Tensor> {
    Ok(mask.narrow(0, 0, tokens)?.narrow(1, 0, tokens)?)
}

pub struct DeltaRule {
    /// `[heads, key size, value size]`
    pub state: Tensor,
    /// Whether a change is the value minus what the state already recalls for the key, as in a
    /// delta net.
    corrects: bool,
    empty_state: Tensor,
    masks: Masks,
}

impl DeltaRule {
    pub fn new(shape: [usize; 3], corrects: bool, device: &Device) -> Result<Self> {
        let state = Tensor::zeros(&shape, DType::F32, device)?;
        Ok(Self { empty_state: state.clone(), state, corrects, masks: Masks::new(device)? })
    }

    pub fn reset(&mut self) {
        self.state = self.empty_state.clone();
    }

    pub fn state_bytes(&self) -> usize {
        self.state.elem_count() * size_of::<f32>()
    }

    /// Each query's answer from the state that its own token leaves, as `[tokens, heads, size]`.
    pub fn answers(&mut self, signals: &Signals) -> Result<Tensor> {
        let tokens = signals.keys.dim(0)?;
        let answer = |first: usize| {
            let count = SPAN_TOKENS.min(tokens - first);
            let span = signals.span(first, count)?;
            let answers = if count == 1 { self.take_token(&span) } else { self.take_span(&span) };
            Ok(answers?.transpose(0, 1)?)
        };
        ops::join(&(0..tokens).step_by(SPAN_TOKENS).map(answer).collect::<Result<Vec<_>>>()?, 0)
    }

    fn take_token(&mut self, token: &Signals) -> Result<Tensor> {
        let state = ops::multiply(&self.state, &ops::unary(Unary::Exp, &token.log_decays)?)?;
        let residual = match self.corrects {
            true => ops::subtract(&token.values, &ops::matmul(&token.keys, &state)?)?,
            false => token.values.clone(),
        };
        let change = ops::multiply(&residual, &token.strengths)?;
        self.state = ops::add(&state, &ops::multiply(&token.keys.t()?, &change)?)?;
        ops::matmul(&token.queries, &self.state)
    }

    fn take_span(&mut self, span: &Signals) -> Result<Tensor> {
        let Signals { queries, keys, values, strengths, log_decays } = span;
        let (kept, faded) = self.masks.fading(log_decays)?;
        let from_state = |probes: &Tensor| ops::multiply(&ops::matmul(probes, &self.state)?, &kept);
        let overlaps = |probes: &Tensor| ops::multiply(&ops::matmul(probes, &keys.t()?)?, &faded);

        let changes = if self.corrects {
            let errors = ops::multiply(&ops::subtract(values, &from_state(keys)?)?, strengths)?;
            let inverse = self.masks.invert(&ops::multiply(&overlaps(keys)?, strengths)?)?;
            ops::matmul(&inverse, &errors)?
        } else {
            ops::multiply(values, strengths)?
        };
        let answers =
            ops::add(&from_state(queries)?, &ops::matmul(&overlaps(queries)?, &changes)?)?;

        let last = keys.dim(1)? - 1;
        let lasting_keys = ops::multiply(&keys.t()?, &faded.narrow(1, last, 1)?)?;
        let lasting_state = ops::multiply(&self.state, &kept.narrow(1, last, 1)?)?;
        self.state = ops::add(&lasting_state, &ops::matmul(&lasting_keys, &changes)?)?;
        Ok(answers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::launches;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use rand::{Rng, SeedableRng};

    const HEADS: usize = 3;
    const SIZE: usize = 8;

    /// With a `key_spread` of 0 every key is the same, which is the hardest case to solve.
    fn signals(seed: u64, tokens: usize, key_spread: f32, most_decay: f32) -> Signals {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut within = |size: usize, low: f32, high: f32| {
            let values = (0..tokens * HEADS * size).map(|_| random.random_range(low..=high));
            Tensor::from_vec(values.collect(), (tokens, HEADS, size), &Device::Cpu).unwrap()
        };
        let keys = within(SIZE, 1.0 - key_spread, 1.0 + key_spread);
        let lengths = keys.sqr().unwrap().sum_keepdim(2).unwrap().sqrt().unwrap();
        Signals {
            keys: keys.broadcast_div(&lengths).unwrap(),
            queries: within(SIZE, -1.0, 1.0),
            values: within(SIZE, -1.0, 1.0),
            strengths: within(1, 0.8, 1.0),
            log_decays: within(1, -most_decay, 0.0),
        }
    }

    fn rule(corrects: bool) -> DeltaRule {
        DeltaRule::new([HEADS, SIZE, SIZE], corrects, &Device::Cpu).unwrap()
    }

    #[test]
    fn a_prompt_takes_fewer_launches_than_it_has_tokens() {
        let mut rule = rule(true);
        let prompt = signals(1, 512, 9.0, 1.0);
        assert!(launches::during(|| rule.answers(&prompt).unwrap()).1 < 512);
    }

    proptest! {
        #![proptest_config(seeded(40))]
        #[test]
        fn spans_give_what_single_tokens_do(
            seed: u64,
            corrects: bool,
            tokens in prop_oneof![2..6usize, SPAN_TOKENS..SPAN_TOKENS + 3, 1..3 * SPAN_TOKENS],
            key_spread in prop_oneof![Just(0f32), Just(9.0)],
            most_decay in prop_oneof![Just(0f32), Just(0.2), Just(300.0)],
        ) {
            let signals = signals(seed, tokens, key_spread, most_decay);
            let mut stepped = rule(corrects);
            let answers = rule(corrects).answers(&signals).unwrap();
            let floats = |tensor: Tensor| tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap();
            for token in 0..tokens {
                let expected = floats(stepped.take_token(&signals.span(token, 1).unwrap()).unwrap());
                let found = floats(answers.get(token).unwrap());
                prop_assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-4 * expected.abs().max(1.0)));
            }
        }
    }
}
