//! Which files in a folder of the cache `bench` put there.

use crate::support::files;
use crate::support::lists::abridged;
use anyhow::{Result, bail};
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use walkdir::WalkDir;

/// In each folder that `bench` made, the list of what it put there.
const CONTENTS_FILE: &str = ".bench-contents";

/// Every file and link in a folder and those below it, by its path from there. No link is followed.
pub fn contents_of(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).min_depth(1).into_iter().flatten();
    entries
        .filter(|entry| !entry.file_type().is_dir())
        .filter_map(|entry| entry.path().strip_prefix(folder).map(Path::to_owned).ok())
        .collect()
}

/// Notes what a folder that `bench` has just made holds, to tell it later from what others add.
pub fn note_contents(folder: &Path) -> Result<()> {
    write_list(folder, contents_of(folder))
}

/// Adds one file to the list of a folder that `bench` fills over time.
pub fn note_file(folder: &Path, name: &Path) -> Result<()> {
    let mut paths = List::of(folder).map_or_else(HashSet::new, |list| {
        // Writing the list renews its time, which must not excuse a file that has changed.
        list.paths.iter().filter(|path| list.proves(folder, path)).cloned().collect()
    });
    paths.insert(name.to_owned());
    write_list(folder, paths)
}

fn write_list(folder: &Path, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let others = paths.into_iter().filter(|path| path != Path::new(CONTENTS_FILE));
    let paths = others.chain([CONTENTS_FILE.into()]);
    let lines: String = paths.map(|path| format!("{}\n", path.display())).collect();
    Ok(fs::write(folder.join(CONTENTS_FILE), lines)?)
}

/// A folder's [`CONTENTS_FILE`].
struct List {
    paths: HashSet<PathBuf>,
    written_at: SystemTime,
}

impl List {
    fn of(folder: &Path) -> Option<Self> {
        let file = folder.join(CONTENTS_FILE);
        let paths = fs::read_to_string(&file).ok()?.lines().map(PathBuf::from).collect();
        Some(Self { paths, written_at: modified_at(&file)? })
    }

    /// Whether the file at `path` in `folder` is still the one that `bench` put there.
    fn proves(&self, folder: &Path, path: &Path) -> bool {
        let has_extension = |wanted| path.extension().is_some_and(|own| own == wanted);
        // Python writes these whenever it imports a module.
        let is_bytecode = has_extension("pyc") && files::folder_of(path).ends_with("__pycache__");
        let is_unchanged =
            || modified_at(&folder.join(path)).is_some_and(|time| time <= self.written_at);
        // A partial file is listed before it is written.
        is_bytecode || (self.paths.contains(path) && (has_extension("partial") || is_unchanged()))
    }
}

fn modified_at(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().ok()?.modified().ok()
}

/// The files in a folder that its list does not show to be `bench`'s own, in order of path.
pub fn unproven_files(folder: &Path) -> Vec<PathBuf> {
    let list = List::of(folder);
    let mut paths = contents_of(folder);
    paths.retain(|path| !list.as_ref().is_some_and(|list| list.proves(folder, path)));
    paths.sort();
    paths
}

/// Fails, saying why `folder` must stay, unless `unproven` names none of its files.
pub fn check_all_is_ours(folder: &Path, unproven: &[PathBuf]) -> Result<()> {
    const MAX_NAMED: usize = 3;
    if unproven.is_empty() {
        return Ok(());
    }
    let names = abridged(unproven.iter().map(|path| path.display()), MAX_NAMED, ", ");
    let place = folder.display();
    if List::of(folder).is_some() {
        bail!(
            "{place} was left, because it holds files that were added or changed after bench made it ({names}); move what is yours out of it, and try again"
        );
    }
    bail!(
        "{place} was left, because it has no list of bench's own files, and these may be yours ({names}); look through it, and delete it yourself"
    )
}
