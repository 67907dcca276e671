//! One prompt, ready to be sent.

use crate::protocol::{HoldRequest, RunRequest};
use crate::results;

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
    /// Its messages, if they and the replies to them are kept out of results.
    pub private_texts: Option<Vec<String>>,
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

    /// An engine's words, without what they quote of a private prompt.
    pub fn redact(&self, said: &str) -> String {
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
        let (shared, RunRequest { mask, visible, reuse, .. }) =
            (self.shared_tokens(), &self.request);
        let mask = if *visible { Vec::new() } else { mask.clone() };
        (*reuse && shared > 0).then(|| HoldRequest { ids: self.held_ids.clone(), shared, mask })
    }

    /// The same prompt with one token out, which costs a reset and little more if the prompt is short.
    pub fn shortest(&self) -> Self {
        let mut task = self.clone();
        task.request.count = 1;
        task
    }
}
