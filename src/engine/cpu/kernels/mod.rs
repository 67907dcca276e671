//! The CPU's kernels, on plain slices. All of this path's unsafe code is here, behind safe functions.
//!
//! A matrix is stored in *strips* of two vectors' worth of rows, interleaved so that each lane
//! works on a row of its own. One register tile then serves every format and instruction set,
//! and no result depends on how the work was shared among threads.

mod activations;
pub mod attention;
pub mod elementwise;
mod float_product;
mod format;
mod int_product;
mod matrix;
mod pages;
mod panel_product;
pub mod parallel;
mod pool;
mod read_ahead;
pub mod recurrence;
mod repack;
mod simd;
mod streams;
#[cfg(test)]
mod tests;

pub use activations::Activations;
pub use format::Format;
pub use matrix::Packed;
pub use pages::Pages;
pub use pool::{Pool, ask_for_performance_cores};
pub use read_ahead::StepReads;
pub use simd::Isa;

const CACHE_LINE_BYTES: usize = 64;
/// The most rows that a strip has on any instruction set. Outputs are padded to a multiple of it.
pub const WIDEST_STRIP: usize = 32;
