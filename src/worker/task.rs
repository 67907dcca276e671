//! One prompt, ready to be sent.

use crate::protocol::{FillCacheRequest, RunRequest};
use crate::results;
use crate::workload::{Example, Image, Schema};
use regex::Regex;
use std::sync::{Arc, LazyLock};

/// One prompt to run. If its request has no ids, the engine tokenizes the text.
#[derive(Clone, Default)]
pub struct Task {
    pub name: String,
    pub request: RunRequest,
    /// For a prompt without ids: the length to cut the text to.
    pub fit: Option<TextFit>,
    /// For a prompt with ids: the ids that are in the KV cache before the clock starts.
    pub held_ids: Vec<u32>,
    /// For a prompt without ids: text to put before the prompt, and into the cache.
    pub filler: Option<Filler>,
    /// The number of the prompt's conversation in its file, counted from 1.
    pub conversation: Option<usize>,
    /// The pictures that the request names by their hashes.
    pub images: Vec<Arc<Image>>,
    /// The kind of task that the prompt is, in a case of fresh prompts.
    pub category: Option<String>,
    /// Whether a worker may get this prompt only once, since a drafter would remember the reply.
    pub is_fresh: bool,
    /// Another task to warm a worker up with, in place of this task.
    pub warm_up: Option<Arc<Task>>,
    /// The prompt's messages, if they and the replies to them are kept out of results.
    pub private_texts: Option<Vec<String>>,
    /// The example that the answer is checked against.
    pub example: Option<Arc<Example>>,
    /// The request's JSON schema, for checking that the reply matches it.
    pub schema: Option<Arc<Schema>>,
    /// Whether the prompt ends inside the model's reasoning.
    pub opens_reasoning: bool,
    /// A warning for the case about how the prompt was made.
    pub warning: Option<&'static str>,
}

/// Text that fills the cache to the length of `--depth`.
#[derive(Clone)]
pub struct Filler {
    /// The text, which is repeated or cut to a length of `tokens`.
    pub prose: &'static str,
    pub tokens: usize,
}

/// The length to cut a text to, by the engine's own count.
#[derive(Clone)]
pub struct TextFit {
    pub tokens: usize,
    /// The text's ending, which stays however much of the rest is cut.
    pub closing: String,
}

impl Task {
    /// If the task is private, the bytes that a reply is hashed with: the prompt's ids, or its text
    /// if it has no ids.
    pub fn private_prompt(&self) -> Option<Vec<u8>> {
        self.private_texts.as_ref().map(|texts| match &self.request.ids[..] {
            [] => texts.join("\0").into_bytes(),
            ids => results::bytes_of_ids(ids),
        })
    }

    /// An engine's message, without any quotation of a picture or of a private prompt.
    pub fn redact(&self, said: &str) -> String {
        /// Matches a picture's data, since a server may quote a request that it refuses.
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

    /// How many of the prompt's first ids are in `held_ids`. The last id never counts, since it
    /// must be computed for its logits.
    pub fn shared_tokens(&self) -> usize {
        let reusable = self.request.ids.split_last().map_or(&[][..], |(_, rest)| rest);
        reusable.iter().zip(&self.held_ids).take_while(|(id, held)| id == held).count()
    }

    /// The request that fills the cache, unless there is nothing to reuse.
    pub fn fill_cache_request(&self) -> Option<FillCacheRequest> {
        let shared = self.shared_tokens();
        let RunRequest { mask, visible, reuse, .. } = &self.request;
        let mask = if *visible { Vec::new() } else { mask.clone() };
        (*reuse && shared > 0).then(|| FillCacheRequest {
            ids: self.held_ids.clone(),
            shared,
            mask,
        })
    }

    /// Whether the text is sent unchanged. Other texts get a numbered opening that defeats prompt
    /// caches, but that could change this task's reply.
    pub fn is_sent_as_written(&self) -> bool {
        self.example.is_some() || self.is_fresh || !self.images.is_empty()
    }

    /// The task for a warm-up run. An example's message gets a prefix here, so that a server does
    /// not have the real message in its cache when it is timed.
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

    /// The same prompt run from an empty cache, as in an app's first request.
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
