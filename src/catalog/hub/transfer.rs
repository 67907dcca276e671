//! Downloads through hf-hub, adding a time limit, retries and messages that say what to do.

use super::cache::{HubFile, WITHOUT_DOWNLOAD, cache_folder, home, only_gguf};
use super::mirror;
use crate::support::env::variable;
use crate::support::monitor::{Event, Monitor};
use crate::support::{text, units};
use anyhow::{Context, Result, anyhow, bail};
use hf_hub::Cache;
use hf_hub::api::Progress;
use hf_hub::api::sync::{ApiBuilder, ApiError, ApiRepo};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::sync::mpsc::{RecvTimeoutError, Sender};
use std::time::Duration;

const TRIES: usize = 4;
const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(60);

enum TransferUpdate {
    Size(u64),
    Received(u64),
    Done(Result<(), ApiError>),
}

struct Reporter(Sender<TransferUpdate>);

impl Progress for Reporter {
    fn init(&mut self, size: usize, _: &str) {
        self.0.send(TransferUpdate::Size(size as u64)).ok();
    }

    fn update(&mut self, size: usize) {
        self.0.send(TransferUpdate::Received(size as u64)).ok();
    }

    fn finish(&mut self) {}
}

fn token() -> Result<Option<String>> {
    let saved_token = || {
        fs::read_to_string(
            variable("HF_TOKEN_PATH")
                .map(PathBuf::from)
                .or_else(|| Some(home().ok()?.join("token")))?,
        )
        .ok()
    };
    let token = variable("HF_TOKEN").or_else(saved_token).map(|token| token.trim().to_owned());
    // The HTTP client would repeat a malformed header, token included, in its error.
    anyhow::ensure!(
        token.iter().flat_map(|token| token.bytes()).all(|byte| byte.is_ascii_graphic()),
        "the Hugging Face token holds spaces or other odd characters; check HF_TOKEN"
    );
    Ok(token.filter(|token| !token.is_empty()))
}

/// hf-hub's retries stay off. In 0.4.3 they retry refused requests too, and one that follows a failed
/// resume appends the file's start to what has arrived.
fn client(repo: &str, cache: Cache) -> Result<ApiRepo> {
    let mut builder = ApiBuilder::from_cache(cache).with_token(token()?);
    if let Some(endpoint) = variable("HF_ENDPOINT") {
        builder = builder.with_endpoint(endpoint.trim_end_matches('/').to_owned());
    }
    Ok(builder.build()?.model(repo.to_owned()))
}

/// Fills `staging`, which has a cache's layout and holds only this file. Gives the hub's size for it.
pub fn download(file: &HubFile, staging: &Path, monitor: &Monitor) -> Result<Option<u64>> {
    let mut hub_bytes = None;
    for tries_left in (0..TRIES).rev() {
        let outcome = attempt(file, staging, &mut hub_bytes, monitor);
        monitor.report(Event::Finished);
        let Err(error) = outcome? else { break };
        match (&error, status_of(&error)) {
            // What had arrived is longer than the file, so the next attempt starts afresh.
            (ApiError::InvalidResume, _) | (_, Some(416)) if tries_left > 0 && staging.exists() => {
                fs::remove_dir_all(staging)?
            }
            // hf-hub keeps what has arrived, and the next attempt asks for the rest.
            (ApiError::IoError(_), _) if tries_left > 0 => {
                monitor.warn(format!("the download was interrupted ({error}); resuming"))
            }
            _ => return Err(explain(file, &error)),
        }
    }
    Ok(hub_bytes)
}

/// hf-hub waits for ever on a silent server, so it runs on a thread that can be left behind.
fn attempt(
    file: &HubFile,
    staging: &Path,
    hub_bytes: &mut Option<u64>,
    monitor: &Monitor,
) -> Result<Result<(), ApiError>> {
    let silence = variable("HF_HUB_DOWNLOAD_TIMEOUT")
        .and_then(|seconds| units::parse_duration(&seconds).ok())
        .unwrap_or(DEFAULT_STALL_TIMEOUT);
    let (sender, events) = mpsc::channel();
    let cache = Cache::new(staging.to_owned());
    let (client, token, wanted) = (client(&file.repo, cache.clone())?, token()?, file.clone());
    std::thread::spawn(move || {
        let reporter = || Reporter(sender.clone());
        let outcome = match client.download_with_progress(&wanted.file, reporter()) {
            Err(ApiError::MissingHeader(_)) => mirror::download(
                &wanted,
                &client.url(&wanted.file),
                token.as_deref(),
                &cache,
                reporter(),
            ),
            outcome => outcome.map(drop),
        };
        sender.send(TransferUpdate::Done(outcome)).ok();
    });
    let mut done_bytes = 0;
    loop {
        match events.recv_timeout(silence) {
            Ok(TransferUpdate::Size(bytes)) => {
                if hub_bytes.replace(bytes).is_none() {
                    monitor.note(format!("Downloading {file} ({})", units::bytes(bytes)));
                }
                done_bytes = 0;
            }
            Ok(TransferUpdate::Received(bytes)) => {
                done_bytes += bytes;
                let total_bytes = hub_bytes.unwrap_or(done_bytes);
                monitor.report(Event::Transfer { done_bytes, total_bytes });
                monitor.check()?;
            }
            Ok(TransferUpdate::Done(outcome)) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => bail!(
                "the hub sent nothing of {file} for {silence:?}; run the command again to resume; {WITHOUT_DOWNLOAD}"
            ),
            Err(RecvTimeoutError::Disconnected) => {
                bail!("the download of {file} stopped unexpectedly; check HF_ENDPOINT")
            }
        }
    }
}

fn status_of(error: &ApiError) -> Option<u16> {
    let ApiError::RequestError(error) = error else { return None };
    let ureq::Error::Status(status, _) = **error else { return None };
    Some(status)
}

fn explain(file: &HubFile, error: &ApiError) -> anyhow::Error {
    let repo = &file.repo;
    let cause = match status_of(error) {
        Some(status @ (401 | 403)) => format!(
            "the hub refused (HTTP {status}). {repo} may be gated, private, misspelt or blocked on this network: accept its licence on the hub, and set HF_TOKEN"
        ),
        Some(404) => match list(repo).ok().map(only_gguf) {
            Some(names) if names.is_empty() => format!(
                "it is not found (HTTP 404), and {repo} has no GGUF files; choose a repository with GGUF files"
            ),
            Some(names) => format!(
                "it is not found (HTTP 404). Choose one of these with --model hf:{repo}/FILE: {}",
                names.join(", ")
            ),
            None => format!(
                "it is not found (HTTP 404), and {repo} could not be listed; check the name"
            ),
        },
        Some(status) => format!("the hub answered HTTP {status}; try again later"),
        None => format!(
            "{}; check the network, HF_ENDPOINT and free disk space, then run the command again to resume",
            text::excerpt(&error.to_string())
        ),
    };
    anyhow!("cannot download {file}: {cause}; {WITHOUT_DOWNLOAD}")
}

/// The names of a repository's files.
pub fn list(repo: &str) -> Result<Vec<String>> {
    let client = client(repo, Cache::new(cache_folder()?))?;
    let answer = client.info_request().timeout(DEFAULT_STALL_TIMEOUT).call().map_err(|error| match error {
        ureq::Error::Status(status, _) => anyhow!(
            "the hub will not list {repo} (HTTP {status}). It may be gated, private, misspelt or blocked on this network: check the name, accept its licence on the hub, and set HF_TOKEN"
        ),
        error => anyhow!("cannot list {repo}: {}; check the network and HF_ENDPOINT", text::excerpt(&error.to_string())),
    })?;
    let listing: serde_json::Value = answer.into_json().unwrap_or_default();
    let files = listing["siblings"].as_array().with_context(|| {
        format!("the hub's list of {repo} was not in the expected format; check HF_ENDPOINT")
    })?;
    Ok(files.iter().filter_map(|file| file["rfilename"].as_str()).map(str::to_owned).collect())
}
