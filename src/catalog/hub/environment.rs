//! The variables that place the cache and keep the hub out of reach, as Python's client reads them.

use crate::support::env::variable;
use anyhow::{Context, Result};
use std::path::PathBuf;

/// `~` and `$NAME` are expanded, because a Dockerfile or a workflow leaves them in.
pub fn path_in(name: &str) -> Option<PathBuf> {
    let home = || dirs::home_dir()?.into_os_string().into_string().ok();
    let value = variable(name)?;
    let lookup = |name: &str| std::env::var(name).ok();
    Some(shellexpand::full_with_context_no_errors(&value, home, lookup).into_owned().into())
}

pub fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
}

pub fn home() -> Result<PathBuf> {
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

/// The variable that forbids asking the hub, if one does. The first that is set decides.
pub fn offline_variable() -> Option<&'static str> {
    ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        .into_iter()
        .find(|name| variable(name).is_some())
        .filter(|name| is_true(variable(name)))
}
