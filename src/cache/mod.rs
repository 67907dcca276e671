//! The folder for what `bench` makes itself: models, and Python environments.

mod contents;

pub use contents::{check_all_is_ours, contents_of, note_contents, note_file, unproven_files};

use crate::support::{env, files, system};
use anyhow::{Context, Result};
use std::fs;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

/// What `adb shell` may write to. It has no home folder.
pub const ANDROID_SCRATCH: &str = "/data/local/tmp";

pub fn folder() -> Result<PathBuf> {
    let default = || {
        Some(
            env::variable("XDG_CACHE_HOME")
                .map(PathBuf::from)
                .or_else(|| Some(PathBuf::from(ANDROID_SCRATCH)).filter(|folder| folder.is_dir()))
                .or_else(dirs::cache_dir)?
                .join("ondevice-bench"),
        )
    };
    let folder = env::variable("BENCH_CACHE").map(PathBuf::from).or_else(default);
    Ok(std::path::absolute(
        folder.context("there is no home folder for a cache; set BENCH_CACHE")?,
    )?)
}

/// Locks `path`, waiting for any other `bench` that is making it. The lock ends when the file is
/// dropped or the process dies.
/// The lock's file stays, and is how `bench cache` knows that `bench` made `path`.
pub fn lock(path: &Path) -> Result<File> {
    let lock_path = path.with_added_extension("lock");
    loop {
        fs::create_dir_all(files::folder_of(path))?;
        let lock = File::create(&lock_path)?;
        lock.lock()?;
        // Whoever held it may have been removing `path`, and this file with it.
        if system::link_count(&lock.metadata()?) > 0 {
            return Ok(lock);
        }
    }
}

/// Writes `path` unless it exists. It appears whole or not at all.
pub fn make_once(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let _lock = lock(path).with_context(|| cannot_make(path))?;
    if path.exists() {
        return Ok(());
    }
    let make = || {
        // One fixed name, so that the next try reclaims what a killed one left.
        let partial = tempfile::TempPath::try_from_path(path.with_added_extension("partial"))?;
        files::fill_and_sync(&File::create(&partial)?, fill)?;
        Ok(partial.persist(path).map_err(|failure| failure.error)?)
    };
    // An error that has words of its own is about the contents, which another folder would not mend.
    make().map_err(|error: anyhow::Error| {
        let is_of_disk = error.chain().next().is_some_and(|cause| cause.is::<std::io::Error>());
        if is_of_disk { error.context(cannot_make(path)) } else { error }
    })
}

fn cannot_make(path: &Path) -> String {
    format!("cannot make {} (BENCH_CACHE chooses another folder)", path.display())
}

/// Like [`make_once`], for a folder. `fill` is given an empty one.
pub fn make_folder_once(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let _lock = lock(path).with_context(|| cannot_make(path))?;
    if path.exists() {
        return Ok(());
    }
    let partial = path.with_added_extension("partial");
    fs::remove_dir_all(&partial).ok();
    fs::create_dir(&partial)?;
    let made = fill(&partial)
        .and_then(|()| note_contents(&partial))
        .and_then(|()| Ok(fs::rename(&partial, path)?));
    made.inspect_err(|_| drop(fs::remove_dir_all(&partial)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Error, ErrorKind};

    #[test]
    fn another_folder_is_advised_only_when_writing_fails() {
        let folder = tempfile::tempdir().unwrap();
        let advises = |error: anyhow::Error| {
            let failure = make_once(&folder.path().join("m"), |_| Err(error)).unwrap_err();
            format!("{failure:#}").contains("BENCH_CACHE")
        };
        assert!(advises(Error::from(ErrorKind::StorageFull).into()));
        assert!(!advises(anyhow::anyhow!("a weight is not finite")));
        let unread = anyhow::Error::from(Error::from(ErrorKind::UnexpectedEof));
        assert!(!advises(unread.context("cannot read the weights")));
    }
}
