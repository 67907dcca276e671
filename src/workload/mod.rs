//! The work that a case does: the type that says what it is, and the prompts that it is made of.

pub mod conversation;
mod definition;
mod kind;
mod options;
mod prompt;
mod prompts;

pub use definition::{Sample, Source, Sweep, Workload};
pub use kind::{Kind, Use};
pub use options::WorkloadOptions;
pub use prompt::{Content, Pool, PromptSpec, TaskText};
#[cfg(test)]
pub use prompts::{CHAT_TASKS, LONG, NAMED};
pub use prompts::{ESSAY, Prompts};
