//! The vector operations that each instruction set implements.

use crate::engine::cpu::kernels::format::each;

/// How many neighbouring floats one load of [`Simd::splat_from_run`] may serve.
pub const FLOAT_RUN: usize = 4;

/// Vectors of `LANES` 32-bit lanes.
///
/// # Safety
/// Every method needs a CPU with the instruction set. A load or store needs `LANES` values
/// for each of its vectors (for `Ints`, `4 * LANES` bytes) behind its pointer, at any alignment.
#[allow(unsafe_op_in_unsafe_fn, reason = "each body is other methods, under the same contract")]
pub trait Simd {
    const LANES: usize;
    /// The most tokens in an integer tile. Where panels serve four tokens or more, two are enough.
    const INT_TILE: usize;
    /// The most inputs in a float tile: what the registers hold.
    const FLOAT_TILE: usize;
    /// `dot` takes 8-bit weights plus 128, and not signed.
    const UNSIGNED_BYTES: bool = false;
    /// `dot` sums in 16 bits, so it must be closed before that overflows.
    const NARROW_SUMS: bool = false;
    /// Where a block's halves differ only in a factor, their sums are joined exactly before they
    /// are scaled. AVX2 multiplies by that factor for free as it widens them.
    const JOINS_HALVES: bool = false;
    /// A lone token takes four blocks at a time, where a block is so few instructions that the loop counts.
    const UNROLLS_BLOCKS: bool = false;
    /// A single token and the cache are read as `streams.rs` describes, and not with `prefetch_ahead`.
    const READS_IN_PIECES: bool = false;
    type Floats: Copy;
    type Ints: Copy;

    unsafe fn splat(value: f32) -> Self::Floats;
    unsafe fn load(at: *const f32) -> Self::Floats;
    unsafe fn load_f16(at: *const u8) -> [Self::Floats; 2];
    unsafe fn load_bf16(at: *const u8) -> Self::Floats;
    unsafe fn load_i8(at: *const u8) -> [Self::Ints; 2];
    unsafe fn store(at: *mut f32, values: Self::Floats);
    unsafe fn store_f16(at: *mut u8, values: Self::Floats);
    unsafe fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + sum`
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats;
    unsafe fn to_floats(values: Self::Ints) -> Self::Floats;

    /// The float at `place` among the `FLOAT_RUN` at `run`, in each lane.
    #[inline(always)]
    unsafe fn splat_from_run(run: *const f32, place: usize) -> Self::Floats {
        Self::splat(run.add(place).read())
    }

    unsafe fn splat_int(value: i32) -> Self::Ints;
    unsafe fn load_ints(at: *const u8) -> Self::Ints;
    /// Reads four words from each of `LANES` rows, `stride` bytes apart. Each row gets a lane.
    unsafe fn load_columns(at: *const u8, stride: usize) -> [Self::Ints; 4];
    unsafe fn store_ints(at: *mut u8, values: Self::Ints);
    unsafe fn and(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    unsafe fn xor(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Shifts each lane left, or right with zeros if `bits` is negative.
    unsafe fn shift(values: Self::Ints, bits: i32) -> Self::Ints;
    /// Replaces each byte, which is below 16, by the byte of `table` at that place.
    unsafe fn look_up(table: u128, places: Self::Ints) -> Self::Ints;

    /// Keeps the bits of `mask` in each byte.
    #[inline(always)]
    unsafe fn masked(bytes: Self::Ints, mask: u8) -> Self::Ints {
        Self::and(bytes, Self::splat_int(each(mask) as i32))
    }

    /// Each byte divided by 16.
    #[inline(always)]
    unsafe fn high_nibbles(bytes: Self::Ints) -> Self::Ints {
        Self::masked(Self::shift(bytes, -4), 15)
    }

    /// Bytes of six bits, made of the top two of each of three bytes, with the first's lowest.
    #[inline(always)]
    unsafe fn join_top_bits([low, middle, high]: [Self::Ints; 3]) -> Self::Ints {
        let low = Self::masked(Self::shift(low, -6), 3);
        let middle = Self::masked(Self::shift(middle, -4), 3 << 2);
        Self::xor(Self::xor(low, middle), Self::masked(Self::shift(high, -2), 3 << 4))
    }

    /// What `dot` needs for one step of a block, whose eight words are at `words`.
    #[inline(always)]
    unsafe fn load_step(words: *const i32, step: usize) -> Self::Ints {
        Self::splat_int(words.add(step).read())
    }

    /// Adds the products of each lane's four weight bytes and the step's four signed input bytes.
    /// Weights have their top bit clear, unless `full_bytes`. Inputs are never -128.
    unsafe fn dot(
        partial: Self::Ints,
        weights: Self::Ints,
        inputs: Self::Ints,
        step: usize,
        full_bytes: bool,
    ) -> Self::Ints;

    /// Adds narrow partial sums to 32-bit ones.
    unsafe fn widen_into(sums: Self::Ints, _partial: Self::Ints) -> Self::Ints {
        sums
    }

    /// Asks for `lines` cache lines of 64 bytes from `at`, which may be any address.
    unsafe fn prefetch(at: *const u8, lines: usize);

    /// For a reader that goes through memory as one stream, and is about to read up to 17 cache `lines`
    /// from `at`. Asks for as many lines, far enough ahead to hide the memory's latency.
    unsafe fn prefetch_ahead(at: *const u8, lines: usize);
}
