//! The few vector operations that the products need, and the choice among instruction sets.

#[cfg(target_arch = "x86_64")]
pub mod amx;
#[cfg(target_arch = "aarch64")]
pub mod arm;
#[cfg(target_arch = "x86_64")]
pub mod x86;

mod vectors;

pub use vectors::{FLOAT_RUN, Simd};

/// The most that [`Isa::streams`] gives.
pub const MOST_STREAMS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// AVX-512, with the matrix unit for quantized products of many tokens.
    #[cfg(target_arch = "x86_64")]
    Amx,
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
    /// How many suit this CPU, where the kernels can read several.
    streams: usize,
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
                (avx512 && amx::is_granted(), Kind::Amx, "amx", x86::Avx512Vnni::LANES),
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
        #[cfg(target_arch = "x86_64")]
        let streams = if x86::is_fastest_with_one_stream() { 1 } else { MOST_STREAMS };
        #[cfg(not(target_arch = "x86_64"))]
        let streams = 1;
        candidates
            .into_iter()
            .filter_map(|(found, kind, name, lanes)| {
                found.then_some(Self { kind, name, lanes, streams })
            })
            .collect()
    }

    /// Each available one, also with the number of streams that other CPUs would give it.
    #[cfg(test)]
    pub fn with_any_streams() -> Vec<Self> {
        let both = |isa| [1, MOST_STREAMS].map(|streams| Self { streams, ..isa });
        let mut all: Vec<_> = Self::available().into_iter().flat_map(both).collect();
        all.dedup_by_key(|isa| (isa.kind, isa.streams()));
        all
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn strip_rows(self) -> usize {
        2 * self.lanes
    }

    /// How many places in memory a thread reads side by side.
    pub fn streams(self) -> usize {
        fn reads_in_pieces<S: Simd>() -> bool {
            S::READS_IN_PIECES
        }
        if dispatch!(self, reads_in_pieces() -> bool) { self.streams } else { 1 }
    }
}

/// Calls `function::<S>(arguments)`, compiled once for each instruction set.
///
/// `function` must be `#[inline(always)]`, and so must all that it calls. Plain loops in it are
/// vectorized for the instruction set too. An unsafe one is written with `unsafe` before its name,
/// and the caller keeps its contract.
macro_rules! dispatch {
    (@call safe $call:expr) => { $call };
    (@call unchecked $call:expr) => { unsafe { $call } };
    (@listed $safety:ident $isa:expr, $function:ident($($name:ident: $type:ty),* $(,)?) $(-> $output:ty)?) => {
        $crate::engine::cpu::kernels::simd::dispatch!(@each $safety $isa, $function, ($($name: $type),*), ($($name),*), ($($output)?),
            "x86_64" Amx | Avx512Vnni "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni" x86 Avx512Vnni,
            "x86_64" AvxVnni "avx2,fma,f16c,avxvnni" x86 AvxVnni,
            "x86_64" Avx2 "avx2,fma,f16c" x86 Avx2,
            "aarch64" Dotprod | I8mm "neon,dotprod" arm WithDotprod,
            "aarch64" Neon "neon" arm WithoutDotprod)
    };
    (@each $safety:ident $isa:expr, $function:ident, $parameters:tt, $arguments:tt, $output:tt, $($arch:literal $($kind:ident)|+ $features:literal $module:ident $simd:ident),*) => {
        match $isa.kind {$(
            #[cfg(target_arch = $arch)]
            $($crate::engine::cpu::kernels::simd::Kind::$kind)|+ => {
                #[target_feature(enable = $features)]
                #[allow(unused_parens, clippy::unused_unit)]
                fn with_features $parameters -> $output {
                    $crate::engine::cpu::kernels::simd::dispatch!(@call $safety $function::<$crate::engine::cpu::kernels::simd::$module::$simd> $arguments)
                }
                // SAFETY: an `Isa` is made only for an instruction set that the CPU has.
                unsafe { with_features $arguments }
            }
        )*}
    };
    ($isa:expr, unsafe $($call:tt)+) => { $crate::engine::cpu::kernels::simd::dispatch!(@listed unchecked $isa, $($call)+) };
    ($isa:expr, $($call:tt)+) => { $crate::engine::cpu::kernels::simd::dispatch!(@listed safe $isa, $($call)+) };
}
pub(super) use dispatch;
