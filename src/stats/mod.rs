//! Statistics of plain numbers.

pub mod difference;
pub mod logits;
mod summary;
pub mod trend;

pub use summary::{Summary, Tails, mean_and_sd, median, quantile, sorted};
