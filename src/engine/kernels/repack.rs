//! Moves each of GGUF's types into the packed layout without loss, and reads rows back.

use super::WIDEST_STRIP;
use super::format::{
    BLOCK_VALUES, Float, Format, Quantized, STEPS, each, for_each_step, specialized,
};
use super::simd::{Isa, Simd, dispatch};
use half::{bf16, f16};

impl Format {
    /// Interleaves up to a strip's worth of the file's rows, each of `source_bytes`.
    pub fn pack_strip(self, isa: Isa, source: &[u8], source_bytes: usize, strip: &mut [u8]) {
        #[inline(always)]
        fn on<S: Simd>(format: Format, source: &[u8], source_bytes: usize, strip: &mut [u8]) {
            let rows = 2 * S::LANES;
            match format {
                Format::Quantized(format) => {
                    specialized!(format: Quantized => format.pack_strip(source, source_bytes, rows, strip))
                }
                Format::Float(Float::F32) => transpose::<4>(source, source_bytes, rows, strip),
                Format::Float(_) => transpose::<2>(source, source_bytes, rows, strip),
            }
        }
        let format = self;
        dispatch!(isa, on(format: Format, source: &[u8], source_bytes: usize, strip: &mut [u8]))
    }

    pub fn unpack_row(self, strip: &[u8], strip_rows: usize, row: usize, values: &mut [f32]) {
        match self {
            Self::Quantized(format) => {
                specialized!(format: Quantized => format.unpack_row(strip, strip_rows, row, values))
            }
            Self::Float(format) => {
                for (value, column) in
                    values.iter_mut().zip(strip.chunks_exact(strip_rows * format.bytes()))
                {
                    *value = match format {
                        Float::F32 => f32::from_bits(word(column, row)),
                        Float::F16 => half(column, row),
                        Float::BF16 => bf16::from_le_bytes(column.as_chunks().0[row]).to_f32(),
                    };
                }
            }
        }
    }
}

#[inline(always)]
fn transpose<const BYTES: usize>(
    source: &[u8],
    source_bytes: usize,
    strip_rows: usize,
    strip: &mut [u8],
) {
    for (index, column) in strip.as_chunks_mut::<BYTES>().0.chunks_exact_mut(strip_rows).enumerate()
    {
        for (value, row) in column.iter_mut().zip(source.chunks_exact(source_bytes)) {
            *value = row.as_chunks().0[index];
        }
    }
}

#[inline(always)]
fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

fn half(bytes: &[u8], index: usize) -> f32 {
    f16::from_le_bytes(bytes.as_chunks().0[index]).to_f32()
}

impl Quantized {
    /// The size of one of the file's own blocks, which becomes a group.
    #[inline(always)]
    const fn source_bytes(self) -> usize {
        match self {
            // The file packs their sixteen factors into twelve bytes.
            Self::Q4K | Self::Q5K => self.group_bytes() - 4,
            _ => self.group_bytes(),
        }
    }

    #[inline(always)]
    fn source_header(self, source: &[u8]) -> [[u8; 2]; 2] {
        match self {
            Self::Q6K => [[source[208], source[209]], [0; 2]],
            // These subtract their minimum, so its sign is flipped.
            Self::Q4K | Self::Q5K => [[source[0], source[1]], [source[2], source[3] ^ 0x80]],
            _ => [[source[0], source[1]], [source[2], source[3]]],
        }
    }

    #[inline(always)]
    fn source_factors(self, source: &[u8], block: usize) -> [u8; 2] {
        match self {
            Self::Q6K => [source[192 + 2 * block], source[193 + 2 * block]],
            _ if block < 4 => [source[4 + block] & 63, source[8 + block] & 63],
            _ => [
                source[8 + block] & 15 | (source[block] >> 6) << 4,
                source[8 + block] >> 4 | (source[4 + block] >> 6) << 4,
            ],
        }
    }

    /// The four stored values of one step, a byte each. `word` reads one of [`Self::source_words`].
    #[inline(always)]
    fn source_step(self, word: impl Fn(usize) -> u32, block: usize, step: usize) -> u32 {
        let field = |index: usize, shift: usize, mask: u8| word(index) >> shift & each(mask);
        let nibbles = |first: usize| field(first + step % 4, step / 4 * 4, 15);
        let k_nibbles = |first: usize| field(first + block / 2 * 8 + step, block % 2 * 4, 15);
        match self {
            Self::Q4_0 | Self::Q4_1 => nibbles(0),
            // The product copies each of four bits to the foot of a byte.
            Self::Q5_0 | Self::Q5_1 => {
                nibbles(1) | (((word(0) >> (4 * step) & 15) * 0x0020_4081) & each(1)) << 4
            }
            Self::Q8_0 => word(step),
            Self::Q4K => k_nibbles(0),
            Self::Q5K => k_nibbles(8) | field(step, block, 1) << 4,
            Self::Q6K => {
                let low = field(block / 4 * 16 + block % 2 * 8 + step, block % 4 / 2 * 4, 15);
                low | field(32 + block / 4 * 8 + step, block % 4 * 2, 3) << 4
            }
        }
    }

    /// The part of one of the file's blocks that holds the weights' own bits.
    #[inline(always)]
    fn source_words(self, source: &[u8]) -> &[[u8; 4]] {
        let bytes = 4 * self.bits() * self.group_blocks();
        if self == Self::Q6K { &source[..bytes] } else { &source[self.source_bytes() - bytes..] }
            .as_chunks()
            .0
    }

    /// Transposes each group's words first, so that the bits of all rows move in the same vectors.
    #[inline(always)]
    fn pack_strip(self, source: &[u8], source_bytes: usize, rows: usize, strip: &mut [u8]) {
        let mut words = [[0; WIDEST_STRIP]; 48];
        for (index, group) in strip.chunks_exact_mut(rows * self.group_bytes()).enumerate() {
            let (header, blocks) = group.split_at_mut(rows * self.header_bytes());
            for (row, source) in (0..rows).zip(source.chunks_exact(source_bytes)) {
                let source = &source[index * self.source_bytes()..][..self.source_bytes()];
                for (field, value) in
                    self.source_header(source).into_iter().take(self.header_bytes() / 2).enumerate()
                {
                    header.as_chunks_mut().0[field * rows + row] = value;
                }
                for block in (0..self.group_blocks()).filter(|_| self.has_factors()) {
                    let at = block * rows * self.block_bytes() + row;
                    [blocks[at], blocks[at + rows]] = self.source_factors(source, block);
                }
                for (words, word) in words.iter_mut().zip(self.source_words(source)) {
                    words[row] = u32::from_le_bytes(*word);
                }
            }
            for block in 0..self.group_blocks() {
                let planes =
                    &mut blocks[rows * (block * self.block_bytes() + self.factor_bytes())..];
                for (plane, values) in planes
                    .chunks_exact_mut(4 * rows)
                    .zip(&self.planes(&words, block)[..self.bits()])
                {
                    plane.copy_from_slice(bytemuck::cast_slice(&values[..rows]));
                }
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the row is a lane of several arrays")]
    fn planes(
        self,
        words: &[[u32; WIDEST_STRIP]; 48],
        block: usize,
    ) -> [[u32; WIDEST_STRIP]; STEPS] {
        let mut planes = [[0; WIDEST_STRIP]; STEPS];
        for_each_step!(step => {
            for row in 0..WIDEST_STRIP {
                let values = self.source_step(|index| words[index][row], block, step);
                if self.bits() == 8 {
                    planes[step][row] = values;
                } else {
                    let (plane, place, mask) = self.high_bits(step);
                    planes[step % 4][row] |= (values & each(15)) << (step / 4 * 4);
                    planes[plane][row] |= (values >> 4 & mask) << place;
                }
            }
        });
        planes
    }

    #[inline(always)]
    fn unpack_row(self, strip: &[u8], rows: usize, row: usize, values: &mut [f32]) {
        let offset = if self.has_offset() { 1i8 << (self.bits() - 1) } else { 0 };
        for (group, values) in strip
            .chunks_exact(rows * self.group_bytes())
            .zip(values.chunks_exact_mut(self.group_values()))
        {
            let (header, blocks) = group.split_at(rows * self.header_bytes());
            let (scale, minimum) = (
                half(header, row),
                if self.has_minimum() { half(header, rows + row) } else { 0.0 },
            );
            for (block, values) in blocks
                .chunks_exact(rows * self.block_bytes())
                .zip(values.chunks_exact_mut(BLOCK_VALUES))
            {
                let (factors, planes) = block.split_at(rows * self.factor_bytes());
                let factor = |which: usize| {
                    if self.has_factors() {
                        f32::from(factors[which * rows + row] as i8)
                    } else {
                        1.0
                    }
                };
                for (step, values) in values.chunks_exact_mut(4).enumerate() {
                    let plane = |plane: usize| word(planes, plane * rows + row);
                    let low = || plane(step % 4) >> (step / 4 * 4) & each(15);
                    let stored = match (self.bits(), self.high_bits(step)) {
                        (8, _) => plane(step),
                        (4, _) => low(),
                        (_, (high, place, mask)) => low() | (plane(high) >> place & mask) << 4,
                    };
                    for (value, stored) in values.iter_mut().zip(stored.to_le_bytes()) {
                        *value = scale
                            * factor(step / self.factor_steps())
                            * f32::from(stored as i8 - offset)
                            + minimum * factor(1);
                    }
                }
            }
        }
    }
}
