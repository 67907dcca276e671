//! The variables for the cache, the token and offline use, as Python's client reads them.

use crate::support::env::variable;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;

/// `~` and `$NAME` are expanded, because a Dockerfile or a workflow leaves them in.
fn path_in(name: &str) -> Option<PathBuf> {
    let home = || dirs::home_dir()?.into_os_string().into_string().ok();
    let value = variable(name)?;
    let lookup = |name: &str| std::env::var(name).ok();
    Some(shellexpand::full_with_context_no_errors(&value, home, lookup).into_owned().into())
}

fn is_true(name: &str) -> bool {
    variable(name)
        .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
}

fn home() -> Result<PathBuf> {
    let caches = || path_in("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
    let home = path_in("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
    home.context("there is no home folder for downloads; set HF_HOME")
}

pub fn cache_folder() -> Result<PathBuf> {
    let folder = match path_in("HF_HUB_CACHE").or_else(|| path_in("HUGGINGFACE_HUB_CACHE")) {
        Some(folder) => folder,
        None => home()?.join("hub"),
    };
    Ok(std::path::absolute(folder)?)
}

/// Why the hub may not be asked, and how to change that.
pub struct Offline {
    pub cause: String,
    pub remedy: &'static str,
}

pub fn offline() -> Option<Offline> {
    if !cfg!(feature = "download") {
        let remedy = "give a file's path, or build with the feature `download`";
        return Some(Offline { cause: "this build cannot download".to_owned(), remedy });
    }
    let names = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"];
    let first_set = names.into_iter().find(|name| variable(name).is_some())?;
    let remedy = "unset it, or run `bench pull` while online";
    is_true(first_set).then(|| Offline { cause: format!("{first_set} is set"), remedy })
}

#[derive(Clone)]
pub struct Token {
    pub secret: String,
    /// The variable or file that held it, for messages.
    pub place: String,
}

pub fn token() -> Result<Option<Token>> {
    if is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return Ok(None);
    }
    let in_variables = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]
        .into_iter()
        .filter_map(|name| Some((variable(name)?, name.to_owned())));
    let in_file = path_in("HF_TOKEN_PATH")
        .or_else(|| Some(home().ok()?.join("token")))
        .into_iter()
        .filter_map(|path| {
            Some((std::fs::read_to_string(&path).ok()?, path.display().to_string()))
        });
    let mut tokens = in_variables
        .chain(in_file)
        .map(|(secret, place)| Token { secret: secret.trim().to_owned(), place });
    let Some(token) = tokens.find(|token| !token.secret.is_empty()) else { return Ok(None) };
    // The HTTP client would repeat a malformed header, token included, in its error.
    ensure!(
        token.secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "the Hugging Face token holds spaces or other odd characters; check {}",
        token.place
    );
    Ok(Some(token))
}
