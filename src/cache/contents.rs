//! Which files in a folder of the cache `bench` put there.

use anyhow::Result;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

/// In each folder that `bench` made, the list of what it put there.
const CONTENTS_FILE: &str = ".bench-contents";

/// Every file and link in a folder and those below it, by its path from there. No link is followed.
pub fn contents_of(folder: &Path) -> Vec<PathBuf> {
    let below = |entry: fs::DirEntry| {
        let name = PathBuf::from(entry.file_name());
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => contents_of(&entry.path()).iter().map(|path| name.join(path)).collect(),
            false => vec![name],
        }
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(below).collect()
}

/// Notes what a folder that `bench` has just made holds, to tell it later from what others add.
pub fn note_contents(folder: &Path) -> Result<()> {
    let paths = contents_of(folder).into_iter().chain([CONTENTS_FILE.into()]);
    let lines: String = paths.map(|path| format!("{}\n", path.display())).collect();
    Ok(fs::write(folder.join(CONTENTS_FILE), lines)?)
}

pub fn noted_contents(folder: &Path) -> Option<HashSet<PathBuf>> {
    Some(fs::read_to_string(folder.join(CONTENTS_FILE)).ok()?.lines().map(PathBuf::from).collect())
}
