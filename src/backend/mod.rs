//! The engines, behind two traits: one for engines that we drive token by token, and one for
//! engines that stream a whole reply.

mod built_in;
pub mod c_engine;
mod candle_device;
mod engine_options;
pub mod foreign;
pub mod greedy;
mod http;
mod idle;
pub mod llama_cpp;
mod name;
pub mod python;
mod server;
mod traits;
mod transformers;
mod tuning;

pub use built_in::{check_portable_path, time_metal_products};
pub use candle_device::{emulator_is_on_cpu, size_candle_pools};
pub use engine_options::check_engine_options;
pub use llama_cpp::{find_llama_server, installed_devices as llama_cpp_devices};
pub use name::BackendName;
pub use server::{check_url, key_variable_of};
pub use traits::{LoadedEngine, SteppedEngine, StreamingEngine};
pub use tuning::TuningState;

use crate::protocol::{EngineDescription, EngineKind, LoadRequest};
use crate::support::text;
use anyhow::{Result, bail};

pub fn load(load_request: &LoadRequest) -> Result<(LoadedEngine, EngineDescription)> {
    let stepped = |(backend, description)| (LoadedEngine::Stepped(backend), description);
    let streamed = |(service, description)| (LoadedEngine::Streamed(service), description);
    match &load_request.engine {
        EngineKind::BuiltIn => built_in::load(load_request).map(stepped),
        EngineKind::CandleTransformers => transformers::load(load_request).map(stepped),
        EngineKind::LlamaCpp => match &load_request.llama_library {
            Some(library) => llama_cpp::library::load(library, load_request).map(stepped),
            None => llama_cpp::load(load_request).map(streamed),
        },
        EngineKind::Server => server::load(load_request).map(streamed),
        EngineKind::Mlx
        | EngineKind::Onnx
        | EngineKind::Litert
        | EngineKind::Executorch
        | EngineKind::Openvino => {
            bail!("{} has a worker of its own", load_request.engine)
        }
        EngineKind::Other(name) if name == idle::NAME => Ok(stepped(idle::load())),
        EngineKind::Other(name) => {
            bail!("this worker has no engine \"{}\"; update it", text::excerpt(name))
        }
    }
}

/// For fuzzing: what each parser of a server's output makes of these bytes, arriving a few at a
/// time.
#[cfg(any(test, fuzzing))]
pub fn read_as_every_stream(bytes: &[u8]) -> Vec<crate::protocol::Generated> {
    use crate::protocol::RunRequest;
    let text = String::from_utf8_lossy(bytes);
    let listed = llama_cpp::devices::read_listing(&text);
    llama_cpp::log::read(&text, listed.first().map(|device| device.name.as_str()));
    let recording = http::Recording {
        bytes: bytes.to_vec(),
        reads: (1..=bytes.len()).step_by(7).map(|end| (end, end as f64)).collect(),
    };
    let request = RunRequest { count: 3, ..RunRequest::default() };
    [server::read_stream(&recording, &request), llama_cpp::read_stream(&recording, false)]
        .into_iter()
        .flatten()
        .collect()
}
