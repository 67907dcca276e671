//! The state of llama-server's one slot, which `hold` sets.
//!
//! The server reuses the tokens that a prompt shares with the slot, if it can rewind to the first
//! token that differs. A sliding window or a recurrent state often cannot be rewound, so we save
//! and restore the state of such a model. The server's own checkpoints would do that too, but it
//! makes them inside every prompt's time.

use super::stream::read_stream;
use crate::backend::http::Client;
use crate::cache;
use crate::protocol::FillCacheRequest;
use crate::support::files;
use anyhow::{Context, Result};
use serde_json::json;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Slot {
    /// Whether the server is known to be able to rewind to any token.
    keeps_every_token: bool,
    /// The folder where the server saves and restores a state. Without it, each state is computed
    /// again.
    folder: Option<PathBuf>,
    /// For each list of cached ids and count of shared ids: how many ids survive the rewind.
    kept_tokens: HashMap<(Vec<u32>, usize), usize>,
    saved: Option<SavedState>,
}

/// A saved state of the slot. It is kept in memory, since a worker that is killed would leave a
/// file behind.
struct SavedState {
    ids: Vec<u32>,
    bytes: Vec<u8>,
}

/// The folder to give the server for states, unless none can be made.
pub fn make_folder() -> Option<PathBuf> {
    let folder = cache::folder().ok()?.join("llama.cpp");
    fs::create_dir_all(&folder).ok().map(|()| folder)
}

/// Leaves exactly `ids` in the slot, and returns how many of them the server reused.
fn fill(client: &Client, ids: &[u32], may_reuse: bool) -> Result<usize> {
    // The one token that this generates is never fed, so it does not enter the slot.
    let body = json!({"prompt": ids, "n_predict": 1, "cache_prompt": may_reuse, "stream": true});
    read_stream(&client.stream("/completion", &body)?, false)?
        .cached_tokens
        .context("llama-server does not say how much of a prompt it reused; use a newer release")
}

/// Has the server save its state to `file`, or restore it from there.
fn act_on(client: &Client, action: &str, file: &Path) -> Result<()> {
    let body = json!({"filename": files::name_of(file)});
    client.json(&format!("/slots/0?action={action}"), Some(&body)).map(drop)
}

impl Slot {
    pub fn new(keeps_every_token: bool, folder: Option<PathBuf>) -> Self {
        Self { keeps_every_token, folder, kept_tokens: HashMap::new(), saved: None }
    }

    /// Leaves in the slot the ids that would survive a rewind, and returns them.
    pub fn fill_cache<'a>(
        &mut self,
        client: &Client,
        request: &'a FillCacheRequest,
    ) -> Result<&'a [u32]> {
        let kept = &request.ids[..self.count_kept(client, request)?];
        if !kept.is_empty() {
            self.set(client, kept)?;
        }
        Ok(kept)
    }

    /// Sets the slot's state to the state after `ids`.
    pub fn set(&mut self, client: &Client, ids: &[u32]) -> Result<()> {
        if self.keeps_every_token {
            return fill(client, ids, true).map(drop);
        }
        // Saving only shortens untimed work, so a full disk is no reason to fail.
        if self.restore(client, ids).is_none() {
            self.saved = None;
            // The cache is not reused here: some releases abort on a prompt that is exactly what a
            // recurrent state holds.
            fill(client, ids, false)?;
            self.saved = self.save(client, ids);
        }
        Ok(())
    }

    /// How many ids survive a rewind to the shared ids. Only the server knows how far it can
    /// rewind, so it is tried on a prompt that differs at the same token.
    fn count_kept(&mut self, client: &Client, request: &FillCacheRequest) -> Result<usize> {
        let ids = &request.ids;
        let shared = request.shared;
        let Some(first_unshared_id) = ids.get(shared).filter(|_| !self.keeps_every_token) else {
            return Ok(shared);
        };
        let key = (ids.clone(), shared);
        if let Some(kept) = self.kept_tokens.get(&key) {
            return Ok(*kept);
        }
        // The cache is filled in two steps, like a prompt and its reply, since the server makes any
        // checkpoint near a prompt's end.
        fill(client, &ids[..shared], false)?;
        fill(client, ids, true)?;
        let other_id = u32::from(*first_unshared_id == 0);
        let kept = fill(client, &[&ids[..shared], &[other_id]].concat(), true)?.min(shared);
        self.kept_tokens.insert(key, kept);
        Ok(kept)
    }

    fn temporary_file(&self) -> Option<tempfile::NamedTempFile> {
        tempfile::Builder::new().prefix("slot-").tempfile_in(self.folder.as_ref()?).ok()
    }

    fn save(&self, client: &Client, ids: &[u32]) -> Option<SavedState> {
        let file = self.temporary_file()?;
        act_on(client, "save", file.path()).ok()?;
        Some(SavedState { ids: ids.to_vec(), bytes: fs::read(file.path()).ok()? })
    }

    fn restore(&self, client: &Client, ids: &[u32]) -> Option<()> {
        let saved = self.saved.as_ref().filter(|saved| saved.ids == ids)?;
        let file = self.temporary_file()?;
        fs::write(file.path(), &saved.bytes).ok()?;
        act_on(client, "restore", file.path()).ok()
    }
}
