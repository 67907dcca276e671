//! What a model generated, and the hashes that stand for it where the prompt is private.

use crate::support::hash;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Output {
    /// The generated token ids. Like `text`, they are empty if the prompt is private.
    #[serde(default)]
    pub ids: Vec<u32>,
    pub text: String,
    /// The hash of the text, as UTF-8. If the prompt is private, the hash of the prompt and the
    /// text together.
    pub sha256: String,
    /// If the prompt is private, the hash of the prompt and the ids together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ids_sha256: Option<String>,
    /// The text of a reply to a private prompt, which is kept only to be shown in the terminal.
    #[serde(skip)]
    pub unsaved_text: Option<String>,
}

/// Token ids as they are hashed: four bytes each, little-endian.
pub fn bytes_of_ids(ids: &[u32]) -> Vec<u8> {
    ids.iter().flat_map(|id| id.to_le_bytes()).collect()
}

/// The SHA-256 of token ids. `None` if there are no ids.
pub fn hash_of_ids(ids: &[u32]) -> Option<String> {
    (!ids.is_empty()).then(|| hash::sha256(&bytes_of_ids(ids)))
}

/// A hash from which even a reply of one word cannot be guessed without the prompt.
pub fn hash_with_prompt(prompt: &[u8], reply: &[u8]) -> String {
    // The length comes first, so that this hash cannot be computed by extending the prompt's own
    // hash.
    hash::sha256(&[&(prompt.len() as u64).to_le_bytes(), prompt, reply].concat())
}

impl Output {
    pub fn new(text: String, ids: Vec<u32>) -> Self {
        Self { sha256: hash::sha256(text.as_bytes()), text, ids, ..Self::default() }
    }

    /// The output as it is recorded for a private prompt, with hashes in place of its text and ids.
    /// `prompt` is the prompt's content.
    pub fn made_private(self, prompt: &[u8]) -> Self {
        let has_ids = !self.ids.is_empty();
        Self {
            sha256: hash_with_prompt(prompt, self.text.as_bytes()),
            ids_sha256: has_ids.then(|| hash_with_prompt(prompt, &bytes_of_ids(&self.ids))),
            unsaved_text: Some(self.text),
            ..Self::default()
        }
    }

    /// Compares the ids if both outputs have them, and otherwise the text. Both must be private, or
    /// neither.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (&self.ids_sha256, &other.ids_sha256) {
            (Some(own), Some(theirs)) => own == theirs,
            _ if self.ids.is_empty() || other.ids.is_empty() => self.sha256 == other.sha256,
            _ => self.ids == other.ids,
        }
    }
}
