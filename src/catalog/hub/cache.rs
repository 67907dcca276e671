//! A file on the hub, and its place in the cache that other programs share.

use crate::gguf::shards;
use crate::support::env::variable;
use crate::support::{files, hash};
use anyhow::{Context, Result, ensure};
use sha1::{Digest, Sha1};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

pub const WITHOUT_DOWNLOAD: &str = "--synthetic times a catalog model's shapes with no download";

#[derive(Clone)]
pub struct HubFile {
    pub repo: String,
    pub file: String,
    /// The catalog's figure, for announcements only.
    pub bytes: Option<u64>,
}

pub struct Download {
    pub path: PathBuf,
    pub sha256: String,
    pub revision: Option<String>,
}

pub fn home() -> Result<PathBuf> {
    let caches = || {
        variable("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::home_dir()?.join(".cache")))
    };
    let home =
        variable("HF_HOME").map(PathBuf::from).or_else(|| Some(caches()?.join("huggingface")));
    home.context("there is no home folder for downloads; set HF_HOME")
}

pub fn cache_folder() -> Result<PathBuf> {
    let folder = variable("HF_HUB_CACHE")
        .map_or_else(|| home().map(|home| home.join("hub")), |folder| Ok(folder.into()))?;
    Ok(std::path::absolute(folder)?)
}

/// The names of those that are here, in any revision.
pub fn cached_files(repo_folder: &Path) -> Vec<String> {
    let revisions = fs::read_dir(repo_folder.join("snapshots")).into_iter().flatten().flatten();
    let names = |revision: fs::DirEntry| {
        let root = revision.path();
        files::under(&root)
            .into_iter()
            .filter_map(move |path| Some(path.strip_prefix(&root).ok()?.to_str()?.to_owned()))
    };
    revisions.flat_map(names).collect()
}

pub fn only_gguf(names: Vec<String>) -> Vec<String> {
    names.into_iter().filter(|name| name.to_lowercase().ends_with(".gguf")).collect()
}

impl HubFile {
    pub fn new(repo: &str, file: &str, bytes: Option<u64>) -> Result<Self> {
        // These become both a URL and a path in the cache.
        let plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+()@=".contains(c))
        };
        ensure!(
            repo.split('/').count() == 2 && repo.split('/').chain(file.split('/')).all(plain),
            "\"{repo}/{file}\" does not name a file on Hugging Face; write hf:owner/repo/file.gguf"
        );
        Ok(Self { repo: repo.to_owned(), file: file.to_owned(), bytes })
    }

    /// Itself, or all shards of the split model that it is one of.
    pub fn shards(&self) -> Vec<Self> {
        let shard = |file| Self { file, bytes: None, repo: self.repo.clone() };
        shards::siblings(&self.file)
            .map_or(vec![self.clone()], |names| names.into_iter().map(shard).collect())
    }

    pub fn origin(&self, revision: Option<&str>) -> String {
        format!("hf:{self}{}", revision.map_or(String::new(), |revision| format!("@{revision}")))
    }

    pub fn folder_name(&self) -> String {
        hf_hub::Repo::model(self.repo.clone()).folder_name()
    }

    pub fn repo_folder(&self) -> Result<PathBuf> {
        Ok(cache_folder()?.join(self.folder_name()))
    }

    /// In a repository's folder: the newest revision that was fetched, or else any that has the file.
    pub fn snapshot_in(&self, folder: &Path) -> Option<Snapshot> {
        let newest = fs::read_to_string(folder.join("refs/main"))
            .ok()
            .map(|commit| commit.trim().to_owned());
        let others = fs::read_dir(folder.join("snapshots"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| files::name_of(&entry.path()));
        let with_path = |revision: String| {
            let path = folder.join("snapshots").join(&revision).join(&self.file);
            path.is_file().then_some(Snapshot { revision, path })
        };
        newest.into_iter().chain(others).find_map(with_path)
    }

    pub fn cached(&self) -> Result<Option<PathBuf>> {
        Ok(self.snapshot_in(&self.repo_folder()?).map(|snapshot| snapshot.path))
    }
}

/// A file of one revision in a cache. It is usually a link to a blob.
pub struct Snapshot {
    pub revision: String,
    pub path: PathBuf,
}

impl Snapshot {
    /// The name of the blob, which is the hub's hash. Only the first link counts: the blob may
    /// itself link into a store for the whole cache, whose names are another kind of hash.
    pub fn blob_name(&self) -> Option<String> {
        fs::read_link(&self.path).ok().map(|blob| files::name_of(&blob))
    }

    /// The hub gives SHA-256 for large files, and git's SHA-1 for the rest. `None` if it gave neither.
    pub fn matches_hub_hash(&self, sha256: &str) -> Result<Option<bool>> {
        let name = self.blob_name().unwrap_or_default().to_lowercase();
        Ok(match name.len() {
            _ if !name.bytes().all(|digit| digit.is_ascii_hexdigit()) => None,
            64 => Some(name == sha256),
            40 => {
                let header = format!("blob {}\0", self.path.metadata()?.len());
                Some(name == hash::digest_file(Sha1::new_with_prefix(header), &self.path)?)
            }
            _ => None,
        })
    }

    pub fn into_download(self, sha256: String) -> Download {
        Download { path: self.path, sha256, revision: Some(self.revision) }
    }
}

impl fmt::Display for HubFile {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.repo, self.file)
    }
}
