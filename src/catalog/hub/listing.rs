//! Asks the hub which files a repository has.

use super::HubFile;
use crate::support::env::variable;
use anyhow::{Result, ensure};

pub fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
}

/// The names of a repository's files, from the hub.
pub fn list(repo: &str) -> Result<Vec<String>> {
    HubFile::new(repo, "any", None)?;
    ensure!(
        !is_offline(),
        "{repo} is not cached, and HF_HUB_OFFLINE is set; unset it, or run `bench pull` while online"
    );
    #[cfg(feature = "download")]
    return super::transfer::list(repo);
    #[cfg(not(feature = "download"))]
    anyhow::bail!(
        "this build cannot download from {repo}; give a file's path, or build with the feature `download`"
    )
}
