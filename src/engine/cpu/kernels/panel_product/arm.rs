//! Panels for ARM cores with `sdot` or `smmla`.
//!
//! A tile of a strip by a quad takes 8 registers of integer sums, 8 of totals, 8 of operands and up
//! to 6 of scales.
//!
//! With `sdot`, a register of sums is four rows of one token. With `smmla` it is two rows of two tokens.

#![allow(clippy::needless_range_loop, reason = "the indices name registers of several arrays")]

use super::{QUAD_TOKENS, Strips, locate_block, tokens_of};
use crate::engine::cpu::kernels::format::{
    Block, Format, Quantized, STEPS, for_each_step, specialized,
};
use crate::engine::cpu::kernels::int_product::unpack;
use crate::engine::cpu::kernels::parallel::Tile;
use crate::engine::cpu::kernels::simd::arm::{WithDotprod as S, matrix_multiply, splat_lane};
use crate::engine::cpu::kernels::simd::{Isa, Kind, Simd};
use crate::engine::cpu::kernels::{Pages, Pool};
use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use std::arch::aarch64::*;
use std::arch::asm;

const STRIP_ROWS: usize = 2 * S::LANES;
/// A panel of 24 KiB, which leaves room in a first cache of 32.
const PANEL_STRIPS: usize = 2;
const PANEL_BLOCKS: usize = 32;

/// One block of four tokens, in the order in which a tile reads it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct QuadBlock {
    values: [[i32; 4]; 8],
    /// With `sdot` a token's is in its lane of the first. With `smmla` each is there twice.
    scales: [[f32; 4]; 2],
    scaled_sums: [[f32; 4]; 2],
}

/// What Q2_K needs beside a [`QuadBlock`]: the scaled sums of each half.
type HalfSums = [[[f32; 4]; 2]; 2];
/// And beside a [`PanelBlock`]: the minimums of each half.
type HalfMinimums = [[[f32; 4]; 4]; 2];

/// One block of a strip, as signed bytes and floats.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct PanelBlock {
    weights: [[i32; 4]; 16],
    /// Each row's scale, and then its minimum or the scale of its second half.
    /// `sdot` uses two vectors of each, and `smmla` four, with each pair of rows twice.
    scales: [[[f32; 4]; 4]; 2],
}

/// The inputs of a chunk, interleaved. On a core without `sdot` it holds nothing.
pub struct Quads {
    kind: Kind,
    quads: Vec<Pages<QuadBlock>>,
    /// Empty unless a matrix is Q2_K.
    half_sums: Vec<Pages<HalfSums>>,
}

impl Quads {
    pub fn new(
        isa: Isa,
        pool: &Pool,
        tokens: usize,
        blocks: usize,
        formats: &[Format],
    ) -> Result<Self> {
        let count = if isa.kind == Kind::Neon { 0 } else { tokens.div_ceil(QUAD_TOKENS) };
        let has_q2_k = formats.contains(&Format::Quantized(Quantized::Q2K));
        Ok(Self {
            kind: isa.kind,
            quads: Pages::several(pool, count, blocks)?,
            half_sums: Pages::several(pool, if has_q2_k { count } else { 0 }, blocks)?,
        })
    }

    /// Whether a chunk of this many tokens takes this way.
    pub fn serve(&self, format: Quantized, tokens: usize) -> bool {
        self.are_filled_for(tokens) && (format != Quantized::Q2K || !self.half_sums.is_empty())
    }

    fn are_filled_for(&self, tokens: usize) -> bool {
        self.kind != Kind::Neon && tokens >= QUAD_TOKENS
    }

    pub fn fill<'a>(
        &mut self,
        pool: &Pool,
        tokens: usize,
        blocks_of: impl Fn(usize) -> &'a [Block] + Sync,
    ) {
        if !self.are_filled_for(tokens) {
            return;
        }
        let uses_smmla = self.kind == Kind::I8mm;
        pool.for_each(&mut self.quads[..tokens.div_ceil(QUAD_TOKENS)], |number, quad| {
            let [a, b, c, d] = tokens_of(number, tokens).map(&blocks_of);
            for (index, to) in quad[..a.len()].iter_mut().enumerate() {
                *to = interleave([&a[index], &b[index], &c[index], &d[index]], uses_smmla);
            }
        });
        let count = self.half_sums.len().min(tokens.div_ceil(QUAD_TOKENS));
        pool.for_each(&mut self.half_sums[..count], |number, quad| {
            let blocks = tokens_of::<QUAD_TOKENS>(number, tokens).map(&blocks_of);
            for (index, to) in quad[..blocks[0].len()].iter_mut().enumerate() {
                *to = [0, 1].map(|half| {
                    spread(blocks.map(|blocks| blocks[index].scaled_sum_of(half)), uses_smmla)
                });
            }
        });
    }

    /// Fills `output`, a token to each of its rows.
    pub fn multiply(&self, matrix: Strips, output: &mut Tile<f32>) {
        #[target_feature(enable = "dotprod")]
        fn with_sdot<const IS_Q2_K: bool>(quads: &Quads, matrix: Strips, output: &mut Tile<f32>) {
            // SAFETY: the feature is enabled.
            unsafe { multiply::<false, IS_Q2_K>(quads, matrix, output) }
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_smmla<const IS_Q2_K: bool>(quads: &Quads, matrix: Strips, output: &mut Tile<f32>) {
            // SAFETY: the features are enabled.
            unsafe { multiply::<true, IS_Q2_K>(quads, matrix, output) }
        }
        // Q2_K has functions of its own, since its further operands would cost the others registers.
        let run: unsafe fn(&Quads, Strips, &mut Tile<f32>) = match (self.kind, matrix.format) {
            (Kind::I8mm, Quantized::Q2K) => with_smmla::<true>,
            (Kind::I8mm, _) => with_smmla::<false>,
            (Kind::Dotprod, Quantized::Q2K) => with_sdot::<true>,
            (Kind::Dotprod, _) => with_sdot::<false>,
            (Kind::Neon, _) => unreachable!("`serve` is false without `sdot`"),
        };
        // SAFETY: the kind is that of an `Isa`, which proves that the core has the instructions.
        unsafe { run(self, matrix, output) }
    }
}

#[inline(always)]
fn interleave(blocks: [&Block; QUAD_TOKENS], uses_smmla: bool) -> QuadBlock {
    let eights = blocks.map(|block| bytemuck::cast::<_, [u64; 4]>(block.values));
    let values: [[u64; 2]; 8] = std::array::from_fn(|index| match uses_smmla {
        true => [0, 1].map(|token| eights[index % 2 * 2 + token][index / 2]),
        false => [0, 1].map(|part| eights[index % 4][index / 4 * 2 + part]),
    });
    QuadBlock {
        values: bytemuck::cast(values),
        scales: spread(blocks.map(|block| block.scale), uses_smmla),
        scaled_sums: spread(blocks.map(|block| block.scaled_sum), uses_smmla),
    }
}

#[inline(always)]
fn spread([a, b, c, d]: [f32; QUAD_TOKENS], uses_smmla: bool) -> [[f32; 4]; 2] {
    match uses_smmla {
        true => [[a, a, b, b], [c, c, d, d]],
        false => [[a, b, c, d], [0.0; 4]],
    }
}

/// # Safety
/// The core has `sdot`, and `smmla` too with `SMMLA`.
#[inline(always)]
unsafe fn multiply<const SMMLA: bool, const IS_Q2_K: bool>(
    Quads { quads, half_sums, .. }: &Quads,
    matrix: Strips,
    output: &mut Tile<f32>,
) {
    let Strips { format, bytes, blocks } = matrix;
    assert_eq!(format == Quantized::Q2K, IS_Q2_K);
    let strip_bytes = matrix.strip_bytes(STRIP_ROWS);
    let (tokens, mut panel) =
        (output.rows.len(), [[PanelBlock::zeroed(); PANEL_BLOCKS]; PANEL_STRIPS]);
    let mut half_minimums = [[HalfMinimums::zeroed(); PANEL_BLOCKS]; PANEL_STRIPS];
    for (number, strips) in bytes.chunks(PANEL_STRIPS * strip_bytes).enumerate() {
        let (first_row, panel) =
            (number * PANEL_STRIPS * STRIP_ROWS, &mut panel[..strips.len() / strip_bytes]);
        let rows = first_row..first_row + panel.len() * STRIP_ROWS;
        for first in (0..blocks).step_by(PANEL_BLOCKS) {
            let count = PANEL_BLOCKS.min(blocks - first);
            for ((strip, unpacked), minimums) in
                strips.chunks_exact(strip_bytes).zip(&mut *panel).zip(&mut half_minimums)
            {
                // SAFETY: the strip has `blocks` blocks, and `first + count` is no more.
                unsafe {
                    specialized!(FORMAT: Quantized = format => unpack_blocks::<SMMLA>(FORMAT, strip.as_ptr(), first, &mut unpacked[..count], minimums))
                };
            }
            for (number, quad) in quads[..tokens.div_ceil(QUAD_TOKENS)].iter().enumerate() {
                let inputs = &quad[first..first + count];
                let starts = output.row_starts(tokens_of(number, tokens), rows.clone());
                for (strip, unpacked) in panel.iter().enumerate() {
                    let at = starts.map(|start| start.wrapping_add(strip * STRIP_ROWS));
                    // SAFETY: each of `at` has a strip's width of the output, which is borrowed
                    // exclusively. Where two are the same row, they get the same values.
                    unsafe {
                        let totals =
                            if first == 0 { [S::splat(0.0); 8] } else { read_totals::<SMMLA>(at) };
                        let totals = match (format.has_minimum(), format.factor_steps() < STEPS) {
                            _ if IS_Q2_K => {
                                let of_halves =
                                    (&half_minimums[strip][..], &half_sums[number][first..]);
                                tile::<SMMLA, true, true>(unpacked, inputs, of_halves, totals)
                            }
                            (true, _) => {
                                tile::<SMMLA, true, false>(unpacked, inputs, (&[], &[]), totals)
                            }
                            (false, true) => {
                                tile::<SMMLA, false, true>(unpacked, inputs, (&[], &[]), totals)
                            }
                            (false, false) => {
                                tile::<SMMLA, false, false>(unpacked, inputs, (&[], &[]), totals)
                            }
                        };
                        write_totals::<SMMLA>(at, totals);
                    }
                }
            }
        }
    }
}

/// Fills `unpacked`, and for Q2_K `half_minimums`, from the strip's blocks from `first` on.
///
/// # Safety
/// `strip` holds that many blocks in `format`.
#[inline(always)]
unsafe fn unpack_blocks<const SMMLA: bool>(
    format: Quantized,
    strip: *const u8,
    first: usize,
    unpacked: &mut [PanelBlock],
    half_minimums: &mut [HalfMinimums],
) {
    let offset = format.offset() as i8;
    for (index, to) in (first..).zip(unpacked) {
        // SAFETY: the addresses follow the layout in `format.rs`, within the block `index`.
        unsafe {
            let (header, factors, planes) = locate_block::<S>(format, strip, index);
            let mut weights = [[S::splat_int(0); 2]; STEPS];
            for_each_step!(step => {
                for half in 0..2 {
                    let stored = vreinterpretq_s8_s32(unpack::<S>(format, planes.add(16 * half), step));
                    weights[step][half] = vreinterpretq_s32_s8(vsubq_s8(stored, vdupq_n_s8(offset)));
                }
            });
            for ([even, odd], to) in weights.as_chunks().0.iter().zip(to.weights.as_chunks_mut().0)
            {
                let (low, high) = (vzipq_s32(even[0], odd[0]), vzipq_s32(even[1], odd[1]));
                let four = if SMMLA {
                    [low.0, low.1, high.0, high.1]
                } else {
                    [even[0], even[1], odd[0], odd[1]]
                };
                *to = std::mem::transmute::<[int32x4_t; 4], [[i32; 4]; 4]>(four);
            }

            store_scales::<SMMLA>(&mut to.scales[0], header.scales_in(format, factors, 0));
            if format.factor_steps() < STEPS {
                let of_second_half = header.scales_in(format, factors, 1);
                store_scales::<SMMLA>(&mut to.scales[1], of_second_half);
                for half in 0..if format.has_minimum() { 2 } else { 0 } {
                    let minimums = header.minimums_in(format, factors, half);
                    store_scales::<SMMLA>(&mut half_minimums[index - first][half], minimums);
                }
            } else if format.has_minimum() {
                let minimums = header.minimums_in(format, factors, 0);
                store_scales::<SMMLA>(&mut to.scales[1], minimums);
            }
        }
    }
}

#[inline(always)]
fn store_scales<const SMMLA: bool>(to: &mut [[f32; 4]; 4], scales: [float32x4_t; 2]) {
    for (half, scales) in scales.into_iter().enumerate() {
        let [low, high] = swap_pairs([scales; 2]);
        // SAFETY: each array is one vector.
        unsafe {
            if SMMLA {
                S::store(to[2 * half].as_mut_ptr(), low);
                S::store(to[2 * half + 1].as_mut_ptr(), high);
            } else {
                S::store(to[half].as_mut_ptr(), scales);
            }
        }
    }
}

/// The low pairs of both vectors, and then the high pairs. Done twice, it changes nothing.
#[inline(always)]
fn swap_pairs([a, b]: [float32x4_t; 2]) -> [float32x4_t; 2] {
    // SAFETY: every ARM core has NEON.
    unsafe {
        [
            vcombine_f32(vget_low_f32(a), vget_low_f32(b)),
            vcombine_f32(vget_high_f32(a), vget_high_f32(b)),
        ]
    }
}

/// # Safety
/// Each of `rows` has a strip's width of floats.
#[inline(always)]
unsafe fn read_totals<const SMMLA: bool>(rows: [*mut f32; QUAD_TOKENS]) -> [float32x4_t; 8] {
    // SAFETY: the caller's promise.
    let mut totals: [_; 8] =
        std::array::from_fn(|index| unsafe { S::load(rows[index / 2].add(index % 2 * 4)) });
    if SMMLA {
        for [a, b, c, d] in totals.as_chunks_mut().0 {
            ([*a, *b], [*c, *d]) = (swap_pairs([*a, *c]), swap_pairs([*b, *d]));
        }
    }
    totals
}

/// # Safety
/// As for [`read_totals`], and nothing else is using those floats.
#[inline(always)]
unsafe fn write_totals<const SMMLA: bool>(
    rows: [*mut f32; QUAD_TOKENS],
    mut totals: [float32x4_t; 8],
) {
    if SMMLA {
        for [a, b, c, d] in totals.as_chunks_mut().0 {
            ([*a, *c], [*b, *d]) = (swap_pairs([*a, *b]), swap_pairs([*c, *d]));
        }
    }
    for (index, values) in totals.into_iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { S::store(rows[index / 2].add(index % 2 * 4), values) }
    }
}

/// Adds one strip times one quad to `totals`.
///
/// # Safety
/// The core has `sdot`, and `smmla` too with `SMMLA`.
#[inline(always)]
unsafe fn tile<const SMMLA: bool, const HAS_MINIMUM: bool, const SCALES_HALVES: bool>(
    strip: &[PanelBlock],
    quad: &[QuadBlock],
    (half_minimums, half_sums): (&[HalfMinimums], &[HalfSums]),
    mut totals: [float32x4_t; 8],
) -> [float32x4_t; 8] {
    // SAFETY: the caller's promise, and each load is of an array of as many vectors.
    unsafe {
        for (number, (block, inputs)) in strip.iter().zip(quad).enumerate() {
            let mut sums = zero_sums::<SMMLA>();
            // Each turn is a pair of steps. The compiler must know which, as in `for_each_step`.
            for_each_step!(step => {
                if step.is_multiple_of(2) {
                    let values = four_vectors(&inputs.values[step / 4 * 4..]);
                    let weights = four_vectors(&block.weights[2 * step..]);
                    for index in 0..8 {
                        sums[index] = match SMMLA {
                            true => matrix_multiply(sums[index], values[step % 4 + index / 4], weights[index % 4]),
                            false => S::dot(sums[index], weights[index % 2], values[index / 2], step, true),
                        };
                    }
                    for index in 0..if SMMLA { 0 } else { 8 } {
                        sums[index] = S::dot(sums[index], weights[2 + index % 2], values[index / 2], step + 1, true);
                    }
                }
                if step == STEPS - 1 || (SCALES_HALVES && step == STEPS / 2 - 1) {
                    let scales = &block.scales[if SCALES_HALVES { step / 4 } else { 0 }];
                    for index in 0..8 {
                        let (of_rows, of_tokens) = factors::<SMMLA>(scales, &inputs.scales, index);
                        totals[index] = S::mul_add(S::to_floats(sums[index]), S::mul(of_rows, of_tokens), totals[index]);
                    }
                    for index in 0..if HAS_MINIMUM && SCALES_HALVES { 8 } else { 0 } {
                        let (of_rows, of_tokens) = factors::<SMMLA>(&half_minimums[number][step / 4], &half_sums[number][step / 4], index);
                        totals[index] = S::mul_add(of_rows, of_tokens, totals[index]);
                    }
                    if step < STEPS - 1 {
                        sums = zero_sums::<SMMLA>();
                    }
                }
            });
            for index in 0..if HAS_MINIMUM && !SCALES_HALVES { 8 } else { 0 } {
                let (of_rows, of_tokens) =
                    factors::<SMMLA>(&block.scales[1], &inputs.scaled_sums, index);
                totals[index] = S::mul_add(of_rows, of_tokens, totals[index]);
            }
        }
    }
    totals
}

/// The cores that have `sdot` but no `smmla` spend a vector pipe on clearing a register, while
/// their load pipes have room.
#[inline(always)]
fn zero_sums<const SMMLA: bool>() -> [int32x4_t; 8] {
    static ZEROS: [u128; 2] = [0; 2];
    // SAFETY: every ARM core has NEON.
    let mut sums = [unsafe { S::splat_int(0) }; 8];
    for [first, second] in sums.as_chunks_mut().0.iter_mut().filter(|_| !SMMLA) {
        // SAFETY: it reads the two vectors of `ZEROS`. Not being `pure`, it stays in its loop.
        unsafe {
            asm!("ldp {0:q}, {1:q}, [{2}]", out(vreg) *first, out(vreg) *second, in(reg) &ZEROS, options(readonly, nostack, preserves_flags))
        }
    }
    sums
}

#[inline(always)]
fn four_vectors(from: &[[i32; 4]]) -> [int32x4_t; 4] {
    // SAFETY: each array is one vector, and every ARM core has NEON.
    std::array::from_fn(|index| unsafe { vld1q_s32(from[index].as_ptr()) })
}

/// What the rows and the tokens of the `index`th register of sums are multiplied by.
#[inline(always)]
fn factors<const SMMLA: bool>(
    of_rows: &[[f32; 4]; 4],
    of_tokens: &[[f32; 4]; 2],
    index: usize,
) -> (float32x4_t, float32x4_t) {
    // SAFETY: each array is one vector, and every ARM core has NEON.
    unsafe {
        match SMMLA {
            true => (S::load(of_rows[index % 4].as_ptr()), S::load(of_tokens[index / 4].as_ptr())),
            false => (
                S::load(of_rows[index % 2].as_ptr()),
                splat_lane(S::load(of_tokens[0].as_ptr()), index / 2),
            ),
        }
    }
}
