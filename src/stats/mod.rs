//! Statistics of plain numbers.

pub mod difference;
pub mod logits;
pub mod steps;
mod summary;
pub mod trend;

pub use summary::{Summary, Tails, mean_and_sd, median, quantile, sorted};
