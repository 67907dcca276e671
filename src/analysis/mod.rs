//! Conclusions from result files. All pure functions.

pub mod case_pair;
pub mod crossover;
pub mod history;
pub mod recommendation;
pub mod result_set;
pub mod standing;
pub mod workloads;
