//! Statistics of plain numbers.

pub mod difference;
mod summary;
pub mod trend;

pub use summary::{Summary, Tails, median};
