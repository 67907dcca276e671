//! Conclusions from result files. All pure functions.

pub mod crossover;
pub mod recommendation;
pub mod rivals;
pub mod study;
