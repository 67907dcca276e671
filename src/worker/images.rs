//! Puts a task's pictures into its request, and checks that the engine worked on them.

use super::Task;
use crate::protocol::{Generated, RunRequest};
use crate::support::units;
use anyhow::{Context, Result, ensure};

/// The limit on a prompt's pictures in Base64. With the rest of the request, they must fit in one
/// line of the protocol.
const MAX_ENCODED_BYTES: usize = 48_000_000;
/// An engine that drops a picture may still leave a mark of a few tokens in its place.
const MOST_MARK_TOKENS: usize = 8;
/// A picture of this many pixels takes more than `MOST_MARK_TOKENS` tokens, even in the models
/// whose token count grows with the picture's size.
const SURELY_LARGER_PIXELS: usize = 128 * 128;

/// Replaces each picture's hash in `request` with its data. `are_altered` changes each picture
/// slightly, for an engine that may cache pictures.
pub fn attach(task: &Task, request: &mut RunRequest, are_altered: bool) -> Result<()> {
    let mut bytes = 0;
    for part in request.image_lists().flatten() {
        let image = task.images.iter().find(|image| image.sha256 == part.url);
        part.url = image.context("a picture of the prompt is missing")?.data_url(are_altered)?;
        bytes += part.url.len();
        ensure!(
            bytes <= MAX_ENCODED_BYTES,
            "the pictures of one prompt are over the limit of {} in Base64; scale them down, as an app would",
            units::bytes(MAX_ENCODED_BYTES as u64)
        );
    }
    Ok(())
}

/// The number of tokens that the pictures added to a prompt of `text_tokens` tokens. Fails if the
/// engine ignored the pictures, or took them from a cache.
pub fn tokens(task: &Task, text_tokens: usize, generated: &Generated) -> Result<usize> {
    let added = generated.prompt_tokens.unwrap_or(0).saturating_sub(text_tokens);
    let large = task
        .images
        .iter()
        .filter(|image| image.source.width * image.source.height >= SURELY_LARGER_PIXELS);
    ensure!(
        added > MOST_MARK_TOKENS * large.count(),
        "the engine seems to ignore the picture, which added {} to its count of the prompt; give it a vision model with its projector",
        units::count(added, "token")
    );
    ensure!(
        generated.cached_tokens.unwrap_or(0) <= text_tokens,
        "the engine took the picture from a cache; turn its prompt cache off"
    );
    Ok(added)
}
