//! From a file's name to a checked copy in the shared cache.
//!
//! A download arrives in a folder of our own, and enters the cache only once it is checked. So all
//! that a failed download removes was made by `bench`, and a bad one replaces nothing.

use super::cache::{Download, HubFile, Snapshot, WITHOUT_DOWNLOAD, matches_hub_hash};
use super::client::Client;
use super::environment::{Offline, cache_folder, offline};
use super::remote::{self, Remote};
use super::retry::Fault;
use crate::cache;
use crate::support::monitor::{Event, Monitor};
use crate::support::{files, hash, system, units};
use anyhow::{Context, Result, bail};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

/// Inside the repository's folder, so that a finished file can be moved and need not be copied.
const STAGING_FOLDER: &str = "ondevice-bench-download";
const CANNOT_WRITE: &str = "cannot write to the Hugging Face cache; make room, or set HF_HOME to a folder that you can write";

impl HubFile {
    pub fn fetch(&self, monitor: &Monitor) -> Result<Download> {
        // Whoever names a branch wants what it holds now.
        let names_a_branch = self.repo.revision.is_some() && self.repo.commit().is_none();
        let offline = offline();
        if let Some(snapshot) = self.snapshot()?.filter(|_| !names_a_branch || offline.is_some()) {
            return self.checked(snapshot);
        }
        let (older_copy, cause) = match (self.nearest_snapshot()?, offline) {
            (Some(copy), Some(Offline { cause, .. })) => (copy, cause),
            (None, Some(Offline { cause, remedy })) => {
                bail!("{self} is not cached, and {cause}; {remedy}; {WITHOUT_DOWNLOAD}")
            }
            (copy, None) => {
                let client = Client::new(monitor)?;
                let asking =
                    if copy.is_some() { client.with_one_short_try() } else { client.clone() };
                match (remote::describe(&asking, self), copy) {
                    (Ok(remote), _) => return self.download(&client, &remote),
                    (Err(fault), Some(copy)) => (copy, fault.to_string()),
                    (Err(fault), None) => return Err(remote::explain(&client, self, fault)),
                }
            }
        };
        let origin = self.origin(&older_copy.commit);
        monitor.warn(format!("using the cached {origin}, which may not be the latest: {cause}"));
        self.checked(older_copy)
    }

    /// Contents that the cache has already, under any name or commit, are not downloaded again.
    fn download(&self, client: &Client, remote: &Remote) -> Result<Download> {
        let folder = self.repo.folder()?;
        let lock_path = cache_folder()?.join(".locks").join(files::name_of(&folder));
        let _lock = cache::lock(&lock_path).context(CANNOT_WRITE)?;
        let blob = folder.join("blobs").join(&remote.hash);
        let path = folder.join("snapshots").join(&remote.commit).join(&self.file);
        let is_new = !blob.exists() && !path.exists();
        let new_sha256 = is_new.then(|| self.fill_blob(client, remote, &blob)).transpose()?;
        if !path.exists() {
            fs::create_dir_all(files::folder_of(&path))?;
            // At most this is a dangling link.
            fs::remove_file(&path).ok();
            let up = "../".repeat(1 + self.file.split('/').count());
            system::link_file(format!("{up}blobs/{}", remote.hash).as_ref(), &path)?;
        }
        if self.repo.commit().is_none() {
            self.repo.in_cache()?.create_ref(&remote.commit)?;
        }
        let commit = remote.commit.clone();
        match new_sha256 {
            Some(sha256) => Ok(Download { path, sha256, commit }),
            None => self.checked(Snapshot { commit, path }),
        }
    }

    /// Downloads the file, checks it and moves it to `blob`. Gives its SHA-256.
    fn fill_blob(&self, client: &Client, remote: &Remote, blob: &Path) -> Result<String> {
        client.monitor.note(format!("Downloading {self} ({})", units::bytes(remote.bytes)));
        // A folder for each file, so that finishing one loses no other's partial download.
        let all_staged = self.repo.folder()?.join(STAGING_FOLDER);
        let staging = all_staged.join(&hash::sha256(self.file.as_bytes())[..12]);
        let part = staging.join(format!("{}.part", remote.hash));
        fs::create_dir_all(&staging).context(CANNOT_WRITE)?;
        let transfer = client.with_retries(|| {
            let outcome = self.append_rest(client, remote.bytes, &part);
            client.monitor.report(Event::Finished);
            outcome
        });
        transfer.map_err(|fault| remote::explain(client, self, fault))?;

        let sha256 = self.check_download(&part, remote, &client.monitor);
        // Another program may have brought the blob meanwhile.
        if sha256.is_ok() && !blob.exists() {
            fs::create_dir_all(files::folder_of(blob))?;
            fs::rename(&part, blob)?;
        }
        fs::remove_dir_all(&staging)?;
        // This fails, as it should, while another file's partial download is there.
        fs::remove_dir(all_staged).ok();
        sha256
    }

    /// One try at the bytes that the file at `part` still lacks.
    fn append_rest(&self, client: &Client, total_bytes: u64, part: &Path) -> Result<(), Fault> {
        let mut part =
            File::options().create(true).append(true).open(part).context(CANNOT_WRITE)?;
        let held_bytes = part.metadata().context(CANNOT_WRITE)?.len();
        if held_bytes >= total_bytes {
            return Ok(());
        }
        let range = format!("bytes={held_bytes}-");
        let answer =
            client.request("GET", &remote::path_of(self), &[("Range", &range)], |_| false)?;
        // A server that ignores the range sends the whole file. What is held stays, so that every try gains ground.
        let repeated_bytes = if answer.status() == 206 { 0 } else { held_bytes };
        let mut body = answer.into_reader();
        io::copy(&mut body.by_ref().take(repeated_bytes), &mut io::sink())
            .map_err(|error| Fault::in_body(&error, 0))?;
        let mut done_bytes = held_bytes;
        let mut buffer = vec![0; 1 << 18];
        while done_bytes < total_bytes {
            let count = match body.read(&mut buffer) {
                Ok(0) => return Err(Fault::Cut(done_bytes - held_bytes)),
                Ok(count) => count,
                Err(error) => return Err(Fault::in_body(&error, done_bytes - held_bytes)),
            };
            part.write_all(&buffer[..count]).context(CANNOT_WRITE)?;
            done_bytes += count as u64;
            client.monitor.report(Event::Transfer { done_bytes, total_bytes });
            client.monitor.check()?;
        }
        Ok(())
    }

    /// Gives the SHA-256 of a download that is what the hub announced.
    fn check_download(&self, part: &Path, remote: &Remote, monitor: &Monitor) -> Result<String> {
        let bytes = part.metadata()?.len();
        let sha256 = hash::sha256_file(part)?;
        let fault = match matches_hub_hash(part, &sha256, &remote.hash)? {
            _ if bytes != remote.bytes => {
                format!("has the size {bytes}, where the hub gives {}", remote.bytes)
            }
            Some(false) => "does not match the hub's hash (checksum)".to_owned(),
            Some(true) => return Ok(sha256),
            None => {
                monitor
                    .warn(format!("the hub gave no hash for {self}, so only its size was checked"));
                return Ok(sha256);
            }
        };
        bail!(
            "the download of {self} {fault}, and was deleted; try again, or check HF_ENDPOINT; {WITHOUT_DOWNLOAD}"
        )
    }
}
