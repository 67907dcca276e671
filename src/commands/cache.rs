//! What `bench` has made in its cache, and removing it.
//!
//! `BENCH_CACHE` may name any folder, and people put their own files in this one. So a thing counts
//! as ours only by its place, a name that ends in a hash, and the lock file that making it left.
//! A folder must also account for each file in it.

use crate::cache;
use crate::gguf::shards;
use crate::support::lists::unique;
use crate::support::{files, hash, system};
use anyhow::{Context, Result, bail};
use serde::Serialize;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

pub use crate::cache::folder;

const SHORTEST_HASH: usize = 12;

pub const KINDS: [&str; 10] = [
    "synthetic",
    "converted",
    "published",
    "environment",
    "binary",
    "sent",
    "compiled",
    "tuning",
    "script",
    "listing",
];

#[derive(Serialize)]
pub struct Item {
    /// One of [`KINDS`].
    pub kind: &'static str,
    pub name: String,
    /// What removing it would free.
    pub bytes: u64,
    pub path: PathBuf,
}

/// By kind, and then by name.
pub fn list() -> Result<Vec<Item>> {
    let root = folder()?;
    let names_in = |place: &str| {
        let folder = root.join(place);
        let entries = fs::read_dir(&folder).ok().filter(|_| !folder.is_symlink());
        entries.into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let mut items = Vec::new();
    let mut add = |kind, path: PathBuf| {
        if !path.is_symlink() && parts(&path).next().is_some() {
            let bytes = parts(&path).map(|part| own_bytes(&part)).sum();
            items.push(Item { kind, name: files::name_of(&path), bytes, path });
        }
    };
    for (place, kind) in [
        ("models", None),
        ("environments", Some("environment")),
        ("binaries", Some("binary")),
        ("metal-emulator", Some("compiled")),
        ("llama.cpp-engines", Some("compiled")),
        ("llama.cpp-builds", Some("binary")),
        ("tunings", Some("tuning")),
        ("scripts", Some("script")),
        ("listings", Some("listing")),
    ] {
        for path in names_in(place).filter_map(|lock| locked_by(&lock)) {
            add(kind.unwrap_or_else(|| kind_of_model(&files::name_of(&path))), path);
        }
    }
    let is_sent = |path: &PathBuf| path.is_dir() && hash_length(&files::name_of(path)) == 64;
    names_in("sent").filter(is_sent).for_each(|path| add("sent", path));
    // LiteRT-LM names these itself, after the bundle that they are for.
    let is_compiled = |path: &PathBuf| {
        let name = files::name_of(path).to_lowercase();
        let is_for_gpu = name.contains("mldrift_") && name.ends_with(".bin");
        let is_cache = is_for_gpu || name.ends_with(".xnnpack_cache");
        path.is_file() && name.contains(".litertlm") && is_cache
    };
    names_in("litert").filter(is_compiled).for_each(|path| add("compiled", path));
    items.sort_by_key(|item| (KINDS.iter().position(|kind| *kind == item.kind), item.name.clone()));
    Ok(items)
}

/// The count of hexadecimal digits after the last dash, or 0 if anything else is there.
fn hash_length(name: &str) -> usize {
    let last = name.rsplit('-').next().unwrap_or(name);
    if last.bytes().all(|digit| digit.is_ascii_hexdigit()) { last.len() } else { 0 }
}

/// What was made under this lock, if it is one of ours.
fn locked_by(lock: &Path) -> Option<PathBuf> {
    let name = lock.file_name()?.to_str()?.strip_suffix(".lock")?;
    let stem = [".gguf", ".json", ".so"].iter().find_map(|end| name.strip_suffix(end));
    let status = lock.symlink_metadata().ok()?;
    (status.is_file() && status.len() == 0 && hash_length(stem.unwrap_or(name)) >= SHORTEST_HASH)
        .then(|| lock.with_file_name(name))
}

fn kind_of_model(name: &str) -> &'static str {
    let word = name.rsplit('-').nth(1);
    ["synthetic", "published"].into_iter().find(|kind| word == Some(kind)).unwrap_or("converted")
}

/// The thing itself, and what an interrupted try at it left.
fn parts(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let both = [path.to_owned(), path.with_added_extension("partial")];
    both.into_iter().filter(|part| part.exists() && !part.is_symlink())
}

/// The bytes that removing `path` would free. A file with another hard link, as into the hub's
/// cache, frees none.
fn own_bytes(path: &Path) -> u64 {
    let of_file = |path: PathBuf| {
        let status = path.symlink_metadata().ok();
        status
            .filter(|status| status.is_file() && system::link_count(status) == 1)
            .map_or(0, |own| own.len())
    };
    let inside = cache::contents_of(path).into_iter().map(|name| path.join(name));
    inside.chain([path.to_owned()]).map(of_file).sum()
}

/// The file itself, or all shards of the split model that it is one of.
fn files_of_model(path: &Path) -> Vec<PathBuf> {
    let shards = shards::siblings(&path.to_string_lossy());
    shards.map_or(vec![path.to_owned()], |names| names.into_iter().map(PathBuf::from).collect())
}

/// A sent model's folder is named by the model's hash, which shows its files to be ours with no list.
fn has_hash_of_folder(folder: &Path, model: &[PathBuf]) -> bool {
    let hash_of = |name: &PathBuf| {
        let path = folder.join(name);
        let is_plain_file = path.symlink_metadata().ok()?.is_file();
        is_plain_file.then(|| hash::sha256_file(&path).ok())?
    };
    let hashes: Option<Vec<_>> = model.iter().map(hash_of).collect();
    hashes.is_some_and(|hashes| hash::sha256_of_all(&hashes) == files::name_of(folder))
}

impl Item {
    /// A kind matches only itself, and any other word a part of the name.
    pub fn matches(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        match KINDS.contains(&word.as_str()) {
            true => self.kind == word,
            false => self.name.to_lowercase().contains(&word),
        }
    }

    /// The files in one of its folders that cannot be shown to be `bench`'s own.
    fn unproven_files(&self, folder: &Path) -> Vec<PathBuf> {
        let mut unproven = cache::unproven_files(folder);
        if self.kind == "sent" {
            let models = unique(unproven.iter().map(|path| files_of_model(path)));
            for model in models.iter().filter(|model| has_hash_of_folder(folder, model)) {
                unproven.retain(|path| !model.contains(path));
            }
        }
        unproven
    }

    /// Removes the item. A folder goes whole or not at all, since a part of one would be taken for the whole.
    pub fn remove(&self) -> Result<()> {
        let path = self.path.display();
        let lock_path = self.path.with_added_extension("lock");
        let lock = File::open(&lock_path).ok().filter(|_| locked_by(&lock_path).is_some());
        if lock.as_ref().is_some_and(|lock| lock.try_lock().is_err()) {
            bail!("{path} was left, because another bench is making it; try again when that ends");
        }
        for folder in parts(&self.path).filter(|part| part.is_dir()) {
            cache::check_all_is_ours(&folder, &self.unproven_files(&folder))?;
        }
        for part in parts(&self.path).chain(lock.is_some().then_some(lock_path)) {
            if part.is_dir() { fs::remove_dir_all(&part) } else { fs::remove_file(&part) }
                .with_context(|| {
                    format!("cannot remove {}; check its permissions", part.display())
                })?;
        }
        Ok(())
    }
}
