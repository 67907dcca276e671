//! Both ends of the worker protocol, and the transports between them.

mod app_engine;
mod checks;
mod client;
mod constraint;
mod eviction;
mod handler;
mod hidden_speculation;
mod host;
mod images;
mod in_process;
mod launch;
mod loading;
mod own_engine;
mod process;
mod sampled_memory;
mod serve;
mod store;
mod task;
mod text_prompt;
mod timed;
mod tool;
mod transport;
mod upload;
mod written_prompt;

pub use app_engine::AppEngine;
#[cfg(any(test, fuzzing))]
pub use checks::equal_work;
#[cfg(any(test, fuzzing))]
pub use client::read_answer;
pub use client::{FittedTexts, WaitPolicy, Worker};
#[cfg(any(test, fuzzing))]
pub use handler::Isolation;
#[cfg(any(test, fuzzing))]
pub use handler::RequestHandler;
pub use host::Host;
pub use launch::{Launch, WorkLocation};
pub use own_engine::{Engine, EngineError, EngineSetup, load_own_engine, serve_worker};
pub use serve::serve;
pub use task::{Filler, Task, TextFit};
pub use tool::this_tool;
