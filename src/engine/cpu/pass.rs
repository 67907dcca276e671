//! What the operations of one chunk share.

use super::kernels::{Isa, Pool, StepReads};
use crate::engine::Schedule;
use crate::engine::profile::Profiler;

/// What all operations of one chunk share.
pub struct Pass<'a> {
    pub isa: Isa,
    pub pool: &'a Pool,
    pub schedule: Schedule,
    pub weights: &'a [u8],
    /// What each step of the model's projections reads, in the order of the weights.
    pub steps: &'a [StepReads],
    pub position: usize,
    pub tokens: usize,
    pub profiler: &'a mut Profiler,
}
