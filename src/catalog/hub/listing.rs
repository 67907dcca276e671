//! Which files a repository has. The hub's answer is kept, for when it cannot be asked.

use super::client::Client;
use super::environment::{Offline, offline};
use super::remote;
use super::repo::Repo;
use crate::cache;
use crate::support::monitor::Monitor;
use crate::support::{files, hash};
use anyhow::{Context, Result, bail};
use std::path::PathBuf;

/// The names of the files in `owner/repo[@REVISION]`.
pub fn list(repo: &str, monitor: &Monitor) -> Result<Vec<String>> {
    files_of(&Repo::parse(repo)?, monitor)
}

pub fn files_of(repo: &Repo, monitor: &Monitor) -> Result<Vec<String>> {
    let known = remembered(repo);
    if let Some(Offline { cause, remedy }) = offline() {
        return known.with_context(|| {
            format!("the list of files in {repo} is not cached, and {cause}; {remedy}")
        });
    }
    if let Some(names) = known.as_ref().filter(|_| repo.commit().is_some()) {
        return Ok(names.clone());
    }
    let client = Client::new(monitor)?;
    let client = if known.is_some() { client.with_one_short_try() } else { client };
    match (remote::list(&client, repo), known) {
        (Ok(names), _) => {
            // A cache that cannot be written costs only the use offline.
            remember(repo, &names).ok();
            Ok(names)
        }
        (Err(fault), Some(known)) => {
            monitor.warn(format!("using the last known list of files in {repo}: {fault}"));
            Ok(known)
        }
        (Err(fault), None) => {
            bail!("cannot list {repo}: {}", remote::advice(&client, repo, &fault))
        }
    }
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
