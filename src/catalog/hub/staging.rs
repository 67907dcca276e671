//! A download arrives in a folder of our own, and enters the shared cache only once it is checked.
//!
//! So all that a failed download removes was made by `bench`, and a bad one replaces nothing.

use super::cache::{Download, HubFile, Snapshot, WITHOUT_DOWNLOAD, matches_hub_hash};
use super::client::Client;
use super::environment::cache_folder;
use super::remote::{self, Remote};
use super::transfer;
use crate::cache;
use crate::support::monitor::Monitor;
use crate::support::{files, hash, system, units};
use anyhow::{Context, Result, bail};
use std::fs;
use std::path::Path;

/// Inside the repository's folder, so that a finished file can be moved and need not be copied.
const STAGING_FOLDER: &str = "ondevice-bench-download";

/// Contents that the cache has already, under any name or commit, are not downloaded again.
pub fn download(client: &Client, file: &HubFile, remote: &Remote) -> Result<Download> {
    let folder = file.repo.folder()?;
    let lock_path = cache_folder()?.join(".locks").join(files::name_of(&folder));
    let _lock = cache::lock(&lock_path).context(
        "cannot write to the Hugging Face cache; set HF_HOME to a folder that you can write",
    )?;
    let blob = folder.join("blobs").join(&remote.hash);
    let path = folder.join("snapshots").join(&remote.commit).join(&file.file);
    let snapshot = Snapshot { commit: remote.commit.clone(), path };
    let new_sha256 = match blob.exists() || snapshot.path.exists() {
        true => None,
        false => Some(fill_blob(client, file, remote, &blob)?),
    };

    if !snapshot.path.exists() {
        fs::create_dir_all(files::folder_of(&snapshot.path))?;
        // At most this is a dangling link.
        fs::remove_file(&snapshot.path).ok();
        let up = "../".repeat(1 + file.file.split('/').count());
        system::link_file(format!("{up}blobs/{}", remote.hash).as_ref(), &snapshot.path)?;
    }
    if file.repo.commit().is_none() {
        file.repo.in_cache()?.create_ref(&remote.commit)?;
    }
    match new_sha256 {
        Some(sha256) => Ok(snapshot.into_download(sha256)),
        None => file.checked(snapshot),
    }
}

/// Gives its SHA-256.
fn fill_blob(client: &Client, file: &HubFile, remote: &Remote, blob: &Path) -> Result<String> {
    client.monitor.note(format!("Downloading {file} ({})", units::bytes(remote.bytes)));
    // A folder for each file, so that finishing one loses no other's partial download.
    let all_staged = file.repo.folder()?.join(STAGING_FOLDER);
    let staging = all_staged.join(&hash::sha256(file.file.as_bytes())[..12]);
    let staged = transfer::download(client, file, remote, &staging)
        .map_err(|fault| remote::explain(client, file, fault))?;

    let outcome = check(file, &staged, remote, &client.monitor).and_then(|sha256| {
        // Another program may have brought it meanwhile.
        if !blob.exists() {
            fs::create_dir_all(files::folder_of(blob))?;
            fs::rename(&staged, blob)?;
        }
        Ok(sha256)
    });
    fs::remove_dir_all(&staging)?;
    // This fails, as it should, while another file's partial download is there.
    fs::remove_dir(all_staged).ok();
    outcome
}

/// Gives the SHA-256 of a download that is what the hub announced.
fn check(file: &HubFile, staged: &Path, remote: &Remote, monitor: &Monitor) -> Result<String> {
    let bytes = staged.metadata()?.len();
    let sha256 = hash::sha256_file(staged)?;
    let fault = match matches_hub_hash(staged, &sha256, &remote.hash)? {
        _ if bytes != remote.bytes => {
            format!("has the size {bytes}, where the hub gives {}", remote.bytes)
        }
        Some(false) => "does not match the hub's hash (checksum)".to_owned(),
        Some(true) => return Ok(sha256),
        None => {
            monitor.warn(format!("the hub gave no hash for {file}, so only its size was checked"));
            return Ok(sha256);
        }
    };
    bail!(
        "the download of {file} {fault}, and was deleted; try again, or check HF_ENDPOINT; {WITHOUT_DOWNLOAD}"
    )
}
