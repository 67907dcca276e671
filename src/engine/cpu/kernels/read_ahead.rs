//! Fetches the next step's weights into a core's cache while its thread would only wait.
//!
//! Between two products of one token, a single thread norms or activates a row, and attention has
//! too few jobs for all. The memory would rest meanwhile, though it is what limits decoding.

use super::CACHE_LINE_BYTES;
use std::ops::Range;

/// Half of the smallest second cache that is common.
const MOST_BYTES: usize = 256 << 10;
/// Few enough that a thread starts on a new step without delay.
const LINES_AT_ONCE: usize = 8;

/// What a step will read: `jobs` stretches of `job_bytes`, one after another. A job reads its stretch
/// as streams of `stream_bytes`, side by side.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StepReads {
    pub address: usize,
    pub job_bytes: usize,
    pub stream_bytes: usize,
    pub jobs: usize,
}

/// The addresses that one thread has yet to fetch. None is ever read as a value.
#[derive(Debug, Default, PartialEq)]
pub struct ReadAhead {
    in_first_stream: Range<usize>,
    streams: usize,
    stream_bytes: usize,
}

impl ReadAhead {
    /// The start of what `own_jobs` of a step will read.
    pub fn of(reads: StepReads, own_jobs: Range<usize>) -> Self {
        let StepReads { address, job_bytes, stream_bytes, .. } = reads;
        let start = address + own_jobs.start * job_bytes;
        let streams = job_bytes.div_ceil(stream_bytes);
        // A lone stream goes on into the next job.
        let jobs = if streams == 1 { own_jobs.len() } else { own_jobs.len().min(1) };
        let bytes = (MOST_BYTES / streams).min(jobs * stream_bytes);
        Self { in_first_stream: start..start + bytes, streams, stream_bytes }
    }

    /// Goes on until all is fetched or `is_ready` comes true.
    pub fn until(&mut self, is_ready: impl Fn() -> bool) {
        while !self.in_first_stream.is_empty() && !is_ready() {
            for _ in 0..LINES_AT_ONCE.div_ceil(self.streams) {
                for stream in 0..self.streams {
                    prefetch_to_second_cache(
                        self.in_first_stream.start + stream * self.stream_bytes,
                    );
                }
                self.in_first_stream.start += CACHE_LINE_BYTES;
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
        let job_bytes = 100 << 10;
        let reads = StepReads { address: 4096, job_bytes, stream_bytes: job_bytes, jobs: 12 };
        let start = 4096 + 6 * job_bytes;
        assert_eq!(ReadAhead::of(reads, 6..7).in_first_stream, start..start + job_bytes);
        let mut ahead = ReadAhead::of(reads, 6..12);
        let polls = Cell::new(0);
        ahead.until(|| polls.replace(polls.get() + 1) == 2);
        assert_eq!(ahead.in_first_stream, start + 1024..start + MOST_BYTES);
        ahead.until(|| false);
        assert!(ahead.in_first_stream.is_empty());
    }

    #[test]
    fn the_streams_of_a_job_share_what_is_fetched() {
        let with = |stream_bytes, own_jobs| {
            let reads =
                StepReads { address: 0, job_bytes: 4 * stream_bytes, stream_bytes, jobs: 4 };
            let ahead = ReadAhead::of(reads, own_jobs);
            (ahead.streams, ahead.in_first_stream)
        };
        assert_eq!(with(1 << 20, 0..2), (4, 0..MOST_BYTES / 4));
        assert_eq!(with(1024, 2..4), (4, 8192..9216));
        assert_eq!(with(1024, 4..4), (4, 16384..16384));
    }
}
