//! Matrices that share an input, multiplied in one parallel step.

use super::kernels::parallel::Tile;
use super::kernels::{Activations, Packed, Pool, StepReads, WIDEST_STRIP, elementwise};
use super::pass::Pass;
use super::workspace::Grid;
use crate::engine::Schedule;
use crate::engine::profile::Step;
use anyhow::Result;
use std::ops::Range;

/// Weights in one job: they stay in a core's second cache while all tokens pass.
const JOB_BYTES: usize = 192 << 10;
/// At least this many jobs a thread, so that a slow core holds up little.
const JOBS_PER_THREAD: usize = 6;
/// The same two where a single token reads several streams, which gain from being long.
const STREAMED_JOB_BYTES: usize = 1 << 20;
const STREAMED_JOBS_PER_THREAD: usize = 2;

struct Part {
    matrix: Packed,
    bias: Option<Vec<f32>>,
    step: Step,
    /// Its columns in the output, padded to whole strips.
    columns: Range<usize>,
}

#[derive(Default)]
pub struct Projection {
    parts: Vec<Part>,
}

impl Projection {
    pub fn of(matrix: Packed, step: Step) -> Self {
        let mut projection = Self::default();
        projection.push(matrix, None, step);
        projection
    }

    pub fn push(&mut self, matrix: Packed, bias: Option<Vec<f32>>, step: Step) {
        let start = self.parts.last().map_or(0, |part| part.columns.end);
        let columns = start..start + matrix.rows.next_multiple_of(WIDEST_STRIP);
        self.parts.push(Part { matrix, bias, step, columns });
    }

    /// The length of a token's row of outputs.
    pub fn width(&self) -> usize {
        Self::width_for(self.parts.last().map_or(0, |part| part.columns.end))
    }

    /// Whole strips, and one spare cache line that keeps the rows from sharing cache sets.
    pub fn width_for(outputs: usize) -> usize {
        outputs.next_multiple_of(WIDEST_STRIP) + 16
    }

    /// Dequantizes each id's row of the first matrix into a row of `output`.
    pub fn look_up(&self, pool: &Pool, ids: &[u32], weights: &[u8], output: &mut Grid) {
        output.for_each_row(pool, ids.len(), |token, row| {
            self.parts[0].matrix.unpack_row(weights, ids[token] as usize, row)
        });
    }

    /// Where the `index`th matrix's outputs lie in a row.
    pub fn span(&self, index: usize) -> Range<usize> {
        let part = &self.parts[index];
        part.columns.start..part.columns.start + part.matrix.rows
    }

    /// The matrices of each parallel step.
    fn steps(&self, schedule: Schedule) -> impl Iterator<Item = &[Part]> {
        self.parts.chunks(if schedule == Schedule::Serial { 1 } else { self.parts.len() })
    }

    /// What each of its steps reads for a single token, with addresses counted from the start of the weights.
    pub fn reads(&self, schedule: Schedule, threads: usize) -> impl Iterator<Item = StepReads> {
        self.steps(schedule).map(move |parts| {
            let first = parts[0].matrix;
            let job_width = job_width(parts, threads, 1);
            StepReads {
                address: first.offset,
                job_bytes: job_width * first.format.row_bytes(first.columns),
                jobs: columns_of(parts).len().div_ceil(job_width),
            }
        })
    }

    pub fn apply(&self, inputs: &Activations, output: &mut Grid, pass: &mut Pass) -> Result<()> {
        let mut output = output.reshape(pass.tokens, self.width());
        let schedule = if pass.profiler.is_on() { Schedule::Serial } else { pass.schedule };
        for parts in self.steps(schedule) {
            multiply(parts, inputs, &mut output, pass);
            pass.profiler.lap(parts[0].step, parts[0].matrix.bytes())?;
        }
        Ok(())
    }
}

fn columns_of(parts: &[Part]) -> Range<usize> {
    parts[0].columns.start..parts[parts.len() - 1].columns.end
}

/// How many outputs one job of a step computes.
fn job_width(parts: &[Part], threads: usize, tokens: usize) -> usize {
    let isa = parts[0].matrix.isa;
    let outputs = columns_of(parts).len();
    let bytes: usize = parts.iter().map(|part| part.matrix.bytes()).sum();
    if tokens > 1 || isa.streams() == 1 {
        let jobs = bytes.div_ceil(JOB_BYTES).max(JOBS_PER_THREAD * threads);
        return (outputs / jobs / WIDEST_STRIP).max(1) * WIDEST_STRIP;
    }
    let wanted = bytes.div_ceil(STREAMED_JOB_BYTES * threads).max(STREAMED_JOBS_PER_THREAD);
    let with_all_streams = outputs / (threads * isa.streams() * isa.strip_rows());
    let jobs = threads * wanted.min(with_all_streams).max(1);
    outputs.div_ceil(jobs).next_multiple_of(WIDEST_STRIP)
}

fn multiply(parts: &[Part], inputs: &Activations, output: &mut Tile<f32>, pass: &Pass) {
    let &Pass { isa, pool, weights, steps, tokens, .. } = pass;
    // Weights lie in the order of their use.
    let last = parts[parts.len() - 1].matrix;
    if let Ok(next) = steps.binary_search_by_key(&(last.offset + last.bytes()), |step| step.address)
    {
        pool.announce(StepReads {
            address: weights.as_ptr().addr() + steps[next].address,
            ..steps[next]
        });
    }
    let job_width = job_width(parts, pool.threads(), tokens);
    output.within(columns_of(parts)).for_each_piece(pool, tokens, job_width, |mut piece| {
        for part in parts {
            let mut piece = piece.within(part.columns.clone());
            if piece.columns.is_empty() {
                continue;
            }
            let first_row = piece.columns.start - part.columns.start;
            part.matrix.multiply(weights, first_row, inputs, &mut piece);
            if let Some(bias) = &part.bias {
                (0..tokens).for_each(|token| {
                    elementwise::add_scaled(isa, piece.row(token), &bias[first_row..], 1.0)
                });
            }
        }
    });
}
