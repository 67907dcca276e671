//! Brings a file's bytes into a folder of our own.
//!
//! hf-hub's own download spoils a file where a server ignores ranges, ignores `NO_PROXY`, hands the
//! token on to the file store, and waits for ever on a silent server.

use super::cache::HubFile;
use super::client::Client;
use super::remote::{self, Remote};
use super::retry::Fault;
use crate::support::monitor::Event;
use anyhow::Context;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

const CANNOT_WRITE: &str =
    "cannot write to the Hugging Face cache; make room, or set HF_HOME to another folder";

/// Gives the path of the unchecked file, in `staging`. It goes on from what is there.
pub fn download(
    client: &Client,
    file: &HubFile,
    remote: &Remote,
    staging: &Path,
) -> Result<PathBuf, Fault> {
    let part = staging.join(format!("{}.part", remote.hash));
    fs::create_dir_all(staging).context(CANNOT_WRITE)?;
    client.persist(|| {
        let outcome = append_rest(client, file, remote.bytes, &part);
        client.monitor.report(Event::Finished);
        outcome
    })?;
    Ok(part)
}

/// One try at the bytes that the file at `part` still lacks.
fn append_rest(
    client: &Client,
    file: &HubFile,
    total_bytes: u64,
    part: &Path,
) -> Result<(), Fault> {
    let mut part = File::options().create(true).append(true).open(part).context(CANNOT_WRITE)?;
    let held_bytes = part.metadata().context(CANNOT_WRITE)?.len();
    if held_bytes >= total_bytes {
        return Ok(());
    }
    let range = format!("bytes={held_bytes}-");
    let answer = client.request("GET", &remote::path_of(file), &[("Range", &range)], |_| false)?;
    let is_whole_file = answer.status() != 206;
    let mut body = answer.into_reader();
    if is_whole_file {
        // What is held stays, so that every try gains ground.
        io::copy(&mut body.by_ref().take(held_bytes), &mut io::sink())
            .map_err(|error| Fault::in_body(&error, 0))?;
    }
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
