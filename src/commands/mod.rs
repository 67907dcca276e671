//! What each command does, as functions that return data and print nothing.

pub mod cache_items;
pub mod check_worker;
pub mod compare;
pub mod doctor;
pub mod gate;
pub mod in_app;
pub mod kept_binary;
mod on_ios;
pub mod profile;
pub mod quality;
pub mod run;
mod run_files;
pub mod self_test;
mod start;
mod stored_baseline;
pub mod verify;

pub use crate::worker::{serve as serve_worker, this_tool};
pub use run_files::{BaselineOptions, Resume, RunFiles, RunOutcome, Save};
pub use start::describe_forecast;
