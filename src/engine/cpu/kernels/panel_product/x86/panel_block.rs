//! What the loop over panels needs from each kernel that takes quads.

use crate::engine::cpu::kernels::format::{Block, Quantized};
use crate::engine::cpu::kernels::simd::Simd;
use bytemuck::Pod;

/// One block of a strip, unpacked.
///
/// # Safety
/// Every method needs a CPU with the instruction set of `Vectors`.
pub trait PanelBlock: Copy {
    type Vectors: Simd;
    type Input: PanelInput;

    /// `strip` must hold the block `index` in `format`.
    unsafe fn unpack(format: Quantized, strip: *const u8, index: usize) -> Self;
    /// Each of `totals` must be a strip's width of floats that nothing else is using.
    unsafe fn add_products<const N: usize>(
        &self,
        format: Quantized,
        inputs: &[Self::Input; N],
        totals: [*mut f32; N],
    );
}

/// One block of a token, in the form that suits a kernel.
pub trait PanelInput: Pod + Send {
    /// # Safety
    /// The CPU has AVX2.
    unsafe fn of(block: &Block) -> Self;
}
