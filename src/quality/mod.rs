//! Checks of what an engine computes, and not of how fast.

pub mod conformance;
pub mod perplexity;
pub mod verify;
