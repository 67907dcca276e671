//! A mixture of experts. The host chooses the experts, so each layer waits for the device once.

use super::feed_forward::FeedForward;
use super::layers::{Linear, Loader};
use super::pass::{Operation, Pass};
use super::{candle_metal, ops};
use crate::engine::profile::Step;
use crate::engine::{blueprint, weights};
use anyhow::{Context, Result};
use candle_core::Tensor;

pub struct Experts {
    router: Linear,
    choice_biases: Vec<f32>,
    each: Vec<FeedForward>,
    used: usize,
}

impl Experts {
    pub fn load(plan: &blueprint::Experts, loader: &Loader) -> Result<Self> {
        let each = plan.each.iter().map(|expert| FeedForward::load(expert, loader));
        Ok(Self {
            router: loader.linear(&plan.router, Step::Route)?,
            choice_biases: weights::floats(loader.file, &plan.choice_biases)?,
            each: each.collect::<Result<_>>()?,
            used: plan.used,
        })
    }

    /// For each expert, its tokens and its share of each token's result.
    fn route(&self, input: &Tensor, pass: &mut Pass) -> Result<Vec<Vec<(usize, f32)>>> {
        let logits = candle_metal::read(&self.router.forward(input, pass)?.flatten_all()?)?;
        let count = self.each.len();
        let mut chosen = vec![(0, 0.0); self.used];
        let mut members = vec![Vec::new(); count];
        for (token, logits) in logits.chunks(count).enumerate() {
            blueprint::Experts::choose(logits, &self.choice_biases, &mut chosen);
            chosen.iter().for_each(|(expert, share)| members[*expert].push((token, *share)));
        }
        Ok(members)
    }
}

impl Operation for Experts {
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let tokens = input.dim(0)?;
        let device = input.device();
        let members = self.route(input, pass)?;
        let mut sum = None;
        for (expert, members) in self.each.iter_mut().zip(members) {
            let update = match members[..] {
                [] => continue,
                [(_, share)] if tokens == 1 => {
                    ops::affine(&expert.forward(input, pass)?, share, 0.0)?
                }
                _ => {
                    // One product spreads the expert's results over its tokens, by their shares.
                    let mut ids = Vec::new();
                    let mut shares = vec![0.0; tokens * members.len()];
                    for (member, (token, share)) in members.iter().enumerate() {
                        ids.push(*token as u32);
                        shares[token * members.len() + member] = *share;
                    }
                    let own = ops::select_rows(input, &Tensor::new(ids, device)?)?;
                    let shares = Tensor::from_vec(shares, (tokens, members.len()), device)?;
                    ops::matmul(&shares, &expert.forward(&own, pass)?)?
                }
            };
            sum = Some(sum.map_or(Ok(update.clone()), |sum| ops::add(&sum, &update))?);
            pass.profiler.lap(Step::Route, 0)?;
        }
        sum.context("no expert was chosen")
    }
}
