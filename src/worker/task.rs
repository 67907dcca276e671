//! One prompt, ready to be sent.

use crate::protocol::{HoldRequest, RunRequest};
use crate::results;
use crate::workload::{Example, Image, Schema};
use regex::Regex;
use std::sync::{Arc, LazyLock};

/// One prompt. Without ids, the engine tokenizes it.
#[derive(Clone, Default)]
pub struct Task {
    pub name: String,
    pub request: RunRequest,
    /// The length to cut the text to, where there are no ids.
    pub fit: Option<TextFit>,
    /// What is in the cache before the clock starts, where there are ids.
    pub held_ids: Vec<u32>,
    /// Text to put before the prompt and into the cache, where there are no ids.
    pub filler: Option<Filler>,
    /// The place of its conversation in the file, counted from 1.
    pub conversation: Option<usize>,
    /// The pictures that its request names by their hashes.
    pub images: Vec<Arc<Image>>,
    /// The kind of task that it is.
    pub category: Option<String>,
    /// Whether a worker may get it only once, since a drafter would remember the reply.
    pub is_fresh: bool,
    /// What warms a worker up in its place.
    pub warm_up: Option<Arc<Task>>,
    /// Its messages, if they and the replies to them are kept out of results.
    pub private_texts: Option<Vec<String>>,
    /// What its answer is checked against.
    pub example: Option<Arc<Example>>,
    /// The schema of its request, for checking that the engine has kept to it.
    pub schema: Option<Arc<Schema>>,
    /// Whether its prompt ends inside the model's reasoning.
    pub opens_reasoning: bool,
    /// What its case must say of how the prompt was made.
    pub warning: Option<&'static str>,
}

#[derive(Clone)]
pub struct Filler {
    /// Repeated or cut to give `tokens`.
    pub prose: &'static str,
    pub tokens: usize,
}

#[derive(Clone)]
pub struct TextFit {
    pub tokens: usize,
    /// What ends the text, however much of the rest is cut.
    pub closing: String,
}

impl Task {
    /// What a reply is hashed with, if the task is private: its ids, or without them its text.
    pub fn private_prompt(&self) -> Option<Vec<u8>> {
        self.private_texts.as_ref().map(|texts| match &self.request.ids[..] {
            [] => texts.join("\0").into_bytes(),
            ids => results::bytes_of_ids(ids),
        })
    }

    /// An engine's words, without what they quote of a picture or a private prompt.
    pub fn redact(&self, said: &str) -> String {
        /// A server may quote a request that it refuses.
        static BASE64: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[A-Za-z0-9+/=]{48,}").expect("a fixed pattern"));
        let said = &*if self.images.is_empty() {
            said.into()
        } else {
            BASE64.replace_all(said, "PICTURE")
        };
        self.private_texts
            .as_ref()
            .map_or(said.to_owned(), |texts| results::redact_quotations(said, texts))
    }

    /// How many of the prompt's ids are among those held. The last is always computed, for its logits.
    pub fn shared_tokens(&self) -> usize {
        let reusable = self.request.ids.split_last().map_or(&[][..], |(_, rest)| rest);
        reusable.iter().zip(&self.held_ids).take_while(|(id, held)| id == held).count()
    }

    /// The request that fills the cache, unless there is nothing to reuse.
    pub fn hold_request(&self) -> Option<HoldRequest> {
        let shared = self.shared_tokens();
        let RunRequest { mask, visible, reuse, .. } = &self.request;
        let mask = if *visible { Vec::new() } else { mask.clone() };
        (*reuse && shared > 0).then(|| HoldRequest { ids: self.held_ids.clone(), shared, mask })
    }

    /// Whether its text goes without an opening of ours, which could change the reply.
    pub fn is_sent_as_written(&self) -> bool {
        self.example.is_some() || self.is_fresh || !self.images.is_empty()
    }

    /// The work for a run that is not timed. An example that goes as text is sent as it is
    /// written, so this keeps a server from having it in a cache when its turn comes.
    pub fn for_warming_up(&self) -> Self {
        if let Some(warm_up) = &self.warm_up {
            return Self { is_fresh: true, ..Self::clone(warm_up) };
        }
        let mut task = self.clone();
        if let Some(message) = task.request.message.as_mut().filter(|_| self.example.is_some()) {
            message.insert_str(0, "Warm-up. ");
        }
        task
    }

    /// The same prompt from an empty cache, as an app's first request has it.
    pub fn with_empty_cache(&self) -> Self {
        let mut task = Self { example: None, ..self.clone() };
        task.request.reuse = false;
        task
    }

    pub fn without_images(&self) -> Self {
        let mut task = Self { images: Vec::new(), ..self.clone() };
        task.request.image_lists().for_each(Vec::clear);
        task
    }

    /// The same prompt with one token out, which costs a reset and little more if the prompt is short.
    pub fn shortest(&self) -> Self {
        let mut task = self.clone();
        task.request.count = 1;
        task
    }
}
