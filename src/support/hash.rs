//! Hashes, as lower-case hexadecimal.

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::Read;
use std::path::Path;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

pub fn sha256_file(path: &Path) -> Result<String> {
    digest_file(Sha256::new(), path)
}

/// The hash of a model from its files' hashes: one file's own, or for several the hash of theirs
/// joined in order.
pub fn sha256_of_all(hashes: &[String]) -> String {
    if let [only] = hashes { only.clone() } else { sha256(hashes.concat().as_bytes()) }
}

/// Feeds a file to `digest`, after whatever it has been fed already.
pub fn digest_file(mut digest: impl Digest, path: &Path) -> Result<String> {
    let failure = || format!("cannot read {}", path.display());
    let mut file = File::open(path).with_context(failure)?;
    let mut buffer = vec![0; 1 << 18];
    loop {
        match file.read(&mut buffer).with_context(failure)? {
            0 => return Ok(hex(&digest.finalize())),
            count => digest.update(&buffer[..count]),
        }
    }
}
