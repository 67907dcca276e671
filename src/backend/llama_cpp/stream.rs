//! The reply in llama-server's own stream of events.

use super::cost::Times;
use crate::backend::http;
use crate::backend::http::{Recording, count};
use crate::protocol::Generated;
use anyhow::{Result, bail};
use serde_json::Value;

pub fn ids_in(event: &Value) -> Vec<u32> {
    serde_json::from_value(event["tokens"].clone()).unwrap_or_default()
}

pub fn read_stream(recording: &Recording, times_visible_text: bool) -> Result<Generated> {
    let mut generated = Generated::default();
    let mut counts = Vec::new();
    for event in http::json_events(recording, str::to_owned) {
        let (ms, event) = event?;
        let ids = ids_in(&event);
        if event["stop"] == true {
            let timings = &event["timings"];
            generated.drafts = http::drafts_in(&event);
            generated.tokens = count(&event["tokens_predicted"]);
            generated.prompt_tokens = count(&event["tokens_evaluated"]);
            let computed = count(&timings["prompt_n"]);
            generated.cached_tokens = generated
                .prompt_tokens
                .zip(computed)
                .map(|(all, computed)| all.saturating_sub(computed));
            generated.ended_ms =
                (times_visible_text && event["stop_type"] != "limit").then_some(ms);
            // Nothing is sent for tokens that end the reply inside a character.
            if generated.token_ms.is_empty() && generated.count() > 0 {
                generated.token_ms.push(ms);
                generated.pieces.push(String::new());
            }
            // Older servers give no running count. It is also not needed if each token had its own
            // chunk.
            if counts.len() < generated.count() && counts.iter().all(Option::is_some) {
                generated.tokens_so_far = counts;
            }
            return Ok(generated);
        } else if !ids.is_empty() {
            counts.push(count(&event["tokens_predicted"]));
            generated.ids.extend(ids);
            generated.token_ms.push(ms);
            generated.pieces.push(event["content"].as_str().unwrap_or_default().to_owned());
        }
    }
    bail!("llama-server's stream ended early")
}

/// The reply's times by the server's own clock, which its last event gives.
pub fn servers_times(recording: &Recording) -> Option<Times> {
    let events = recording.events();
    let last = events.iter().rfind(|event| event.data.contains("\"timings\""))?;
    let timings = serde_json::from_str::<Value>(&last.data).ok()?.get("timings")?.clone();
    Some(Times {
        first_token_ms: timings["prompt_ms"].as_f64()?,
        decode_ms: timings["predicted_ms"].as_f64()?,
    })
}
