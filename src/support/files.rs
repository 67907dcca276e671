//! Writing files so that a reader sees the old one or the new one, never half of one.

use super::system;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

const TEMPORARY_START: &str = ".bench-";
const TEMPORARY_END: &str = ".bench-unfinished";

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// A new hidden file in `path`'s folder, deleted when dropped. It is locked for as long as it is open.
pub fn temporary_beside(path: &Path) -> std::io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    let old_permissions = fs::metadata(path).ok().map(|old| old.permissions());
    if let Some(permissions) = old_permissions.or_else(system::new_file_permissions) {
        builder.permissions(permissions);
    }
    let temporary =
        builder.prefix(TEMPORARY_START).suffix(TEMPORARY_END).tempfile_in(folder_of(path))?;
    // Some file systems have no locks, and then `remove_abandoned` leaves the file alone.
    temporary.as_file().try_lock().ok();
    Ok(temporary)
}

/// Deletes what [`temporary_beside`] made in `folder` for a process that was killed.
pub fn remove_abandoned(folder: &Path) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = name_of(&path);
        let is_ours = name.starts_with(TEMPORARY_START) && name.ends_with(TEMPORARY_END);
        // An empty one may be so new that it is not locked yet.
        let is_abandoned = || {
            let status = path.symlink_metadata().ok().filter(|status| status.is_file())?;
            let is_settled = status.len() > 0
                || status.modified().ok()?.elapsed().ok()? > Duration::from_secs(1);
            Some(is_settled && File::open(&path).ok()?.try_lock().is_ok())
        };
        if is_ours && is_abandoned() == Some(true) {
            fs::remove_file(&path).ok();
        }
    }
}

/// Whether two paths lead to one file, which need not exist yet.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = system::file_identity;
    if let (Some(a), Some(b)) = (identity(a), identity(b)) {
        return a == b;
    }
    // The disks of Macs and Windows usually take names in any case.
    let name = |path: &Path| {
        if cfg!(linux_kernel) { name_of(path) } else { name_of(path).to_lowercase() }
    };
    name(a) == name(b)
        && identity(folder_of(a)).is_some_and(|folder| Some(folder) == identity(folder_of(b)))
}

/// The real place of the output that `flag` names, once it is sure that writing there works and destroys no input.
pub fn check_output(out: &Path, flag: &str, inputs: &[&Path]) -> Result<PathBuf> {
    let name = out.display();
    let is_link = out.is_symlink();
    let path = if is_link { out.canonicalize().unwrap_or(out.to_owned()) } else { out.to_owned() };
    let existing = path.metadata().ok();
    let is_file = existing
        .as_ref()
        .map_or(!is_link && !name.to_string().ends_with(std::path::is_separator), |status| {
            status.is_file()
        });
    ensure!(
        is_file && path.file_name().is_some(),
        "cannot write {name}: it is a folder or a device; give {flag} a file's name"
    );
    let cannot_write = || {
        format!(
            "cannot write {name}; give {flag} a file in a folder that exists and that you can write to"
        )
    };
    if existing.is_some() {
        ensure!(
            inputs.iter().all(|input| !is_same_file(input, &path)),
            "{name} is also an input, and would be lost; give {flag} another name"
        );
        File::options().write(true).open(&path).with_context(cannot_write)?;
    }
    remove_abandoned(folder_of(&path));
    temporary_beside(&path)
        .map_err(|error| anyhow::anyhow!("{}", error.kind()))
        .with_context(cannot_write)?;
    Ok(path)
}

pub fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let temporary = temporary_beside(path)?;
    fill_and_sync(temporary.as_file(), fill)?;
    temporary.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

/// Writes the file and syncs it, which also keeps the disk's write-back out of the next timed run.
pub fn fill_and_sync(
    file: &File,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 20, file);
    fill(&mut writer)?;
    writer.flush()?;
    Ok(file.sync_all()?)
}

/// An executable by its path, or by its name on PATH or else in the current folder.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    let found = which::which(name).or_else(|_| which::which(Path::new(".").join(name)));
    std::path::absolute(found.ok()?).ok()
}

/// Every file in a folder and the folders below it, in order of path. Links to folders are not followed.
pub fn under(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().flatten();
    entries.map(|entry| entry.into_path()).filter(|path| path.is_file()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_temporary_file_that_nobody_holds_is_cleared_away() {
        let folder = crate::testing::file_tree([(".bench-abc123", "the user's")]);
        let out = folder.path().join("r.json");
        let [held, killed] = [(); 2].map(|()| {
            let mut temporary = temporary_beside(&out).unwrap();
            temporary.write_all(b"{").unwrap();
            temporary
        });
        let (file, killed) = killed.keep().unwrap();
        file.unlock().unwrap();
        check_output(&out, "--out", &[]).unwrap();
        assert!(
            held.path().exists()
                && !killed.exists()
                && folder.path().join(".bench-abc123").exists()
        );
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r.json");
        fs::write(&path, "old").unwrap();
        let outcome = write_atomically(&path, |out| {
            out.write_all(b"new")?;
            anyhow::bail!("disk full")
        });
        assert!(outcome.is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
