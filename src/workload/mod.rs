//! The work that a case does: the type that says what it is, and the prompts that it is made of.

pub mod calls;
mod checks;
mod conversation;
mod definition;
mod examples;
mod fields;
mod image;
mod kind;
mod messages;
mod options;
mod pixels;
mod prompt;
mod prompt_sources;
mod prompts;
pub mod reasoning;
mod records;
mod schema;
mod spreadsheet;

pub use checks::{Answered, calls_in_words};
pub use definition::{Sample, Source, Sweep, Workload};
pub use examples::{Example, MAX_EXAMPLES};
pub use image::{Image, ImageSource};
pub use kind::{Kind, Use};
pub use options::WorkloadOptions;
pub use prompt::{Content, Pool, PromptSpec, TaskText};
pub use prompt_sources::ESSAY;
#[cfg(test)]
pub use prompt_sources::{CHAT_TASKS, LONG, NAMED};
pub use prompts::{MAX_CASES, Prompts, check_is_not_prose};
pub use records::MAX_FILE_BYTES as MAX_DATA_SET_BYTES;
pub use schema::Schema;
