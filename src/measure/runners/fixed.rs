//! A reply of an exact length, from a warm engine.

use super::runner::{Runner, with_prompt_counts};
use crate::measure::Job;
use crate::protocol::Generated;
use crate::results::Run;
use crate::worker::Task;

pub struct FixedRunner;

impl Runner for FixedRunner {
    fn figures(&self, job: &Job, task: &Task, generated: &Generated) -> Run {
        let computed = generated
            .prompt_tokens
            .unwrap_or(0)
            .saturating_sub(generated.cached_tokens.unwrap_or(0));
        let times = generated.token_ms.clone();
        let run = if times.len() == generated.count() {
            Run::from_times(computed, times)
        } else if let Some(counts) = tokens_so_far(job, generated) {
            Run::from_counted_chunks(computed, times, counts)
        } else {
            Run::from_chunks(computed, times, generated.count())
        };
        with_prompt_counts(run, job, task, generated)
    }

    fn can_pause(&self) -> bool {
        true
    }
}

/// How many tokens had come at each chunk, by the engine's own counts. Without those, our tokenizer
/// counts the first chunk, and only the first and last counts are known.
fn tokens_so_far(job: &Job, generated: &Generated) -> Option<Vec<Option<usize>>> {
    if !generated.tokens_so_far.is_empty() {
        return Some(generated.tokens_so_far.clone());
    }
    let chunks = generated.token_ms.len();
    let first = generated.pieces.first().filter(|_| chunks > 1)?;
    let in_first = job.tokenizer.as_ref()?.encode(first).ok()?.len();
    Some(Generated::counts_at_ends(chunks, in_first, generated.count()))
}
