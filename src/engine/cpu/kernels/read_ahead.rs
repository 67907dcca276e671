//! Fetches the next step's weights into a core's cache while its thread would only wait.
//!
//! Between two products of one token, a single thread norms or activates a row, and attention has
//! too few jobs for all. The memory would rest meanwhile, though it is what limits decoding.

use super::CACHE_LINE_BYTES;

/// Half of the smallest second cache that is common.
const MOST_BYTES: usize = 256 << 10;
/// Few enough that a thread starts on a new step without delay.
const LINES_AT_ONCE: usize = 8;

/// What a step will read: `jobs` stretches of `job_bytes`, one after another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StepReads {
    pub address: usize,
    pub job_bytes: usize,
    pub jobs: usize,
}

/// The addresses that one thread has yet to fetch. None is ever read as a value.
#[derive(Debug, Default, PartialEq)]
pub struct ReadAhead(std::ops::Range<usize>);

impl ReadAhead {
    /// The start of what `own_jobs` of a step will read.
    pub fn of(reads: StepReads, own_jobs: std::ops::Range<usize>) -> Self {
        let start = reads.address + own_jobs.start * reads.job_bytes;
        Self(start..start + MOST_BYTES.min(own_jobs.len() * reads.job_bytes))
    }

    /// Goes on until all is fetched or `is_ready` comes true.
    pub fn until(&mut self, is_ready: impl Fn() -> bool) {
        while !self.0.is_empty() && !is_ready() {
            for _ in 0..LINES_AT_ONCE {
                prefetch_to_second_cache(self.0.start);
                self.0.start += CACHE_LINE_BYTES;
            }
        }
    }
}

#[inline(always)]
fn prefetch_to_second_cache(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: any address may be prefetched.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: any address may be prefetched.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn a_thread_fetches_the_start_of_its_own_jobs_and_goes_on_where_it_stopped() {
        let reads = StepReads { address: 4096, job_bytes: 100 << 10, jobs: 12 };
        let start = 4096 + (600 << 10);
        assert_eq!(ReadAhead::of(reads, 6..7), ReadAhead(start..start + (100 << 10)));
        let mut ahead = ReadAhead::of(reads, 6..12);
        let polls = Cell::new(0);
        ahead.until(|| polls.replace(polls.get() + 1) == 2);
        assert_eq!(ahead, ReadAhead(start + 1024..start + MOST_BYTES));
        ahead.until(|| false);
        assert!(ahead.0.is_empty());
    }
}
