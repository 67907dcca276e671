//! A fixed workload that is shaped like a model's, to take turns with one.
//!
//! Whatever slows the machine slows both, so their ratio moves far less between invocations than
//! either does. Stored results are compared through it, so it shares no code with the engine, and
//! any change to its work must raise [`ReferenceWorkload::VERSION`].

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

/// Each 16-bit word of a row holds four weights of 4 bits.
const ROW_WORDS: usize = 512;
const ROWS_PER_JOB: usize = 256;
const PREFILL_TOKENS: usize = 16;
/// One turn of prefill takes this many rows, wherever they lie.
const PREFILL_ROWS: usize = 96 << 10;
/// One turn of decode reads at least this many rows, in whole passes.
const DECODE_ROWS: usize = 256 << 10;
/// Larger models get this much, which is beyond any cache already.
const MOST_BYTES: u64 = 1 << 30;

type Row = [u16; ROW_WORDS];
type Activations = [Row; 4];

pub struct ReferenceWorkload {
    rows: Vec<Row>,
    tokens: Vec<Activations>,
    threads: usize,
}

impl ReferenceWorkload {
    pub const VERSION: u32 = 1;

    pub fn new(model_bytes: u64, threads: usize) -> Self {
        let jobs =
            (model_bytes.min(MOST_BYTES) as usize).div_ceil(ROWS_PER_JOB * size_of::<Row>()).max(1);
        Self {
            rows: vec![[0x1234; ROW_WORDS]; jobs * ROWS_PER_JOB],
            tokens: vec![[[3; ROW_WORDS]; 4]; PREFILL_TOKENS],
            threads,
        }
    }

    /// Reads every weight for one token, as decoding does. Gives billions of multiply-adds a second.
    pub fn decode_gops(&self) -> f64 {
        self.multiply(DECODE_ROWS.next_multiple_of(self.rows.len()), 1)
    }

    /// Uses each weight for many tokens, as prefill does. Gives billions of multiply-adds a second.
    pub fn prefill_gops(&self) -> f64 {
        self.multiply(PREFILL_ROWS, PREFILL_TOKENS)
    }

    fn multiply(&self, rows: usize, tokens: usize) -> f64 {
        let (next_row, start) = (AtomicUsize::new(0), Instant::now());
        let work = || {
            loop {
                let first = next_row.fetch_add(ROWS_PER_JOB, Ordering::Relaxed);
                if first >= rows {
                    break;
                }
                multiply_rows(
                    &self.rows[first % self.rows.len()..][..ROWS_PER_JOB],
                    &self.tokens[..tokens],
                );
            }
        };
        thread::scope(|scope| {
            (1..self.threads).for_each(|_| drop(scope.spawn(work)));
            work();
        });
        (4 * ROW_WORDS * rows * tokens) as f64 / start.elapsed().as_nanos() as f64
    }
}

fn multiply_rows(rows: &[Row], tokens: &[Activations]) {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(rows: &[Row], tokens: &[Activations]) {
            dot_products(rows, tokens)
        }
        // SAFETY: the CPU has the feature.
        return unsafe { with_avx2(rows, tokens) };
    }
    dot_products(rows, tokens)
}

/// Plain enough for any compiler to vectorize. The sums wrap, since only the work matters.
#[inline(always)]
fn dot_products(rows: &[Row], tokens: &[Activations]) {
    for row in rows {
        for token in tokens {
            let (row, mut sum) = (black_box(row), 0u16);
            for column in 0..ROW_WORDS {
                for (nibble, inputs) in token.iter().enumerate() {
                    sum = sum.wrapping_add(
                        (row[column] >> (4 * nibble) & 15).wrapping_mul(inputs[column]),
                    );
                }
            }
            black_box(sum);
        }
    }
}
