//! A running server with OpenAI's API.

mod body;
mod key;
mod model_name;
mod reply;
mod timing;

use super::StreamingEngine;
use super::http::{Client, Recording, Refusal};
use crate::protocol::{EngineDescription, Generated, LoadRequest, RunRequest, Runtime};
use crate::support::env::variable;
use anyhow::{Context, Result, anyhow, ensure};
use body::{Body, DIALECTS};
pub use key::variable_of as key_variable_of;
use reply::Reply;
use std::collections::BTreeMap;

const UNCONFIRMED_OPTIONS: &str = "a server does not say which fields of a request it used, and most ignore those that they do not know; check --engine-option against its manual";
const THINKING: &str = "the model thought before it answered, although the server was asked to turn that off, so text comes later than from other engines; turn thinking off in the server";

struct OpenAiServer {
    client: Client,
    /// The environment variable whose key is sent, if any is.
    key_variable: Option<String>,
    /// The environment variable that is meant for this server's key.
    own_variable: String,
    body: Body,
    /// The index in [`DIALECTS`] of the first dialect that the server has not refused.
    dialect: usize,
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
    let parts = parsed.as_url();
    ensure!(
        parts.username().is_empty() && parts.password().is_none() && parts.query().is_none(),
        "--url holds a user name, a password or a query; leave that out, and put any key in {}",
        key::ANY_SERVER_VARIABLE
    );
    Ok(if parsed.path() == "/" { url + "/v1" } else { url })
}

/// Fails on an option that no request may carry.
pub fn check_options(options: &BTreeMap<String, String>) -> Result<()> {
    Body::new("", options).map(drop)
}

pub fn load(load_request: &LoadRequest) -> Result<(Box<dyn StreamingEngine>, EngineDescription)> {
    let base =
        check_url(load_request.url.as_deref().context("the server has no address; give --url")?)?;
    let own_variable = key::variable_of(load_request.server_name.as_deref());
    let key = key::for_server(&base, &own_variable, variable)?;
    let key_variable = key.as_ref().map(|key| key.variable.clone());
    let client = Client::new(base, key.map(|key| key.secret));
    let options = &load_request.settings.engine_options;
    let body = Body::new(&load_request.model.to_string_lossy(), options)?;
    let caveats = ["timed over HTTP", "text only", "its own chat template and stop tokens"]
        .map(str::to_owned)
        .into();
    // No setting is reported, since we cannot know that one was applied.
    let description = EngineDescription {
        device: load_request.device.clone(),
        runtime: Runtime { caveats, ..Runtime::default() },
        warnings: (!options.is_empty())
            .then(|| UNCONFIRMED_OPTIONS.to_owned())
            .into_iter()
            .collect(),
        ..EngineDescription::default()
    };
    Ok((
        Box::new(OpenAiServer { client, key_variable, own_variable, body, dialect: 0 }),
        description,
    ))
}

fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.status)
}

impl OpenAiServer {
    /// Leaves out more and more of the optional fields until the server takes the request.
    fn stream(&mut self, request: &RunRequest) -> Result<Recording> {
        let mut dialect = self.dialect;
        loop {
            let (path, body) = self.body.of(request, DIALECTS[dialect])?;
            match self.client.stream(path, &body) {
                Ok(recording) => {
                    self.dialect = dialect;
                    return Ok(recording);
                }
                Err(error)
                    if matches!(status_of(&error), Some(400 | 422))
                        && dialect + 1 < DIALECTS.len() =>
                {
                    dialect += 1
                }
                Err(error) => return Err(anyhow!("{error}; {}", self.remedy(&error, request))),
            }
        }
    }

    fn remedy(&self, error: &anyhow::Error, request: &RunRequest) -> String {
        let remedy = match status_of(error) {
            Some(401 | 403) => &key::remedy(self.key_variable.as_deref(), &self.own_variable),
            Some(300..=399) => "give --url the address that it redirects to",
            Some(404) => "check --model, and that --url ends as the API does, often in /v1",
            Some(400 | 422) if request.schema.is_some() => {
                "check that the server takes this schema as a response_format, and its log"
            }
            Some(400 | 422) if self.body.has_options() => {
                "check --engine-option and --model, and the server's log"
            }
            Some(_) => "check --model, and the server's log",
            None => "check that it is running, and --url",
        };
        remedy.to_owned()
    }

    fn ask(&mut self, request: &RunRequest) -> Result<Reply> {
        Reply::read(&self.stream(request)?, |text| self.client.redacted(text))
    }

    /// How many tokens each text has. Few servers tokenize on request, but all report a prompt's
    /// length, so each text is sent as a prompt.
    fn tokens_in(&mut self, texts: [&str; 2], like: &RunRequest) -> Option<[usize; 2]> {
        let mut count = |text: &str| {
            // The leading digit merges with no word, and keeps a template from trimming the text's
            // first space.
            let prompt = Some(format!("1{text}"));
            let (message, text) =
                if like.message.is_some() { (prompt, None) } else { (None, prompt) };
            let request = RunRequest { message, text, count: 1, ..RunRequest::default() };
            self.ask(&request).ok().map(|reply| reply.prompt_tokens)
        };
        let around = count("")?;
        Some([count(texts[0])?.checked_sub(around)?, count(texts[1])?.checked_sub(around)?])
    }
}

impl StreamingEngine for OpenAiServer {
    fn generate(&mut self, request: &RunRequest) -> Result<Generated> {
        let reply = self.ask(request)?;
        let left_out = self.body.left_out(request, DIALECTS[self.dialect])?;
        let mut generated = timing::of(&reply, request, |texts| self.tokens_in(texts, request))?;
        if !left_out.is_empty() {
            let fields = left_out.join(", ");
            generated.caveats.push(format!("asked without {fields} after a refusal"));
        }
        generated.other_model = reply
            .model
            .as_deref()
            .and_then(|answered| model_name::if_other(answered, self.body.model()));
        if reply.has_thinking()
            && request.message.is_some()
            && !request.thinking
            && !self.body.sets_thinking()
        {
            generated.warnings.push(THINKING.to_owned());
        }
        Ok(generated)
    }
}

/// For fuzzing: parses a recorded stream, counting each word as a token.
#[cfg(any(test, fuzzing))]
pub fn read_stream(recording: &Recording, request: &RunRequest) -> Result<Generated> {
    let words = |texts: [&str; 2]| Some(texts.map(|text| text.split_whitespace().count()));
    timing::of(&Reply::read(recording, str::to_owned)?, request, words)
}

#[cfg(test)]
mod tests;
