//! Panels for AMX, whose matrix unit multiplies one block of 16 tokens by that of 16 rows at once.
//!
//! Each block has scales of its own, so its integer sums go through memory to AVX-512, which scales
//! them and adds them to totals in its registers. The matrix unit works [`LEAD`] blocks ahead, so
//! that neither unit waits for the other.

#![allow(clippy::needless_range_loop, reason = "the indices name registers of several arrays")]

use super::vnni::unpack_signed;
use crate::engine::cpu::kernels::CACHE_LINE_BYTES;
use crate::engine::cpu::kernels::format::{BLOCK_VALUES, Block, Quantized, STEPS, for_each_step};
use crate::engine::cpu::kernels::panel_product::{Strips, locate_block, tokens_of};
use crate::engine::cpu::kernels::parallel::Tile;
use crate::engine::cpu::kernels::simd::Simd;
use crate::engine::cpu::kernels::simd::amx::{MatrixUnit, Sums};
use crate::engine::cpu::kernels::simd::x86::Avx512Vnni as S;
use crate::engine::cpu::kernels::{Pages, Pool};
use bytemuck::{Pod, Zeroable};
use std::arch::asm;
use std::arch::x86_64::{__m512, __m512i};

pub const TILE_TOKENS: usize = 16;
const STRIP_ROWS: usize = 2 * S::LANES;
/// A panel is this many blocks of one strip, about 20 KiB.
const PANEL_BLOCKS: usize = 16;
const LEAD: usize = 2;
/// The blocks of one pass through the ring of sums, and through the unit's registers.
pub const RING_BLOCKS: usize = 4;

/// One block of a tile's tokens.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct InputBlock {
    values: [[i8; BLOCK_VALUES]; TILE_TOKENS],
    scales: [f32; TILE_TOKENS],
    /// The scale times the sum of the values.
    scaled_sums: [f32; TILE_TOKENS],
}

/// One block of half a strip, as signed bytes.
#[derive(Clone, Copy)]
#[repr(C)]
struct WeightBlock {
    values: [__m512i; STEPS],
    scales: __m512,
    minimums: __m512,
}

type Panel = [[WeightBlock; PANEL_BLOCKS]; 2];

/// Where a block's halves have a scale each, they would be two products, which VNNI does sooner.
pub const fn suits(format: Quantized) -> bool {
    format.factor_steps() == STEPS
}

pub fn fill<'a>(
    tiles: &mut [Pages<InputBlock>],
    pool: &Pool,
    tokens: usize,
    blocks_of: &(impl Fn(usize) -> &'a [Block] + Sync),
) {
    let count = tiles.len().min(tokens.div_ceil(TILE_TOKENS));
    pool.for_each(&mut tiles[..count], |number, tile| {
        let sources = tokens_of::<TILE_TOKENS>(number, tokens).map(blocks_of);
        for (index, to) in tile[..sources[0].len()].iter_mut().enumerate() {
            for (token, blocks) in sources.iter().enumerate() {
                let block = &blocks[index];
                to.values[token] = block.values;
                to.scales[token] = block.scale;
                to.scaled_sums[token] = block.scaled_sum;
            }
        }
    });
}

/// Fills `output`, a token to each of its rows. Each tile's length is a multiple of [`RING_BLOCKS`].
///
/// # Safety
/// The process may use AMX and AVX-512. `format` is the matrix's, and [`suits`] the unit.
#[inline(always)]
pub unsafe fn multiply(
    format: Quantized,
    matrix: Strips,
    tiles: &[Pages<InputBlock>],
    output: &mut Tile<f32>,
) {
    let tokens = output.rows.len();
    let strip_bytes = matrix.strip_bytes(STRIP_ROWS);
    // A round is one tile of tokens times one half of a panel.
    let rounds = 2 * tokens.div_ceil(TILE_TOKENS);
    // SAFETY: the caller vouches for the CPU, and zeros are valid vectors. A block's index stays
    // below `matrix.blocks`, and `row_starts` vouches for the 16 floats at each of its pointers.
    unsafe {
        let mut pipeline = Pipeline { unit: MatrixUnit::new(), sums: &mut std::mem::zeroed() };
        let mut panel: Panel = std::mem::zeroed();
        for (number, strip) in matrix.bytes.chunks_exact(strip_bytes).enumerate() {
            for first in (0..matrix.blocks).step_by(PANEL_BLOCKS) {
                let count = PANEL_BLOCKS.min(matrix.blocks - first);
                for place in 0..count {
                    unpack_block(format, strip.as_ptr(), first + place, &mut panel, place);
                }
                let next_panel = strip.as_ptr().add(strip_bytes * (first + count) / matrix.blocks);
                let panel_lines = (strip_bytes * count / matrix.blocks).div_ceil(CACHE_LINE_BYTES);
                let lines_per_round = panel_lines.div_ceil(rounds);
                // What runs ahead of the last round reads the first again, and is never used.
                let operands = |round: usize| Operands {
                    inputs: tiles[if round < rounds { round / 2 } else { 0 }][first..]
                        [..count.next_multiple_of(RING_BLOCKS)]
                        .as_ptr(),
                    weights: panel[round % 2].as_ptr(),
                };
                for block in 0..LEAD {
                    pipeline.start(operands(0).skip(block), block);
                }
                for round in 0..rounds {
                    S::prefetch(
                        next_panel.wrapping_add(round * lines_per_round * CACHE_LINE_BYTES),
                        lines_per_round,
                    );
                    let row = number * STRIP_ROWS + round % 2 * S::LANES;
                    let starts = output.row_starts::<TILE_TOKENS>(
                        tokens_of(round / 2, tokens),
                        row..row + S::LANES,
                    );
                    let mut totals = [S::splat(0.0); TILE_TOKENS];
                    for token in 0..TILE_TOKENS {
                        if first == 0 {
                            // A store that misses the cache would hold up the matrix unit's stores.
                            S::prefetch(starts[token].cast(), 1);
                        } else {
                            totals[token] = S::load(starts[token]);
                        }
                    }
                    // Each of a tile's two rounds asks for half of each block of the next tile.
                    let later_inputs = operands(round + 2)
                        .inputs
                        .byte_add(round % 2 * size_of::<InputBlock>() / 2);
                    pipeline.add_round(
                        format,
                        [operands(round), operands(round + 1)],
                        count,
                        later_inputs,
                        &mut totals,
                    );
                    for token in 0..TILE_TOKENS {
                        S::store(starts[token], totals[token]);
                    }
                }
            }
        }
    }
}

/// # Safety
/// The CPU has AVX-512, and `strip` holds the block `index` in `format`.
#[inline(always)]
unsafe fn unpack_block(
    format: Quantized,
    strip: *const u8,
    index: usize,
    panel: &mut Panel,
    place: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (header, factors, planes) = locate_block::<S>(format, strip, index);
        for_each_step!(step => {
            for half in 0..2 {
                panel[half][place].values[step] = unpack_signed::<S>(format, planes.add(half * 4 * S::LANES), step);
            }
        });
        for half in 0..2 {
            panel[half][place].scales = header.scales_in(format, factors, 0)[half];
            if format.has_minimum() {
                panel[half][place].minimums = header.minimums_in(format, factors, 0)[half];
            }
        }
    }
}

/// # Safety
/// The CPU has AVX-512.
#[inline(always)]
unsafe fn add_scaled(
    format: Quantized,
    sums: &Sums,
    inputs: &InputBlock,
    weights: &WeightBlock,
    totals: &mut [__m512; TILE_TOKENS],
) {
    for token in 0..TILE_TOKENS {
        // SAFETY: the caller's promise.
        unsafe {
            let scale = S::mul(weights.scales, S::splat(inputs.scales[token]));
            totals[token] = S::mul_add(S::to_floats(sums[token]), scale, totals[token]);
            if format.has_minimum() {
                let scaled_sum = S::splat(inputs.scaled_sums[token]);
                totals[token] = S::mul_add(weights.minimums, scaled_sum, totals[token]);
            }
            totals[token] = computed_here(totals[token]);
        }
    }
}

/// Keeps the compiler from putting off a total's arithmetic, which would spill the sums.
#[inline]
#[target_feature(enable = "avx512f")]
fn computed_here(mut total: __m512) -> __m512 {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(zmm_reg) total, options(nomem, nostack, preserves_flags)) };
    total
}

/// The first of a run of blocks, on both sides of a product.
#[derive(Clone, Copy)]
struct Operands {
    inputs: *const InputBlock,
    weights: *const WeightBlock,
}

impl Operands {
    #[inline(always)]
    fn skip(self, blocks: usize) -> Self {
        Self {
            inputs: self.inputs.wrapping_add(blocks),
            weights: self.weights.wrapping_add(blocks),
        }
    }
}

/// The matrix unit, and a ring of the sums that it has written last.
struct Pipeline<'a> {
    unit: MatrixUnit,
    sums: &'a mut [Sums; RING_BLOCKS],
}

impl Pipeline<'_> {
    /// # Safety
    /// `at` points at a block on both sides.
    #[inline(always)]
    unsafe fn start(&mut self, at: Operands, slot: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            self.unit.multiply(
                slot,
                &(*at.inputs).values,
                &(*at.weights).values,
                &mut self.sums[slot],
            )
        }
    }

    /// Adds the products of `count` blocks of the current round to `totals`. Its first [`LEAD`]
    /// have been started, and it starts those of the next round.
    ///
    /// A round is whole passes through the ring, so that each block's slot is a constant.
    /// The products of the blocks past `count` are not used.
    ///
    /// # Safety
    /// The CPU has AVX-512. Both rounds have `count` blocks, rounded up to [`RING_BLOCKS`].
    #[inline(always)]
    unsafe fn add_round(
        &mut self,
        format: Quantized,
        [mut current, next]: [Operands; 2],
        count: usize,
        mut later_inputs: *const InputBlock,
        totals: &mut [__m512; TILE_TOKENS],
    ) {
        let mut left = count;
        while left > 0 {
            let following = if left > RING_BLOCKS { current.skip(RING_BLOCKS) } else { next };
            for_each_step!(slot {
                let ahead = (slot + LEAD) % RING_BLOCKS;
                // SAFETY: the caller's promise.
                unsafe {
                    self.start(if ahead > slot { current } else { following }.skip(ahead), ahead);
                    S::prefetch(later_inputs.wrapping_add(slot).cast(), size_of::<InputBlock>() / 2 / CACHE_LINE_BYTES);
                    if slot < left {
                        let Operands { inputs, weights } = current.skip(slot);
                        add_scaled(format, &self.sums[slot], &*inputs, &*weights, totals);
                    }
                }
            } 0 1 2 3);
            current = following;
            later_inputs = later_inputs.wrapping_add(RING_BLOCKS);
            left = left.saturating_sub(RING_BLOCKS);
        }
    }
}
