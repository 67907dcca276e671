//! An engine that another Rust program brings, and the worker loop for it.

use super::handler::Owner;
use super::serve::serve_with;
use crate::backend::foreign::{self, Abilities, ForeignModel};
use crate::backend::{LoadedEngine, SteppedEngine};
use crate::protocol::{EngineDescription, LoadRequest};
use anyhow::{Result, anyhow};
use std::path::PathBuf;

/// Why an [`Engine`] failed. Its message fails the case.
pub type EngineError = Box<dyn std::error::Error + Send + Sync>;

/// What an [`Engine`] is asked to load.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EngineSetup {
    /// The model's file.
    pub model: PathBuf,
    /// Where to run it, as `--backend` names that: `cpu`, `metal` or `cuda`.
    pub device: String,
    /// How many threads may compute.
    pub threads: usize,
    /// The most tokens that one run holds, prompt and reply together.
    pub context: usize,
    /// The other settings that were asked for, by their flags, then each `--engine-option`. Refuse
    /// an option that you do not know, and repeat the others in [`Engine::describe`].
    pub options: Vec<(String, String)>,
}

/// A language model of your own, for [`serve_worker`] or [`Study::with_engine`](crate::Study::with_engine).
pub trait Engine: Sized + 'static {
    /// Loads the model. It must use the setup's device and threads or fail, since results record
    /// both.
    fn load(setup: &EngineSetup) -> Result<Self, EngineError>;

    /// Forgets every token. This is not timed.
    fn reset(&mut self) -> Result<(), EngineError>;

    /// Appends tokens to those fed since the last reset, and returns the next token's logits.
    fn forward(&mut self, ids: &[u32]) -> Result<Vec<f32>, EngineError>;

    /// Keeps only the first `kept` tokens, which are fewer than the engine holds, and returns
    /// `kept`. An engine that cannot rewind forgets every token and returns 0. This is not timed.
    fn rewind(&mut self, kept: usize) -> Result<usize, EngineError> {
        let _ = kept;
        self.reset().map(|()| 0)
    }

    /// A JSON object with fields of a worker's answer to `load`, such as `engine_version`,
    /// `engine_options` and `caveats`, or `gpu_memory_bytes`. It is called once, off the clock.
    fn describe(&self) -> Option<String> {
        None
    }
}

/// Answers the worker protocol with the engine `E`, until standard input closes.
///
/// This function reads the clock, picks tokens greedily and reports memory. It takes the process
/// over: anything else that is printed goes to standard error, and the process ends two seconds
/// after its input does. `examples/candle_worker.rs` is a whole program.
pub fn serve_worker<E: Engine>() -> Result<(), EngineError> {
    let load = |request: &LoadRequest| {
        load_own_engine::<E>(request)
            .map(|(backend, about)| (LoadedEngine::Stepped(backend), about))
    };
    Ok(serve_with(load, Owner::OtherProgram)?)
}

pub fn load_own_engine<E: Engine>(
    request: &LoadRequest,
) -> Result<(Box<dyn SteppedEngine>, EngineDescription)> {
    let setup = EngineSetup {
        model: request.model.clone(),
        device: request.device.to_string(),
        threads: foreign::threads(request),
        context: request.context,
        options: foreign::options(request),
    };
    let engine = E::load(&setup).map_err(|cause| anyhow!(cause))?;
    let abilities = Abilities { gives_logits: true, picks: false, rewinds: true };
    foreign::adopt(RustModel { engine, held_tokens: 0, logits: Vec::new() }, abilities, request)
}

struct RustModel<E> {
    engine: E,
    held_tokens: usize,
    logits: Vec<f32>,
}

impl<E: Engine> ForeignModel for RustModel<E> {
    fn reset(&mut self) -> Result<()> {
        self.held_tokens = 0;
        self.engine.reset().map_err(|cause| anyhow!(cause))
    }

    fn feed(&mut self, ids: &[u32]) -> Result<usize> {
        self.logits = self.engine.forward(ids).map_err(|cause| anyhow!(cause))?;
        self.held_tokens += ids.len();
        Ok(self.held_tokens)
    }

    fn logits(&mut self) -> Result<&[f32]> {
        Ok(&self.logits)
    }

    fn rewind(&mut self, kept: usize) -> Result<usize> {
        self.held_tokens = self.engine.rewind(kept).map_err(|cause| anyhow!(cause))?;
        Ok(self.held_tokens)
    }

    fn describe(&mut self) -> Option<String> {
        self.engine.describe()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the ids that it is given for its logits, with 9 for NaN.
    struct Echo;

    impl Engine for Echo {
        fn load(_: &EngineSetup) -> Result<Self, EngineError> {
            Ok(Self)
        }

        fn reset(&mut self) -> Result<(), EngineError> {
            Ok(())
        }

        fn forward(&mut self, ids: &[u32]) -> Result<Vec<f32>, EngineError> {
            Ok(ids.iter().map(|id| if *id == 9 { f32::NAN } else { *id as f32 }).collect())
        }
    }

    #[test]
    fn the_pick_is_the_best_that_is_not_masked_and_bad_logits_are_errors() {
        let request = LoadRequest { context: 9, ..LoadRequest::default() };
        let (mut backend, _) = load_own_engine::<Echo>(&request).unwrap();
        backend.reset(&[1]).unwrap();
        let mut pick = |ids: &[u32]| backend.feed(ids).and_then(|()| backend.pick()).ok();
        assert_eq!([pick(&[3, 8, 5, 5]), pick(&[3, 9]), pick(&[])], [Some(2), None, None]);
    }
}
