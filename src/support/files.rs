//! Writing files so that a reader sees the old one or the new one, never half of one.

use super::system;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// A new hidden file in `path`'s folder, deleted when dropped.
pub fn temporary_beside(path: &Path) -> std::io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    let old_permissions = fs::metadata(path).ok().map(|old| old.permissions());
    if let Some(permissions) = old_permissions.or_else(system::new_file_permissions) {
        builder.permissions(permissions);
    }
    builder.prefix(".bench-").tempfile_in(folder_of(path))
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

/// Syncing also keeps the disk's write-back out of the next timed run.
pub fn fill_and_sync(
    file: &File,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 20, file);
    fill(&mut writer)?;
    writer.flush()?;
    Ok(file.sync_all()?)
}

/// An executable by its path, or by its name on PATH.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|status| status.is_file() && system::is_executable(&status))
    };
    let folders =
        std::env::var_os("PATH").filter(|_| name.components().count() == 1).unwrap_or_default();
    let on_path = std::env::split_paths(&folders)
        .filter(|folder| !folder.as_os_str().is_empty())
        .map(|folder| folder.join(name));
    let endings =
        |path: PathBuf| [path.with_added_extension(std::env::consts::EXE_EXTENSION), path];
    std::path::absolute(on_path.chain([name.to_owned()]).flat_map(endings).find(is_executable)?)
        .ok()
}

/// Every file in a folder and the folders below it, in order of path. Links to folders are not followed.
pub fn under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = |entry: fs::DirEntry| {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            under(&entry.path())
        } else {
            vec![entry.path()]
        }
    };
    let mut paths: Vec<_> = entries.flat_map(below).filter(|path| path.is_file()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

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
