//! The driver that runs kernels on the CPU, and checks all that they do.

use super::clang::{
    Compiled, {self},
};
use super::memory::{CELL_BYTES, History, LANES, MOST_THREADS, Region, Space};
use super::signature::{
    Role, {self},
};
use super::threads::{Entry, Invocation, Threads};
use crate::engine::metal::driver::{Binding, Dispatch, Driver, Fill, Pipeline};
use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;
use std::cell::RefCell;
use std::rc::Rc;

const MOST_THREADGROUP_BYTES: usize = 32 << 10;
/// The most bytes that Metal's `setBytes` takes.
const MOST_ARGUMENT_BYTES: usize = 4096;
/// Unused memory on both sides of a buffer, so that an access beyond one buffer does not land in
/// another.
const GUARD_BYTES: usize = 1 << 20;

/// Counts of what a Mac would have been asked to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub dispatches: usize,
    pub encoders: usize,
    pub waits: usize,
    pub buffers: usize,
    pub buffer_bytes: usize,
}

struct Buffer {
    map: MmapMut,
    bytes: usize,
    /// The [`History`] of each cell. It takes memory only once a kernel writes the buffer.
    histories: MmapMut,
}

impl Buffer {
    fn new(bytes: usize) -> Result<Self> {
        let history_bytes = bytes.div_ceil(CELL_BYTES) * size_of::<History>();
        let map = |bytes| memmap2::MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
        Ok(Self { map: map(bytes + 2 * GUARD_BYTES)?, bytes, histories: map(history_bytes)? })
    }

    fn contents(&mut self) -> &mut [u8] {
        &mut self.map[GUARD_BYTES..][..self.bytes]
    }

    /// The bytes from `start` to `end`, and a pointer to the first.
    fn region(
        &mut self,
        start: usize,
        end: usize,
        space: Space,
        is_output: bool,
    ) -> (Region, *mut u8) {
        let first = self.contents().as_mut_ptr().wrapping_add(start);
        let histories: &mut [History] = bytemuck::cast_slice_mut(&mut self.histories);
        let histories = if is_output { &mut histories[start / CELL_BYTES..] } else { &mut [] };
        (Region { addresses: first.addr()..first.addr() + end - start, space, histories }, first)
    }
}

struct Kernel {
    name: String,
    entry: Entry,
    buffers: usize,
}

pub struct OnCpu {
    /// The most threads that every pipeline allows. On a Mac the limit falls as a kernel uses more
    /// registers.
    pub most_threads: usize,
    pub counts: Rc<RefCell<Counts>>,
    kernels: Vec<Kernel>,
    libraries: Vec<Compiled>,
    buffers: Vec<Buffer>,
    threadgroup_memory: Buffer,
    arguments: Buffer,
    threads: Threads,
    has_encoder: bool,
    /// Whether a dispatch has not been waited for. Kernels run at once here, but on a Mac the host
    /// could not yet see what they wrote.
    is_busy: bool,
}

impl OnCpu {
    pub fn new() -> Result<Self> {
        Ok(Self {
            most_threads: MOST_THREADS,
            counts: Rc::default(),
            kernels: Vec::new(),
            libraries: Vec::new(),
            buffers: Vec::new(),
            threadgroup_memory: Buffer::new(MOST_THREADGROUP_BYTES)?,
            arguments: Buffer::new(MOST_ARGUMENT_BYTES)?,
            threads: Threads::default(),
            has_encoder: false,
            is_busy: false,
        })
    }

    fn contents(&mut self, at: Binding, bytes: usize) -> Result<&mut [u8]> {
        ensure!(!self.is_busy, "the host touched a buffer while the GPU was working");
        let contents = self.buffers[at.buffer].contents();
        contents
            .get_mut(at.offset_bytes..at.offset_bytes + bytes)
            .context("the host passed the end of a buffer")
    }

    fn check_limits(&self, dispatch: &Dispatch) -> Result<()> {
        let Dispatch { pipeline, grid, inputs, outputs, arguments } = dispatch;
        ensure!(
            grid.threads <= self.most_threads && grid.threads.is_multiple_of(LANES),
            "{} threads pass the limit of {}, or are not whole simdgroups",
            grid.threads,
            self.most_threads
        );
        ensure!(
            grid.shared_bytes <= MOST_THREADGROUP_BYTES && grid.shared_bytes.is_multiple_of(16),
            "{} bytes of threadgroup memory pass the limit of 32 KiB, or are not a multiple of 16",
            grid.shared_bytes
        );
        ensure!(!grid.groups.contains(&0), "the grid is empty");
        ensure!(arguments.len() <= MOST_ARGUMENT_BYTES, "the arguments pass the limit of 4 KiB");
        let bound = inputs.len() + outputs.len() + 1;
        let wanted = self.kernels[pipeline.index].buffers;
        ensure!(bound == wanted, "{bound} buffers are bound, and it has {wanted}");
        Ok(())
    }

    fn run(&mut self, dispatch: &Dispatch) -> Result<()> {
        self.check_limits(dispatch)?;
        let Dispatch { pipeline, grid, inputs, outputs, arguments } = dispatch;
        let mut regions = Vec::new();
        let mut pointers = Vec::new();
        for (index, binding) in inputs.iter().chain(*outputs).enumerate() {
            let Some(Binding { buffer, offset_bytes }) = *binding else {
                pointers.push(std::ptr::null_mut());
                continue;
            };
            let buffer = &mut self.buffers[buffer];
            ensure!(
                offset_bytes < buffer.bytes && offset_bytes.is_multiple_of(4),
                "buffer {index} is bound beyond its end, or not at a multiple of 4"
            );
            let (region, pointer) =
                buffer.region(offset_bytes, buffer.bytes, Space::Device, index >= inputs.len());
            regions.push(region);
            pointers.push(pointer);
        }
        // Outputs come first, so that a buffer which is also an input has its races found.
        regions.reverse();
        self.arguments.contents()[..arguments.len()].copy_from_slice(arguments);
        let (region, pointer) = self.arguments.region(0, arguments.len(), Space::Device, false);
        regions.push(region);
        pointers.push(pointer);
        let (region, threadgroup_memory) =
            self.threadgroup_memory.region(0, grid.shared_bytes, Space::Threadgroup, true);
        regions.insert(0, region);

        let buffers = pointers.as_ptr();
        let threads = grid.threads as u32;
        let first = Invocation { buffers, threadgroup_memory, group: [0, 0], threads, index: 0 };
        // SAFETY: `clang::compile` made the entry, and it has a pointer for each of its buffers.
        // The regions are buffers of `self`, which is borrowed exclusively and is not `Send`.
        unsafe { self.threads.run(self.kernels[pipeline.index].entry, first, grid.groups, regions) }
    }
}

impl Driver for OnCpu {
    fn has_tensor_operations(&self) -> bool {
        true
    }

    fn compile(&mut self, source: &str, kernels: &[&str]) -> Result<Vec<Pipeline>> {
        let library = clang::compile(source, kernels)?;
        let mut pipelines = Vec::new();
        for (name, entry) in kernels.iter().zip(&library.entries) {
            let parameters = signature::parameters(source, name)?;
            let buffers =
                parameters.iter().filter(|each| matches!(each.role, Role::Buffer(_))).count();
            pipelines.push(Pipeline { index: self.kernels.len(), most_threads: self.most_threads });
            self.kernels.push(Kernel { name: (*name).to_owned(), entry: *entry, buffers });
        }
        self.libraries.push(library);
        Ok(pipelines)
    }

    fn new_buffer(&mut self, bytes: usize, fill: Fill) -> Result<usize> {
        let mut buffer = Buffer::new(bytes)?;
        fill(buffer.contents())?;
        self.buffers.push(buffer);
        let mut counts = self.counts.borrow_mut();
        counts.buffers += 1;
        counts.buffer_bytes += bytes;
        Ok(self.buffers.len() - 1)
    }

    fn write(&mut self, to: Binding, bytes: &[u8]) -> Result<()> {
        self.contents(to, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    fn read(&mut self, from: Binding, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(self.contents(from, bytes.len())?);
        Ok(())
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()> {
        self.counts.borrow_mut().dispatches += 1;
        self.counts.borrow_mut().encoders += usize::from(!self.has_encoder);
        self.has_encoder = true;
        self.is_busy = true;
        self.run(dispatch).with_context(|| {
            format!(
                "the emulator stopped the kernel {}",
                self.kernels[dispatch.pipeline.index].name
            )
        })
    }

    fn commit(&mut self) -> Result<()> {
        self.has_encoder = false;
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.counts.borrow_mut().waits += 1;
        self.has_encoder = false;
        self.is_busy = false;
        Ok(())
    }
}
