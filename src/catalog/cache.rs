//! The folder for what `bench` makes itself: converted and synthetic models.

use super::family::Layout;
use crate::support::{files, hash};
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn folder() -> Result<PathBuf> {
    let default = || {
        Some(
            variable("XDG_CACHE_HOME")
                .map(PathBuf::from)
                .or_else(dirs::cache_dir)?
                .join("ondevice-bench"),
        )
    };
    let folder = variable("BENCH_CACHE").map(PathBuf::from).or_else(default);
    Ok(std::path::absolute(
        folder.context("there is no home folder for a cache; set BENCH_CACHE")?,
    )?)
}

/// The name holds a hash of all that decides the contents, so a changed entry makes a new file.
pub fn model_path(name: &str, maker: &str, layout: &Layout) -> Result<PathBuf> {
    let tensors: Vec<_> =
        layout.tensors.iter().map(|tensor| (&tensor.name, &tensor.dims, tensor.kind.id)).collect();
    let key = hash::sha256(format!("{maker} {:?} {tensors:?}", layout.metadata.0).as_bytes());
    Ok(folder()?.join("models").join(format!("{name}-{}.gguf", &key[..12])))
}

/// Waits for any other `bench` that is making `path`. Dropping the file, or dying, lets go.
pub fn lock(path: &Path) -> Result<File> {
    fs::create_dir_all(files::folder_of(path))?;
    let lock = File::create(path.with_added_extension("lock"))?;
    lock.lock()?;
    Ok(lock)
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
