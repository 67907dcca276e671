//! Sends a model to another device, once, checked by its hash.

use super::Worker;
use crate::protocol::{Request, StoreRequest, Stored};
use crate::support::monitor::{Event, Monitor};
use crate::support::{files, hash, system, units};
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use std::fs::File;
use std::path::PathBuf;

const PART_BYTES: u64 = 4 << 20;

/// Sends the files that the other device lacks, and returns the first file's path there.
pub fn send(
    worker: &mut Worker,
    paths: &[PathBuf],
    hashes: &[String],
    monitor: &Monitor,
) -> Result<PathBuf> {
    let folder = hash::sha256_of_all(hashes);
    let send_one = |(path, sha256): (&PathBuf, &String)| {
        let file = File::open(path)?;
        let name = files::name_of(path);
        let bytes = file.metadata()?.len();
        let asking = StoreRequest {
            folder: folder.clone(),
            name: name.clone(),
            bytes,
            sha256: sha256.clone(),
            offset: 0,
            data: None,
        };
        let mut stored: Stored = worker.ask(&Request::Store(asking.clone()))?;
        if stored.path.is_none() {
            // At least one byte is sent, since the device checks the file's hash when the last part
            // arrives.
            let start = stored.received_bytes.min(bytes.saturating_sub(1));
            monitor.note(match start {
                0 => format!("Sending {name}, {} (once)", units::bytes(bytes)),
                _ => format!("Sending the last {} of {name}", units::bytes(bytes - start)),
            });
            for offset in (start..bytes).step_by(PART_BYTES as usize) {
                let mut part = vec![0; PART_BYTES.min(bytes - offset) as usize];
                system::read_exact_at(&file, &mut part, offset)?;
                stored = worker.ask(&Request::Store(StoreRequest {
                    offset,
                    data: Some(BASE64_STANDARD.encode(part)),
                    ..asking.clone()
                }))?;
                monitor.report(Event::Transfer { done_bytes: offset, total_bytes: bytes });
            }
            monitor.report(Event::Finished);
        }
        stored.path.context("the device did not store the file")
    };
    let sent = paths.iter().zip(hashes).map(send_one).collect::<Result<Vec<_>>>()?;
    sent.into_iter().next().context("the model has no file")
}
