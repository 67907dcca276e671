//! Notices a model file that changes after it was hashed.

use crate::support::{files, hash};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

/// A file's length and modification time. Reading them is cheap enough to do for every run.
type Stamp = (u64, SystemTime);

struct WatchedFile {
    path: PathBuf,
    sha256: String,
    stamp: Mutex<Option<Stamp>>,
}

/// The files that a case's `sha256` describes.
#[derive(Default)]
pub struct ModelFiles(Vec<WatchedFile>);

fn stamp_of(path: &Path) -> Option<Stamp> {
    let status = path.metadata().ok()?;
    Some((status.len(), status.modified().ok()?))
}

impl ModelFiles {
    /// Starts to watch `paths`, whose `hashes` were computed at `hashed_from` or later. A file that
    /// was modified since then is hashed again at the first check.
    pub fn watch(paths: &[PathBuf], hashes: &[String], hashed_from: SystemTime) -> Self {
        let watched = |(path, sha256): (&PathBuf, &String)| WatchedFile {
            path: path.clone(),
            sha256: sha256.clone(),
            stamp: Mutex::new(stamp_of(path).filter(|(_, modified)| *modified < hashed_from)),
        };
        Self(paths.iter().zip(hashes).map(watched).collect())
    }

    /// Fails if a file is gone or has other contents. A new modification time alone is accepted.
    pub fn check_unchanged(&self) -> Result<()> {
        for WatchedFile { path, sha256, stamp } in &self.0 {
            let mut known = stamp.lock().unwrap_or_else(PoisonError::into_inner);
            let now = stamp_of(path);
            if now.is_none() || *known != now {
                ensure!(
                    hash::sha256_file(path).is_ok_and(|found| found == *sha256),
                    "the model file {} changed or went away during the study; leave it alone until the end, and measure again",
                    files::name_of(path)
                );
                *known = now;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::hash;
    use std::fs;
    use std::fs::File;
    use std::time::Duration;

    #[test]
    fn other_contents_are_noticed_and_a_touch_is_not() {
        let folder = crate::testing::file_tree([("m.gguf", "one")]);
        let path = folder.path().join("m.gguf");
        let rewrite = |contents: &str, seconds| {
            fs::write(&path, contents).unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::options().write(true).open(&path).unwrap().set_modified(time).unwrap();
        };
        let files = ModelFiles::watch(
            std::slice::from_ref(&path),
            &[hash::sha256(b"one")],
            SystemTime::now(),
        );
        rewrite("one", 1);
        files.check_unchanged().unwrap();
        rewrite("two", 2);
        assert!(files.check_unchanged().unwrap_err().to_string().contains("m.gguf changed"));
        fs::remove_file(&path).unwrap();
        assert!(files.check_unchanged().is_err());
    }
}
