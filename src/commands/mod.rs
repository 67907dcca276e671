//! What each command does, as functions that return data and print nothing.

pub mod app;
pub mod cache;
pub mod check_worker;
pub mod compare;
pub mod doctor;
pub mod gate;
pub mod profile;
pub mod quality;
pub mod run;
pub mod self_test;
mod shared;
pub mod verify;

pub use crate::worker::{serve as serve_worker, this_tool};
pub use shared::kept_binary;
pub use shared::start::describe_forecast;
