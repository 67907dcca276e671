//! One timed reply, and the figures that follow from its times.

use super::{Answer, ColdStart, Energy, Reply};
use crate::protocol::{Conditions, Drafts, EnergyScope, Overhead, Probes};
use crate::stats::median;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One timed reply, and the figures that follow from its times.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub ttft_ms: Option<f64>,
    pub prefill_tps: Option<f64>,
    /// Tokens a second after the first. Null for a single token.
    pub decode_tps: Option<f64>,
    /// When each token reached the host, from just before the prompt went in.
    #[serde(default)]
    pub token_ms: Vec<f64>,
    /// When each chunk reached the host. It replaces `token_ms` where tokens came in chunks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chunk_ms: Vec<f64>,
    /// How many tokens had come by each chunk, or null where that is not known. If it is left out,
    /// all chunks are assumed to be equally long.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens_so_far: Vec<Option<usize>>,
    /// The number of the run's conversation, as in `prompt.pool`, or the line of its example.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<usize>,
    /// The kind of task that the prompt is, in a case of fresh prompts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    /// The engine's count of the prompt's tokens. Given for pooled conversations, and where the
    /// engine could reuse its cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<usize>,
    /// The engine's count of the prompt tokens that it took from its cache. Left out if it gave no
    /// count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_tokens: Option<usize>,
    /// How many of the prompt's tokens its pictures added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_tokens: Option<usize>,
    /// The part of the time to the first token that went to encoding the pictures. Left out if the
    /// engine does not report it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encode_ms: Option<f64>,
    /// The engine's counts of drafted tokens, if it speculates and counts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drafts: Option<Drafts>,
    /// The time of the whole run by the harness's own clock, including the reset before it and the
    /// round trip to the worker.
    pub harness_ms: Option<f64>,
    /// An upper bound on what the route to the engine, such as HTTP, added to the run's times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overhead: Option<Overhead>,
    /// When the run began, from the start of measuring.
    pub started_s: Option<f64>,
    /// The machine's own speed, probed just after the run.
    pub probes: Option<Probes>,
    /// How fast the case's threads could read memory, measured around the time of the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_gbps: Option<f64>,
    pub before: Option<Conditions>,
    pub after: Option<Conditions>,
    /// The whole run's energy divided by its output tokens. It is the GPU's energy on a GPU, and
    /// otherwise the processor's.
    pub joules_per_token: Option<f64>,
    /// The whole run's energy, from the same counter as `joules_per_token`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joules_per_reply: Option<f64>,
    /// What the energy counter covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub energy_scope: Option<EnergyScope>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<Reply>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cold: Option<ColdStart>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
}

/// Tokens a second from the chunk `first` to the chunk `last`, if the token count is known at both.
pub fn rate_between(
    chunk_ms: &[f64],
    tokens_so_far: &[Option<usize>],
    first: usize,
    last: usize,
) -> Option<f64> {
    let tokens = (*tokens_so_far.get(last)?)?.checked_sub((*tokens_so_far.get(first)?)?)?;
    let span_ms = chunk_ms.get(last)? - chunk_ms.get(first)?;
    (tokens > 0 && span_ms > 0.0).then(|| 1e3 * tokens as f64 / span_ms)
}

impl Run {
    /// The one place where times become metrics. N tokens span N - 1 gaps.
    pub fn from_times(prompt_tokens: usize, token_ms: Vec<f64>) -> Self {
        let per_second =
            |count: usize, span_ms: f64| (span_ms > 0.0).then(|| 1e3 * count as f64 / span_ms);
        let ttft_ms = token_ms.first().copied();
        let decode_ms = ttft_ms.zip(token_ms.last()).map(|(first, last)| last - first);
        Self {
            ttft_ms,
            prefill_tps: ttft_ms.and_then(|span_ms| per_second(prompt_tokens, span_ms)),
            decode_tps: decode_ms.and_then(|span_ms| per_second(token_ms.len() - 1, span_ms)),
            token_ms,
            ..Self::default()
        }
    }

    /// The time to the whole reply, from the same start as the run's TTFT.
    pub fn reply_ms(&self) -> Option<f64> {
        if let Some(reply) = &self.reply {
            return Some(reply.completion_ms);
        }
        let times_ms = if self.token_ms.is_empty() { &self.chunk_ms } else { &self.token_ms };
        Some(self.ttft_ms? + times_ms.last()? - times_ms.first()?)
    }

    /// A run whose tokens came in chunks with known counts. The decode rate leaves out the first
    /// chunk's tokens, since they came before the clock for decoding starts.
    pub fn from_counted_chunks(
        prompt_tokens: usize,
        chunk_ms: Vec<f64>,
        tokens_so_far: Vec<Option<usize>>,
    ) -> Self {
        let decode_tps =
            rate_between(&chunk_ms, &tokens_so_far, 0, chunk_ms.len().saturating_sub(1));
        let run = Self::from_times(prompt_tokens, chunk_ms);
        Self { decode_tps, chunk_ms: run.token_ms, token_ms: Vec::new(), tokens_so_far, ..run }
    }

    /// A run whose tokens came in chunks that cannot be counted. All chunks are assumed to be
    /// equally long.
    pub fn from_chunks(prompt_tokens: usize, chunk_ms: Vec<f64>, tokens: usize) -> Self {
        let tokens_per_chunk = tokens as f64 / chunk_ms.len() as f64;
        let run = Self::from_times(prompt_tokens, chunk_ms);
        let decode_tps =
            run.decode_tps.map(|chunks_per_second| chunks_per_second * tokens_per_chunk);
        Self { decode_tps, chunk_ms: run.token_ms, token_ms: Vec::new(), ..run }
    }
}

impl Energy {
    /// The median energy of `runs`, if nine in ten of them have a figure. A coarse counter misses
    /// short runs, and the remaining runs alone would overstate a reply's energy.
    pub fn of(runs: &[Run]) -> Option<Self> {
        let scope = runs.iter().find_map(|run| run.energy_scope.clone())?;
        let (replies, tokens): (Vec<f64>, Vec<f64>) = (runs.iter())
            .filter(|run| run.energy_scope.as_ref() == Some(&scope))
            .filter_map(|run| run.joules_per_reply.zip(run.joules_per_token))
            .unzip();
        (10 * replies.len() >= 9 * runs.len()).then_some(Self {
            scope,
            joules_per_reply: median(&replies)?,
            joules_per_token: median(&tokens)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evenly(first_ms: f64, gap_ms: f64, tokens: u32) -> Run {
        Run::from_times(50, (0..tokens).map(|token| first_ms + gap_ms * f64::from(token)).collect())
    }

    #[test]
    fn energy_needs_nearly_every_run_and_one_scope() {
        let run = |scope: &EnergyScope| Run {
            joules_per_reply: Some(8.0),
            joules_per_token: Some(2.0),
            energy_scope: Some(scope.clone()),
            ..Run::default()
        };
        let mut all = vec![run(&EnergyScope::GpuBoard); 10];
        all[3] = Run::default();
        assert_eq!(Energy::of(&all).unwrap().joules_per_reply, 8.0);
        all[4] = run(&EnergyScope::CpuPackage);
        assert_eq!(Energy::of(&all), None);
    }

    #[test]
    fn five_tokens_span_four_gaps() {
        let run = evenly(100.0, 10.0, 5);
        assert_eq!(
            (run.ttft_ms, run.prefill_tps, run.decode_tps),
            (Some(100.0), Some(500.0), Some(100.0))
        );
    }

    #[test]
    fn the_rate_counts_tokens_and_not_characters() {
        assert_eq!(evenly(100.0, 100.0, 11).decode_tps, Some(10.0));
    }

    #[test]
    fn the_rate_leaves_out_the_wait_for_the_first_token() {
        assert_eq!(evenly(2000.0, 10.0, 101).decode_tps, Some(100.0));
    }

    #[test]
    fn what_cannot_be_computed_is_null() {
        assert_eq!(evenly(100.0, 10.0, 1).decode_tps, None);
        assert_eq!(evenly(100.0, 10.0, 0).ttft_ms, None);
    }

    #[test]
    fn chunks_of_four_do_not_inflate_the_rate() {
        let run =
            Run::from_chunks(50, (0..8).map(|chunk| 100.0 + 40.0 * f64::from(chunk)).collect(), 32);
        assert_eq!(
            (run.ttft_ms, run.decode_tps, run.token_ms.len()),
            (Some(100.0), Some(100.0), 0)
        );
    }
}
