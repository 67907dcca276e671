//! The Metal kernels and their host code, run by the emulator.

mod candle_kernels;
mod guards;
mod models;
mod products;
mod source;
mod tuning;

use super::Metal;
use super::driver::{Binding, Dispatch, Driver, Fill, Pipeline};
use super::emulator::OnCpu;
use crate::engine::gpu::Gpu;
use crate::engine::{BuiltInEngine, CacheLayout, arch, load_fused};
use crate::gguf::{Gguf, TensorType};
use anyhow::Result;
use rand::Rng;

/// An emulator whose pipelines allow no more threads than the host code promises to need.
fn emulator() -> OnCpu {
    let mut emulator = OnCpu::new().unwrap();
    emulator.most_threads = Metal::MOST_THREADS;
    emulator
}

fn fused(file: &Gguf, layout: CacheLayout, driver: impl Driver + 'static) -> Result<BuiltInEngine> {
    let blueprint = arch::check(file)?;
    let model = load_fused(file, &blueprint, layout, &mut None, |needs| {
        Metal::open(Box::new(driver), needs)
    })?;
    Ok(BuiltInEngine::around(model, &blueprint, layout))
}

/// An emulator that edits each library's source before it compiles it.
struct Editing<F>(OnCpu, F);

impl<F: Fn(&str) -> String> Driver for Editing<F> {
    fn has_tensor_operations(&self) -> bool {
        self.0.has_tensor_operations()
    }

    fn compile(&mut self, source: &str, kernels: &[&str]) -> Result<Vec<Pipeline>> {
        self.0.compile(&self.1(source), kernels)
    }

    fn new_buffer(&mut self, bytes: usize, fill: Fill) -> Result<usize> {
        self.0.new_buffer(bytes, fill)
    }

    fn write(&mut self, to: Binding, bytes: &[u8]) -> Result<()> {
        self.0.write(to, bytes)
    }

    fn read(&mut self, from: Binding, bytes: &mut [u8]) -> Result<()> {
        self.0.read(from, bytes)
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()> {
        self.0.dispatch(dispatch)
    }

    fn commit(&mut self) -> Result<()> {
        self.0.commit()
    }

    fn wait(&mut self) -> Result<()> {
        self.0.wait()
    }
}

fn upload(driver: &mut impl Driver, bytes: &[u8]) -> Binding {
    let fill = &mut |contents: &mut [u8]| {
        contents.copy_from_slice(bytes);
        Ok(())
    };
    Binding { buffer: driver.new_buffer(bytes.len(), fill).unwrap(), offset_bytes: 0 }
}

fn random_values(count: usize, random: &mut impl Rng) -> Vec<f32> {
    (0..count).map(|_| random.random_range(-1.0..1.0)).collect()
}

/// Random weights as a file holds them, and the values that those bytes stand for.
fn random_weights(kind: TensorType, count: usize, random: &mut impl Rng) -> (Vec<u8>, Vec<f32>) {
    let data = kind.quantize(random_values(count, random)).unwrap();
    let exact = kind.dequantize(&data).unwrap();
    (data, exact)
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The largest difference, over the largest expected value. It is NaN if any value is.
fn relative_error(ours: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(ours.len(), expected.len());
    let differences = ours.iter().zip(expected).map(|(a, b)| (a - b).abs());
    let largest = expected.iter().map(|value| value.abs()).fold(0.0, f32::max);
    differences.max_by(f32::total_cmp).unwrap() / largest
}
