//! Memory and dispatches on top of a driver, and the choice of when to commit and to wait.

use super::driver::{Binding, Dispatch, Driver, Fill, Pipeline};
use super::library::Library;
use crate::engine::gpu::{Address, Grid};
use crate::engine::launches;
use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

/// The bits of an address that hold the offset. The bits above them hold the buffer's number,
/// counted from 1.
const OFFSET_BITS: u32 = 40;
/// This many dispatches are committed as soon as they are encoded, so that the GPU works while the
/// rest are encoded.
const DISPATCHES_PER_COMMIT: usize = 16;
const MOST_BUFFERS: usize = 8;

pub struct Queue {
    driver: RefCell<Box<dyn Driver>>,
    pipelines: HashMap<(Library, &'static str), Pipeline>,
    /// The number of dispatches since the last wait.
    pending: Cell<usize>,
    allocated_bytes: Cell<usize>,
    /// Whether to commit after every batch of dispatches, and not only after the first. macOS ends
    /// a command buffer that keeps the GPU from the display for long, as a whole prompt's would.
    pub commits_often: bool,
}

/// A kernel, by its library and its name.
pub type Kernel = (Library, &'static str);

fn binding(address: Address) -> Option<Binding> {
    let buffer = ((address.0 >> OFFSET_BITS) as usize).checked_sub(1)?;
    Some(Binding { buffer, offset_bytes: (address.0 & ((1 << OFFSET_BITS) - 1)) as usize })
}

impl Queue {
    pub fn open(driver: Box<dyn Driver>, libraries: &[Library]) -> Result<Self> {
        let mut queue = Self {
            driver: driver.into(),
            pipelines: HashMap::new(),
            pending: Cell::new(0),
            allocated_bytes: Cell::new(0),
            commits_often: false,
        };
        for library in libraries {
            queue.compile(*library).context("the fused Metal kernels do not compile here")?;
        }
        Ok(queue)
    }

    /// Compiles a library, unless it has been compiled before.
    pub fn compile(&mut self, library: Library) -> Result<()> {
        let names = library.kernels();
        if !self.pipelines.contains_key(&(library, names[0])) {
            let compiled = self.driver.get_mut().compile(&library.source(), &names)?;
            self.pipelines.extend(names.into_iter().map(|name| (library, name)).zip(compiled));
        }
        Ok(())
    }

    pub fn has_tensor_operations(&self) -> bool {
        self.driver.borrow().has_tensor_operations()
    }

    /// Allocates a buffer. An empty buffer has the null address.
    pub fn new_buffer(&self, bytes: usize, fill: Fill) -> Result<Address> {
        if bytes == 0 {
            return Ok(Address::default());
        }
        let buffer = self.driver.borrow_mut().new_buffer(bytes, fill)?;
        self.allocated_bytes.set(self.allocated_bytes.get() + bytes);
        Ok(Address((buffer as u64 + 1) << OFFSET_BITS))
    }

    pub fn allocated_bytes(&self) -> usize {
        self.allocated_bytes.get()
    }

    pub fn zeros<T>(&self, count: usize) -> Result<Address> {
        self.new_buffer(count * size_of::<T>(), &mut |_| Ok(()))
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Address> {
        self.new_buffer(size_of_val(values), &mut |contents| {
            contents.copy_from_slice(bytemuck::cast_slice(values));
            Ok(())
        })
    }

    /// Waits before writing, since queued work may still need the old contents. In a decode step no
    /// work is queued yet.
    pub fn write<T: Pod>(&self, to: Address, values: &[T]) -> Result<()> {
        self.wait()?;
        let to = binding(to).context("a write to a null address")?;
        self.driver.borrow_mut().write(to, bytemuck::cast_slice(values))
    }

    pub fn read<T: Pod>(&self, from: Address, values: &mut [T]) -> Result<()> {
        self.wait()?;
        let from = binding(from).context("a read from a null address")?;
        self.driver.borrow_mut().read(from, bytemuck::cast_slice_mut(values))
    }

    pub fn dispatch(
        &self,
        kernel: Kernel,
        grid: Grid,
        inputs: &[Address],
        outputs: &[Address],
        arguments: &impl Pod,
    ) -> Result<()> {
        let name = kernel.1;
        let pipeline =
            *self.pipelines.get(&kernel).with_context(|| format!("{name} was not compiled"))?;
        // Metal would silently drop such a dispatch.
        ensure!(
            grid.threads <= pipeline.most_threads,
            "the fused Metal kernel {name} needs {} threads in a group, and this GPU allows it {}",
            grid.threads,
            pipeline.most_threads
        );
        let mut bindings = [None; MOST_BUFFERS];
        let bindings = &mut bindings[..inputs.len() + outputs.len()];
        for (slot, address) in bindings.iter_mut().zip(inputs.iter().chain(outputs)) {
            *slot = binding(*address);
        }
        let (inputs, outputs) = bindings.split_at(inputs.len());
        let arguments = bytemuck::bytes_of(arguments);

        launches::count(1);
        self.pending.set(self.pending.get() + 1);
        let mut driver = self.driver.borrow_mut();
        driver.dispatch(&Dispatch { pipeline, grid, inputs, outputs, arguments })?;
        let is_due = match self.commits_often {
            true => self.pending.get().is_multiple_of(DISPATCHES_PER_COMMIT),
            false => self.pending.get() == DISPATCHES_PER_COMMIT,
        };
        if is_due { driver.commit() } else { Ok(()) }
    }

    pub fn commit(&self) -> Result<()> {
        self.driver.borrow_mut().commit()
    }

    pub fn wait(&self) -> Result<()> {
        if self.pending.take() == 0 { Ok(()) } else { self.driver.borrow_mut().wait() }
    }
}
