//! Parses a streamed reply, in any of the shapes that servers and proxies give it.

use crate::backend::http;
use crate::backend::http::{Recording, count};
use crate::protocol::{Call, Drafts};
use crate::support::text::excerpt;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::collections::BTreeMap;

/// The fields in which a delta may hold reasoning. Some servers send the same text in two of them.
const THOUGHT_FIELDS: [&str; 5] =
    ["reasoning_content", "reasoning", "reasoning_text", "thinking", "reasoning_details"];

/// An event that brought at least a part of a token.
#[derive(Clone, Default)]
pub struct Chunk {
    pub ms: f64,
    pub shown: String,
    pub thought: String,
    /// The text of a tool call, which, like `thought`, no person sees.
    pub call: String,
    /// The server's count of the tokens so far, where it gave one.
    pub tokens_so_far: Option<usize>,
}

impl Chunk {
    pub fn text(&self) -> String {
        [self.thought.as_str(), &self.shown, &self.call].concat()
    }
}

#[derive(Default)]
pub struct Reply {
    pub chunks: Vec<Chunk>,
    /// The time of the event with the finish reason, or else of the last event.
    pub end_ms: f64,
    /// Whether the reply ended at `max_tokens`. `None` if no finish reason was given.
    pub reached_limit: Option<bool>,
    /// Whether the stream was ended on purpose, and did not merely stop.
    pub is_whole: bool,
    pub tokens: usize,
    pub prompt_tokens: usize,
    pub cached_tokens: Option<usize>,
    /// How long decoding took by the server's own clock.
    pub own_decode_ms: Option<f64>,
    pub drafts: Option<Drafts>,
    pub model: Option<String>,
    /// The name and the arguments of each call of a tool, by its index.
    call_parts: BTreeMap<usize, [String; 2]>,
}

/// A string, or the texts in a list of typed parts.
fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => String::new(),
    }
}

fn first_text<'a>(fields: impl IntoIterator<Item = &'a Value>) -> String {
    fields.into_iter().map(text_of).find(|text| !text.is_empty()).unwrap_or_default()
}

fn chunk_of(choice: &Value, ms: f64) -> Chunk {
    let delta = &choice["delta"];
    let items = |field: &str| delta[field].as_array().into_iter().flatten();
    let thinking_parts = items("content").map(|part| &part["thinking"]);
    let call_parts = items("tool_calls")
        .flat_map(|call| ["name", "arguments"].map(|part| text_of(&call["function"][part])));
    Chunk {
        ms,
        shown: first_text([&delta["content"], &choice["text"], &delta["refusal"]]),
        thought: first_text(THOUGHT_FIELDS.iter().map(|name| &delta[name]).chain(thinking_parts)),
        call: call_parts.collect(),
        tokens_so_far: None,
    }
}

impl Reply {
    pub fn read(recording: &Recording, redact: impl Fn(&str) -> String) -> Result<Self> {
        let mut reply = Self { is_whole: recording.has_done_marker(), ..Self::default() };
        let mut tokens = None;
        let mut prompt_tokens = None;
        let mut has_events = false;
        for event in http::json_events(recording, &redact) {
            let (ms, event) = event?;
            let choice = &event["choices"][0];
            let timings = &event["timings"];
            let usages = [&event["usage"], &choice["usage"], &event["x_groq"]["usage"]];
            let usage = usages.into_iter().find(|usage| usage.is_object()).unwrap_or(&Value::Null);
            let was_finished = reply.reached_limit.is_some();
            if let Some(reason) = choice["finish_reason"].as_str().filter(|word| !word.is_empty()) {
                reply.finish(&redact(reason))?;
            }
            if !was_finished {
                reply.end_ms = ms;
            }
            let so_far = count(&usage["completion_tokens"]).or(count(&timings["predicted_n"]));
            let is_running = reply.reached_limit.is_none() && choice.is_object();
            reply.add(Chunk { tokens_so_far: so_far, ..chunk_of(choice, ms) }, is_running);

            reply.add_call_parts(&choice["delta"]["tool_calls"]);
            // The largest count is kept, since a proxy may send zeros as the usage of other events,
            // even after the true usage.
            tokens = tokens.max(count(&usage["completion_tokens"]));
            prompt_tokens = prompt_tokens.max(count(&usage["prompt_tokens"]));
            let cached = [
                &usage["prompt_tokens_details"]["cached_tokens"],
                &usage["prompt_cache_hit_tokens"],
                &usage["cache_read_input_tokens"],
                &timings["cache_n"],
            ];
            reply.cached_tokens =
                cached.into_iter().filter_map(count).chain(reply.cached_tokens).max();
            reply.own_decode_ms = timings["predicted_ms"].as_f64().or(reply.own_decode_ms);
            reply.drafts = http::drafts_in(&event).or(reply.drafts);
            // The first model name is kept, since a proxy may put the requested name on events that
            // it adds.
            if reply.model.is_none() {
                let name = event["model"].as_str().filter(|name| !name.trim().is_empty());
                reply.model = name.map(|name| excerpt(&redact(name)));
            }
            has_events = true;
        }
        if !has_events {
            let error = http::error_in_place_of_events(recording, &redact);
            bail!(error.map_or(
                "the server sent no stream of events, so no token can be timed; check that it streams, and --url".to_owned(),
                |message| format!("the server answered with an error: {message}; check its log")
            ));
        }
        let usage = tokens.zip(prompt_tokens.filter(|tokens| *tokens > 0));
        (reply.tokens, reply.prompt_tokens) = usage.context(match reply.is_whole {
            true => "the server's stream gives no usage, and its chunks may not be tokens; use a server that honours stream_options.include_usage",
            false => "the server's stream ended early, with no finish and no usage; check its log",
        })?;
        Ok(reply)
    }

    fn finish(&mut self, reason: &str) -> Result<()> {
        let reason = reason.to_lowercase();
        ensure!(
            !["error", "abort", "canceled", "cancelled", "content_filter"]
                .contains(&reason.as_str()),
            "the server broke its reply off, for the reason \"{reason}\"; check its log"
        );
        self.reached_limit.get_or_insert(["length", "max_tokens"].contains(&reason.as_str()));
        self.is_whole = true;
        Ok(())
    }

    /// Adds a chunk if it brought a token. `is_running` is false for the finish and the events
    /// after it, whose count is only the total.
    fn add(&mut self, chunk: Chunk, is_running: bool) {
        let last = self.chunks.last();
        // A count that grows without text means a token that the server's parser holds back. An
        // event with only a role is no token.
        let counted = last.map_or(Some(0), |last| last.tokens_so_far);
        let has_grown = counted.zip(chunk.tokens_so_far).is_some_and(|(old, new)| new > old);
        if !chunk.text().is_empty() || (is_running && has_grown) {
            self.chunks.push(chunk);
        }
    }

    fn add_call_parts(&mut self, calls: &Value) {
        for call in calls.as_array().into_iter().flatten() {
            let [name, arguments] =
                ["name", "arguments"].map(|part| match &call["function"][part] {
                    whole @ Value::Object(_) => whole.to_string(),
                    part => text_of(part),
                });
            // Some servers give no index, and others give 0 for every call, so a second name starts
            // a new call.
            let last = self.call_parts.last_key_value().map_or(0, |(index, _)| *index);
            let index = count(&call["index"]).unwrap_or(last);
            let is_new = !name.is_empty()
                && self.call_parts.get(&index).is_some_and(|[_, arguments]| !arguments.is_empty());
            let parts = self
                .call_parts
                .entry(if is_new { last.saturating_add(1) } else { index })
                .or_default();
            parts[0] += &name;
            parts[1] += &arguments;
        }
    }

    pub fn calls(&self) -> Vec<Call> {
        self.call_parts
            .values()
            .map(|[name, arguments]| Call::new(name, &arguments.as_str().into()))
            .collect()
    }

    /// Whether the model reasoned, in a field for that or between tags in its text.
    pub fn has_thinking(&self) -> bool {
        let shown: String = self.chunks.iter().map(|chunk| chunk.shown.as_str()).collect();
        let tagged = shown.trim_start().strip_prefix("<think>").unwrap_or_default();
        let tagged = tagged.split("</think>").next().unwrap_or_default();
        let thoughts = self.chunks.iter().map(|chunk| chunk.thought.as_str());
        thoughts.chain([tagged]).any(|thought| !thought.trim().is_empty())
    }
}
