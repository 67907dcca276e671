//! The built-in engine with a slowdown planted in it, for the gate's trials.
//!
//! `slowed_worker FACTOR` is a worker that stays busy after each step, until FACTOR times the
//! step's own time has passed. The clock sees that as it would a real regression.

use ondevice_bench::backend::{self, Backend, LoadedEngine};
use ondevice_bench::protocol::LoadRequest;
use ondevice_bench::{Engine, EngineError, EngineSetup, serve_worker};
use std::time::Instant;

struct Slowed {
    backend: Box<dyn Backend>,
    factor: f64,
}

impl Engine for Slowed {
    fn load(setup: &EngineSetup) -> Result<Self, EngineError> {
        let factor = std::env::args().nth(1).ok_or("give a factor, such as 1.1")?.parse()?;
        let mut request = LoadRequest {
            model: setup.model.clone(),
            device: setup.device.as_str().into(),
            context: setup.context,
            ..LoadRequest::default()
        };
        request.settings.threads = Some(setup.threads);
        match backend::load(&request)?.0 {
            LoadedEngine::Stepped(backend) => Ok(Self { backend, factor }),
            LoadedEngine::Streamed(_) => Err("the built-in engine goes token by token".into()),
        }
    }

    fn reset(&mut self) -> Result<(), EngineError> {
        Ok(self.backend.reset(&[])?)
    }

    fn forward(&mut self, ids: &[u32]) -> Result<Vec<f32>, EngineError> {
        let start = Instant::now();
        self.backend.feed(ids)?;
        let logits = self.backend.logits()?;
        let slowed = start.elapsed().mul_f64(self.factor);
        while start.elapsed() < slowed {}
        Ok(logits)
    }
}

fn main() -> Result<(), EngineError> {
    serve_worker::<Slowed>()
}
