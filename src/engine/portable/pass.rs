//! What the operations of one chunk share, and what each implements.

use super::views::Views;
use crate::engine::profile::Profiler;
use anyhow::Result;
use candle_core::Tensor;

/// What all operations of one chunk share.
pub struct Pass<'a> {
    pub position: usize,
    pub views: &'a mut Views,
    /// `[tokens, layers, size]`
    pub layer_inputs: Option<&'a Tensor>,
    pub profiler: &'a mut Profiler,
}

pub trait Operation {
    /// `[tokens, width]` in and out. Position 0 starts from empty state.
    fn forward(&mut self, input: &Tensor, pass: &mut Pass) -> Result<Tensor>;

    /// The tensors that a recurrent operation carries from token to token. The operation replaces
    /// them and never writes to them, so saving them needs no copy.
    fn save_state(&self) -> Vec<Tensor> {
        Vec::new()
    }

    fn restore_state(&mut self, _state: &[Tensor]) {}
}
