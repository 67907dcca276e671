//! The few vector operations that the products need, and the choice among instruction sets.

#[cfg(target_arch = "aarch64")]
pub mod arm;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use super::format::each;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    I8mm,
    #[cfg(target_arch = "aarch64")]
    Dotprod,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// An instruction set. Holding one proves that this CPU has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Isa {
    pub(super) kind: Kind,
    name: &'static str,
    lanes: usize,
}

impl Isa {
    /// Best first.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let candidates = {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("f16c");
            let avx512 = avx2
                && has!("avx512f")
                && has!("avx512bw")
                && has!("avx512vl")
                && has!("avx512vnni");
            [
                (avx512, Kind::Avx512Vnni, "avx512-vnni", x86::Avx512Vnni::LANES),
                (avx2 && has!("avxvnni"), Kind::AvxVnni, "avx-vnni", x86::AvxVnni::LANES),
                (avx2, Kind::Avx2, "avx2", x86::Avx2::LANES),
            ]
        };
        #[cfg(target_arch = "aarch64")]
        let candidates = {
            use std::arch::is_aarch64_feature_detected as has;
            let lanes = arm::WithDotprod::LANES;
            let mut candidates = [
                (has!("dotprod") && has!("i8mm"), Kind::I8mm, "i8mm", lanes),
                (has!("dotprod"), Kind::Dotprod, "dotprod", lanes),
                (true, Kind::Neon, "neon", lanes),
            ];
            // `smmla` is reported to gain nothing on Apple's cores.
            if cfg!(target_vendor = "apple") {
                candidates.swap(0, 1);
            }
            candidates
        };
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let candidates: [(bool, Kind, &str, usize); 0] = [];
        candidates
            .into_iter()
            .filter_map(|(found, kind, name, lanes)| found.then_some(Self { kind, name, lanes }))
            .collect()
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn strip_rows(self) -> usize {
        2 * self.lanes
    }
}

/// Vectors of `LANES` 32-bit lanes.
///
/// # Safety
/// Every method needs a CPU with the instruction set. A load or store needs `LANES` values
/// for each of its vectors (for `Ints`, `4 * LANES` bytes) behind its pointer, at any alignment.
#[allow(unsafe_op_in_unsafe_fn, reason = "each body is other methods, under the same contract")]
pub trait Simd {
    const LANES: usize;
    /// Tokens in the integer tile, and rows in the float tile: what the registers hold.
    const INT_TILE: usize;
    const FLOAT_TILE: usize;
    /// How many neighbouring floats one load of `splat_from_run` serves.
    const FLOAT_RUN: usize = 1;
    /// `dot` takes 8-bit weights plus 128, and not signed.
    const UNSIGNED_BYTES: bool = false;
    /// `dot` sums in 16 bits, so it must be closed before that overflows.
    const NARROW_SUMS: bool = false;
    type Floats: Copy;
    type Ints: Copy;

    unsafe fn splat(value: f32) -> Self::Floats;
    unsafe fn load(at: *const f32) -> Self::Floats;
    unsafe fn load_f16(at: *const u8) -> [Self::Floats; 2];
    unsafe fn load_bf16(at: *const u8) -> Self::Floats;
    unsafe fn load_i8(at: *const u8) -> [Self::Floats; 2];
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

    /// Keeps the bits of `mask` in each byte.
    #[inline(always)]
    unsafe fn masked(bytes: Self::Ints, mask: u8) -> Self::Ints {
        Self::and(bytes, Self::splat_int(each(mask) as i32))
    }

    /// Each byte over 16.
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
}

/// Calls `function::<S>(arguments)`, compiled once for each instruction set.
///
/// `function` must be `#[inline(always)]`, and so must all that it calls. If it is unsafe, the
/// caller keeps its contract. Plain loops in it are vectorized for the instruction set too.
macro_rules! dispatch {
    ($isa:expr, $function:ident($($name:ident: $type:ty),* $(,)?) $(-> $output:ty)?) => {
        $crate::engine::cpu::kernels::simd::dispatch!(@ $isa, $function, ($($name: $type),*), ($($name),*), ($($output)?),
            "x86_64" Avx512Vnni "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni" x86 Avx512Vnni,
            "x86_64" AvxVnni "avx2,fma,f16c,avxvnni" x86 AvxVnni,
            "x86_64" Avx2 "avx2,fma,f16c" x86 Avx2,
            "aarch64" Dotprod | I8mm "neon,dotprod" arm WithDotprod,
            "aarch64" Neon "neon" arm WithoutDotprod)
    };
    (@ $isa:expr, $function:ident, $parameters:tt, $arguments:tt, $output:tt, $($arch:literal $($kind:ident)|+ $features:literal $module:ident $simd:ident),*) => {
        match $isa.kind {$(
            #[cfg(target_arch = $arch)]
            $($crate::engine::cpu::kernels::simd::Kind::$kind)|+ => {
                #[target_feature(enable = $features)]
                #[allow(unused_parens, unused_unsafe, clippy::unused_unit)]
                fn with_features $parameters -> $output {
                    // SAFETY: the features are enabled, and the caller has checked the rest.
                    unsafe { $function::<$crate::engine::cpu::kernels::simd::$module::$simd> $arguments }
                }
                // SAFETY: an `Isa` is made only for an instruction set that the CPU has.
                unsafe { with_features $arguments }
            }
        )*}
    };
}
pub(super) use dispatch;
