//! The state of llama-server's one slot, which `hold` sets.
//!
//! The server reuses what a prompt shares with the slot, if it can wind back to there. A window or
//! a recurrent state often cannot be, so theirs is saved and restored. The server's own checkpoints
//! would do that too, but it makes them inside every prompt's time.

use super::stream::read_stream;
use crate::backend::http::Client;
use crate::cache;
use crate::protocol::HoldRequest;
use crate::support::files;
use anyhow::{Context, Result};
use serde_json::json;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Slot {
    /// Whether the server is known to be able to wind back to any token.
    keeps_every_token: bool,
    /// Where the server reads and writes a state. Without it, each is computed again.
    folder: Option<PathBuf>,
    /// For each cache and count of shared ids, how many of those outlast winding back.
    kept_tokens: HashMap<(Vec<u32>, usize), usize>,
    saved: Option<SavedState>,
}

/// It is held in memory, since a worker that is killed would leave a file behind.
struct SavedState {
    ids: Vec<u32>,
    bytes: Vec<u8>,
}

/// The folder to give the server for states, unless none can be made.
pub fn make_folder() -> Option<PathBuf> {
    let folder = cache::folder().ok()?.join("llama.cpp");
    fs::create_dir_all(&folder).ok().map(|()| folder)
}

/// Leaves exactly `ids` in the slot, and gives how many of them were there to reuse.
fn fill(client: &Client, ids: &[u32], may_reuse: bool) -> Result<usize> {
    // The token that this makes is never fed.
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

    /// Leaves in the slot the ids that would outlast winding back, and gives them.
    pub fn hold<'a>(&mut self, client: &Client, request: &'a HoldRequest) -> Result<&'a [u32]> {
        let kept = &request.ids[..self.count_kept(client, request)?];
        if !kept.is_empty() {
            self.set(client, kept)?;
        }
        Ok(kept)
    }

    /// Makes the slot's state that after `ids`.
    pub fn set(&mut self, client: &Client, ids: &[u32]) -> Result<()> {
        if self.keeps_every_token {
            return fill(client, ids, true).map(drop);
        }
        // Saving only spares time off the clock, so a full disk is no reason to fail.
        if self.restore(client, ids).is_none() {
            self.saved = None;
            // From nothing: some releases abort on a prompt that is just what a recurrent state holds.
            fill(client, ids, false)?;
            self.saved = self.save(client, ids);
        }
        Ok(())
    }

    /// Only the server knows how far it can wind back, so it is tried on a prompt that parts at the same place.
    fn count_kept(&mut self, client: &Client, request: &HoldRequest) -> Result<usize> {
        let ids = &request.ids;
        let shared = request.shared;
        let Some(parting_id) = ids.get(shared).filter(|_| !self.keeps_every_token) else {
            return Ok(shared);
        };
        let key = (ids.clone(), shared);
        if let Some(kept) = self.kept_tokens.get(&key) {
            return Ok(*kept);
        }
        // In two steps, as a prompt and its reply came, since any checkpoint is made near a prompt's end.
        fill(client, &ids[..shared], false)?;
        fill(client, ids, true)?;
        let other_id = u32::from(*parting_id == 0);
        let kept = fill(client, &[&ids[..shared], &[other_id]].concat(), true)?.min(shared);
        self.kept_tokens.insert(key, kept);
        Ok(kept)
    }

    fn passing_file(&self) -> Option<tempfile::NamedTempFile> {
        tempfile::Builder::new().prefix("slot-").tempfile_in(self.folder.as_ref()?).ok()
    }

    fn save(&self, client: &Client, ids: &[u32]) -> Option<SavedState> {
        let file = self.passing_file()?;
        act_on(client, "save", file.path()).ok()?;
        Some(SavedState { ids: ids.to_vec(), bytes: fs::read(file.path()).ok()? })
    }

    fn restore(&self, client: &Client, ids: &[u32]) -> Option<()> {
        let saved = self.saved.as_ref().filter(|saved| saved.ids == ids)?;
        let file = self.passing_file()?;
        fs::write(file.path(), &saved.bytes).ok()?;
        act_on(client, "restore", file.path()).ok()
    }
}
