//! A running server with OpenAI's API. Nothing in its stream is taken on trust but its usage.

use super::http::{Client, Recording, Refusal, count};
use super::{Service, http};
use crate::protocol::{EngineDescription, Generated, LoadRequest, RunRequest, Runtime};
use crate::support::env::variable;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

const KEY_VARIABLES: [&str; 2] = ["BENCH_API_KEY", "OPENAI_API_KEY"];

struct OpenAiServer {
    client: Client,
    model: String,
    /// Whether the server has refused the fields that are not in OpenAI's API.
    is_strict: bool,
}

/// The base of the API, from a URL as people copy it.
pub fn check_url(typed: &str) -> Result<String> {
    let url = typed
        .trim()
        .trim_end_matches('/')
        .trim_end_matches("/completions")
        .trim_end_matches("/chat");
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let parsed = ureq::get(&url)
        .request_url()
        .ok()
        .filter(|parsed| matches!(parsed.scheme(), "http" | "https"));
    let parsed =
        parsed.context("--url is not an HTTP address; write it as in http://127.0.0.1:11434/v1")?;
    ensure!(
        parsed.as_url().username().is_empty() && parsed.as_url().query().is_none(),
        "--url holds a user name or a query; leave that out, and put any key in {}",
        KEY_VARIABLES[0]
    );
    Ok(if parsed.path() == "/" { url + "/v1" } else { url })
}

pub fn load(setup: &LoadRequest) -> Result<(Box<dyn Service>, EngineDescription)> {
    let key = KEY_VARIABLES
        .into_iter()
        .find_map(variable)
        .map(|key| key.trim().to_owned())
        .filter(|key| !key.is_empty());
    ensure!(
        key.iter().flat_map(|key| key.bytes()).all(|byte| byte.is_ascii_graphic()),
        "the key holds spaces or other odd characters; check {}",
        KEY_VARIABLES.join(" and ")
    );
    let client = Client::new(
        check_url(setup.url.as_deref().context("the server has no address; give --url")?)?,
        key,
    );
    let caveats = ["timed over HTTP", "text only", "its own chat template and stop tokens"]
        .map(str::to_owned)
        .into();
    let description = EngineDescription {
        device: setup.device.clone(),
        runtime: Runtime { caveats, ..Runtime::default() },
        ..EngineDescription::default()
    };
    Ok((
        Box::new(OpenAiServer {
            client,
            model: setup.model.to_string_lossy().into_owned(),
            is_strict: false,
        }),
        description,
    ))
}

impl OpenAiServer {
    fn request(&self, request: &RunRequest) -> Result<Recording> {
        let mut body = json!({
            "model": self.model, "max_tokens": request.count, "temperature": 0,
            "stream": true, "stream_options": {"include_usage": true},
        });
        if !self.is_strict {
            // The first three are llama.cpp's and vLLM's, and the last is MLC-LLM's. Others ignore them.
            body["cache_prompt"] = json!(request.reuse);
            body["ignore_eos"] = json!(!request.visible);
            body["chat_template_kwargs"] = json!({"enable_thinking": false});
            body["debug_config"] = json!({"ignore_eos": !request.visible});
        }
        match (request.messages(), &request.text) {
            (Some(messages), _) => {
                body["messages"] = json!(messages);
                self.client.stream("/chat/completions", &body)
            }
            (None, text) => {
                body["prompt"] = json!(text.as_ref().context("a server takes text, not ids")?);
                self.client.stream("/completions", &body)
            }
        }
    }
}

impl Service for OpenAiServer {
    fn generate(&mut self, request: &RunRequest) -> Result<Generated> {
        let status_of =
            |error: &anyhow::Error| error.downcast_ref::<Refusal>().map(|refusal| refusal.status);
        let mut recording = self.request(request);
        if !self.is_strict
            && recording.as_ref().is_err_and(|error| matches!(status_of(error), Some(400 | 422)))
        {
            self.is_strict = true;
            recording = self.request(request);
            self.is_strict = recording.is_ok();
        }
        let recording = recording.map_err(|error| {
            let remedy = match status_of(&error) {
                Some(401 | 403) => "put its key in BENCH_API_KEY",
                Some(300..=399) => "give --url the address that it redirects to",
                Some(404) => "check --model, and that --url ends as the API does, often in /v1",
                Some(_) => "check --model, and the server's log",
                None => "check that it is running, and --url",
            };
            anyhow::anyhow!("{error}; {remedy}")
        })?;
        read_stream(&recording, request, |text| self.client.redacted(text))
    }
}

pub fn read_stream(
    recording: &Recording,
    request: &RunRequest,
    redact: impl Fn(&str) -> String,
) -> Result<Generated> {
    let (mut generated, mut has_events, mut finish) = (Generated::default(), false, None);
    for event in http::json_events(recording, redact) {
        let (ms, event) = event?;
        let (choice, usage) = (&event["choices"][0], &event["usage"]);
        let first_text = |fields: [&Value; 2]| {
            fields
                .into_iter()
                .filter_map(Value::as_str)
                .find(|text| !text.is_empty())
                .unwrap_or_default()
                .to_owned()
        };
        let shown = first_text([&choice["delta"]["content"], &choice["text"]]);
        let thought =
            first_text([&choice["delta"]["reasoning_content"], &choice["delta"]["reasoning"]]);
        // A chunk with only a role, or only the usage, is no token.
        if !(shown.is_empty() && thought.is_empty()) {
            generated.token_ms.push(ms);
            generated.pieces.push(if request.visible { shown } else { thought + &shown });
        }
        finish = choice["finish_reason"].as_str().map(|reason| (reason.to_owned(), ms)).or(finish);
        generated.tokens = count(&usage["completion_tokens"]).or(generated.tokens);
        generated.prompt_tokens = count(&usage["prompt_tokens"]).or(generated.prompt_tokens);
        let cached = [
            &usage["prompt_tokens_details"]["cached_tokens"],
            &usage["prompt_cache_hit_tokens"],
            &event["timings"]["cache_n"],
        ];
        generated.cached_tokens =
            cached.into_iter().filter_map(count).chain(generated.cached_tokens).max();
        has_events = true;
    }
    ensure!(
        has_events,
        "the server sent no stream of events, so no token can be timed; check that it streams, and --url"
    );
    let tokens = generated.tokens.filter(|_| generated.prompt_tokens.is_some()).context(match finish {
        Some(_) => "the server's stream gives no usage, and its chunks may not be tokens; use a server that honours stream_options.include_usage",
        None => "the server's stream ended early, with no finish and no usage; check its log",
    })?;
    ensure!(
        request.visible || tokens >= request.count || request.count == 1,
        "the server gave {tokens} tokens where {} were asked for, so it cannot be kept from stopping; lower --output-tokens, or use --visible",
        request.count
    );
    generated.ended_ms =
        finish.filter(|(reason, _)| request.visible && reason != "length").map(|(_, ms)| ms);
    Ok(generated)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Run;

    fn read(
        events: impl IntoIterator<Item = (f64, Value)>,
        tokens: usize,
        count: usize,
    ) -> Result<Generated> {
        let last = json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "completion_tokens": tokens}});
        let mut recording = Recording::default();
        for (ms, event) in events.into_iter().chain([(9e3, last)]) {
            recording.bytes.extend(format!(": keep-alive\n\ndata: {event}\n\n").bytes());
            recording.reads.push((recording.bytes.len(), ms));
        }
        read_stream(&recording, &RunRequest { count, ..RunRequest::default() }, str::to_owned)
    }

    fn delta(ms: f64, field: &str, value: Value) -> (f64, Value) {
        (ms, json!({"choices": [{"delta": {"role": "assistant", field: value}}]}))
    }

    #[test]
    fn a_role_chunk_is_not_the_first_token() {
        for nothing in [json!(""), json!(null)] {
            let generated =
                read([delta(5.0, "content", nothing), delta(300.0, "content", json!("hi"))], 1, 1)
                    .unwrap();
            assert_eq!(generated.token_ms, [300.0]);
        }
    }

    #[test]
    fn reasoning_tokens_count_under_either_name() {
        for field in ["reasoning_content", "reasoning"] {
            let generated = read(
                (0..21).map(|token| delta(200.0 + 10.0 * f64::from(token), field, json!("hm"))),
                21,
                21,
            )
            .unwrap();
            let run = Run::from_times(9, generated.token_ms);
            assert_eq!((run.ttft_ms, run.decode_tps), (Some(200.0), Some(100.0)));
        }
    }

    #[test]
    fn an_early_stop_and_an_error_in_mid_stream_are_named() {
        assert!(read([], 7, 128).unwrap_err().to_string().contains("7 tokens where 128"));
        let broken = read(
            [
                delta(1.0, "content", json!("a")),
                (2.0, json!({"error": {"message": "out of memory"}})),
            ],
            1,
            1,
        );
        assert!(broken.unwrap_err().to_string().contains("mid-stream: out of memory"));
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
            ["ftp://127.0.0.1", "http://me:secret@127.0.0.1/v1", ""]
                .iter()
                .all(|typed| check_url(typed).is_err())
        );
    }
}
