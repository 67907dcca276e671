//! A reply that ends by itself, timed as a person sees it.

use super::reply_parts::ReplyParts;
use super::runner::{Runner, with_prompt_counts};
use crate::measure::Job;
use crate::protocol::Generated;
use crate::results::{self, Reasoning, Reply, Run};
use crate::support::hash;
use crate::worker::Task;

pub struct VisibleRunner;

impl Runner for VisibleRunner {
    fn figures(&self, job: &Job, task: &Task, generated: &Generated) -> Run {
        let run = Run { reply: Some(reply(job, task, generated)), ..Run::default() };
        with_prompt_counts(run, job, task, generated)
    }
}

/// Tokens a second from the first chunk with visible text to the last such chunk, by the engine's
/// counts.
fn counted_visible_tps(pieces: &[String], generated: &Generated) -> Option<f64> {
    let is_shown = |piece: &String| !piece.trim().is_empty();
    let first = pieces.iter().position(is_shown)?;
    let last = pieces.iter().rposition(is_shown)?;
    results::rate_between(&generated.token_ms, &generated.tokens_so_far, first, last)
}

fn reasoning(parts: &ReplyParts, generated: &Generated) -> Option<Reasoning> {
    let last = parts.reasoning_pieces.checked_sub(1).filter(|_| !parts.reasoning.is_empty())?;
    let even_share = generated.count().saturating_mul(last + 1) / parts.pieces.len();
    let counted = generated.tokens_so_far.get(last).copied().flatten();
    Some(Reasoning {
        tokens: counted.unwrap_or(even_share),
        duration_ms: generated.token_ms.get(last)? - generated.token_ms.first()?,
        text: parts.reasoning.clone(),
    })
}

fn reply(job: &Job, task: &Task, generated: &Generated) -> Reply {
    let parts = ReplyParts::of(job, task, generated);
    let pieces = &parts.pieces;
    let text = parts.pieces.concat();
    let shown =
        pieces.iter().zip(&generated.token_ms).filter(|(piece, _)| !piece.trim().is_empty());
    let shown_ms: Vec<f64> = shown.map(|(_, ms)| *ms).collect();
    let tokens = match &job.tokenizer {
        Some(tokenizer) => tokenizer.encode(text.trim()).ok().map(|ids| ids.len()),
        // The engine's count includes the reasoning, so the answer gets a share of it in proportion
        // to its pieces.
        None => {
            let with_text = pieces.iter().filter(|piece| !piece.is_empty()).count();
            generated.count().saturating_mul(with_text).checked_div(generated.pieces.len())
        }
    };
    let span_ms = shown_ms
        .first()
        .zip(shown_ms.last())
        .map(|(first, last)| last - first)
        .filter(|span| *span > 0.0);
    Reply {
        task: task.name.clone(),
        first_text_ms: shown_ms.first().copied(),
        // The count from our own tokenizer is preferred, since it is the same for every engine.
        visible_tps: counted_visible_tps(pieces, generated).filter(|_| job.tokenizer.is_none()).or(
            tokens
                .filter(|tokens| *tokens > 1)
                .zip(span_ms)
                .map(|(tokens, span_ms)| 1e3 * (tokens - 1) as f64 / span_ms),
        ),
        completion_ms: generated
            .ended_ms
            .or(generated.token_ms.last().copied())
            .unwrap_or_default(),
        tokens: Some(generated.count()),
        unsaved_text: None,
        ended_by_itself: generated.ended_ms.is_some(),
        sha256: hash::sha256(text.as_bytes()),
        text,
        reasoning: reasoning(&parts, generated),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::stand_in_metadata;
    use crate::tokenizer::Tokenizer;

    #[test]
    fn the_visible_rate_spans_only_visible_text() {
        let tokenizer = Tokenizer::new(&stand_in_metadata(3000)).unwrap();
        let tokens = tokenizer.encode("one two").unwrap().len() as f64;
        let generated = Generated {
            pieces: ["", "\n", "one", " two", "\n"].map(str::to_owned).into(),
            token_ms: vec![100.0, 200.0, 300.0, 800.0, 900.0],
            ended_ms: Some(950.0),
            ..Generated::default()
        };
        let reply = reply(
            &Job { tokenizer: Some(tokenizer.into()), ..Job::default() },
            &Task::default(),
            &generated,
        );
        assert_eq!(
            (reply.first_text_ms, reply.visible_tps, reply.completion_ms),
            (Some(300.0), Some((tokens - 1.0) / 0.5), 950.0)
        );
    }
}
