//! AVX-512 with VNNI, and AVX2 with and without it.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics under the contract of `Simd`")]

use super::Simd;
use std::arch::x86_64::*;

/// Transposes the four by four words in each 128 bits of four vectors.
macro_rules! transposed {
    ($rows:expr, $low_32:ident, $high_32:ident, $low_64:ident, $high_64:ident) => {{
        let [a, b, c, d] = $rows;
        let (low, high) = ([$low_32(a, b), $low_32(c, d)], [$high_32(a, b), $high_32(c, d)]);
        [
            $low_64(low[0], low[1]),
            $high_64(low[0], low[1]),
            $low_64(high[0], high[1]),
            $high_64(high[0], high[1]),
        ]
    }};
}

/// Four words at `at`, then the four that lie `gap` bytes on.
#[inline(always)]
unsafe fn load_halves(at: *const u8, gap: usize) -> __m256i {
    _mm256_loadu2_m128i(at.add(gap).cast(), at.cast())
}

#[inline(always)]
unsafe fn prefetch(at: *const u8, lines: usize) {
    for line in 0..lines {
        _mm_prefetch::<_MM_HINT_T0>(at.wrapping_add(64 * line).cast())
    }
}

/// Asks for the next window of pages, a little of each page in turn, while this window is read.
///
/// A core's own prefetcher follows each page as a stream, and only so far. A Xeon therefore reads
/// up to half as much again from four pages at once as from one.
#[inline(always)]
unsafe fn prefetch_ahead(at: *const u8, lines: usize) {
    const PAGE_BYTES: usize = 4096;
    const PAGES: usize = 4;
    const WINDOW_BYTES: usize = PAGES * PAGE_BYTES;
    let offset = at.addr() % WINDOW_BYTES;
    let in_first_page = at.wrapping_add(WINDOW_BYTES - offset + offset / PAGES);
    for line in 0..lines.div_ceil(PAGES) {
        for page in 0..PAGES {
            _mm_prefetch::<_MM_HINT_T1>(
                in_first_page.wrapping_add(page * PAGE_BYTES + 64 * line).cast(),
            );
        }
    }
}

/// Whether this is a Zen 5 or a later AMD core. A Zen 5 reads up to 70% more from one stream than
/// from four.
pub fn is_fastest_with_one_stream() -> bool {
    const ZEN_5_FAMILY: u32 = 0x1a;
    let (vendor, version) = (__cpuid(0), __cpuid(1).eax);
    let vendor = [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes);
    let family = ((version >> 8) & 0xf) + ((version >> 20) & 0xff);
    vendor.as_flattened() == b"AuthenticAMD" && family >= ZEN_5_FAMILY
}

#[derive(Clone, Copy)]
pub struct Avx512Vnni;

impl Simd for Avx512Vnni {
    const LANES: usize = 16;
    const INT_TILE: usize = 2;
    const FLOAT_TILE: usize = 8;
    const UNSIGNED_BYTES: bool = true;
    const READS_IN_PIECES: bool = true;
    type Floats = __m512;
    type Ints = __m512i;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self::Floats {
        _mm512_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn load(at: *const f32) -> Self::Floats {
        _mm512_loadu_ps(at)
    }

    #[inline(always)]
    unsafe fn load_f16(at: *const u8) -> [Self::Floats; 2] {
        [
            _mm512_cvtph_ps(_mm256_loadu_si256(at.cast())),
            _mm512_cvtph_ps(_mm256_loadu_si256(at.add(32).cast())),
        ]
    }

    #[inline(always)]
    unsafe fn load_bf16(at: *const u8) -> Self::Floats {
        _mm512_castsi512_ps(Self::shift(_mm512_cvtepu16_epi32(_mm256_loadu_si256(at.cast())), 16))
    }

    #[inline(always)]
    unsafe fn load_i8(at: *const u8) -> [Self::Ints; 2] {
        [
            _mm512_cvtepi8_epi32(_mm_loadu_si128(at.cast())),
            _mm512_cvtepi8_epi32(_mm_loadu_si128(at.add(16).cast())),
        ]
    }

    #[inline(always)]
    unsafe fn store(at: *mut f32, values: Self::Floats) {
        _mm512_storeu_ps(at, values)
    }

    #[inline(always)]
    unsafe fn store_f16(at: *mut u8, values: Self::Floats) {
        _mm256_storeu_si256(at.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values))
    }

    #[inline(always)]
    unsafe fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats {
        _mm512_mul_ps(a, b)
    }

    #[inline(always)]
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats {
        _mm512_fmadd_ps(a, b, sum)
    }

    #[inline(always)]
    unsafe fn to_floats(values: Self::Ints) -> Self::Floats {
        _mm512_cvtepi32_ps(values)
    }

    #[inline(always)]
    unsafe fn splat_int(value: i32) -> Self::Ints {
        _mm512_set1_epi32(value)
    }

    #[inline(always)]
    unsafe fn load_ints(at: *const u8) -> Self::Ints {
        _mm512_loadu_si512(at.cast())
    }

    #[inline(always)]
    unsafe fn load_columns(at: *const u8, stride: usize) -> [Self::Ints; 4] {
        let mut rows = [_mm512_setzero_si512(); 4];
        for (row, words) in rows.iter_mut().enumerate() {
            let low = load_halves(at.add(row * stride), 4 * stride);
            let high = load_halves(at.add((row + 8) * stride), 4 * stride);
            *words = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high);
        }
        transposed!(
            rows,
            _mm512_unpacklo_epi32,
            _mm512_unpackhi_epi32,
            _mm512_unpacklo_epi64,
            _mm512_unpackhi_epi64
        )
    }

    #[inline(always)]
    unsafe fn store_ints(at: *mut u8, values: Self::Ints) {
        _mm512_storeu_si512(at.cast(), values)
    }

    #[inline(always)]
    unsafe fn and(a: Self::Ints, b: Self::Ints) -> Self::Ints {
        _mm512_and_si512(a, b)
    }

    #[inline(always)]
    unsafe fn xor(a: Self::Ints, b: Self::Ints) -> Self::Ints {
        _mm512_xor_si512(a, b)
    }

    #[inline(always)]
    unsafe fn look_up(table: u128, places: Self::Ints) -> Self::Ints {
        let table = _mm_set_epi64x((table >> 64) as i64, table as i64);
        _mm512_shuffle_epi8(_mm512_broadcast_i32x4(table), places)
    }

    #[inline(always)]
    unsafe fn shift(values: Self::Ints, bits: i32) -> Self::Ints {
        let by = Self::splat_int(bits.abs());
        if bits < 0 { _mm512_srlv_epi32(values, by) } else { _mm512_sllv_epi32(values, by) }
    }

    #[inline(always)]
    unsafe fn dot(
        partial: Self::Ints,
        weights: Self::Ints,
        inputs: Self::Ints,
        _step: usize,
        _full_bytes: bool,
    ) -> Self::Ints {
        _mm512_dpbusd_epi32(partial, weights, inputs)
    }

    #[inline(always)]
    unsafe fn prefetch(at: *const u8, lines: usize) {
        prefetch(at, lines)
    }

    #[inline(always)]
    unsafe fn prefetch_ahead(at: *const u8, lines: usize) {
        prefetch_ahead(at, lines)
    }
}

#[derive(Clone, Copy)]
pub struct Avx256<const VNNI: bool>;
pub type AvxVnni = Avx256<true>;
pub type Avx2 = Avx256<false>;

impl<const VNNI: bool> Simd for Avx256<VNNI> {
    const LANES: usize = 8;
    const INT_TILE: usize = 2;
    const FLOAT_TILE: usize = if VNNI { 4 } else { 6 };
    const UNSIGNED_BYTES: bool = VNNI;
    const NARROW_SUMS: bool = !VNNI;
    const JOINS_HALVES: bool = !VNNI;
    // The cores that have VNNI but not AVX-512 are Intel's, where `prefetch_ahead` does as well.
    const READS_IN_PIECES: bool = !VNNI;
    type Floats = __m256;
    type Ints = __m256i;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self::Floats {
        _mm256_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn load(at: *const f32) -> Self::Floats {
        _mm256_loadu_ps(at)
    }

    #[inline(always)]
    unsafe fn load_f16(at: *const u8) -> [Self::Floats; 2] {
        [
            _mm256_cvtph_ps(_mm_loadu_si128(at.cast())),
            _mm256_cvtph_ps(_mm_loadu_si128(at.add(16).cast())),
        ]
    }

    #[inline(always)]
    unsafe fn load_bf16(at: *const u8) -> Self::Floats {
        _mm256_castsi256_ps(Self::shift(_mm256_cvtepu16_epi32(_mm_loadu_si128(at.cast())), 16))
    }

    #[inline(always)]
    unsafe fn load_i8(at: *const u8) -> [Self::Ints; 2] {
        [
            _mm256_cvtepi8_epi32(_mm_loadl_epi64(at.cast())),
            _mm256_cvtepi8_epi32(_mm_loadl_epi64(at.add(8).cast())),
        ]
    }

    #[inline(always)]
    unsafe fn store(at: *mut f32, values: Self::Floats) {
        _mm256_storeu_ps(at, values)
    }

    #[inline(always)]
    unsafe fn store_f16(at: *mut u8, values: Self::Floats) {
        _mm_storeu_si128(at.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values))
    }

    #[inline(always)]
    unsafe fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats {
        _mm256_mul_ps(a, b)
    }

    #[inline(always)]
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats {
        _mm256_fmadd_ps(a, b, sum)
    }

    #[inline(always)]
    unsafe fn to_floats(values: Self::Ints) -> Self::Floats {
        _mm256_cvtepi32_ps(values)
    }

    #[inline(always)]
    unsafe fn splat_int(value: i32) -> Self::Ints {
        _mm256_set1_epi32(value)
    }

    #[inline(always)]
    unsafe fn load_ints(at: *const u8) -> Self::Ints {
        _mm256_loadu_si256(at.cast())
    }

    #[inline(always)]
    unsafe fn load_columns(at: *const u8, stride: usize) -> [Self::Ints; 4] {
        let mut rows = [_mm256_setzero_si256(); 4];
        for (row, words) in rows.iter_mut().enumerate() {
            *words = load_halves(at.add(row * stride), 4 * stride);
        }
        transposed!(
            rows,
            _mm256_unpacklo_epi32,
            _mm256_unpackhi_epi32,
            _mm256_unpacklo_epi64,
            _mm256_unpackhi_epi64
        )
    }

    #[inline(always)]
    unsafe fn store_ints(at: *mut u8, values: Self::Ints) {
        _mm256_storeu_si256(at.cast(), values)
    }

    #[inline(always)]
    unsafe fn and(a: Self::Ints, b: Self::Ints) -> Self::Ints {
        _mm256_and_si256(a, b)
    }

    #[inline(always)]
    unsafe fn xor(a: Self::Ints, b: Self::Ints) -> Self::Ints {
        _mm256_xor_si256(a, b)
    }

    #[inline(always)]
    unsafe fn look_up(table: u128, places: Self::Ints) -> Self::Ints {
        let table = _mm_set_epi64x((table >> 64) as i64, table as i64);
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), places)
    }

    #[inline(always)]
    unsafe fn shift(values: Self::Ints, bits: i32) -> Self::Ints {
        let by = Self::splat_int(bits.abs());
        if bits < 0 { _mm256_srlv_epi32(values, by) } else { _mm256_sllv_epi32(values, by) }
    }

    #[inline(always)]
    unsafe fn dot(
        partial: Self::Ints,
        weights: Self::Ints,
        inputs: Self::Ints,
        _step: usize,
        full_bytes: bool,
    ) -> Self::Ints {
        if VNNI {
            return _mm256_dpbusd_avx_epi32(partial, weights, inputs);
        }
        // The first factor is unsigned, so a signed weight hands its sign to the input.
        let pairs = match full_bytes {
            true => {
                _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights))
            }
            false => _mm256_maddubs_epi16(weights, inputs),
        };
        _mm256_add_epi16(partial, pairs)
    }

    #[inline(always)]
    unsafe fn widen_into(sums: Self::Ints, partial: Self::Ints) -> Self::Ints {
        _mm256_add_epi32(sums, _mm256_madd_epi16(partial, _mm256_set1_epi16(1)))
    }

    #[inline(always)]
    unsafe fn prefetch(at: *const u8, lines: usize) {
        prefetch(at, lines)
    }

    #[inline(always)]
    unsafe fn prefetch_ahead(at: *const u8, lines: usize) {
        // A Zen 3, which lacks VNNI, is slowed by a prefetch of several pages.
        const AHEAD_BYTES: usize = 2048;
        if VNNI { prefetch_ahead(at, lines) } else { prefetch(at.wrapping_add(AHEAD_BYTES), lines) }
    }
}
