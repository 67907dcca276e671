//! The real binary, as its users run it.

mod bad_input;
mod compare;
mod gate;
mod harness;
#[cfg(feature = "download")]
mod hub;
mod real_models;
mod run;
mod sandbox;
