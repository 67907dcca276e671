//! One prompt, ready to be sent.

use crate::protocol::RunRequest;

/// One prompt. Without ids, the engine tokenizes it.
#[derive(Clone, Default)]
pub struct Task {
    pub name: String,
    pub request: RunRequest,
    /// The length to cut the text to, where there are no ids.
    pub fit: Option<TextFit>,
}

#[derive(Clone)]
pub struct TextFit {
    pub tokens: usize,
    /// What ends the text, however much of the rest is cut.
    pub closing: String,
}
