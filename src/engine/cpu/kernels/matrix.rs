//! A packed matrix, and its product with a batch of tokens.

use super::activations::TokenInput;
use super::float_product::{
    in_tiles, write_strip, {self},
};
use super::format::{BLOCK_VALUES, Float, Format, Quantized, specialized};
use super::panel_product::Strips;
use super::parallel::Tile;
use super::simd::{Isa, Simd, dispatch};
use super::streams::{PIECE_COLUMNS, multiply_side_by_side};
use super::{Activations, WIDEST_STRIP, int_product};

/// Where and how a matrix lies in a larger buffer. Rows beyond `rows` are zeros.
#[derive(Clone, Copy)]
pub struct Packed {
    pub isa: Isa,
    pub format: Format,
    pub rows: usize,
    pub columns: usize,
    pub offset: usize,
}

impl Packed {
    pub fn strip_bytes(&self) -> usize {
        self.isa.strip_rows() * self.format.row_bytes(self.columns)
    }

    pub fn bytes(&self) -> usize {
        self.rows.next_multiple_of(WIDEST_STRIP) * self.format.row_bytes(self.columns)
    }

    fn strips_from<'a>(&self, buffer: &'a [u8], row: usize) -> &'a [u8] {
        &buffer[self.offset..][..self.bytes()][row / self.isa.strip_rows() * self.strip_bytes()..]
    }

    pub fn unpack_row(&self, buffer: &[u8], row: usize, values: &mut [f32]) {
        let strip_rows = self.isa.strip_rows();
        self.format.unpack_row(
            &self.strips_from(buffer, row)[..self.strip_bytes()],
            strip_rows,
            row % strip_rows,
            values,
        );
    }

    /// Fills `output`, a token to each of its rows, from the matrix's rows from `first_row` on.
    pub fn multiply(
        &self,
        buffer: &[u8],
        first_row: usize,
        activations: &Activations,
        output: &mut Tile<f32>,
    ) {
        let inputs = &activations.tokens[..output.rows.len()];
        let (strip_rows, columns) = (self.isa.strip_rows(), self.columns);
        let streams = self.isa.streams();
        assert!(
            first_row.is_multiple_of(strip_rows) && output.columns.len().is_multiple_of(strip_rows)
        );
        assert!(
            inputs.iter().all(|input| input.floats.len() >= columns
                && input.blocks.len() >= columns / BLOCK_VALUES)
        );
        let strips = &self.strips_from(buffer, first_row)
            [..output.columns.len() / strip_rows * self.strip_bytes()];
        match self.format {
            #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
            Format::Quantized(format) if activations.quads.serve(format, inputs.len()) => {
                let matrix = Strips { format, bytes: strips, blocks: columns / BLOCK_VALUES };
                activations.quads.multiply(matrix, output)
            }
            Format::Quantized(format) => specialized!(FORMAT: Quantized = format => {
                /// # Safety
                /// As for [`multiply_quantized`].
                #[inline(always)]
                unsafe fn on<S: Simd>(streams: usize, strips: &[u8], columns: usize, inputs: &[TokenInput], output: &mut Tile<f32>) {
                    // SAFETY: the caller's promise.
                    unsafe { multiply_quantized::<S>(FORMAT, streams, strips, columns, inputs, output) }
                }
                // SAFETY: `strips` are whole strips of this format, and each input has `columns` values.
                dispatch!(self.isa, unsafe on(streams: usize, strips: &[u8], columns: usize, inputs: &[TokenInput], output: &mut Tile<f32>))
            }),
            Format::Float(format) => {
                // SAFETY: `strips` are whole strips of this format, and each input has `columns` values.
                dispatch!(self.isa, unsafe multiply_float(format: Float, streams: usize, strips: &[u8], columns: usize, inputs: &[TokenInput], output: &mut Tile<f32>))
            }
        }
    }
}

/// # Safety
/// Each input has blocks for `columns` values.
#[inline(always)]
unsafe fn multiply_quantized<S: Simd>(
    format: Quantized,
    streams: usize,
    strips: &[u8],
    columns: usize,
    inputs: &[TokenInput],
    output: &mut Tile<f32>,
) {
    let (strip_rows, groups) = (2 * S::LANES, columns / format.group_values());
    if let (true, [input]) = (S::READS_IN_PIECES, inputs) {
        let blocks = input.blocks.as_ptr();
        return multiply_side_by_side::<S>(
            streams,
            strips,
            strip_rows * groups * format.group_bytes(),
            columns / BLOCK_VALUES,
            output.row(0),
            #[inline(always)]
            |strip, index, totals| {
                // SAFETY: a strip has that many blocks, and the caller vouches for the input.
                unsafe {
                    int_product::add_piece::<S>(streams, format, strip, index, blocks, totals)
                }
            },
        );
    }
    // Tokens are the outer loop, so that their blocks stay in the nearest cache.
    in_tiles!(inputs.len(), up_to S::INT_TILE, of [4 2 1], |first, N| {
        let blocks: [_; N] = std::array::from_fn(|token| inputs[first + token].blocks.as_ptr());
        for (index, strip) in strips.chunks_exact(strip_rows * groups * format.group_bytes()).enumerate() {
            // SAFETY: the chunk is `groups` groups long, and the caller vouches for the inputs.
            let totals = unsafe { int_product::tile::<S, N>(format, strip.as_ptr(), groups, blocks) };
            for (token, totals) in totals.into_iter().enumerate() {
                // SAFETY: `S` reaches code only through `dispatch`.
                unsafe { write_strip::<S>(&mut output.row(first + token)[index * strip_rows..], totals) };
            }
        }
    });
}

/// # Safety
/// Each input has `columns` floats.
#[inline(always)]
unsafe fn multiply_float<S: Simd>(
    format: Float,
    streams: usize,
    strips: &[u8],
    columns: usize,
    inputs: &[TokenInput],
    output: &mut Tile<f32>,
) {
    let strip_rows = 2 * S::LANES;
    if let (true, [input]) = (S::READS_IN_PIECES, inputs) {
        let floats = input.floats.as_ptr();
        return specialized!(FORMAT: Float = format => multiply_side_by_side::<S>(
            streams,
            strips,
            strip_rows * columns * format.bytes(),
            columns.div_ceil(PIECE_COLUMNS),
            output.row(0),
            #[inline(always)]
            |strip, index, totals| {
                let first = index * PIECE_COLUMNS;
                let piece = float_product::column_at::<S>(FORMAT, strip, first);
                let own = first..columns.min(first + PIECE_COLUMNS);
                // SAFETY: `own` lies within a strip's columns, and the caller vouches for the input.
                unsafe { float_product::add_piece::<S, 1>(streams, FORMAT, piece, own, [floats], totals) }
            },
        ));
    }
    in_tiles!(inputs.len(), up_to S::FLOAT_TILE, of [8 4 1], |first, N| {
        let floats: [_; N] = std::array::from_fn(|token| inputs[first + token].floats.as_ptr());
        for (index, strip) in strips.chunks_exact(strip_rows * columns * format.bytes()).enumerate() {
            // SAFETY: the chunk is `columns` columns long, and the caller vouches for the inputs.
            let totals = unsafe { specialized!(FORMAT: Float = format => float_product::tile::<S, N>(FORMAT, strip.as_ptr(), columns, floats, [[S::splat(0.0); 2]; N])) };
            for (token, totals) in totals.into_iter().enumerate() {
                // SAFETY: `S` reaches code only through `dispatch`.
                unsafe { write_strip::<S>(&mut output.row(first + token)[index * strip_rows..], totals) };
            }
        }
    });
}
