//! Quantized weights times many tokens, where unpacking them for each few tokens would cost too much.
//!
//! A *panel* of weights is unpacked once, into the first cache, and serves every token. Tokens go
//! four at a time, as a *quad*, or 16 at a time with AMX. The results are the same bits as `int_product` gives for
//! a token alone.

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "aarch64")]
pub use arm::Quads;
#[cfg(target_arch = "x86_64")]
pub use x86::Quads;

use super::format::Quantized;
use super::int_product::{Header, locate, prefetch_block};
use super::simd::Simd;

const QUAD_TOKENS: usize = 4;

/// Whole strips of a matrix.
#[derive(Clone, Copy)]
pub struct Strips<'a> {
    pub format: Quantized,
    pub bytes: &'a [u8],
    /// The number of blocks in each row.
    pub blocks: usize,
}

impl Strips<'_> {
    #[inline(always)]
    fn strip_bytes(&self, rows: usize) -> usize {
        rows * self.blocks / self.format.group_blocks() * self.format.group_bytes()
    }
}

/// The tokens of one group of `N`. The last token also fills what is left of its group.
#[inline(always)]
fn tokens_of<const N: usize>(group: usize, tokens: usize) -> [usize; N] {
    std::array::from_fn(|token| (group * N + token).min(tokens - 1))
}

/// A strip's block `index`: its group's header, its start, and its first plane.
///
/// # Safety
/// `strip` holds that block in `format`.
#[inline(always)]
unsafe fn locate_block<S: Simd>(
    format: Quantized,
    strip: *const u8,
    index: usize,
) -> (Header<S>, *const u8, *const u8) {
    // SAFETY: the caller's promise. The offsets follow the layout in `format.rs`.
    unsafe {
        let (header, block) = locate::<S>(format, strip, index);
        prefetch_block::<S>(format, block);
        (header, block, block.add(2 * S::LANES * format.factor_bytes()))
    }
}
