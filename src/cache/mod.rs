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

/// Waits for any other `bench` that is making `path`. Dropping the file, or dying, lets go.
/// The lock's file stays, and is how `bench cache` knows `path` for our own.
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
    let make = || {
        let _lock = lock(path)?;
        if !path.exists() {
            // One fixed name, so that the next try reclaims what a killed one left.
            let partial = tempfile::TempPath::try_from_path(path.with_added_extension("partial"))?;
            files::fill_and_sync(&File::create(&partial)?, fill)?;
            partial.persist(path)?;
        }
        anyhow::Ok(())
    };
    make().with_context(|| {
        format!("cannot make {} (BENCH_CACHE chooses another folder)", path.display())
    })
}

/// Like [`make_once`], for a folder. `fill` is given an empty one.
pub fn make_folder_once(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let _lock = lock(path).with_context(|| {
        format!("cannot make {} (BENCH_CACHE chooses another folder)", path.display())
    })?;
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
