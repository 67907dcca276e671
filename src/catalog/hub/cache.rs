//! A file on the hub, and its place in the cache that other programs share.

use super::repo::{Repo, is_plain};
use crate::gguf::shards;
use crate::support::{files, hash};
use anyhow::{Result, ensure};
use itertools::Itertools;
use sha1::{Digest, Sha1};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

pub const WITHOUT_DOWNLOAD: &str = "--synthetic times a catalog model's shapes with no download";

#[derive(Clone)]
pub struct HubFile {
    pub repo: Repo,
    pub file: String,
    /// The catalog's figure, for announcements only.
    pub bytes: Option<u64>,
}

pub struct Download {
    pub path: PathBuf,
    pub sha256: String,
    /// The commit that it is from.
    pub commit: String,
}

/// The folder of each commit that is cached, the newest first.
fn snapshot_folders(repo: &Repo) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(repo.folder()?.join("snapshots")).into_iter().flatten().flatten();
    let modified = |folder: &PathBuf| folder.metadata().and_then(|status| status.modified()).ok();
    Ok(entries.map(|entry| entry.path()).sorted_by_cached_key(modified).rev().collect())
}

/// The names of a repository's files that are here, in any revision.
pub fn cached_files(repo: &Repo) -> Result<Vec<String>> {
    let names = |root: PathBuf| {
        files::under(&root).into_iter().filter_map(move |path| {
            Some(path.strip_prefix(&root).ok()?.iter().map(|part| part.display()).join("/"))
        })
    };
    Ok(snapshot_folders(repo)?.into_iter().flat_map(names).sorted().dedup().collect())
}

/// The paths of the cached files of `owner/repo[@REVISION]`, in any revision.
pub fn cached_paths(repo: &str) -> Vec<PathBuf> {
    let folders = Repo::parse(repo).and_then(|repo| snapshot_folders(&repo)).unwrap_or_default();
    folders.iter().flat_map(|folder| files::under(folder)).collect()
}

/// The GGUF files among `names`. A split model counts once, by its first shard.
pub fn only_gguf(mut names: Vec<String>) -> Vec<String> {
    names.retain(|name| {
        name.to_lowercase().ends_with(".gguf")
            && shards::siblings(name).is_none_or(|shards| shards[0] == *name)
    });
    names
}

/// Whether a file has the hub's hash, which is SHA-256 for large files and git's SHA-1 for the
/// rest. `None` if it is neither.
pub fn matches_hub_hash(path: &Path, sha256: &str, hub_hash: &str) -> Result<Option<bool>> {
    let hub_hash = hub_hash.to_lowercase();
    Ok(match hub_hash.len() {
        _ if !hub_hash.bytes().all(|digit| digit.is_ascii_hexdigit()) => None,
        64 => Some(hub_hash == sha256),
        40 => {
            let header = format!("blob {}\0", path.metadata()?.len());
            Some(hub_hash == hash::digest_file(Sha1::new_with_prefix(header), path)?)
        }
        _ => None,
    })
}

impl HubFile {
    /// `repo` is `owner/repo`, or `owner/repo@REVISION`.
    pub fn new(repo: &str, file: &str, bytes: Option<u64>) -> Result<Self> {
        ensure!(
            is_plain(file),
            "\"{repo}/{file}\" does not name a file on Hugging Face; write hf:owner/repo/file.gguf"
        );
        Ok(Self { repo: Repo::parse(repo)?, file: file.to_owned(), bytes })
    }

    /// This file, or all shards of the split model that it belongs to.
    pub fn shards(&self) -> Vec<Self> {
        let shard = |file| Self { file, bytes: None, repo: self.repo.clone() };
        shards::siblings(&self.file)
            .map_or(vec![self.clone()], |names| names.into_iter().map(shard).collect())
    }

    /// Its address at the commit that was fetched, as `--model` takes it.
    pub fn origin(&self, commit: &str) -> String {
        format!("hf:{}/{}@{commit}", self.repo.name, self.file)
    }

    fn snapshot_in(&self, folder: PathBuf) -> Option<Snapshot> {
        let path = folder.join(&self.file);
        path.is_file().then(|| Snapshot { commit: files::name_of(&folder), path })
    }

    /// The copy at the commit that its revision stood for when the hub was last asked.
    pub fn snapshot(&self) -> Result<Option<Snapshot>> {
        let folder = match self.repo.commit() {
            Some(commit) => Some(self.repo.folder()?.join("snapshots").join(commit)),
            // The empty name gives the commit's folder itself.
            None => self.repo.in_cache()?.get(""),
        };
        Ok(folder.and_then(|folder| self.snapshot_in(folder)))
    }

    /// Like [`Self::snapshot`], but if no revision was asked for, a copy at any commit will do.
    pub fn nearest_snapshot(&self) -> Result<Option<Snapshot>> {
        let snapshot = self.snapshot()?;
        if snapshot.is_some() || self.repo.revision.is_some() {
            return Ok(snapshot);
        }
        Ok(snapshot_folders(&self.repo)?.into_iter().find_map(|folder| self.snapshot_in(folder)))
    }

    pub fn cached(&self) -> Result<Option<PathBuf>> {
        Ok(self.nearest_snapshot()?.map(|snapshot| snapshot.path))
    }

    /// Hashes a cached file, and fails if it is damaged. Other programs fill this cache too, so the
    /// file is not removed.
    pub fn checked(&self, snapshot: Snapshot) -> Result<Download> {
        let sha256 = hash::sha256_file(&snapshot.path)?;
        // A blob is named by the hub's hash. Only the first link counts: the blob may itself link
        // into a store for the whole cache, whose names are another kind of hash.
        let blob = fs::read_link(&snapshot.path).unwrap_or_default();
        ensure!(
            matches_hub_hash(&snapshot.path, &sha256, &files::name_of(&blob))? != Some(false),
            "the cached {self} does not match the hub's hash (checksum), and was left as it is; to download it again, delete {}",
            snapshot.path.canonicalize()?.display()
        );
        Ok(Download { path: snapshot.path, sha256, commit: snapshot.commit })
    }
}

/// A file of one commit in the cache. It is usually a link to a blob.
pub struct Snapshot {
    pub commit: String,
    pub path: PathBuf,
}

impl fmt::Display for HubFile {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}{}", self.repo.name, self.file, self.repo.suffix())
    }
}
