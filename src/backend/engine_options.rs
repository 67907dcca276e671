//! Finds the engine options that an engine would refuse, before any model is fetched or loaded.

use super::{built_in, llama_cpp, python, server};
use crate::protocol::{EngineKind, LoadRequest};
use anyhow::Result;
use std::path::Path;

/// Fails with the reason if the engine would refuse one of `load_request`'s `--engine-option`s.
///
/// `program` is the engine's llama-server or Python, if that is on this machine. It is asked, since
/// only it knows its options. What shows only with a model loaded still fails the case later.
pub fn check_engine_options(load_request: &LoadRequest, program: Option<&Path>) -> Result<()> {
    let options = &load_request.settings.engine_options;
    match (&load_request.engine, load_request.engine.python_runtime().zip(program)) {
        _ if options.is_empty() => Ok(()),
        (_, Some((runtime, python))) => python::check_options(runtime, python, options),
        (EngineKind::BuiltIn, _) => built_in::check_options(&load_request.settings),
        (EngineKind::LlamaCpp, _) => llama_cpp::check_options(&load_request.settings, program),
        (EngineKind::Server, _) => server::check_options(options),
        _ => Ok(()),
    }
}
