//! Conclusions from result files. All pure functions.

pub mod crossover;
pub mod rivals;
