//! Keeps the `bench` that made a result, so that a gate can run it again.

use crate::support::{files, hash};
use crate::{cache, results};
use anyhow::{Context, Result, anyhow, ensure};
use std::fs;
use std::path::{Path, PathBuf};

const NAME: &str = if cfg!(windows) { "bench.exe" } else { "bench" };

fn path_for(sha256: &str) -> Result<PathBuf> {
    ensure!(
        sha256.bytes().all(|digit| digit.is_ascii_hexdigit()),
        "its binary_sha256 is not a hash"
    );
    Ok(cache::folder()?.join("binaries").join(sha256).join(NAME))
}

/// Copies `program` into the cache, under its hash.
pub fn keep(program: &Path) -> Result<()> {
    let path = path_for(&hash::sha256_file(program)?)?;
    cache::make_folder_once(files::folder_of(&path), |folder| {
        Ok(fs::copy(program, folder.join(NAME)).map(drop)?)
    })
}

/// The kept binary that made the results in this file.
pub fn find(result_file: &Path) -> Result<PathBuf> {
    let found = || {
        let sha256 =
            results::read(result_file)?.tool.binary_sha256.context("it names no binary")?;
        let path = path_for(&sha256)?;
        ensure!(
            hash::sha256_file(&path).is_ok_and(|kept| kept == sha256),
            "its binary is not in the cache"
        );
        Ok(path)
    };
    found().map_err(|cause: anyhow::Error| {
        anyhow!(
            "cannot run the baseline of {} ({cause:#}); make it with `bench run --keep-binary`, or judge stored results with `bench compare BASE.json NEW.json`",
            result_file.display()
        )
    })
}
