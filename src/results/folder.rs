//! Several result files at once, named one by one or by their folder.

use super::ResultFile;
use super::store::read;
use crate::support::files;
use anyhow::Result;
use std::path::{Path, PathBuf};

/// The JSON files in `folder` and the folders below it.
pub fn json_files_under(folder: &Path) -> Vec<PathBuf> {
    let mut paths = files::under(folder);
    paths.retain(|path| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")));
    paths
}

/// Reads one result file, or all those of a folder from oldest to newest, each with its path.
///
/// A folder may hold other JSON too, so a file in it that does not open gives only a warning.
pub fn read_file_or_folder(
    path: &Path,
    warn: impl Fn(String),
) -> Result<Vec<(PathBuf, ResultFile)>> {
    if !path.is_dir() {
        return Ok(vec![(path.to_owned(), read(path)?)]);
    }
    let open = |path: PathBuf| {
        let file = read(&path).inspect_err(|cause| warn(format!("left out: {cause}"))).ok()?;
        Some((path, file))
    };
    let mut found: Vec<_> = json_files_under(path).into_iter().filter_map(open).collect();
    found.sort_by(|(_, a), (_, b)| a.started_at.cmp(&b.started_at));
    Ok(found)
}
