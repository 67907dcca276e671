//! Two short, fixed workloads that show how fast the machine itself is right now.
//!
//! Stored results are compared through these probes, so their code must never be tuned, and must
//! share nothing with the engine's.

use crate::protocol::Probes;
use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

/// The size of the memory probe's buffer, well beyond the last-level cache of most machines.
const BUFFER_BYTES: usize = 256 << 20;
const WINDOW: Duration = Duration::from_millis(20);
/// A reading is reused for this long, so that very short runs do not each pay for a probe.
const FRESH_FOR: Duration = Duration::from_millis(250);

pub struct Prober {
    /// One buffer for each thread.
    buffers: Vec<Vec<u64>>,
    latest: Option<(Instant, Probes)>,
}

impl Prober {
    pub fn new() -> Self {
        let threads = super::usable_cores();
        let bytes =
            BUFFER_BYTES.min(super::overview::available_memory_bytes() as usize / 16).max(16 << 20);
        Self { buffers: vec![vec![1; bytes / 8 / threads]; threads], latest: None }
    }

    pub fn read(&mut self) -> Probes {
        match self.latest {
            Some((time, probes)) if time.elapsed() < FRESH_FOR => probes,
            _ => {
                let probes = Probes {
                    memory_gbps: self.memory_gbps(),
                    arithmetic_gops: self.billions_per_second(multiply),
                };
                self.latest = Some((Instant::now(), probes));
                probes
            }
        }
    }

    fn memory_gbps(&self) -> f64 {
        self.billions_per_second(read_all)
    }

    /// Repeats `work` on every thread for the window, and adds up their rates.
    fn billions_per_second(&self, work: fn(&[u64]) -> usize) -> f64 {
        let ready = Barrier::new(self.buffers.len());
        let rate_of = |buffer: &[u64]| {
            ready.wait();
            let start = Instant::now();
            let mut done = 0;
            while start.elapsed() < WINDOW {
                done += work(black_box(buffer));
            }
            done as f64 / start.elapsed().as_nanos() as f64
        };
        let rate: f64 = std::thread::scope(|scope| {
            let threads: Vec<_> =
                self.buffers.iter().map(|buffer| scope.spawn(|| rate_of(buffer))).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).sum()
        });
        (100.0 * rate).round() / 100.0
    }
}

/// Reads one word of each cache line, which loads the whole line. Returns the number of bytes
/// loaded.
fn read_all(buffer: &[u64]) -> usize {
    // Several streams at once keep more requests to memory in flight.
    const STREAMS: usize = 4;
    let length = buffer.len() / STREAMS;
    let streams: [&[u64]; STREAMS] =
        std::array::from_fn(|stream| &buffer[stream * length..][..length]);
    black_box(
        (0..length)
            .step_by(8)
            .fold(0, |sum, index| streams.iter().fold(sum, |sum, stream| sum ^ stream[index])),
    );
    8 * STREAMS * length
}

/// Does multiply-adds on values that stay in the L1 cache, and returns their number.
fn multiply(_buffer: &[u64]) -> usize {
    const ROUNDS: usize = 64;
    let a = [3i16; 2048];
    let b = [5i16; 2048];
    for _ in 0..ROUNDS {
        black_box(
            black_box(&a)
                .iter()
                .zip(black_box(&b))
                .map(|(a, b)| i32::from(*a) * i32::from(*b))
                .sum::<i32>(),
        );
    }
    ROUNDS * a.len()
}
