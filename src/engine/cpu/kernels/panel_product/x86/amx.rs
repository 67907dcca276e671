//! Panels for AMX, whose matrix unit multiplies the bytes of 16 tokens by those of 16 rows at once.
//!
//! Each *part* of a block that has a scale of its own is one such product. Its integer sums go
//! through memory to AVX-512, which scales them and adds them to totals in its registers. The
//! matrix unit works [`LEAD`] products ahead, so that neither unit waits for the other.

#![allow(clippy::needless_range_loop, reason = "the indices name registers of several arrays")]

use super::vnni::unpack_signed;
use crate::engine::cpu::kernels::format::{BLOCK_VALUES, Block, Quantized, STEPS, for_each_step};
use crate::engine::cpu::kernels::panel_product::{Strips, locate_block, tokens_of};
use crate::engine::cpu::kernels::parallel::Tile;
use crate::engine::cpu::kernels::simd::Simd;
use crate::engine::cpu::kernels::simd::amx::{MatrixUnit, Sums};
use crate::engine::cpu::kernels::simd::x86::Avx512Vnni as S;
use crate::engine::cpu::kernels::{Pages, Pool};
use bytemuck::{Pod, Zeroable};
use std::arch::x86_64::{__m512, __m512i};

pub const TILE_TOKENS: usize = 16;
const STRIP_ROWS: usize = 2 * S::LANES;
/// A panel is this many blocks of one strip, about 20 KiB.
const PANEL_BLOCKS: usize = 16;
const LEAD: usize = 2;
const CACHE_LINE_BYTES: usize = 64;

/// One block of a tile's tokens.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct InputBlock {
    values: [[i8; BLOCK_VALUES]; TILE_TOKENS],
    scales: [f32; TILE_TOKENS],
    /// The scale times the sum of the values in each half, and in the whole block.
    scaled_sums: [[f32; TILE_TOKENS]; 3],
}

/// One block of half a strip, as signed bytes, with a scale and a minimum for each part.
#[derive(Clone, Copy)]
#[repr(C)]
struct WeightBlock {
    values: [__m512i; STEPS],
    scales: [__m512; 2],
    minimums: [__m512; 2],
}

type Panel = [[WeightBlock; PANEL_BLOCKS]; 2];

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
                for (which, sums) in to.scaled_sums.iter_mut().enumerate() {
                    sums[token] = block.scaled_sum_of(which);
                }
            }
        }
    });
}

/// Fills `output`, a token to each of its rows.
///
/// # Safety
/// The process may use AMX and AVX-512, and `format` is the matrix's.
#[inline(always)]
pub unsafe fn multiply(
    format: Quantized,
    matrix: Strips,
    tiles: &[Pages<InputBlock>],
    output: &mut Tile<f32>,
) {
    let tokens = output.rows.len();
    let tiles = &tiles[..tokens.div_ceil(TILE_TOKENS)];
    let strip_bytes = matrix.strip_bytes(STRIP_ROWS);
    // SAFETY: the caller vouches for the CPU, and zeros are valid vectors. A block's index stays
    // below `matrix.blocks`, and `row_starts` vouches for the 16 floats at each of its pointers.
    unsafe {
        let unit = MatrixUnit::new(4 * format.factor_steps());
        let mut panel: Panel = std::mem::zeroed();
        let mut sums: [Sums; 4] = std::mem::zeroed();
        for (number, strip) in matrix.bytes.chunks_exact(strip_bytes).enumerate() {
            for first in (0..matrix.blocks).step_by(PANEL_BLOCKS) {
                let blocks = first..matrix.blocks.min(first + PANEL_BLOCKS);
                for index in blocks.clone() {
                    unpack_block(format, strip.as_ptr(), index, &mut panel, index - first);
                }
                let mut next_panel = strip.as_ptr().add(strip_bytes * blocks.end / matrix.blocks);
                let mut products = Products {
                    unit: &unit,
                    tiles,
                    panel: &panel,
                    blocks: blocks.clone(),
                    sums: &mut sums,
                    next: Place::default(),
                    started: 0,
                    taken: 0,
                };
                for _ in 0..LEAD {
                    products.start_next(format);
                }
                for (tile, inputs) in tiles.iter().enumerate() {
                    let inputs = &inputs[blocks.clone()];
                    let later_inputs = tiles[(tile + 1) % tiles.len()][first..].as_ptr();
                    for (half, weights) in panel.iter().enumerate() {
                        let row = number * STRIP_ROWS + half * S::LANES;
                        let starts = output.row_starts::<TILE_TOKENS>(
                            tokens_of(tile, tokens),
                            row..row + S::LANES,
                        );
                        let mut totals = [S::splat(0.0); TILE_TOKENS];
                        for token in 0..TILE_TOKENS {
                            if first == 0 {
                                // A store that misses the cache would hold up the matrix unit's.
                                S::prefetch(starts[token].cast(), 1);
                            } else {
                                totals[token] = S::load(starts[token]);
                            }
                        }
                        for (index, (inputs, weights)) in inputs.iter().zip(weights).enumerate() {
                            if half == 1 {
                                S::prefetch(later_inputs.add(index).cast(), input_lines(format));
                            } else if tile
                                < (STRIP_ROWS * (format.block_bytes() + 2))
                                    .div_ceil(CACHE_LINE_BYTES)
                            {
                                // Each tile asks for one line of each block that is unpacked next.
                                S::prefetch(next_panel, 1);
                                next_panel = next_panel.wrapping_add(CACHE_LINE_BYTES);
                            }
                            add_scaled(
                                format,
                                0,
                                products.take(format),
                                inputs,
                                weights,
                                &mut totals,
                            );
                            if format.factor_steps() < STEPS {
                                add_scaled(
                                    format,
                                    1,
                                    products.take(format),
                                    inputs,
                                    weights,
                                    &mut totals,
                                );
                            }
                        }
                        for token in 0..TILE_TOKENS {
                            S::store(starts[token], totals[token]);
                        }
                    }
                }
            }
        }
    }
}

/// How much of an [`InputBlock`] a format reads.
#[inline(always)]
const fn input_lines(format: Quantized) -> usize {
    let without_sums = std::mem::offset_of!(InputBlock, scaled_sums);
    (if format.has_minimum() { size_of::<InputBlock>() } else { without_sums }) / CACHE_LINE_BYTES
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
        for part in 0..STEPS / format.factor_steps() {
            let scales = header.scales_in(format, factors, part);
            for half in 0..2 {
                panel[half][place].scales[part] = scales[half];
                if format.has_minimum() {
                    panel[half][place].minimums[part] =
                        header.minimums_in(format, factors, part)[half];
                }
            }
        }
    }
}

/// # Safety
/// The CPU has AVX-512.
#[inline(always)]
unsafe fn add_scaled(
    format: Quantized,
    part: usize,
    sums: &Sums,
    inputs: &InputBlock,
    weights: &WeightBlock,
    totals: &mut [__m512; TILE_TOKENS],
) {
    for token in 0..TILE_TOKENS {
        // SAFETY: the caller's promise.
        unsafe {
            let scale = S::mul(weights.scales[part], S::splat(inputs.scales[token]));
            totals[token] = S::mul_add(S::to_floats(sums[token]), scale, totals[token]);
            if format.has_minimum() {
                let scaled_sum = S::splat(inputs.scaled_sums[format.sum_index(part)][token]);
                totals[token] = S::mul_add(weights.minimums[part], scaled_sum, totals[token]);
            }
        }
    }
}

/// The integer sums of one panel: by tile of tokens, then by half of the strip, then by part.
struct Products<'a> {
    unit: &'a MatrixUnit,
    tiles: &'a [Pages<InputBlock>],
    panel: &'a Panel,
    blocks: std::ops::Range<usize>,
    /// A ring, since the sums are written [`LEAD`] products before they are read.
    sums: &'a mut [Sums; 4],
    next: Place,
    started: usize,
    taken: usize,
}

#[derive(Default)]
struct Place {
    tile: usize,
    half: usize,
    /// Counted through all of the panel's blocks.
    part: usize,
}

impl Products<'_> {
    #[inline(always)]
    fn start_next(&mut self, format: Quantized) {
        let Place { tile, half, part } = self.next;
        let Some(inputs) = self.tiles.get(tile) else { return };
        let parts_per_block = STEPS / format.factor_steps();
        let block = part / parts_per_block;
        let first_step = part % parts_per_block * format.factor_steps();
        let inputs = &inputs[self.blocks.start + block].values.as_flattened()[4 * first_step..];
        let weights = &self.panel[half][block].values[first_step..];
        let slot = self.started % self.sums.len();
        // SAFETY: the unit was made for `format.factor_steps()` steps, which both operands have left.
        unsafe {
            self.unit.multiply(
                slot,
                inputs.as_ptr(),
                BLOCK_VALUES,
                weights.as_ptr(),
                &mut self.sums[slot],
            );
        }
        self.started += 1;
        self.next = if part + 1 < self.blocks.len() * parts_per_block {
            Place { tile, half, part: part + 1 }
        } else {
            Place { tile: tile + half, half: 1 - half, part: 0 }
        };
    }

    #[inline(always)]
    fn take(&mut self, format: Quantized) -> &Sums {
        self.start_next(format);
        self.taken += 1;
        &self.sums[(self.taken - 1) % self.sums.len()]
    }
}
