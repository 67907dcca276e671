//! Both ends of the worker protocol.

mod checks;
mod client;
mod host;
mod process;
mod serve;
mod task;
mod text_prompt;
mod timed;
mod tool;
mod upload;

#[cfg(test)]
pub use checks::equal_work;
pub use client::Worker;
#[cfg(test)]
pub use client::read_answer;
pub use host::Host;
pub use process::{Launch, catch_interrupts, interrupted, pause};
pub use serve::serve;
#[cfg(test)]
pub use serve::tests::worker_on_a_fake_gpu;
pub use task::Task;
pub use tool::this_tool;
