//! Panels on x86: the choice of kernel, the forms of its inputs, and the loop over panels and quads.

mod amx;
mod avx2;
mod panel_block;
mod vnni;

use super::{QUAD_TOKENS, Strips, tokens_of};
use crate::engine::cpu::kernels::float_product::in_tiles;
use crate::engine::cpu::kernels::format::{Block, Format, Quantized, specialized};
use crate::engine::cpu::kernels::parallel::Tile;
use crate::engine::cpu::kernels::simd::x86::{Avx512Vnni, AvxVnni};
use crate::engine::cpu::kernels::simd::{Isa, Kind, Simd};
use crate::engine::cpu::kernels::{Pages, Pool};
use anyhow::Result;
use avx2::{Narrow, NarrowInput, Wide, WideInput};
use panel_block::{PanelBlock, PanelInput};
use std::mem::MaybeUninit;
use vnni::SignedBytes;

/// A panel of about 20 KiB, which leaves room in a first cache of 32.
const PANEL_STRIPS: usize = 2;
/// A panel's blocks, where a strip's block unpacks to about 600 bytes, and where to twice that.
const SMALL_BLOCKS: usize = 16;
const LARGE_BLOCKS: usize = 8;

/// The blocks of four tokens.
type Quad<Input> = Pages<[Input; QUAD_TOKENS]>;

/// The inputs of a chunk. Only the forms that this CPU needs for the model's weights are held.
pub struct Quads {
    kind: Kind,
    /// For VNNI, and for AVX2's narrow weights.
    narrow: Vec<Quad<NarrowInput>>,
    /// For AVX2's wide weights.
    wide: Vec<Quad<WideInput>>,
    for_amx: Vec<Pages<amx::InputBlock>>,
}

#[derive(PartialEq)]
enum InputForm {
    Narrow,
    Wide,
    Amx,
}

impl InputForm {
    fn of(kind: Kind, format: Quantized) -> Self {
        match kind {
            Kind::Amx if amx::suits(format) => Self::Amx,
            Kind::Avx2 if is_wide(format) => Self::Wide,
            _ => Self::Narrow,
        }
    }
}

impl Quads {
    pub fn new(
        isa: Isa,
        pool: &Pool,
        tokens: usize,
        blocks: usize,
        formats: &[Format],
    ) -> Result<Self> {
        let count = |form: InputForm, tokens_at_once: usize| {
            let takes_form = |format: &Format| matches!(format, Format::Quantized(format) if InputForm::of(isa.kind, *format) == form);
            if formats.iter().any(takes_form) { tokens.div_ceil(tokens_at_once) } else { 0 }
        };
        Ok(Self {
            kind: isa.kind,
            narrow: Pages::several(pool, count(InputForm::Narrow, QUAD_TOKENS), blocks)?,
            wide: Pages::several(pool, count(InputForm::Wide, QUAD_TOKENS), blocks)?,
            for_amx: Pages::several(
                pool,
                count(InputForm::Amx, amx::TILE_TOKENS),
                blocks.next_multiple_of(amx::RING_BLOCKS),
            )?,
        })
    }

    /// Whether a chunk of this many tokens is multiplied by panels.
    pub fn serve(&self, format: Quantized, tokens: usize) -> bool {
        let is_held = match InputForm::of(self.kind, format) {
            InputForm::Narrow => !self.narrow.is_empty(),
            InputForm::Wide => !self.wide.is_empty(),
            InputForm::Amx => !self.for_amx.is_empty(),
        };
        is_held && tokens >= QUAD_TOKENS
    }

    pub fn fill<'a>(
        &mut self,
        pool: &Pool,
        tokens: usize,
        blocks_of: impl Fn(usize) -> &'a [Block] + Sync,
    ) {
        if tokens >= QUAD_TOKENS {
            fill(&mut self.narrow, pool, tokens, &blocks_of);
            fill(&mut self.wide, pool, tokens, &blocks_of);
            amx::fill(&mut self.for_amx, pool, tokens, &blocks_of);
        }
    }

    /// Fills `output`, a token to each of its rows.
    pub fn multiply(&self, matrix: Strips, output: &mut Tile<f32>) {
        assert!(self.serve(matrix.format, output.rows.len()));
        specialized!(FORMAT: Quantized = matrix.format => {
            #[target_feature(enable = "avx2,fma,f16c")]
            fn with_avx2(quads: &Quads, matrix: Strips, output: &mut Tile<f32>) {
                // SAFETY: the features are enabled.
                unsafe {
                    if const { is_wide(FORMAT) } {
                        in_panels::<Wide, LARGE_BLOCKS>(FORMAT, matrix, &quads.wide, output)
                    } else {
                        in_panels::<Narrow, SMALL_BLOCKS>(FORMAT, matrix, &quads.narrow, output)
                    }
                }
            }
            #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
            fn with_avx_vnni(quads: &Quads, matrix: Strips, output: &mut Tile<f32>) {
                // SAFETY: the features are enabled.
                unsafe { in_panels::<SignedBytes<AvxVnni>, SMALL_BLOCKS>(FORMAT, matrix, &quads.narrow, output) }
            }
            #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni")]
            fn with_avx512(quads: &Quads, matrix: Strips, output: &mut Tile<f32>) {
                // SAFETY: the features are enabled.
                unsafe { in_panels::<SignedBytes<Avx512Vnni>, LARGE_BLOCKS>(FORMAT, matrix, &quads.narrow, output) }
            }
            /// # Safety
            /// The process may use AMX.
            #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni")]
            unsafe fn with_amx(quads: &Quads, matrix: Strips, output: &mut Tile<f32>) {
                // SAFETY: the features are enabled, and the caller vouches for AMX.
                unsafe { amx::multiply(FORMAT, matrix, &quads.for_amx, output) }
            }
            // SAFETY: `kind` came from an `Isa`, which proves these features.
            unsafe {
                match self.kind {
                    Kind::Avx2 => with_avx2(self, matrix, output),
                    Kind::AvxVnni => with_avx_vnni(self, matrix, output),
                    Kind::Amx if const { amx::suits(FORMAT) } => with_amx(self, matrix, output),
                    Kind::Amx | Kind::Avx512Vnni => with_avx512(self, matrix, output),
                }
            }
        })
    }
}

const fn is_wide(format: Quantized) -> bool {
    format.value_bits() == 8
}

fn fill<'a, Input: PanelInput>(
    quads: &mut [Quad<Input>],
    pool: &Pool,
    tokens: usize,
    blocks_of: &(impl Fn(usize) -> &'a [Block] + Sync),
) {
    #[target_feature(enable = "avx2,fma,f16c")]
    fn with_features<Input: PanelInput>(blocks: [&[Block]; QUAD_TOKENS], quad: &mut Quad<Input>) {
        for (index, inputs) in quad[..blocks[0].len()].iter_mut().enumerate() {
            for (input, blocks) in inputs.iter_mut().zip(blocks) {
                // SAFETY: the features are enabled.
                *input = unsafe { Input::of(&blocks[index]) };
            }
        }
    }
    let count = quads.len().min(tokens.div_ceil(QUAD_TOKENS));
    pool.for_each(&mut quads[..count], |number, quad| {
        // SAFETY: there are quads only for an `Isa`, and each on x86 has these features.
        unsafe { with_features(tokens_of(number, tokens).map(blocks_of), quad) }
    });
}

/// # Safety
/// The CPU has the instruction set of `P`, and `format` is the matrix's.
#[inline(always)]
unsafe fn in_panels<P: PanelBlock, const BLOCKS: usize>(
    format: Quantized,
    matrix: Strips,
    quads: &[Quad<P::Input>],
    output: &mut Tile<f32>,
) {
    let tokens = output.rows.len();
    let strip_rows = 2 * P::Vectors::LANES;
    let strip_bytes = matrix.strip_bytes(strip_rows);
    let mut panel = [[MaybeUninit::<P>::uninit(); BLOCKS]; PANEL_STRIPS];
    for (number, strips) in matrix.bytes.chunks(PANEL_STRIPS * strip_bytes).enumerate() {
        let panel = &mut panel[..strips.len() / strip_bytes];
        let first_row = number * PANEL_STRIPS * strip_rows;
        let rows = first_row..first_row + panel.len() * strip_rows;
        (0..tokens).for_each(|token| output.row(token)[rows.clone()].fill(0.0));
        for first in (0..matrix.blocks).step_by(BLOCKS) {
            let count = BLOCKS.min(matrix.blocks - first);
            for (strip, unpacked) in strips.chunks_exact(strip_bytes).zip(&mut *panel) {
                for (index, to) in (first..).zip(&mut unpacked[..count]) {
                    // SAFETY: the strip has `matrix.blocks` blocks, and `index` is less.
                    to.write(unsafe { P::unpack(format, strip.as_ptr(), index) });
                }
            }
            in_tiles!(tokens, up_to QUAD_TOKENS, of [4 1], |token, N| {
                let quad = &quads[token / QUAD_TOKENS][first..first + count];
                let next = quads.get(token / QUAD_TOKENS + 1).map_or(quad, |next| &next[first..]);
                let mut totals = output.row_starts::<N>(std::array::from_fn(|place| token + place), rows.clone());
                for unpacked in &*panel {
                    for ((block, inputs), later) in unpacked.iter().zip(quad).zip(next) {
                        let inputs = &inputs.as_chunks::<N>().0[token % QUAD_TOKENS / N];
                        // SAFETY: the first `count` blocks were written above. Each of `totals` is
                        // in a row of its own of the output, which is borrowed exclusively.
                        unsafe {
                            P::Vectors::prefetch(later.as_ptr().cast(), size_of_val(later).div_ceil(64));
                            block.assume_init_ref().add_products(format, inputs, totals);
                        }
                    }
                    totals = totals.map(|start| start.wrapping_add(strip_rows));
                }
            });
        }
    }
}
