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

impl Task {
    /// The same prompt with one token out, which costs a reset and little more if the prompt is short.
    pub fn shortest(&self) -> Self {
        let mut task = self.clone();
        task.request.count = 1;
        task
    }
}
