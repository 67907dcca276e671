//! Recorded streams of each shape, in which the truth is a token every 10 ms from 100 ms on.

use super::reply::Reply;
use super::{Recording, check_url, read_stream, timing};
use crate::protocol::{Generated, RunRequest};
use crate::results::Run;
use crate::testing::seeded;
use anyhow::Result;
use proptest::prelude::*;
use serde_json::{Value, json};

type Events = Vec<(f64, Value)>;

fn made_ms(tokens: usize) -> f64 {
    90.0 + 10.0 * tokens as f64
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn words(count: usize) -> Value {
    delta(json!({"content": " w".repeat(count)}))
}

fn with(mut event: Value, field: &str, value: Value) -> Value {
    event[field] = value;
    event
}

fn usage(tokens: usize) -> Value {
    json!({"prompt_tokens": 60, "completion_tokens": tokens})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

/// A chunk of each size, sent when its last token is made.
fn chunks(sizes: &[usize]) -> Events {
    let totals = sizes.iter().scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    totals.zip(sizes).map(|(total, size)| (made_ms(total), words(*size))).collect()
}

/// The events, then a finish and a usage.
fn ended(mut events: Events, reason: &str, tokens: usize) -> Events {
    let ms = events.last().map_or(100.0, |(ms, _)| ms + 1.0);
    events.extend([(ms, finish(reason)), (ms, json!({"choices": [], "usage": usage(tokens)}))]);
    events
}

fn recorded(events: Events) -> Recording {
    let mut recording = Recording::default();
    for (ms, event) in events {
        let data = event.as_str().map_or(event.to_string(), str::to_owned);
        recording.bytes.extend(format!(": keep-alive\n\ndata: {data}\n\n").bytes());
        recording.reads.push((recording.bytes.len(), ms));
    }
    recording
}

fn read(events: Events, count: usize) -> Result<Generated> {
    read_stream(&recorded(events), &RunRequest { count, ..RunRequest::default() })
}

fn read_visible(events: Events) -> Result<Generated> {
    let request = RunRequest { count: 99, visible: true, ..RunRequest::default() };
    read_stream(&recorded(events), &request)
}

/// TTFT and the decode rate, rounded.
fn figures(generated: &Generated) -> [f64; 2] {
    let run =
        Run::from_counted_chunks(60, generated.token_ms.clone(), generated.tokens_so_far.clone());
    [run.ttft_ms, run.decode_tps].map(|figure| figure.unwrap().round())
}

#[track_caller]
fn warns(generated: &Generated, words: &str) {
    assert!(
        matches!(&generated.warnings[..], [one] if one.contains(words)),
        "{:?}",
        generated.warnings
    );
}

#[track_caller]
fn fails(outcome: Result<Generated>, words: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_role_chunk_is_not_the_first_token() {
    for nothing in [json!(""), json!(null)] {
        let role = delta(json!({"role": "assistant", "content": nothing}));
        let events = [vec![(5.0, with(role, "usage", usage(0)))], chunks(&[1; 9])].concat();
        assert_eq!(figures(&read(ended(events, "length", 9), 9).unwrap()), [100.0, 100.0]);
    }
}

#[test]
fn text_counts_in_every_field_that_servers_put_it_in() {
    let part = json!([{"type": "text", "text": "hm"}]);
    for (one, is_thinking) in [
        (json!({"reasoning_content": "hm"}), true),
        (json!({"content": "", "reasoning": "hm", "reasoning_details": part}), true),
        (json!({"content": [{"type": "thinking", "thinking": part}]}), true),
        (json!({"content": "<think>hm"}), true),
        (json!({"content": "<think>\n</think>"}), false),
        (json!({"content": part}), false),
        (json!({"tool_calls": [{"function": {"arguments": "hm"}}]}), false),
    ] {
        let events = (1..=9).map(|token| (made_ms(token), delta(one.clone()))).collect();
        let events = ended(events, "length", 9);
        let reply = Reply::read(&recorded(events.clone()), str::to_owned).unwrap();
        assert_eq!(reply.has_thinking(), is_thinking, "{one}");
        assert_eq!(figures(&read(events, 9).unwrap()), [100.0, 100.0], "{one}");
    }
}

#[test]
fn tokens_without_text_are_timed_by_a_running_count() {
    let as_vllm: fn(Value, usize) -> Value = |event, token| with(event, "usage", usage(token));
    let as_llama_cpp = |event, token| with(event, "timings", json!({"predicted_n": token}));
    for counted in [as_vllm, as_llama_cpp] {
        let event = |token| (made_ms(token), counted(words(usize::from(token > 12)), token));
        let generated = read(ended((1..=30).map(event).collect(), "length", 30), 30).unwrap();
        assert_eq!(figures(&generated), [100.0, 100.0]);
        assert!(generated.warnings.is_empty() && !generated.is_tokenized);
    }
}

#[test]
fn tokens_without_text_or_count_give_the_rate_of_the_text_and_a_warning() {
    let generated = read(ended(chunks(&[1; 30]).split_off(12), "length", 30), 30).unwrap();
    assert_eq!(figures(&generated), [220.0, 100.0]);
    warns(&generated, "sent no text for");
    fails(read(ended(Vec::new(), "length", 30), 30), "sent no text");
    assert_eq!(read(ended(Vec::new(), "length", 1), 1).unwrap().token_ms, [100.0]);
}

#[test]
fn a_number_that_does_not_grow_is_no_running_count() {
    for constant in [0, 1, 20] {
        let events = chunks(&[11, 3, 3, 3]).into_iter();
        let events = events.map(|(ms, event)| (ms, with(event, "usage", usage(constant))));
        let generated = read(ended(events.collect(), "length", 20), 20).unwrap();
        assert!(generated.is_tokenized && figures(&generated) == [200.0, 100.0], "{constant}");
    }
}

#[test]
fn chunks_that_cannot_be_counted_are_named() {
    let reply = Reply::read(&recorded(ended(chunks(&[6, 2]), "length", 8)), str::to_owned).unwrap();
    let request = RunRequest { count: 8, ..RunRequest::default() };
    let generated = timing::of(&reply, &request, |_| None).unwrap();
    assert!(generated.tokens_so_far.is_empty() && !generated.is_tokenized);
    warns(&generated, "could not be counted");
}

#[test]
fn events_that_a_proxy_passes_on_in_batches_give_the_true_rate() {
    let batched = |token: usize| made_ms(token.next_multiple_of(10)) + 0.01 * (token - 1) as f64;
    let events = (1..=40).map(|token| (batched(token), words(1))).collect();
    let generated = read(ended(events, "length", 40), 40).unwrap();
    assert_eq!(figures(&generated), [190.0, 100.0]);
    assert_eq!(generated.pieces.concat(), " w".repeat(40));
}

#[test]
fn a_reply_in_one_burst_fails_or_warns() {
    let burst = |gap_ms: f64| {
        let events = (0..40).map(|token| (490.0 + gap_ms * f64::from(token), words(1)));
        ended(events.collect(), "length", 40)
    };
    fails(read(burst(0.0), 40), "came at once");
    fails(read(burst(0.06), 40), "came at once");
    fails(read_visible(burst(0.06)), "came at once");
    warns(&read(burst(0.5), 40).unwrap(), "buffer");
    assert!(read(burst(2.0), 40).unwrap().warnings.is_empty());
    let own_time = (511.0, json!({"timings": {"predicted_ms": 390.0}}));
    fails(read([burst(0.5), vec![own_time]].concat(), 40), "came at once");
}

#[test]
fn a_count_that_is_one_off_gives_the_true_rate_and_a_warning() {
    for (made, counted) in [(10, 9), (9, 9), (11, 11)] {
        let generated = read(ended(chunks(&vec![1; made]), "length", counted), 10).unwrap();
        assert_eq!((generated.count(), figures(&generated)), (made, [100.0, 100.0]));
        warns(&generated, "one token off");
    }
    assert_eq!(read(ended(chunks(&[1]), "length", 0), 1).unwrap().count(), 1);
    fails(read(ended(chunks(&[1; 9]), "stop", 9), 10), "made to go on to a fixed length");
    fails(read(ended(chunks(&[1; 8]), "length", 8), 10), "larger context");
    fails(read(ended(chunks(&[1; 12]), "length", 12), 10), "honours max_tokens");
}

#[test]
fn every_ending_gives_the_same_reply() {
    let counted = json!({"usage": usage(10)});
    let done = json!("[DONE]");
    let zeros = json!({"usage": {"prompt_tokens": 0, "completion_tokens": 0}});
    for ending in [
        vec![with(finish("stop"), "usage", usage(10))],
        vec![finish(""), finish("stop"), with(words(0), "usage", usage(10)), done.clone()],
        vec![finish("stop"), done.clone(), counted.clone(), json!("bye")],
        vec![finish("eos"), counted.clone(), zeros, done.clone(), done.clone()],
        vec![with(finish("stop"), "x_groq", counted.clone())],
        vec![json!({"choices": [{"finish_reason": "stop", "usage": usage(10)}]})],
        vec![counted, done],
    ] {
        let events =
            chunks(&[1; 10]).into_iter().chain(ending.iter().map(|event| (195.0, event.clone())));
        let generated = read_visible(events.collect()).unwrap();
        assert_eq!(
            (figures(&generated), generated.ended_ms, generated.prompt_tokens),
            ([100.0, 100.0], Some(195.0), Some(60)),
            "{ending:?}"
        );
    }
}

#[test]
fn a_reply_that_breaks_off_is_named() {
    let error = json!({"message": "out of memory"});
    for (last, said) in [
        (json!({"error": error}), "mid-stream: out of memory"),
        (json!({"choices": [{"error": error}]}), "mid-stream: out of memory"),
        (with(finish("abort"), "usage", usage(2)), "the reason \"abort\""),
        (with(words(1), "usage", usage(2)), "ended early, after 2"),
        (words(1), "ended early"),
    ] {
        fails(read_visible(vec![(1.0, words(1)), (2.0, last)]), said);
    }
    let whole = Recording { bytes: json!({"error": error}).to_string().into(), reads: Vec::new() };
    fails(read_stream(&whole, &RunRequest::default()), "an error: out of memory");
}

#[test]
fn an_address_is_taken_as_people_copy_it() {
    for typed in [
        "127.0.0.1:9",
        "http://127.0.0.1:9/",
        "http://127.0.0.1:9/v1/",
        "http://127.0.0.1:9/v1/chat/completions",
    ] {
        assert_eq!(check_url(typed).unwrap(), "http://127.0.0.1:9/v1");
    }
    assert!(
        ["ftp://127.0.0.1", "http://me:secret@127.0.0.1/v1", "http://:secret@127.0.0.1", ""]
            .iter()
            .all(|typed| check_url(typed).is_err())
    );
}

proptest! {
    #![proptest_config(seeded(200))]
    #[test]
    fn chunks_of_any_sizes_give_the_true_rate(sizes in prop::collection::vec(1..9usize, 2..20), is_counted: bool) {
        let tokens = sizes.iter().sum();
        let mut events = chunks(&sizes);
        for (place, (_, event)) in events.iter_mut().enumerate().filter(|_| is_counted) {
            event["usage"] = usage(sizes[..=place].iter().sum());
        }
        let generated = read(ended(events, "length", tokens), tokens).unwrap();
        prop_assert_eq!(figures(&generated), [made_ms(sizes[0]), 100.0]);
        prop_assert!(generated.warnings.is_empty());
        prop_assert_eq!(generated.is_tokenized, !is_counted && tokens > sizes.len());
    }
}
