//! Small helpers that know nothing of models or benchmarks.

pub mod budget;
pub mod cache;
pub mod family;
pub mod files;
pub mod hash;
pub mod terminal;
pub mod text;
pub mod units;
