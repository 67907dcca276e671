//! Finds how many tokens had come at each time of a reply.

use super::reply::{Chunk, Reply};
use crate::protocol::{Generated, RunRequest};
use anyhow::{Result, ensure};

const ONE_OFF: &str = "the server's count is one token off the number asked for, as LM Studio's and mistral.rs's have been; the rate is that of the tokens that came";
const HELD_BACK: &str = "the server counts tokens that it sent no text for, and does not say when it made them, so the rate is that of the text alone and TTFT may be late; turn off its reasoning or tool parser";
const UNCOUNTED: &str = "the server sends chunks of several tokens, and they could not be counted, so the decode rate may be off; have it send each token by itself";
const BUFFERED: &str = "the reply came far faster than the prompt was read, so it may have been buffered, which makes TTFT and the decode rate too high; turn off any buffering on the way";

/// The times and counts of a reply. `tokenize` returns the number of tokens in each of two texts,
/// and is called only if the stream does not give the counts.
pub fn of(
    reply: &Reply,
    request: &RunRequest,
    tokenize: impl FnOnce([&str; 2]) -> Option<[usize; 2]>,
) -> Result<Generated> {
    // A request for one token only counts a prompt, and that works even if the server ignores the
    // limit. A timed run still fails on the wrong number of tokens.
    if request.count == 1 && reply.tokens > 2 {
        let tokens = Some(reply.tokens);
        let prompt_tokens = Some(reply.prompt_tokens);
        return Ok(Generated { tokens, prompt_tokens, ..Generated::default() });
    }
    let mut warnings = Vec::new();
    let tokens = checked_count(reply, request, &mut warnings)?;
    let mut chunks = reply.chunks.clone();
    if chunks.is_empty() && tokens > 0 {
        ensure!(
            tokens == 1 || request.visible,
            "the server counts {tokens} tokens but sent no text, so none can be timed; turn off its reasoning or tool parser"
        );
        chunks.push(Chunk { ms: reply.end_ms, ..Chunk::default() });
    }
    // The token that ends a reply is counted, but has no text.
    let has_end_token = reply.reached_limit == Some(false) && chunks.len() + 1 == tokens;
    let mut counts = running_counts(&chunks, tokens).or_else(|| {
        (chunks.len() == tokens || has_end_token).then(|| (1..=chunks.len()).map(Some).collect())
    });

    let opening = opening_burst(&chunks);
    if opening > 1 {
        let later: Vec<Chunk> = chunks.drain(1..opening).collect();
        for chunk in later {
            chunks[0].shown += &chunk.shown;
            chunks[0].thought += &chunk.thought;
            chunks[0].call += &chunk.call;
        }
        counts = counts.map(|counts| counts[opening - 1..].to_vec());
    }
    check_not_buffered(reply, &chunks, tokens, &mut warnings)?;

    let mut counts = counts.filter(|counts| counts.first().is_none_or(Option::is_some));
    let is_tokenized = counts.is_none() && chunks.len() > 1;
    if is_tokenized {
        counts = counts_from_text(&chunks, tokens, tokenize, &mut warnings);
    }
    let has_ended = reply.reached_limit.map_or(tokens < request.count, |reached| !reached);
    let piece = |chunk: &Chunk| if request.visible { chunk.shown.clone() } else { chunk.text() };
    Ok(Generated {
        token_ms: chunks.iter().map(|chunk| chunk.ms).collect(),
        pieces: chunks.iter().map(piece).collect(),
        thoughts: match request.visible && chunks.iter().any(|chunk| !chunk.thought.is_empty()) {
            true => chunks.iter().map(|chunk| chunk.thought.clone()).collect(),
            false => Vec::new(),
        },
        calls: if request.visible { reply.calls() } else { Vec::new() },
        tokens: Some(tokens),
        is_tokenized: is_tokenized && counts.is_some(),
        tokens_so_far: counts.unwrap_or_default(),
        ended_ms: (request.visible && has_ended)
            .then(|| chunks.last().map_or(reply.end_ms, |last| last.ms.max(reply.end_ms))),
        prompt_tokens: Some(reply.prompt_tokens),
        cached_tokens: reply.cached_tokens,
        drafts: reply.drafts,
        warnings,
        ..Generated::default()
    })
}

/// How many tokens the reply has. Fails if that is not the work that was asked for.
fn checked_count(reply: &Reply, request: &RunRequest, warnings: &mut Vec<String>) -> Result<usize> {
    let counted = reply.tokens;
    let wanted = request.count;
    ensure!(
        reply.is_whole || counted >= wanted,
        "the server's stream ended early, after {counted} of {wanted} tokens; check its log"
    );
    let reached_limit = reply.reached_limit == Some(true);
    if counted.abs_diff(wanted) == 1 && (reached_limit || counted > wanted) {
        warnings.push(ONE_OFF.to_owned());
        // A chunk for every token that was asked for shows that only the count is short.
        return Ok(if reply.chunks.len() == wanted { counted.max(wanted) } else { counted });
    }
    ensure!(
        counted <= wanted,
        "the server gave {counted} tokens where {wanted} were asked for; use one that honours max_tokens, or --visible with enough --output-tokens for a whole reply"
    );
    ensure!(
        counted == wanted || !reached_limit || request.visible,
        "the server stopped at its own limit, after {counted} of {wanted} tokens; give it a larger context, or lower --output-tokens"
    );
    // Where one token is asked for, it may be the end-of-reply token, which not all servers count.
    ensure!(
        counted == wanted || request.visible || wanted == 1,
        "the server gave {counted} tokens where {wanted} were asked for, so it cannot be made to go on to a fixed length; lower --output-tokens, or use --visible"
    );
    Ok(if request.visible { counted } else { wanted })
}

/// The server's own count at each chunk, if it gives one that grows with the reply.
fn running_counts(chunks: &[Chunk], tokens: usize) -> Option<Vec<Option<usize>>> {
    let mut counts: Vec<_> = chunks.iter().map(|chunk| chunk.tokens_so_far).collect();
    // llama.cpp puts the count only on the last of the events that one token gives.
    for place in (1..counts.len()).rev() {
        if chunks[place - 1].ms == chunks[place].ms {
            counts[place - 1] = counts[place - 1].or(counts[place]);
        }
    }
    // Some proxies repeat one number in every event, and others give each event's own count.
    let given: Vec<usize> = chunks.iter().filter_map(|chunk| chunk.tokens_so_far).collect();
    let rises = given.windows(2).filter(|pair| pair[0] < pair[1]).count();
    let is_running = given.is_sorted() && rises > 0 && 2 * rises + 1 >= given.len();
    counts.last_mut()?.get_or_insert(tokens);
    (is_running && counts[0] > Some(0) && given.last() <= Some(&tokens)).then_some(counts)
}

/// How many chunks arrived together at the start, the first included. They were generated before
/// the clock for decoding starts.
fn opening_burst(chunks: &[Chunk]) -> usize {
    /// Chunks are one burst if their gaps are below this share of the mean gap. No engine makes one
    /// token so much faster than the others.
    const TOGETHER_SHARE: f64 = 0.05;
    /// The largest gap within a burst, however much a long stall raises the mean gap.
    const TOGETHER_MS: f64 = 1.0;
    let [first, .., last] = chunks else { return chunks.len() };
    let mean_gap_ms = (last.ms - first.ms) / (chunks.len() - 1) as f64;
    let together_ms = TOGETHER_MS.min(TOGETHER_SHARE * mean_gap_ms);
    1 + chunks.windows(2).take_while(|pair| pair[1].ms - pair[0].ms <= together_ms).count()
}

/// Fails if the reply was surely generated before it began to arrive, and warns if it may have
/// been.
fn check_not_buffered(
    reply: &Reply,
    chunks: &[Chunk],
    tokens: usize,
    warnings: &mut Vec<String>,
) -> Result<()> {
    const IMPOSSIBLE_TPS: f64 = 10_000.0;
    const UNLIKELY_TPS: f64 = 1000.0;
    /// A decode rate this many times the prefill rate is suspicious. Prefill is the faster of the
    /// two, unless a queue or a network delays the first token.
    const UNLIKELY_LEAD_OVER_PREFILL: f64 = 4.0;
    /// What a busy machine may add to the time of one read.
    const SLACK_MS: f64 = 50.0;
    let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else { return Ok(()) };
    if tokens < Generated::FEWEST_TO_STREAM {
        return Ok(());
    }
    let span_ms = last.ms - first.ms;
    let decode_tps = 1e3 * (tokens - 1) as f64 / span_ms;
    let computed = reply.prompt_tokens.saturating_sub(reply.cached_tokens.unwrap_or(0));
    let outruns_prefill =
        decode_tps > UNLIKELY_LEAD_OVER_PREFILL * 1e3 * computed as f64 / first.ms;
    let outruns_server =
        reply.own_decode_ms.is_some_and(|own_ms| own_ms > 10.0 * span_ms + SLACK_MS);
    ensure!(
        !(outruns_server || (outruns_prefill && decode_tps > IMPOSSIBLE_TPS)),
        "the whole reply came at once, so it cannot be timed; turn off any buffering on the way"
    );
    if decode_tps > IMPOSSIBLE_TPS || (outruns_prefill && decode_tps > UNLIKELY_TPS) {
        warnings.push(BUFFERED.to_owned());
    }
    Ok(())
}

/// Finds the token counts at the first and last chunks by tokenizing their text. The rate needs
/// only those two.
fn counts_from_text(
    chunks: &[Chunk],
    tokens: usize,
    tokenize: impl FnOnce([&str; 2]) -> Option<[usize; 2]>,
    warnings: &mut Vec<String>,
) -> Option<Vec<Option<usize>>> {
    let whole: String = chunks.iter().map(Chunk::text).collect();
    let Some([in_first, in_whole]) = tokenize([&chunks[0].text(), &whole]) else {
        warnings.push(UNCOUNTED.to_owned());
        return None;
    };
    // Tokenizing a text may give other tokens than were generated, but their number differs only a
    // little.
    let with_text = in_whole.max(chunks.len());
    let has_held_tokens = tokens.saturating_sub(with_text) > (tokens / 25).max(1);
    warnings.extend(has_held_tokens.then(|| HELD_BACK.to_owned()));
    let last = if has_held_tokens { with_text } else { tokens };
    Some(Generated::counts_at_ends(chunks.len(), in_first, last))
}
