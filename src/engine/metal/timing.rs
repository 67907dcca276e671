//! Times each kind of product alone, beside the rate at which the GPU can read memory.
//!
//! A profile waits after every kernel, and on a Mac that wait is longer than most products.
//! Here many products are queued at once, each over rows of its own, so that none finds its rows in
//! a cache.

use super::driver::Driver;
use super::library::Library;
use super::projection::{Matrix, Output, Variants};
use super::queue::Queue;
use crate::engine::gpu::{Address, Epilogue, Grid, Input, Norm};
use crate::engine::profile::{ProductRate, ProductRates};
use crate::gguf::TensorType;
use anyhow::Result;
use std::time::Instant;

const TENSOR_TYPES: [TensorType; 6] = [
    TensorType::Q4_0,
    TensorType::Q4_K,
    TensorType::Q5_K,
    TensorType::Q6_K,
    TensorType::Q8_0,
    TensorType::F16,
];
const TRIES: usize = 5;
/// Each threadgroup of `read_memory` reads this much.
const READ_SPAN_BYTES: usize = 64 << 10;
const READ_THREADS: usize = 256;

#[derive(Clone, Copy)]
pub struct Workload {
    /// The rows and columns of each matrix to time.
    shapes: [(usize, usize); 3],
    memory_bytes: usize,
    prefill_tokens: usize,
    prefill_products: usize,
}

impl Workload {
    /// The shapes of a 1B model, over far more memory than any cache holds.
    pub const FULL: Self = Self {
        shapes: [(2048, 2048), (16384, 2048), (2048, 8192)],
        memory_bytes: 512 << 20,
        prefill_tokens: 256,
        prefill_products: 8,
    };
    /// What an emulator gets through in seconds.
    pub const SMALL: Self = Self {
        shapes: [(64, 256), (128, 256), (64, 512)],
        memory_bytes: 128 << 10,
        prefill_tokens: 16,
        prefill_products: 1,
    };
}

pub fn time_products(driver: Box<dyn Driver>, workload: Workload) -> Result<ProductRates> {
    let products = TENSOR_TYPES.map(|kind| Library::Products { tensor_type_id: kind.id });
    let queue = &Queue::open(driver, &[&[Library::General], &products[..]].concat())?;
    let Workload { shapes, memory_bytes, prefill_tokens, prefill_products } = workload;
    // The weights' values do not affect the time. These bytes make every scale a small, ordinary
    // number.
    let weights = queue.new_buffer(memory_bytes, &mut |contents| {
        contents.fill(0x11);
        Ok(())
    })?;
    let longest = shapes.iter().map(|(rows, columns)| *rows.max(columns)).max().unwrap_or(0);
    let values = queue.upload(&vec![0.5f32; prefill_tokens * longest])?;
    // Most of a model's weights are in products that have a norm fused in.
    let input = Input { values, norm: Norm { weights: values, epsilon: 1e-5 } };
    let address = queue.zeros::<f32>(prefill_tokens * longest)?;

    let mut rates = Vec::new();
    for (kind, (rows, columns)) in
        TENSOR_TYPES.into_iter().flat_map(|kind| shapes.map(|shape| (kind, shape)))
    {
        let matrix_bytes = kind.bytes_for(rows * columns);
        let matrices = memory_bytes / matrix_bytes;
        let seconds_each = |count: usize, tokens: usize| {
            let output = Output {
                address,
                epilogue: Epilogue::Store,
                tokens,
                stride: rows,
                factor_stride: 0,
            };
            let multiply = |index: usize| {
                let biases = Address::default();
                let first_row = index * rows;
                Matrix { weights, biases, kind, first_row, rows, columns }.multiply(
                    queue,
                    &Variants::plain(),
                    input,
                    output,
                )
            };
            anyhow::Ok(best_seconds(queue, || (0..count).try_for_each(multiply))? / count as f64)
        };
        let operations = 2 * rows * columns * prefill_tokens;
        rates.push(ProductRate {
            tensor_type: kind.name,
            rows,
            columns,
            decode_gbps: matrix_bytes as f64 / seconds_each(matrices, 1)? / 1e9,
            prefill_gflops: operations as f64
                / seconds_each(prefill_products.min(matrices), prefill_tokens)?
                / 1e9,
        });
    }
    let memory_gbps = memory_gbps(queue, weights, memory_bytes)?;
    Ok(ProductRates { memory_gbps, prefill_tokens, products: rates })
}

fn memory_gbps(queue: &Queue, memory: Address, bytes: usize) -> Result<f64> {
    const PASSES: usize = 8;
    let grid = Grid::of([bytes / READ_SPAN_BYTES, 1], READ_THREADS);
    let sums = queue.zeros::<f32>(grid.groups[0] * READ_THREADS)?;
    let span = (READ_SPAN_BYTES / 16) as u32;
    let read =
        |_| queue.dispatch((Library::General, "read_memory"), grid, &[memory], &[sums], &span);
    Ok((PASSES * bytes) as f64 / best_seconds(queue, || (0..PASSES).try_for_each(read))? / 1e9)
}

/// The shortest time of several tries, since the first try also wakes the GPU.
fn best_seconds(queue: &Queue, work: impl Fn() -> Result<()>) -> Result<f64> {
    let mut best = f64::INFINITY;
    for _ in 0..TRIES {
        let start = Instant::now();
        work()?;
        queue.wait()?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    Ok(best)
}
