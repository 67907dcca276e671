//! One prompt, ready to be sent.

use crate::protocol::RunRequest;

/// One prompt. Without ids, the engine tokenizes it.
#[derive(Clone, Default)]
pub struct Task {
    pub name: String,
    pub request: RunRequest,
    /// Where there are no ids: the text is to be cut to this many tokens, less its closing words.
    pub fit: Option<(usize, String)>,
}
