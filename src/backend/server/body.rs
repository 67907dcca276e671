//! The JSON body of a request to a server.

use crate::protocol::{Message, RunRequest};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Which optional fields a request has. Most servers ignore the fields that they do not know.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// Whether to send the fields that keep a local server from stopping early, caching and
    /// thinking.
    has_controls: bool,
    asks_running_count: bool,
    /// Whether to send `reasoning_effort`. Only that field turns thinking off in Ollama and LM
    /// Studio, but other servers refuse its value.
    has_reasoning_effort: bool,
}

/// The dialects, in the order in which they are tried.
pub const DIALECTS: [Dialect; 5] = [
    Dialect { has_controls: true, asks_running_count: true, has_reasoning_effort: true },
    Dialect { has_controls: true, asks_running_count: true, has_reasoning_effort: false },
    Dialect { has_controls: true, asks_running_count: false, has_reasoning_effort: false },
    Dialect { has_controls: false, asks_running_count: false, has_reasoning_effort: true },
    Dialect { has_controls: false, asks_running_count: false, has_reasoning_effort: false },
];

/// The fields that decide the work or the form of its answer, which the user may not set.
const RESERVED_KEYS: [&str; 19] = [
    "model",
    "messages",
    "prompt",
    "stream",
    "stream_options",
    "timings_per_token",
    "max_tokens",
    "max_completion_tokens",
    "n_predict",
    "n",
    "n_cmpl",
    "best_of",
    "echo",
    "stop",
    "temperature",
    "ignore_eos",
    "debug_config",
    "cache_prompt",
    "tools",
];
const THINKING_KEYS: [&str; 4] =
    ["reasoning_effort", "reasoning", "think", "chat_template_kwargs.enable_thinking"];
const MOST_KEY_PARTS: usize = 8;

pub struct Body {
    model: String,
    /// The user's own fields. A dot in a key leads into an object.
    options: BTreeMap<String, Value>,
}

impl Body {
    pub fn new(model: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        for key in options.keys() {
            let parts: Vec<&str> = key.split('.').collect();
            ensure!(
                !RESERVED_KEYS.contains(&parts[0]),
                "--engine-option {key} would change the work or how it is timed, which bench sets itself; leave it out"
            );
            ensure!(
                parts.len() <= MOST_KEY_PARTS && !parts.contains(&""),
                "--engine-option {key} names no field; give a name, or up to {MOST_KEY_PARTS} with dots between them"
            );
        }
        let typed = |text: &String| serde_json::from_str(text).unwrap_or_else(|_| json!(text));
        let options = options.iter().map(|(key, text)| (key.clone(), typed(text))).collect();
        Ok(Self { model: model.to_owned(), options })
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    pub fn has_options(&self) -> bool {
        !self.options.is_empty()
    }

    /// Whether the user has chosen how much the model thinks.
    pub fn sets_thinking(&self) -> bool {
        let is_thinking = |key: &String| {
            THINKING_KEYS.contains(&key.as_str())
                || key.starts_with("reasoning.")
                || key == "chat_template_kwargs"
        };
        self.options.keys().any(is_thinking)
    }

    /// The fields that the first dialect would send with this request, and that `dialect` does not.
    pub fn left_out(&self, request: &RunRequest, dialect: Dialect) -> Result<Vec<String>> {
        let (_, whole) = self.of(request, DIALECTS[0])?;
        let (_, sent) = self.of(request, dialect)?;
        Ok(missing_fields(&whole, &sent))
    }

    /// The path to post `request` to, and its JSON body.
    pub fn of(&self, request: &RunRequest, dialect: Dialect) -> Result<(&'static str, Value)> {
        let mut body = json!({
            "model": self.model, "max_tokens": request.count, "temperature": 0,
            "stream": true, "stream_options": {"include_usage": true},
        });
        if dialect.has_controls {
            // `debug_config` is for MLC-LLM, and the other two are for llama.cpp and vLLM.
            body["cache_prompt"] = json!(request.reuse);
            body["ignore_eos"] = json!(!request.visible);
            body["debug_config"] = json!({"ignore_eos": !request.visible});
        }
        if dialect.asks_running_count {
            // The first field is for vLLM and SGLang, and the second for llama.cpp.
            body["stream_options"]["continuous_usage_stats"] = json!(true);
            body["timings_per_token"] = json!(true);
        }
        let path = if let Some(messages) = request.messages() {
            body["messages"] = messages.iter().map(Message::for_server).collect();
            if !request.tools.is_empty() {
                body["tools"] = json!(request.tools);
            }
            if dialect.has_controls && !self.sets_thinking() {
                body["chat_template_kwargs"] = json!({"enable_thinking": request.thinking});
            }
            if dialect.has_reasoning_effort && !self.sets_thinking() && !request.thinking {
                body["reasoning_effort"] = json!("none");
            }
            "/chat/completions"
        } else {
            body["prompt"] = json!(request.text.as_ref().context("a server takes text, not ids")?);
            "/completions"
        };
        if let Some(schema) = &request.schema {
            body["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}});
        }
        for (key, value) in &self.options {
            let mut field = &mut body;
            for name in key.split('.') {
                ensure!(
                    field.is_object() || field.is_null(),
                    "--engine-option {key} lies inside another option's value; give only one of them"
                );
                field = &mut field[name];
            }
            *field = value.clone();
        }
        Ok((path, body))
    }
}

/// The names in `whole`, at any depth, that `part` lacks.
fn missing_fields(whole: &Value, part: &Value) -> Vec<String> {
    let missing = |(name, value): (&String, &Value)| match part.get(name) {
        Some(kept) => missing_fields(value, kept),
        None => vec![name.clone()],
    };
    whole.as_object().into_iter().flatten().flat_map(missing).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(options: &[(&str, &str)]) -> Result<Value> {
        let options = options.iter().map(|(key, text)| (key.to_string(), text.to_string()));
        let request = RunRequest { message: Some("Hi".to_owned()), ..RunRequest::default() };
        Ok(Body::new("m", &options.collect())?.of(&request, DIALECTS[0])?.1)
    }

    #[test]
    fn an_option_is_json_where_it_can_be_and_may_lie_inside_an_object() {
        let body = with(&[("seed", "7"), ("tier", "fast"), ("chat_template_kwargs.brief", "true")])
            .unwrap();
        assert_eq!((&body["seed"], &body["tier"]), (&json!(7), &json!("fast")));
        assert_eq!(body["chat_template_kwargs"], json!({"enable_thinking": false, "brief": true}));
    }

    #[test]
    fn thinking_is_turned_off_unless_the_user_chooses() {
        assert_eq!(with(&[]).unwrap()["reasoning_effort"], "none");
        let body = with(&[("reasoning_effort", "low")]).unwrap();
        assert!(body["reasoning_effort"] == "low" && body["chat_template_kwargs"].is_null());
    }

    #[test]
    fn an_option_that_would_break_the_protocol_or_names_no_field_is_refused() {
        for key in ["max_tokens", "stream_options.include_usage", "a..b"] {
            assert!(with(&[(key, "1")]).unwrap_err().to_string().contains(key));
        }
        assert!(with(&[("a", "1"), ("a.b", "2")]).unwrap_err().to_string().contains("only one"));
    }
}
