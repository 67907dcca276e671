//! The library's public interface for measuring: a study goes in, and results come out.

use crate::commands::run::{self, RunFiles};
use crate::study::Suite;
use crate::support::monitor::{Event, Monitor};
use crate::worker::{AppEngine, Engine, load_own_engine};
use crate::{results, study};
use anyhow::Context;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// What to measure: models, backends, prompts, and how often.
#[derive(Clone)]
pub struct Study {
    definition: study::Study,
}

impl Study {
    /// Reads a study in the format of a suite: TOML, with the options of `bench run` as its keys.
    ///
    /// Relative paths in the suite start from the current folder.
    pub fn from_suite(toml: &str) -> Result<Self, Error> {
        Self::of(Suite::parse(toml, None).context("cannot use the suite"))
    }

    /// Reads a study from a JSON object with the keys of a suite.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        Self::of(Suite::parse_json(json).context("cannot use the study"))
    }

    fn of(suite: anyhow::Result<Suite>) -> Result<Self, Error> {
        Ok(Self { definition: suite.and_then(|suite| suite.study(&[])).map_err(Error)? })
    }

    /// Loads each model in a worker process of this `bench` executable.
    ///
    /// Without a worker program, the built-in engine runs on a thread of this process. Memory is
    /// then sampled, a crash of the engine is a crash of your program, and llama.cpp cannot be
    /// used.
    pub fn with_worker_program(mut self, bench: impl Into<PathBuf>) -> Self {
        self.definition.programs.bench = Some(bench.into());
        self
    }

    /// Adds an engine of your own, which runs on a thread of this process.
    ///
    /// The study's `backend` names the engine as `NAME:DEVICE`. For example, `["cpu", "mine:cpu"]`
    /// interleaves it with the built-in engine. A study with no `backend` runs each added engine on
    /// the CPU.
    pub fn with_engine<E: Engine>(mut self, name: &str) -> Result<Self, Error> {
        let engine = AppEngine::new(name, load_own_engine::<E>);
        engine.and_then(|engine| self.add_engine(engine)).map_err(Error)?;
        Ok(self)
    }

    pub(crate) fn add_engine(&mut self, engine: AppEngine) -> anyhow::Result<()> {
        let engines = &mut self.definition.programs.app_engines;
        anyhow::ensure!(
            !engines.contains(&engine),
            "the study already has an engine named {}; give this one another name",
            engine.kind
        );
        engines.push(engine);
        Ok(())
    }

    /// Fetches the models and measures every case. `on_progress` gets a line of text after each run.
    ///
    /// A case that fails is recorded in the results, and is not an error here. Once `cancel` is
    /// set, from any thread, the study ends early with its unfinished cases marked `incomplete`.
    pub fn run(
        &self,
        cancel: Arc<AtomicBool>,
        on_progress: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Results, Error> {
        let monitor = Monitor::new(cancel, move |event| match event {
            Event::Note(message)
            | Event::Warning(message)
            | Event::Failure(message)
            | Event::Step { message, .. } => on_progress(message),
            Event::Transfer { .. } | Event::Cancellable | Event::Finished => {}
        });
        let outcome = run::run(&self.definition, &RunFiles::default(), &monitor).map_err(Error)?;
        Ok(Results { json: results::to_json(&outcome.results).map_err(Error)? })
    }
}

/// What a study measured.
#[derive(Clone, Debug)]
pub struct Results {
    json: String,
}

impl Results {
    /// The result file, which `bench report` and `bench compare` read, and `bench schema` describes.
    pub fn as_json(&self) -> &str {
        &self.json
    }
}

/// Why a study could not start, or a model's call failed. Its message names the cause and the remedy.
#[derive(Debug)]
pub struct Error(pub(crate) anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}
