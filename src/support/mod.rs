//! Small helpers that know nothing of models or benchmarks.

pub mod files;
pub mod hash;
pub mod terminal;
pub mod text;
pub mod units;
