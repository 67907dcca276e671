//! Which files a repository has. The hub's answer is kept, for when it cannot be asked.

use super::environment::offline_variable;
use super::repo::Repo;
#[cfg(feature = "download")]
use super::{client::Client, remote};
use crate::cache;
use crate::support::monitor::Monitor;
use crate::support::{files, hash};
use anyhow::{Context, Result};
use std::path::PathBuf;

/// The names of the files in `owner/repo[@REVISION]`.
pub fn list(repo: &str, monitor: &Monitor) -> Result<Vec<String>> {
    files_of(&Repo::parse(repo)?, monitor)
}

pub fn files_of(repo: &Repo, monitor: &Monitor) -> Result<Vec<String>> {
    let known = remembered(repo);
    if let Some(variable) = offline_variable() {
        return known.with_context(|| {
            format!(
                "the list of files in {repo} is not cached, and {variable} is set; unset it, or run `bench pull` while online"
            )
        });
    }
    if let Some(names) = known.as_ref().filter(|_| repo.commit().is_some()) {
        return Ok(names.clone());
    }
    let names = ask(repo, known.clone(), monitor)?;
    if known.as_ref() != Some(&names) {
        // A cache that cannot be written costs only the use offline.
        remember(repo, &names).ok();
    }
    Ok(names)
}

/// `known` serves if the hub does not answer at once.
#[cfg(feature = "download")]
fn ask(repo: &Repo, known: Option<Vec<String>>, monitor: &Monitor) -> Result<Vec<String>> {
    let client = Client::new(monitor)?;
    let Some(known) = known else {
        return remote::list(&client, repo).map_err(|fault| {
            anyhow::anyhow!("cannot list {repo}: {}", remote::advice(&client, repo, &fault))
        });
    };
    Ok(remote::list(&client.in_a_hurry(), repo).unwrap_or_else(|fault| {
        monitor.warn(format!("using the last known list of files in {repo}: {fault}"));
        known
    }))
}

#[cfg(not(feature = "download"))]
fn ask(repo: &Repo, known: Option<Vec<String>>, _: &Monitor) -> Result<Vec<String>> {
    known.with_context(|| {
        format!(
            "this build cannot download from {repo}; give a file's path, or build with the feature `download`"
        )
    })
}

fn path_for(repo: &Repo) -> Result<PathBuf> {
    let key = hash::sha256(repo.to_string().as_bytes());
    let name = format!("{}-{}.json", repo.name.replace('/', "--"), &key[..12]);
    Ok(cache::folder()?.join("listings").join(name))
}

pub fn remembered(repo: &Repo) -> Option<Vec<String>> {
    serde_json::from_slice(&std::fs::read(path_for(repo).ok()?).ok()?).ok()
}

fn remember(repo: &Repo, names: &[String]) -> Result<()> {
    let path = path_for(repo)?;
    let _lock = cache::lock(&path)?;
    files::write_atomically(&path, |out| Ok(serde_json::to_writer(out, names)?))
}
