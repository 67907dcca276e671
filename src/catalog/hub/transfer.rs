//! Brings a file's bytes into a folder of our own.
//!
//! hf-hub makes the first try at a plain download. Ours are the later tries, since it spoils a file
//! where a server ignores ranges; those with a proxy set, since it ignores `NO_PROXY`; those with a
//! token, which it hands on to the file store; and those from a mirror that it cannot read.

use super::cache::HubFile;
use super::client::Client;
use super::proxy;
use super::remote::{self, Remote};
use super::retry::Fault;
use crate::support::monitor::{Event, Monitor};
use anyhow::{Context, Result};
use hf_hub::api::Progress;
use hf_hub::api::sync::{ApiBuilder, ApiError};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Instant;

const CANNOT_WRITE: &str =
    "cannot write to the Hugging Face cache; make room, or set HF_HOME to another folder";

enum Update {
    Received(u64),
    Done(Result<PathBuf, ApiError>),
}

struct Reporter(Sender<Update>);

impl Progress for Reporter {
    fn init(&mut self, _: usize, _: &str) {}

    fn update(&mut self, size: usize) {
        self.0.send(Update::Received(size as u64)).ok();
    }

    fn finish(&mut self) {}
}

struct Transfer<'a> {
    client: &'a Client,
    file: &'a HubFile,
    remote: &'a Remote,
    /// For hf-hub, which fills it as a cache.
    staging: &'a Path,
    /// What has arrived.
    part: PathBuf,
}

/// Gives the path of the unchecked file, in `staging`. It goes on from what is there.
pub fn download(
    client: &Client,
    file: &HubFile,
    remote: &Remote,
    staging: &Path,
) -> Result<PathBuf, Fault> {
    let part = staging.join(format!("{}.part", remote.hash));
    let transfer = Transfer { client, file, remote, staging, part };
    fs::create_dir_all(staging).context(CANNOT_WRITE)?;
    // An interrupted first try leaves this.
    fs::rename(transfer.hf_hub_part(), &transfer.part).ok();
    let mut is_for_hf_hub =
        !transfer.part.exists() && !proxy::is_any_set() && client.secret().is_none();
    client.persist(|| {
        let outcome = match std::mem::take(&mut is_for_hf_hub) {
            true => transfer.start(),
            false => transfer.resume(),
        };
        client.monitor.report(Event::Finished);
        outcome
    })?;
    Ok(transfer.part)
}

impl Transfer<'_> {
    fn hf_hub_folder(&self) -> PathBuf {
        self.staging.join(self.file.repo.for_hf_hub().folder_name())
    }

    fn hf_hub_part(&self) -> PathBuf {
        self.hf_hub_folder().join("blobs").join(format!("{}.part", self.remote.hash))
    }

    fn report(&self, done_bytes: u64) -> Result<()> {
        let monitor = &self.client.monitor;
        monitor.report(Event::Transfer { done_bytes, total_bytes: self.remote.bytes });
        monitor.check()
    }

    fn start(&self) -> Result<(), Fault> {
        let outcome = self.watch_hf_hub()?;
        // A thread that was left behind may yet write to its file, so that one is copied.
        match &outcome {
            Some(Ok(link)) => link.canonicalize().and_then(|blob| fs::rename(blob, &self.part)),
            _ if !self.hf_hub_part().exists() => Ok(()),
            Some(Err(_)) => fs::rename(self.hf_hub_part(), &self.part),
            None => fs::copy(self.hf_hub_part(), &self.part).map(drop),
        }
        .context(CANNOT_WRITE)?;
        fs::remove_dir_all(self.hf_hub_folder()).ok();
        let bytes = self.part.metadata().map_or(0, |status| status.len());
        match outcome {
            None => Err(Fault::Silence),
            Some(Ok(_)) if bytes >= self.remote.bytes => Ok(()),
            Some(Err(ApiError::RequestError(error))) => Err((*error).into()),
            Some(_) if bytes > 0 => Err(Fault::Cut(bytes)),
            Some(_) => self.resume(),
        }
    }

    /// hf-hub waits for ever on a silent server, so it runs on a thread that can be left behind.
    /// That gives `None`.
    fn watch_hf_hub(&self) -> Result<Option<Result<PathBuf, ApiError>>> {
        let api = ApiBuilder::from_cache(hf_hub::Cache::new(self.staging.to_owned()))
            .with_token(None)
            .with_endpoint(self.client.endpoint().to_owned())
            .build()?
            .repo(self.file.repo.for_hf_hub());
        let ((sender, updates), name) = (mpsc::channel(), self.file.file.clone());
        std::thread::spawn(move || {
            let outcome = api.download_with_progress(&name, Reporter(sender.clone()));
            sender.send(Update::Done(outcome)).ok();
        });
        let (mut done_bytes, mut last_heard) = (0, Instant::now());
        while last_heard.elapsed() < self.client.timeout {
            match updates.recv_timeout(Monitor::POLL) {
                Ok(Update::Received(bytes)) => {
                    (done_bytes, last_heard) = (done_bytes + bytes, Instant::now())
                }
                Ok(Update::Done(outcome)) => return Ok(Some(outcome)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.report(done_bytes)?;
        }
        Ok(None)
    }

    fn resume(&self) -> Result<(), Fault> {
        let open = || -> io::Result<_> {
            let part = File::options().create(true).append(true).open(&self.part)?;
            Ok((part.metadata()?.len(), part))
        };
        let (held_bytes, mut part) = open().context(CANNOT_WRITE)?;
        if held_bytes >= self.remote.bytes {
            return Ok(());
        }
        let (path, range) = (remote::path_of(self.file), format!("bytes={held_bytes}-"));
        let answer = self.client.request("GET", &path, &[("Range", &range)], |_| false)?;
        let mut body = match answer.status() {
            206 => answer.into_reader(),
            // It sends the whole file. What is held stays, so that every try gains ground.
            _ => {
                let mut body = answer.into_reader();
                io::copy(&mut body.by_ref().take(held_bytes), &mut io::sink())
                    .map_err(|error| Fault::in_body(&error, 0))?;
                body
            }
        };
        let (mut done_bytes, mut buffer) = (held_bytes, vec![0; 1 << 18]);
        while done_bytes < self.remote.bytes {
            let count = match body.read(&mut buffer) {
                Ok(0) => return Err(Fault::Cut(done_bytes - held_bytes)),
                Ok(count) => count,
                Err(error) => return Err(Fault::in_body(&error, done_bytes - held_bytes)),
            };
            part.write_all(&buffer[..count]).context(CANNOT_WRITE)?;
            done_bytes += count as u64;
            self.report(done_bytes)?;
        }
        Ok(())
    }
}
