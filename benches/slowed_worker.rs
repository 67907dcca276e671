//! The built-in engine with a slowdown planted in it, for the gate's trials.
//!
//! `slowed_worker FACTOR` is a worker that stays busy after each step, until FACTOR times the
//! step's own time has passed. The clock sees that as it would a real regression.
//! `slowed_worker FACTOR FIRST` slows only a reply's tokens from number FIRST on, counted from 0.

use ondevice_bench::backend::{self, LoadedEngine, SteppedEngine};
use ondevice_bench::protocol::LoadRequest;
use ondevice_bench::{Engine, EngineError, EngineSetup, serve_worker};
use std::time::Instant;

struct Slowed {
    backend: Box<dyn SteppedEngine>,
    factor: f64,
    first_slow_token: usize,
    tokens_made: usize,
}

impl Engine for Slowed {
    fn load(setup: &EngineSetup) -> Result<Self, EngineError> {
        let factor = std::env::args().nth(1).ok_or("give a factor, such as 1.1")?.parse()?;
        let first_slow_token = match std::env::args().nth(2) {
            Some(number) if number != "worker" => number.parse()?,
            _ => 0,
        };
        let mut request = LoadRequest {
            model: setup.model.clone(),
            device: setup.device.as_str().into(),
            context: setup.context,
            ..LoadRequest::default()
        };
        request.settings.threads = Some(setup.threads);
        match backend::load(&request)?.0 {
            LoadedEngine::Stepped(backend) => {
                Ok(Self { backend, factor, first_slow_token, tokens_made: 0 })
            }
            LoadedEngine::Streamed(_) => Err("the built-in engine goes token by token".into()),
        }
    }

    fn reset(&mut self) -> Result<(), EngineError> {
        self.tokens_made = 0;
        Ok(self.backend.reset(&[])?)
    }

    fn forward(&mut self, ids: &[u32]) -> Result<Vec<f32>, EngineError> {
        let start = Instant::now();
        self.backend.feed(ids)?;
        let logits = self.backend.logits()?;
        let factor = if self.tokens_made < self.first_slow_token { 1.0 } else { self.factor };
        self.tokens_made += 1;
        let slowed = start.elapsed().mul_f64(factor);
        while start.elapsed() < slowed {}
        Ok(logits)
    }
}

fn main() -> Result<(), EngineError> {
    serve_worker::<Slowed>()
}
