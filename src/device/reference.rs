//! The reference workload: fixed work that resembles a model's, and runs in short slices between
//! slices of the model's work.
//!
//! Whatever slows the machine slows both, so their ratio moves far less between invocations than
//! either time does. Stored results are compared through this workload, so it shares no code with
//! the engine, and any change to its work must raise [`ReferenceWorkload::VERSION`]. Its vector
//! instructions are spelled out, so that a new compiler does not change the work either.

use crate::support::system;
use anyhow::{Context, Result};
use memmap2::MmapMut;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

/// Threads claim the weights in blocks of this size. Each byte holds two weights of 4 bits.
const BLOCK_BYTES: usize = 256 << 10;
/// The number of blocks that each thread takes in one slice, on average.
const DECODE_BLOCKS: usize = 384;
const PREFILL_BLOCKS: usize = 64;
/// Prefill multiplies each block by this many tiles of `TILE_TOKENS` tokens.
const PREFILL_TILES: usize = 8;
const TILE_TOKENS: usize = 4;
/// The steps of scalar work that follow each block of a prefill.
const SCALAR_STEPS: usize = 150_000;
/// The most bytes of weights, whatever the model's size. This is already larger than any cache.
const MOST_BYTES: u64 = 1 << 30;
/// A slice counts as disturbed if its threads ran for less than this share of the time.
const QUIET_CORE_SHARE: f64 = 0.85;

pub struct ReferenceWorkload {
    weights: MmapMut,
    /// Each slice continues where the last slice ended, so that it finds no more in the CPU's
    /// caches than a model does.
    next_block: usize,
    threads: usize,
}

/// The timing of one slice of the workload.
#[derive(Clone, Copy)]
pub struct ReferenceSlice {
    pub seconds: f64,
    /// Whether another program took a core during the slice.
    pub was_disturbed: bool,
}

impl ReferenceWorkload {
    pub const VERSION: u32 = 1;

    pub fn new(model_bytes: u64, threads: usize) -> Result<Self> {
        let bytes = (model_bytes.clamp(1, MOST_BYTES) as usize).next_multiple_of(BLOCK_BYTES);
        let mut weights =
            MmapMut::map_anon(bytes).context("the reference workload does not fit in memory")?;
        // A failure is ignored, since the workload also runs without huge pages.
        #[cfg(any(target_os = "linux", target_os = "android"))]
        weights.advise(memmap2::Advice::HugePage).ok();
        weights.fill(0x35);
        Ok(Self { weights, next_block: 0, threads })
    }

    /// Uses each weight once, as decoding does, so memory sets its speed.
    pub fn decode_slice(&mut self) -> ReferenceSlice {
        self.run_slice(DECODE_BLOCKS, multiply::<1>)
    }

    /// Uses each weight for many tokens, as prefill does.
    ///
    /// An engine also stalls on dependent results, so another thread on its core slows it only half
    /// as much as it slows pure products. A chain of dependent scalar steps stands in for those
    /// stalls.
    pub fn prefill_slice(&mut self) -> ReferenceSlice {
        self.run_slice(PREFILL_BLOCKS, |block| {
            (0..PREFILL_TILES).for_each(|_| multiply::<TILE_TOKENS>(block));
            let step = |state: u64, _| (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            black_box((0..SCALAR_STEPS).fold(black_box(1), step));
        })
    }

    fn run_slice(
        &mut self,
        blocks_per_thread: usize,
        work_on: impl Fn(&[u8]) + Sync,
    ) -> ReferenceSlice {
        let blocks = self.weights.as_chunks::<BLOCK_BYTES>().0;
        let next = AtomicUsize::new(self.next_block);
        let end = self.next_block + blocks_per_thread * self.threads;
        let work = || {
            let start = system::thread_cpu_time();
            while let Some(block) =
                Some(next.fetch_add(1, Ordering::Relaxed)).filter(|block| *block < end)
            {
                work_on(black_box(&blocks[block % blocks.len()]));
            }
            system::thread_cpu_time() - start
        };
        let start = Instant::now();
        let busy_time = thread::scope(|scope| {
            let others: Vec<_> = (1..self.threads).map(|_| scope.spawn(work)).collect();
            work() + others.into_iter().filter_map(|other| other.join().ok()).sum()
        });
        let seconds = start.elapsed().as_secs_f64();
        self.next_block = end % blocks.len();
        let cores = thread::available_parallelism().map_or(1, usize::from).min(self.threads);
        ReferenceSlice {
            seconds,
            was_disturbed: busy_time.as_secs_f64() < QUIET_CORE_SHARE * seconds * cores as f64,
        }
    }
}

/// Unpacks a block and multiplies it by `TOKENS` tokens. The sums wrap, since only the work matters.
fn multiply<const TOKENS: usize>(block: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has the feature.
        return unsafe { multiply_with_avx2::<TOKENS>(block) };
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("neon") {
        // SAFETY: the CPU has the feature.
        return unsafe { multiply_with_neon::<TOKENS>(block) };
    }
    for input in black_box([3u8; TOKENS]) {
        let product = |byte: &u8| (byte & 15).wrapping_mul(input) ^ (byte >> 4).wrapping_mul(input);
        black_box(block.iter().map(product).fold(0, u8::wrapping_add));
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn multiply_with_avx2<const TOKENS: usize>(block: &[u8]) {
    use std::arch::x86_64::*;
    let inputs = black_box([_mm256_set1_epi8(3); TOKENS]);
    let low_bits = _mm256_set1_epi8(15);
    let mut sums = [[_mm256_setzero_si256(); 2]; TOKENS];
    for bytes in block.as_chunks::<32>().0 {
        let packed: __m256i = bytemuck::cast(*bytes);
        let halves = [
            _mm256_and_si256(packed, low_bits),
            _mm256_and_si256(_mm256_srli_epi16(packed, 4), low_bits),
        ];
        for (sums, input) in sums.iter_mut().zip(&inputs) {
            for (sum, weights) in sums.iter_mut().zip(&halves) {
                *sum = _mm256_add_epi16(*sum, _mm256_maddubs_epi16(*weights, *input));
            }
        }
    }
    black_box(sums);
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
fn multiply_with_neon<const TOKENS: usize>(block: &[u8]) {
    use std::arch::aarch64::*;
    let inputs = black_box([vdupq_n_u8(3); TOKENS]);
    let low_bits = vdupq_n_u8(15);
    let mut sums = [[vdupq_n_u8(0); 4]; TOKENS];
    for bytes in block.as_chunks::<32>().0 {
        // SAFETY: it reads 32 bytes, which `bytes` has.
        let uint8x16x2_t(first, second) = unsafe { vld1q_u8_x2(bytes.as_ptr()) };
        let quarters = [
            vandq_u8(first, low_bits),
            vshrq_n_u8(first, 4),
            vandq_u8(second, low_bits),
            vshrq_n_u8(second, 4),
        ];
        for (sums, input) in sums.iter_mut().zip(&inputs) {
            for (sum, weights) in sums.iter_mut().zip(&quarters) {
                *sum = vmlaq_u8(*sum, *weights, *input);
            }
        }
    }
    black_box(sums);
}
