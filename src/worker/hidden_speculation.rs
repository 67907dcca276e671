//! Finds out whether a server uses speculative decoding without reporting any drafts.
//!
//! Any kind of drafter guesses a repetitive reply far better than a varied reply.

use super::text_prompt::Send;
use crate::protocol::{Generated, RunRequest};
use crate::support::lists::unique;

const WARNING: &str = "the server decodes a reply that repeats itself much faster than one that does not, so it seems to speculate, and its rate depends on the text; turn its speculation off, or measure that with --fresh-prompts";
const REPLY_TOKENS: usize = 32;
/// Speculation is suspected if every repetitive reply is this many times as fast as every varied
/// reply.
const SUSPICIOUS_RATIO: f64 = 1.3;
/// The number of pairs of replies to compare. A single pair can differ by that ratio just because
/// the machine was busy.
const PAIRS: usize = 3;
const TOPICS: [&str; PAIRS] = ["a lighthouse keeper", "a lost umbrella", "a night train"];
const PHRASES: [&str; PAIRS] = ["red blue green ", "one two three ", "sun moon star "];

/// Whether a worker's engine has been probed, and what the probe found.
#[derive(Clone, Copy)]
pub enum SpeculationProbe {
    /// The engine is not a server, so its settings say whether it speculates.
    NotNeeded,
    Due,
    Done {
        warning: Option<&'static str>,
    },
}

impl SpeculationProbe {
    /// Probes the server with requests in the form of `like`, unless that was done before.
    pub fn run_if_due(&mut self, like: &RunRequest, send: Send) {
        if matches!(self, Self::Due) {
            *self = Self::Done { warning: probe(like, send) };
        }
    }

    pub fn warning(self) -> Option<&'static str> {
        match self {
            Self::Done { warning } => warning,
            Self::NotNeeded | Self::Due => None,
        }
    }
}

/// Sends untimed requests in the same form as `like`: a message, or raw text. Returns a warning if
/// the server seems to speculate.
fn probe(like: &RunRequest, send: Send) -> Option<&'static str> {
    let mut rate_of = |prompt: String, should_repeat: bool| {
        let mut request = RunRequest { count: REPLY_TOKENS, visible: true, ..Default::default() };
        let form = if like.message.is_some() { &mut request.message } else { &mut request.text };
        *form = Some(prompt);
        let reply = send(request).ok().filter(|reply| reply.drafts.is_none())?;
        decode_tps(&reply).filter(|_| repeats_itself(&reply) == should_repeat)
    };
    let mut best_varied_tps = 0.0;
    let mut worst_repeating_tps = f64::INFINITY;
    for (topic, phrase) in TOPICS.into_iter().zip(PHRASES) {
        let varied = format!("Tell a long and surprising story about {topic}.");
        best_varied_tps = rate_of(varied, false)?.max(best_varied_tps);
        let repeating = format!("Copy these words, and add no others:\n\n{}", phrase.repeat(20));
        worst_repeating_tps = rate_of(repeating, true)?.min(worst_repeating_tps);
        if worst_repeating_tps < SUSPICIOUS_RATIO * best_varied_tps {
            return None;
        }
    }
    Some(WARNING)
}

fn decode_tps(reply: &Generated) -> Option<f64> {
    let span_ms = reply.token_ms.last()? - reply.token_ms.first()?;
    let in_first = reply.tokens_so_far.first().copied().flatten().unwrap_or(1);
    let tokens = reply.count().saturating_sub(in_first);
    (2 * tokens >= REPLY_TOKENS && span_ms > 0.0).then(|| 1e3 * tokens as f64 / span_ms)
}

/// Whether fewer than half of the reply's words are distinct.
fn repeats_itself(reply: &Generated) -> bool {
    let text = reply.thoughts.concat() + &reply.pieces.concat();
    2 * unique(text.split_whitespace()).len() < text.split_whitespace().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `gaps_ms` has the time between tokens for each request in turn, of which the first is a varied one.
    fn warns(gaps_ms: &[f64]) -> bool {
        let mut gaps_ms = gaps_ms.iter();
        let mut server = |request: RunRequest| {
            let gap_ms = gaps_ms.next().unwrap();
            let copies = request.text.unwrap().contains("Copy");
            let word = |place: usize| format!(" w{}", if copies { place % 3 } else { place });
            Ok(Generated {
                pieces: (0..request.count).map(word).collect(),
                token_ms: (1..=request.count).map(|place| place as f64 * gap_ms).collect(),
                ..Generated::default()
            })
        };
        probe(&RunRequest::default(), &mut server).is_some()
    }

    #[test]
    fn only_a_lead_in_every_pair_warns_and_an_even_server_is_asked_just_twice() {
        assert!(warns(&[20.0, 10.0, 21.0, 9.0, 19.0, 11.0]));
        assert!(!warns(&[10.0, 10.0]));
        assert!(!warns(&[20.0, 10.0, 10.0, 10.0]));
    }
}
