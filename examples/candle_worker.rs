//! A worker around candle's quantized Llama, as an app of your own would have one.
//!
//! ```text
//! cargo build --release --example candle_worker
//! bench run --backend cpu --worker target/release/examples/candle_worker
//! ```

use candle_core::quantized::gguf_file::Content;
use candle_core::{Device, Tensor};
use candle_transformers::models::quantized_llama::ModelWeights;
use ondevice_bench::{Engine, EngineError, EngineSetup, serve_worker};
use std::fs::File;
use std::io::BufReader;

struct Llama {
    model: ModelWeights,
    position: usize,
}

impl Engine for Llama {
    fn load(setup: &EngineSetup) -> Result<Self, EngineError> {
        if setup.device != "cpu" {
            return Err("this engine runs only on the CPU; give --backend cpu".into());
        }
        for name in ["CANDLE_NUM_THREADS", "RAYON_NUM_THREADS"] {
            // SAFETY: candle has started no thread yet, and the worker loop's only reads its input.
            unsafe { std::env::set_var(name, setup.threads.to_string()) };
        }
        let mut file = BufReader::new(File::open(&setup.model)?);
        let header = Content::read(&mut file)?;
        Ok(Self { model: ModelWeights::from_gguf(header, &mut file, &Device::Cpu)?, position: 0 })
    }

    fn reset(&mut self) -> Result<(), EngineError> {
        self.model.clear_kv_cache();
        self.position = 0;
        Ok(())
    }

    fn forward(&mut self, ids: &[u32]) -> Result<Vec<f32>, EngineError> {
        let input = Tensor::from_slice(ids, (1, ids.len()), &Device::Cpu)?;
        let logits = self.model.forward(&input, self.position)?;
        self.position += ids.len();
        Ok(logits.flatten_all()?.to_vec1()?)
    }
}

/// `bench gate --baseline` and the action start it as `PROGRAM worker`. An app would branch on that word.
fn main() -> Result<(), EngineError> {
    serve_worker::<Llama>()
}
