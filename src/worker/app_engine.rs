//! An engine that an app which links this library has given to a study.

use crate::backend::{BackendName, SteppedEngine};
use crate::protocol::{DeviceName, EngineDescription, EngineKind, LoadRequest};
use crate::results::LLAMA_BENCH;
use crate::support::text;
use anyhow::{Result, ensure};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

type Loaded = (Box<dyn SteppedEngine>, EngineDescription);
type Loader = dyn Fn(&LoadRequest) -> Result<Loaded> + Send + Sync;

const MAX_NAME_BYTES: usize = 40;

/// An app's engine. Within a study, its name alone identifies it.
#[derive(Clone)]
pub struct AppEngine {
    pub kind: EngineKind,
    loader: Arc<Loader>,
}

fn is_plain(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(is_allowed)
}

impl AppEngine {
    /// `name` may be that of a runtime that bench knows, such as llama.cpp. The app's engine then
    /// replaces that runtime.
    pub fn new(
        name: &str,
        loader: impl Fn(&LoadRequest) -> Result<Loaded> + Send + Sync + 'static,
    ) -> Result<Self> {
        ensure!(
            is_plain(name),
            "an engine cannot be named \"{}\"; start with a letter, and use at most {MAX_NAME_BYTES} letters, digits and ._-",
            text::excerpt(name)
        );
        let name = name.to_lowercase();
        let kind = EngineKind::from(name.as_str());
        let is_taken = kind.runs_on_candle()
            || ["server", "worker", LLAMA_BENCH].contains(&name.as_str())
            || ["cpu", "gpu", "metal", "cuda"].contains(&name.as_str());
        ensure!(
            !is_taken,
            "\"{name}\" means something else in a result; give the engine another name"
        );
        Ok(Self { kind, loader: Arc::new(loader) })
    }

    /// Parses `NAME` or `NAME:DEVICE`, or returns `None` if `NAME` is not this engine's. Any plain
    /// device name is accepted, since only the engine knows its devices.
    pub fn backend(&self, typed: &str) -> Option<Result<BackendName>> {
        let typed = typed.trim().to_lowercase();
        let (name, device) = typed.split_once(':').unwrap_or((&typed, DeviceName::Cpu.name()));
        (name == self.kind.name()).then(|| {
            ensure!(
                is_plain(device) && device != DeviceName::Server.name(),
                "the backend \"{}\" names no device; write it as in {name}:cpu",
                text::excerpt(&typed)
            );
            Ok(BackendName { engine: self.kind.clone(), device: device.into() })
        })
    }

    pub fn load(&self, request: &LoadRequest) -> Result<Loaded> {
        (self.loader)(request)
    }
}

impl PartialEq for AppEngine {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl Eq for AppEngine {}

impl Hash for AppEngine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.kind.hash(state);
    }
}

impl fmt::Debug for AppEngine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("AppEngine").field(&self.kind).finish()
    }
}
