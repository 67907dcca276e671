//! What follows `hf:` in `--model`.

use super::cache::HubFile;
use super::repo::Repo;
use super::{listing, search};
use crate::support::monitor::Monitor;
use anyhow::{Result, ensure};
use itertools::Itertools;
use std::path::PathBuf;

/// What follows `hf:`, if `typed` starts so.
pub fn address(typed: &str) -> Option<&str> {
    let (scheme, address) = typed.split_once(':')?;
    scheme.eq_ignore_ascii_case("hf").then_some(address)
}

/// Splits an address from its `@REVISION`, which may be empty. A file's name may hold an `@` too.
fn without_revision(address: &str) -> (&str, &str) {
    let ends_in_a_file =
        [".gguf", ".litertlm", ".pte"].iter().any(|end| address.to_lowercase().ends_with(end));
    address.split_at(address.rfind('@').filter(|_| !ends_in_a_file).unwrap_or(address.len()))
}

/// Splits `owner/repo[/path][@REVISION]` into `owner/repo[@REVISION]` and the path.
pub fn split_address(address: &str) -> (String, String) {
    let (address, revision) = without_revision(address);
    let mut parts = address.trim_end_matches('/').splitn(3, '/');
    let repo = parts.by_ref().take(2).join("/");
    (repo + revision, parts.collect())
}

#[derive(Clone)]
pub enum HubAddress {
    File(HubFile),
    /// `owner/repo:Q4_K_M`, which only the repository's list of files can settle.
    Tag {
        repo: Repo,
        tag: String,
    },
    /// The projector among a repository's files.
    Projector(Repo),
}

impl HubAddress {
    /// Reads `owner/repo/file` or `owner/repo:TYPE`, then any `@REVISION`. It asks the hub nothing.
    pub fn parse(address: &str) -> Result<Self> {
        let (unpinned, revision) = without_revision(address);
        if let Some((repo, tag)) = unpinned.split_once(':') {
            let repo = Repo::parse(&format!("{repo}{revision}"))?;
            return Ok(Self::Tag { repo, tag: tag.to_owned() });
        }
        let (repo, file) = split_address(address);
        ensure!(
            !file.is_empty(),
            "hf:{address} names no file; write hf:owner/repo/file.gguf or hf:owner/repo:Q4_K_M, then any @REVISION"
        );
        HubFile::new(&repo, &file, None).map(Self::File)
    }

    /// The projector that lies beside this model.
    pub fn projector(&self) -> Self {
        match self {
            Self::File(HubFile { repo, .. }) | Self::Tag { repo, .. } | Self::Projector(repo) => {
                Self::Projector(repo.clone())
            }
        }
    }

    /// Where the file is, as far as that is known without the hub.
    pub fn cached(&self) -> Result<Option<PathBuf>> {
        match self {
            Self::File(file) => file.cached(),
            Self::Tag { repo, tag } => {
                search::as_last_listed(repo, tag).map_or(Ok(None), |file| file.cached())
            }
            Self::Projector(repo) => {
                let listed =
                    listing::remembered(repo).and_then(|files| search::projector(repo, files).ok());
                listed.map_or(Ok(None), |file| file.cached())
            }
        }
    }

    pub fn resolve(&self, monitor: &Monitor) -> Result<HubFile> {
        match self {
            Self::File(file) => Ok(file.clone()),
            Self::Tag { repo, tag } => search::by_tag(repo, tag, monitor),
            Self::Projector(repo) => search::projector(repo, listing::files_of(repo, monitor)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_comes_last_and_may_hold_slashes() {
        for (address, repo, path) in [
            ("o/r", "o/r", ""),
            ("o/r@refs/pr/1", "o/r@refs/pr/1", ""),
            ("o/r/cpu/int4/@v1.0", "o/r@v1.0", "cpu/int4"),
            ("o/r/m@2.gguf", "o/r", "m@2.gguf"),
            ("o/r/m@2.gguf@main", "o/r@main", "m@2.gguf"),
        ] {
            assert_eq!(split_address(address), (repo.to_owned(), path.to_owned()));
        }
    }

    #[test]
    fn no_part_of_an_address_can_leave_the_cache() {
        for address in ["o/r/m.gguf@", "o/r/m.gguf@../x", "o/r:Q4_0@a b", "o/../m.gguf", "o/r/../m"]
        {
            assert!(HubAddress::parse(address).is_err(), "{address}");
        }
    }
}
