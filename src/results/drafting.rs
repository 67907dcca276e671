//! How many of an engine's drafted tokens the model accepted.

use super::Run;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The engine's own counts, summed over runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drafting {
    pub drafted_tokens: usize,
    pub accepted_tokens: usize,
    /// `accepted_tokens` divided by `drafted_tokens`. Null if nothing was drafted.
    pub acceptance: Option<f64>,
    /// The replies' tokens divided by the model's steps, including the steps that had no draft.
    pub tokens_per_step: Option<f64>,
}

impl Drafting {
    /// `None` unless the engine counted its drafts. A run without a visible reply counts as
    /// `fixed_tokens` tokens.
    pub fn of<'a>(
        runs: impl Iterator<Item = &'a Run> + Clone,
        fixed_tokens: usize,
    ) -> Option<Self> {
        runs.clone().find_map(|run| run.drafts)?;
        let sum =
            |count: &dyn Fn(&Run) -> usize| runs.clone().map(count).fold(0, usize::saturating_add);
        let drafted_tokens = sum(&|run| run.drafts.unwrap_or_default().drafted_tokens);
        let accepted_tokens = sum(&|run| run.drafts.unwrap_or_default().accepted_tokens);
        let tokens =
            |run: &Run| run.reply.as_ref().and_then(|reply| reply.tokens).unwrap_or(fixed_tokens);
        let steps = |run: &Run| {
            let drafts = run.drafts.unwrap_or_default();
            drafts.steps.unwrap_or(tokens(run).saturating_sub(drafts.accepted_tokens))
        };
        let ratio = |above: usize, below: usize| (below > 0).then(|| above as f64 / below as f64);
        Some(Self {
            drafted_tokens,
            accepted_tokens,
            acceptance: ratio(accepted_tokens, drafted_tokens),
            tokens_per_step: ratio(sum(&tokens), sum(&steps)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Drafts;

    #[test]
    fn a_run_without_drafts_still_counts_its_steps() {
        let drafts = Some(Drafts { drafted_tokens: 40, accepted_tokens: 10, steps: None });
        let runs = [Run { drafts, ..Run::default() }, Run::default()];
        let found = Drafting::of(runs.iter(), 15).unwrap();
        assert_eq!((found.acceptance, found.tokens_per_step), (Some(0.25), Some(1.5)));
        assert_eq!(Drafting::of(runs[1..].iter(), 15), None);
    }
}
