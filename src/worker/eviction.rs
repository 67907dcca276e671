//! Drops a model from the page cache, for a cold start.

use crate::device::page_cache;
use crate::gguf::{Gguf, Keys};
use crate::protocol::Evicted;
use std::path::{Path, PathBuf};

/// Drops `model` from the page cache. It is a file, any shard of a split file, or a folder.
pub fn evict(model: &Path) -> Evicted {
    let paths = match std::fs::read_dir(model) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => Gguf::open_with(model, Keys::WithoutTokenizer)
            .map_or(vec![model.to_owned()], |file| file.paths),
    };
    Evicted { cached_share: cached_share(&paths) }
}

fn cached_share(paths: &[PathBuf]) -> Option<f64> {
    let mut cached_bytes = 0;
    let mut all_bytes = 0;
    for path in paths.iter().filter(|path| path.is_file()) {
        let (cached, all) = page_cache::evict(path).ok()?;
        cached_bytes += cached;
        all_bytes += all;
    }
    (all_bytes > 0).then(|| cached_bytes as f64 / all_bytes as f64)
}
