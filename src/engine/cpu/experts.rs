//! A mixture of experts. Each expert takes all its tokens at once, so its weights are read once.

use super::feed_forward::FeedForward;
use super::kernels::elementwise;
use super::loader::Loader;
use super::operation::Operation;
use super::pass::Pass;
use super::projection::Projection;
use super::workspace::{Workspace, fill_inputs};
use crate::engine::profile::Step;
use crate::engine::{blueprint, weights};
use anyhow::Result;

pub struct Experts {
    router: Projection,
    choice_biases: Vec<f32>,
    each: Vec<FeedForward>,
    used: usize,
    width: usize,
    /// Each token's experts and their shares.
    chosen: Vec<(usize, f32)>,
    /// One expert's tokens, and its share of each.
    members: Vec<(usize, f32)>,
}

impl Experts {
    pub fn load(plan: &blueprint::Experts, loader: &mut Loader) -> Result<Self> {
        let (width, tokens) = (plan.router.weight.dims[0], loader.needs.tokens);
        loader.needs.partial_values = loader.needs.partial_values.max(tokens * 2 * width);
        let router = loader.projection(&[(&plan.router, Step::Route)])?;
        let each = plan.each.iter().map(|expert| FeedForward::load(expert, loader));
        Ok(Self {
            router,
            each: each.collect::<Result<_>>()?,
            choice_biases: weights::floats(loader.file, &plan.choice_biases)?,
            used: plan.used,
            width,
            chosen: vec![(0, 0.0); tokens * plan.used],
            members: Vec::with_capacity(tokens),
        })
    }
}

impl Operation for Experts {
    fn forward(&mut self, workspace: &mut Workspace, pass: &mut Pass) -> Result<()> {
        let (isa, width, used, tokens) = (pass.isa, self.width, self.used, pass.tokens);
        let Workspace { inputs, products, partials, .. } = workspace;
        self.router.apply(inputs, products, pass)?;
        let chosen = &mut self.chosen[..tokens * used];
        pass.pool.for_each_chunk(chosen, used, |token, chosen| {
            blueprint::Experts::choose(products.row(token), &self.choice_biases, chosen)
        });
        // The experts overwrite the inputs, so each token's row of partials is its input and its sum.
        partials.reshape(tokens, 2 * width);
        partials.for_each_row(pass.pool, tokens, |token, row| {
            row[..width].copy_from_slice(inputs.floats(token, width));
            row[width..].fill(0.0);
        });

        for (index, expert) in self.each.iter_mut().enumerate() {
            let own = chosen.iter().enumerate().filter(|(_, (expert, _))| *expert == index);
            self.members.clear();
            self.members.extend(own.map(|(slot, (_, share))| (slot / used, *share)));
            if self.members.is_empty() {
                continue;
            }
            let pass = &mut Pass { tokens: self.members.len(), profiler: pass.profiler, ..*pass };
            fill_inputs(&mut workspace.inputs, width, pass, |member, input| {
                input.copy_from_slice(&workspace.partials.row(self.members[member].0)[..width])
            });
            pass.profiler.lap(Step::Route, 0)?;
            expert.forward(workspace, pass)?;
            for (member, (token, share)) in self.members.iter().enumerate() {
                let sum = &mut workspace.partials.row_mut(*token)[width..];
                elementwise::add_scaled(isa, sum, workspace.products.row(member), *share);
            }
        }

        let Workspace { products, partials, .. } = workspace;
        products.reshape(tokens, width);
        products.for_each_row(pass.pool, tokens, |token, result| {
            result.copy_from_slice(&partials.row(token)[width..])
        });
        pass.profiler.lap(Step::Route, 0)
    }
}
