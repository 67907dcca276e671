//! A download arrives in a folder of our own, and enters the shared cache only once it is checked.
//!
//! So all that a failed download removes was made by `bench`, and a bad one replaces nothing.

use super::cache::{Download, HubFile, Snapshot, WITHOUT_DOWNLOAD, cache_folder};
use super::transfer;
use crate::cache;
use crate::support::monitor::Monitor;
use crate::support::{files, hash};
use anyhow::{Context, Result, bail};
use std::fs;

/// Inside the repository's folder, so that a finished file can be moved and need not be copied.
const STAGING_FOLDER: &str = "ondevice-bench-download";

/// Gives `None` where the cache turned out to have the contents already.
pub fn download(file: &HubFile, monitor: &Monitor) -> Result<Option<Download>> {
    let lock_path = cache_folder()?.join(".locks").join(file.folder_name());
    let _lock = cache::lock(&lock_path).context(
        "cannot write to the Hugging Face cache; set HF_HOME to a folder that you can write",
    )?;
    if file.cached()?.is_some() {
        return Ok(None);
    }
    // A folder for each file, so that finishing one loses no other's partial download.
    let all_staged = file.repo_folder()?.join(STAGING_FOLDER);
    let staging = all_staged.join(&hash::sha256(file.file.as_bytes())[..12]);
    let hub_bytes = transfer::download(file, &staging, monitor)?;

    let outcome = file
        .snapshot_in(&staging.join(file.folder_name()))
        .with_context(|| format!("{file} did not arrive; try again"))
        .and_then(|staged| publish(file, &staged, check(file, &staged, hub_bytes, monitor)?));
    fs::remove_dir_all(&staging)?;
    // This fails, as it should, while another file's partial download is there.
    fs::remove_dir(all_staged).ok();
    outcome
}

/// Gives the SHA-256 of a download that is what the hub announced.
fn check(
    file: &HubFile,
    staged: &Snapshot,
    hub_bytes: Option<u64>,
    monitor: &Monitor,
) -> Result<String> {
    let (bytes, sha256) = (staged.path.metadata()?.len(), hash::sha256_file(&staged.path)?);
    let fault = match (hub_bytes, staged.matches_hub_hash(&sha256)?) {
        (Some(hub_bytes), _) if hub_bytes != bytes => {
            format!("has the size {bytes}, where the hub gives {hub_bytes}")
        }
        (_, Some(false)) => "does not match the hub's hash (checksum)".to_owned(),
        (_, Some(true)) => return Ok(sha256),
        (_, None) => {
            monitor.warn(format!("the hub gave no hash for {file}, so only its size was checked"));
            return Ok(sha256);
        }
    };
    bail!(
        "the download of {file} {fault}, and was deleted; try again, or check HF_ENDPOINT; {WITHOUT_DOWNLOAD}"
    )
}

/// Moves a checked download into the cache. A blob of that name that is there already stays.
fn publish(file: &HubFile, staged: &Snapshot, sha256: String) -> Result<Option<Download>> {
    let folder = file.repo_folder()?;
    let blob_name = staged.blob_name().context("the download is not linked to a blob")?;
    let blob = folder.join("blobs").join(&blob_name);
    let is_new = !blob.exists();
    if is_new {
        fs::create_dir_all(files::folder_of(&blob))?;
        fs::rename(staged.path.canonicalize()?, &blob)?;
    }
    let path = folder.join("snapshots").join(&staged.revision).join(&file.file);
    if !path.exists() {
        // The link is relative, so it holds in its new place. At most it replaces a dangling one.
        fs::create_dir_all(files::folder_of(&path))?;
        fs::rename(&staged.path, &path)?;
    }
    hf_hub::Cache::new(cache_folder()?).model(file.repo.clone()).create_ref(&staged.revision)?;
    Ok(is_new.then(|| Snapshot { revision: staged.revision.clone(), path }.into_download(sha256)))
}
