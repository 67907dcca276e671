//! Measures how fast a number of threads can read main memory, which limits decoding on a CPU.
//!
//! Unlike the probes, this code may be tuned: it must read at least as fast as any engine's kernels
//! do.

use super::{overview, pin_this_thread};
use crate::protocol::MemoryReaders;
use memmap2::MmapMut;
use std::collections::BTreeSet;
use std::hint::black_box;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const LINE_WORDS: usize = 8;
const HUGE_PAGE_BYTES: usize = 2 << 20;
const LEAST_BUFFER_BYTES: u64 = 512 << 20;
/// The size assumed for the last-level cache where the system does not report it.
const USUAL_CACHE_BYTES: u64 = 32 << 20;
const ROUNDS: usize = 2;
/// A reading takes a few tenths of a second, so it is reused for this long.
const FRESH_FOR: Duration = Duration::from_secs(10);

/// The latest reading for each number of threads and choice of cores.
#[derive(Default)]
pub struct MemoryLimits(Vec<(MemoryReaders, Instant, Option<f64>)>);

impl MemoryLimits {
    /// The bandwidth in GB/s for these readers. `None` for a model that fits in the last-level
    /// cache, since memory does not limit it.
    pub fn for_model(&mut self, readers: &MemoryReaders) -> Option<f64> {
        if readers.weight_bytes <= last_cache_bytes(Path::new(CPU_FOLDER)) {
            return None;
        }
        self.0.retain(|(_, time, _)| time.elapsed() < FRESH_FOR);
        let is_alike = |known: &MemoryReaders| {
            known.threads == readers.threads && known.cores == readers.cores
        };
        // Bandwidth changes within seconds on a shared machine, so a reading that a run has beaten
        // is out of date.
        let is_beaten = |gbps: Option<f64>| gbps.is_some() && readers.reached_gbps > gbps;
        self.0.retain(|(known, _, gbps)| !(is_alike(known) && is_beaten(*gbps)));
        if let Some((.., gbps)) = self.0.iter().find(|(known, ..)| is_alike(known)) {
            return *gbps;
        }
        let gbps = memory_limit_gbps(readers.threads, readers.cores.as_deref());
        self.0.push((readers.clone(), Instant::now(), gbps));
        gbps
    }
}

const CPU_FOLDER: &str = "/sys/devices/system/cpu";

/// The total size of the last-level caches. A processor with several dies has such a cache on each.
fn last_cache_bytes(cpu_folder: &Path) -> u64 {
    let inside =
        |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let describe = |cache: &Path| {
        let read = |name: &str| std::fs::read_to_string(cache.join(name)).ok();
        let kibibytes: u64 = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
        Some((read("level")?, read("shared_cpu_list")?, kibibytes << 10))
    };
    let caches = inside(cpu_folder).flat_map(|cpu| inside(&cpu.join("cache")).collect::<Vec<_>>());
    let caches: BTreeSet<_> = caches.filter_map(|cache| describe(&cache)).collect();
    let Some((last_level, ..)) = caches.last() else { return USUAL_CACHE_BYTES };
    caches.iter().filter(|(level, ..)| level == last_level).map(|(.., bytes)| bytes).sum()
}

/// The bandwidth of the best of several passes over a buffer. `None` if free memory has no room for
/// a buffer much larger than the last-level cache.
pub fn memory_limit_gbps(threads: usize, cores: Option<&str>) -> Option<f64> {
    let cache_bytes = last_cache_bytes(Path::new(CPU_FOLDER));
    let bytes = LEAST_BUFFER_BYTES.max(8 * cache_bytes).min(overview::available_memory_bytes() / 8);
    if bytes < 4 * cache_bytes {
        return None;
    }
    let measure = || {
        // The threads that this thread starts inherit its pinning.
        cores.map(pin_this_thread).transpose().ok()?;
        let mut map = MmapMut::map_anon((bytes as usize).next_multiple_of(HUGE_PAGE_BYTES)).ok()?;
        #[cfg(linux_kernel)]
        map.advise(memmap2::Advice::HugePage).ok();
        // Each page is written once, since pages that were never written all share one page of
        // zeros.
        map.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
        // The best number of streams differs by processor, and so does whether a prefetch helps.
        let loops: [fn(&[u64]); 6] = [
            read_in_streams::<1, true>,
            read_in_streams::<4, true>,
            read_in_streams::<8, true>,
            read_in_streams::<4, false>,
            read_in_streams::<6, false>,
            read_in_streams::<8, false>,
        ];
        let passes = loops.into_iter().cycle().take(ROUNDS * loops.len());
        passes.map(|read| pass_gbps(bytemuck::cast_slice(&map), threads, read)).reduce(f64::max)
    };
    let gbps = thread::scope(|scope| scope.spawn(measure).join().ok())??;
    Some((100.0 * gbps).round() / 100.0)
}

/// The bandwidth of one pass. Each thread takes the next piece when it is free, so that slow cores
/// do not hold up fast cores.
///
/// The clock runs from the taking of one piece until none is left. It thus leaves out the start
/// and the end of the threads, when only some of them read.
fn pass_gbps(buffer: &[u64], threads: usize, read: fn(&[u64])) -> f64 {
    let pieces: Vec<_> = buffer.chunks(HUGE_PAGE_BYTES / 8).collect();
    let first_timed = pieces.len() / 4;
    let next = AtomicUsize::new(0);
    let (start, end) = (OnceLock::new(), OnceLock::new());
    let work = || {
        loop {
            // Read on the safe side of the taking, in case the thread loses its core in between.
            let before = Instant::now();
            let index = next.fetch_add(1, Relaxed);
            if index == first_timed {
                start.get_or_init(|| before);
            }
            let Some(piece) = pieces.get(index) else { break end.get_or_init(Instant::now) };
            read(piece);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // Fewer threads than were asked for only give a lower limit.
            thread::Builder::new().spawn_scoped(scope, work).ok();
        }
        work();
    });
    let timed_bytes = (pieces.len() - first_timed) * HUGE_PAGE_BYTES;
    timed_bytes as f64 / (*end.wait() - *start.wait()).as_nanos() as f64
}

/// Reads one word of each cache line, which loads the whole line.
fn read_in_streams<const STREAMS: usize, const PREFETCHES: bool>(piece: &[u64]) {
    let ahead_words = if STREAMS == 1 { 1024 } else { 256 };
    let length = piece.len() / STREAMS / LINE_WORDS * LINE_WORDS;
    let streams: [&[u64]; STREAMS] =
        std::array::from_fn(|stream| &piece[stream * length..][..length]);
    let mut sum = 0;
    for index in (0..length).step_by(LINE_WORDS) {
        for stream in streams {
            if PREFETCHES {
                prefetch(stream.as_ptr().wrapping_add(index + ahead_words));
            }
            sum ^= stream[index];
        }
    }
    black_box(sum);
}

#[inline(always)]
fn prefetch(at: *const u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: any address may be prefetched.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(at.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: any address may be prefetched.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) at, options(readonly, nostack, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::file_tree;

    #[test]
    fn the_last_caches_of_all_dies_add_up_and_each_counts_once() {
        let caches = [
            ("cpu0/cache/index2", "2", "0", "1024K"),
            ("cpu0/cache/index3", "3", "0-1", "32768K"),
            ("cpu1/cache/index3", "3", "0-1", "32768K"),
            ("cpu2/cache/index3", "3", "2-3", "98304K"),
        ];
        let files = caches.iter().flat_map(|(folder, level, cores, size)| {
            [("level", level), ("shared_cpu_list", cores), ("size", size)]
                .map(|(name, text)| (format!("{folder}/{name}"), format!("{text}\n")))
        });
        let root = file_tree(files);
        assert_eq!(last_cache_bytes(root.path()), 128 << 20);
        assert_eq!(last_cache_bytes(&root.path().join("absent")), USUAL_CACHE_BYTES);
    }

    #[test]
    fn a_pass_counts_only_the_pieces_that_it_times() {
        let buffer = vec![0; 8 * HUGE_PAGE_BYTES / 8];
        let gbps = pass_gbps(&buffer, 1, |_| thread::sleep(Duration::from_millis(10)));
        assert!(gbps > 0.0 && gbps <= HUGE_PAGE_BYTES as f64 / 1e7, "{gbps}");
    }

    fn readers(weight_bytes: u64, reached_gbps: Option<f64>) -> MemoryReaders {
        MemoryReaders { threads: 1, cores: None, weight_bytes, reached_gbps }
    }

    #[test]
    fn a_reading_that_a_run_has_beaten_is_taken_again() {
        let low = (readers(u64::MAX, None), Instant::now(), Some(0.002));
        let mut limits = MemoryLimits(vec![low]);
        assert_eq!(limits.for_model(&readers(u64::MAX, Some(0.001))), Some(0.002));
        let gbps = limits.for_model(&readers(u64::MAX, Some(0.003)));
        assert!(gbps > Some(0.003), "{gbps:?}");
        assert_eq!(limits.for_model(&readers(u64::MAX, Some(0.001))), gbps);
    }

    #[test]
    fn only_a_model_beyond_the_last_cache_has_a_limit_and_a_reading_serves_again() {
        let mut limits = MemoryLimits::default();
        let mut limit_for = |weight_bytes| limits.for_model(&readers(weight_bytes, None));
        assert_eq!(limit_for(1000), None);
        let gbps = limit_for(u64::MAX).unwrap();
        assert!(gbps > 0.0 && limit_for(u64::MAX - 1) == Some(gbps), "{gbps}");
    }
}
