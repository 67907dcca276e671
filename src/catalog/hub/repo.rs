//! A repository on the hub, at a revision.

use super::environment::cache_folder;
use anyhow::{Result, ensure};
use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq)]
pub struct Repo {
    /// `owner/repo`
    pub name: String,
    /// A commit, branch or git tag. Without one, a cached copy of `main` is good enough.
    pub revision: Option<String>,
}

/// Whether each part of `path` is safe both in a URL and as a name in the cache.
pub fn is_plain(path: &str) -> bool {
    path.split('/').all(|part| {
        !matches!(part, "" | "." | "..")
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+()@=".contains(c))
    })
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|digit| digit.is_ascii_hexdigit())
}

impl Repo {
    /// Reads `owner/repo[@REVISION]`.
    pub fn parse(typed: &str) -> Result<Self> {
        let (name, revision) =
            typed.split_once('@').map_or((typed, None), |(name, revision)| (name, Some(revision)));
        ensure!(
            name.split('/').count() == 2 && is_plain(name),
            "\"{name}\" does not name a repository on Hugging Face; write hf:owner/repo/file.gguf"
        );
        ensure!(
            revision.is_none_or(is_plain),
            "\"{}\" is not a revision; end the address with @COMMIT, @BRANCH or @TAG",
            revision.unwrap_or_default()
        );
        let normal = |text: &str| if is_commit(text) { text.to_lowercase() } else { text.into() };
        Ok(Self { name: name.to_owned(), revision: revision.map(normal) })
    }

    /// The revision, if it is a whole commit hash, whose files can never change.
    pub fn commit(&self) -> Option<&str> {
        self.revision.as_deref().filter(|revision| is_commit(revision))
    }

    pub fn revision_or_main(&self) -> &str {
        self.revision.as_deref().unwrap_or("main")
    }

    /// `@REVISION`, or nothing.
    pub fn suffix(&self) -> String {
        self.revision.as_ref().map_or(String::new(), |revision| format!("@{revision}"))
    }

    pub fn for_hf_hub(&self) -> hf_hub::Repo {
        let revision = self.revision_or_main().to_owned();
        hf_hub::Repo::with_revision(self.name.clone(), hf_hub::RepoType::Model, revision)
    }

    /// hf-hub's view of it in the cache, which reads and writes the commit that a branch stands for.
    pub fn in_cache(&self) -> Result<hf_hub::CacheRepo> {
        Ok(hf_hub::Cache::new(cache_folder()?).repo(self.for_hf_hub()))
    }

    /// Its folder in the cache, which all revisions share.
    pub fn folder(&self) -> Result<PathBuf> {
        Ok(cache_folder()?.join(self.for_hf_hub().folder_name()))
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", self.name, self.suffix())
    }
}
