//! The user's token for the hub, from where Python's client looks.

use super::environment::{home, is_true, path_in};
use crate::support::env::variable;
use anyhow::{Result, ensure};

#[derive(Clone)]
pub struct Token {
    pub secret: String,
    /// The variable or file that held it, for messages.
    pub place: String,
}

pub fn find() -> Result<Option<Token>> {
    if is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        return Ok(None);
    }
    let token = |secret: String, place: String| {
        Some(Token { secret: secret.trim().to_owned(), place })
            .filter(|token| !token.secret.is_empty())
    };
    let in_variable = |name: &str| token(variable(name)?, name.to_owned());
    let saved = || {
        let path = path_in("HF_TOKEN_PATH").or_else(|| Some(home().ok()?.join("token")))?;
        token(std::fs::read_to_string(&path).ok()?, path.display().to_string())
    };
    let found = in_variable("HF_TOKEN").or_else(|| in_variable("HUGGING_FACE_HUB_TOKEN"));
    let Some(token) = found.or_else(saved) else { return Ok(None) };
    // The HTTP client would repeat a malformed header, token included, in its error.
    ensure!(
        token.secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "the Hugging Face token holds spaces or other odd characters; check {}",
        token.place
    );
    Ok(Some(token))
}
