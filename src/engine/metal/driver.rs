//! The thin layer that makes Metal's buffers, pipelines and encoders.
//!
//! All code above this layer is the same on a Mac and in the emulator. There are no blit commands:
//! buffers are shared with the host, which reads and writes them while the GPU is idle.

use crate::engine::gpu::Grid;
use anyhow::Result;

/// A place in one of the driver's buffers.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub buffer: usize,
    pub offset_bytes: usize,
}

/// A compiled kernel.
#[derive(Clone, Copy, Debug)]
pub struct Pipeline {
    pub index: usize,
    /// The most threads that a threadgroup may have. A kernel with many registers allows fewer.
    pub most_threads: usize,
}

/// One run of a kernel. Its buffers are numbered in the order `inputs`, `outputs`, `arguments`.
pub struct Dispatch<'a> {
    pub pipeline: Pipeline,
    pub grid: Grid,
    /// The buffers that the kernel only reads. The GPU orders dispatches by what they read and
    /// write, so a kernel must never write these. `None` stands for a buffer that this dispatch
    /// will not touch.
    pub inputs: &'a [Option<Binding>],
    pub outputs: &'a [Option<Binding>],
    pub arguments: &'a [u8],
}

/// Writes the contents of a new buffer, which starts as zeros.
pub type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;

pub trait Driver {
    /// Whether the GPU and the system have Metal 4, with its tensor operations.
    fn has_tensor_operations(&self) -> bool;

    /// Compiles a library, and gives a pipeline for each of `kernels`.
    fn compile(&mut self, source: &str, kernels: &[&str]) -> Result<Vec<Pipeline>>;

    /// Allocates a buffer and returns its number. The buffer lasts as long as the driver.
    fn new_buffer(&mut self, bytes: usize, fill: Fill) -> Result<usize>;

    /// Copies to a buffer. Like `read`, it fails while any dispatch has not been waited for.
    fn write(&mut self, to: Binding, bytes: &[u8]) -> Result<()>;
    fn read(&mut self, from: Binding, bytes: &mut [u8]) -> Result<()>;

    /// Adds a dispatch to the open encoder, or to a new encoder.
    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()>;

    /// Ends the open encoder, if there is one, and sends it to the GPU.
    fn commit(&mut self) -> Result<()>;

    /// Commits, and waits until the GPU has finished all its work.
    fn wait(&mut self) -> Result<()>;
}
