//! A prompt that is sent unchanged to an engine that tokenizes by itself, since any change could
//! change the reply.

use super::text_prompt::{Send, TextPrompt};
use super::{Task, checks, images};
use crate::protocol::{Generated, RunRequest};
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;

const REMEMBERED: &str = "the engine had some prompts in its cache from earlier, so their times are too low; restart it, or turn off its cache of past prompts";
const NOT_REUSED: &str = "does not show that it kept the system message in its cache";

/// What has been found out about the written prompts of one worker.
#[derive(Default)]
pub struct WrittenPrompts {
    /// The size of the longest prompt that the engine was shown not to cut.
    checked_bytes: usize,
    /// The text of each task that had to be cut to a length, by the task's name.
    fitted_texts: HashMap<String, String>,
    /// The token count of each prompt that has pictures, without its pictures. The key is the
    /// task's name and its last message.
    text_tokens: HashMap<(String, Option<String>), usize>,
}

impl WrittenPrompts {
    /// Cuts the request's text to the task's length, if the task has one. Fails if the engine would
    /// cut it further.
    fn fit_and_check(&mut self, task: &Task, request: &mut RunRequest, send: Send) -> Result<()> {
        ensure!(
            task.filler.is_none(),
            "this engine takes only text, and --depth would change these prompts; leave it out"
        );
        let bytes = serde_json::to_string(&request)?.len();
        let is_to_be_fitted = task.fit.is_some() && !self.fitted_texts.contains_key(&task.name);
        if is_to_be_fitted || bytes > self.checked_bytes {
            let mut probe = task.shortest().without_images();
            probe.conversation = Some(0);
            probe.request.schema = None;
            let found = TextPrompt::find(&probe, send)?;
            self.checked_bytes = bytes.max(self.checked_bytes);
            self.fitted_texts
                .extend(is_to_be_fitted.then(|| (task.name.clone(), found.into_text())));
        }
        let text = request.message.as_mut().or(request.text.as_mut());
        if let Some((text, fitted)) = text.zip(self.fitted_texts.get(&task.name)) {
            text.clone_from(fitted);
        }
        Ok(())
    }

    /// The engine's count for the request without its pictures.
    fn text_tokens(&mut self, task: &Task, request: &RunRequest, send: Send) -> Result<usize> {
        let key = (task.name.clone(), request.message.clone());
        if let Some(tokens) = self.text_tokens.get(&key) {
            return Ok(*tokens);
        }
        let mut probe =
            RunRequest { count: 1, visible: false, reuse: false, schema: None, ..request.clone() };
        probe.image_lists().for_each(Vec::clear);
        let tokens =
            send(probe)?.prompt_tokens.context("the engine does not count a prompt's tokens")?;
        Ok(*self.text_tokens.entry(key).or_insert(tokens))
    }

    pub fn run(
        &mut self,
        task: &Task,
        mut request: RunRequest,
        is_server: bool,
        send: Send,
    ) -> Result<Generated> {
        self.fit_and_check(task, &mut request, send)?;
        let has_images = !task.images.is_empty();
        let text_tokens = has_images.then(|| self.text_tokens(task, &request, send)).transpose()?;
        // A server's pictures are altered for each run, since it may cache them. Our own
        // llama-server has its caches turned off.
        images::attach(task, &mut request, is_server)?;
        // This one-token request replaces the last prompt in the cache, and leaves the system
        // message there.
        let is_system = |role: &str| ["system", "developer"].contains(&role);
        let opening = RunRequest {
            message: Some("?".to_owned()),
            history: request
                .history
                .iter()
                .take_while(|message| request.reuse && is_system(&message.role))
                .cloned()
                .collect(),
            tools: if request.reuse { request.tools.clone() } else { Vec::new() },
            thinking: request.thinking,
            reuse: request.reuse,
            count: 1,
            ..RunRequest::default()
        };
        let held_tokens = send(opening)?.prompt_tokens.unwrap_or(0);

        let mut generated = send(request.clone())?;
        checks::whole_reply(&request, &generated)?;
        generated.image_tokens =
            text_tokens.map(|tokens| images::tokens(task, tokens, &generated)).transpose()?;
        generated.repeatable_text = (has_images && !is_server).then(|| generated.pieces.concat());
        let cached = generated.cached_tokens.unwrap_or(0);
        generated.warnings.extend((cached > held_tokens).then(|| REMEMBERED.to_owned()));
        generated.caveats.extend((request.reuse && cached == 0).then(|| NOT_REUSED.to_owned()));
        Ok(generated)
    }
}
