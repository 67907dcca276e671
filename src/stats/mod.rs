//! Statistics of plain numbers.

mod summary;
pub mod trend;

pub use summary::{Summary, Tails, median};
