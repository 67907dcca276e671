//! The worker loop, for an engine that another program brings.

use super::handler::Owner;
use super::serve::serve_with;
use crate::backend::{Backend, LoadedEngine};
use crate::device;
use crate::engine::NotFinite;
use crate::protocol::{EngineDescription, LoadRequest};
use crate::stats::logits;
use anyhow::{Result, anyhow, ensure};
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
}

/// A language model of your own, which [`serve_worker`] lets `bench` measure.
pub trait Engine: Sized + 'static {
    /// Loads the model. It must keep to the setup's device and threads or fail, since results record both.
    fn load(setup: &EngineSetup) -> Result<Self, EngineError>;

    /// Forgets every token. This is not timed.
    fn reset(&mut self) -> Result<(), EngineError>;

    /// Appends tokens to those since the last reset, and returns the next token's logits.
    fn forward(&mut self, ids: &[u32]) -> Result<Vec<f32>, EngineError>;
}

/// Answers the worker protocol with the engine `E`, until standard input closes.
///
/// It reads the clock, picks tokens greedily and reports memory. It takes the process over: what
/// else is printed goes to standard error, and the process ends two seconds after its input does.
/// `examples/candle_worker.rs` is a whole program.
pub fn serve_worker<E: Engine>() -> Result<(), EngineError> {
    Ok(serve_with(load::<E>, Owner::OtherProgram)?)
}

fn load<E: Engine>(request: &LoadRequest) -> Result<(LoadedEngine, EngineDescription)> {
    let setup = EngineSetup {
        model: request.model.clone(),
        device: request.device.to_string(),
        threads: request.settings.threads.unwrap_or_else(device::usable_cores),
        context: request.context,
    };
    let engine = E::load(&setup).map_err(|cause| anyhow!(cause))?;
    let mut description =
        EngineDescription { device: request.device.clone(), ..Default::default() };
    description.settings.threads = request.settings.threads;
    let backend = GreedyBackend { engine, masked_ids: Vec::new(), logits: Vec::new() };
    Ok((LoadedEngine::Stepped(Box::new(backend)), description))
}

struct GreedyBackend<E> {
    engine: E,
    masked_ids: Vec<u32>,
    logits: Vec<f32>,
}

impl<E: Engine> Backend for GreedyBackend<E> {
    fn reset(&mut self, masked_ids: &[u32]) -> Result<()> {
        self.masked_ids = masked_ids.to_vec();
        self.engine.reset().map_err(|cause| anyhow!(cause))
    }

    fn feed(&mut self, ids: &[u32]) -> Result<()> {
        self.logits = self.engine.forward(ids).map_err(|cause| anyhow!(cause))?;
        ensure!(
            !self.logits.is_empty(),
            "`forward` gave no logits; return one for each token of the vocabulary"
        );
        Ok(())
    }

    fn pick(&mut self) -> Result<u32> {
        ensure!(self.logits.iter().all(|logit| logit.is_finite()), NotFinite);
        Ok(logits::argmax(&self.logits, &self.masked_ids) as u32)
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        Ok(self.logits.clone())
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
        let (LoadedEngine::Stepped(mut backend), _) =
            load::<Echo>(&LoadRequest::default()).unwrap()
        else {
            panic!("it is stepped token by token")
        };
        backend.reset(&[1]).unwrap();
        let mut pick = |ids: &[u32]| backend.feed(ids).and_then(|()| backend.pick()).ok();
        assert_eq!([pick(&[3, 8, 5, 5]), pick(&[3, 9]), pick(&[])], [Some(2), None, None]);
    }
}
