//! Requests to a model server, timed as its answer arrives.

mod drafts;
mod events;

pub use drafts::drafts_in;
pub use events::Recording;

use crate::support::text::excerpt;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::io::Read;
use std::time::{Duration, Instant};

/// The size limit of a stream. A token's event is under a kilobyte.
const MAX_STREAM_BYTES: usize = 32_000_000;

/// The error of a server that answered with a status of 300 or more.
#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "the server answered HTTP {}: {}", self.status, self.message)
    }
}

impl std::error::Error for Refusal {}

pub struct Client {
    agent: ureq::Agent,
    base: String,
    key: Option<String>,
}

impl Client {
    /// The client uses no proxy, which would be timed too, and follows no redirect, which could
    /// take the key to another host.
    pub fn new(base: String, key: Option<String>) -> Self {
        let agent = ureq::AgentBuilder::new()
            .try_proxy_from_env(false)
            .redirects(0)
            .timeout_connect(Duration::from_secs(10));
        // llama-server closes a connection after a stream without saying so. So a connection is
        // reused only with TLS, whose handshake is slow enough to justify the risk.
        let agent = agent.max_idle_connections(usize::from(base.starts_with("https")));
        Self { agent: agent.build(), base, key }
    }

    /// Removes the API key from a text that the server wrote.
    pub fn redacted(&self, text: &str) -> String {
        self.key.as_ref().map_or(text.to_owned(), |key| text.replace(key, "(the key)"))
    }

    fn send(&self, path: &str, body: Option<&str>) -> Result<ureq::Response> {
        let mut request = self
            .agent
            .request(if body.is_some() { "POST" } else { "GET" }, &format!("{}{path}", self.base));
        // Compression would hold tokens back.
        request =
            request.set("Content-Type", "application/json").set("Accept-Encoding", "identity");
        if let Some(key) = &self.key {
            request = request.set("Authorization", &format!("Bearer {key}"));
        }
        match if let Some(body) = body { request.send_string(body) } else { request.call() } {
            Ok(response) if response.status() < 300 => Ok(response),
            Ok(response) | Err(ureq::Error::Status(_, response)) => {
                let status = response.status();
                let mut text = Vec::new();
                response.into_reader().take(10_000).read_to_end(&mut text).ok();
                Err(Refusal {
                    status,
                    message: message_in(&self.redacted(&String::from_utf8_lossy(&text))),
                }
                .into())
            }
            // Only the kind of failure is given, since ureq's message holds the address, which
            // results must not.
            Err(ureq::Error::Transport(failure)) => {
                bail!("the server cannot be reached ({})", failure.kind())
            }
        }
    }

    pub fn json(&self, path: &str, body: Option<&Value>) -> Result<Value> {
        let response = self.send(path, body.map(Value::to_string).as_deref())?;
        serde_json::from_reader(std::io::BufReader::new(
            response.into_reader().take(MAX_STREAM_BYTES as u64),
        ))
        .context("the server's answer is not JSON")
    }

    /// Posts `body`, and records the answer as it arrives. The clock starts just before the request
    /// goes out.
    pub fn stream(&self, path: &str, body: &Value) -> Result<Recording> {
        let body = body.to_string();
        let mut recording =
            Recording { bytes: Vec::with_capacity(1 << 20), reads: Vec::with_capacity(1 << 12) };
        let mut buffer = vec![0; 1 << 16];
        let start = Instant::now();
        let response = self.send(path, Some(&body))?;
        // Without these headers the body ends only when the connection closes, and a server may
        // keep it open.
        let has_stated_end = response.has("Transfer-Encoding") || response.has("Content-Length");
        let mut reader = response.into_reader();
        loop {
            let count = match reader.read(&mut buffer) {
                Ok(0) => return Ok(recording),
                Ok(count) => count,
                // Some servers drop the connection once they are done, without ending the body.
                Err(_) if recording.has_done_marker() => return Ok(recording),
                Err(error) => bail!("the server's stream broke off ({})", error.kind()),
            };
            recording
                .reads
                .push((recording.bytes.len() + count, start.elapsed().as_nanos() as f64 / 1e6));
            recording.bytes.extend(&buffer[..count]);
            ensure!(
                recording.bytes.len() <= MAX_STREAM_BYTES,
                "the server's stream is over the limit of 32 MB; ask for fewer tokens"
            );
            if !has_stated_end && recording.ends_with_done_marker() && has_usage(&recording) {
                return Ok(recording);
            }
        }
    }
}

/// Whether the token counts have arrived. Some proxies send them only after `[DONE]`.
fn has_usage(recording: &Recording) -> bool {
    const FIELD: &[u8] = b"\"completion_tokens\"";
    const TAIL_BYTES: usize = 1 << 14;
    let tail = &recording.bytes[recording.bytes.len().saturating_sub(TAIL_BYTES)..];
    tail.windows(FIELD.len()).any(|bytes| bytes == FIELD)
}

fn holds_error(json: &Value) -> bool {
    let is_set = |error: &Value| !error.is_null() && error != "" && error != false;
    is_set(&json["error"]) || is_set(&json["choices"][0]["error"]) || json["object"] == "error"
}

/// The message of an error that came with the status 200, as one JSON document.
pub fn error_in_place_of_events(
    recording: &Recording,
    redact: impl Fn(&str) -> String,
) -> Option<String> {
    let json = serde_json::from_slice(&recording.bytes).ok().filter(holds_error)?;
    Some(message_in(&redact(&json.to_string())))
}

/// What an error's body says, in any of the forms that servers use.
fn message_in(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let message = [
        &json["error"]["message"],
        &json["error"],
        &json["choices"][0]["error"]["message"],
        &json["message"],
        &json["detail"],
    ]
    .into_iter()
    .find_map(Value::as_str);
    excerpt(message.unwrap_or(body).trim())
}

/// Each event's time and JSON. An event that reports an error becomes an `Err`.
pub fn json_events(
    recording: &Recording,
    redact: impl Fn(&str) -> String,
) -> impl Iterator<Item = Result<(f64, Value)>> {
    let events = recording.events().into_iter().filter(|event| !event.data.trim().is_empty());
    let mut is_done = false;
    let parsed = events.filter_map(move |event| {
        is_done |= event.data.trim() == "[DONE]";
        let json = serde_json::from_str::<Value>(&event.data).ok().filter(Value::is_object);
        // After `[DONE]`, only an event with token counts matters.
        let has_usage = json.as_ref().is_some_and(|json| json["usage"].is_object());
        (!is_done || has_usage).then_some((event, json))
    });
    parsed.map(move |(event, json)| {
        let is_error = event.is_error || json.as_ref().is_some_and(holds_error);
        ensure!(
            !is_error,
            "the server reported an error in mid-stream: {}",
            message_in(&redact(&event.data))
        );
        Ok((
            event.ms,
            json.with_context(|| {
                format!(
                    "the server's stream holds an event that is not JSON: {}",
                    excerpt(&redact(&event.data))
                )
            })?,
        ))
    })
}

pub fn count(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}
