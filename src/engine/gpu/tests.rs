//! The shared host code, on a GPU that computes nothing.

use super::*;
use crate::catalog::Variant;
use crate::engine::blueprint::Linear;
use crate::engine::{BuiltInEngine, CacheLayout, arch, load_fused};
use crate::gguf::Gguf;
use crate::testing::tiny_model;
use anyhow::{Result, ensure};
use bytemuck::Pod;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

type Kernels = Vec<&'static str>;

#[derive(Default)]
struct Shared {
    failing_kernel: Cell<Option<&'static str>>,
    /// The kernels of each chunk that has run.
    chunks: RefCell<Vec<Kernels>>,
}

/// Like CUDA, it records the first decode step and replays it for the later ones.
#[derive(Default)]
struct RecordingGpu {
    shared: Rc<Shared>,
    queued: RefCell<Kernels>,
    is_recording: bool,
    recording: Option<Kernels>,
}

impl RecordingGpu {
    fn queue(&self, kernel: &'static str) -> Result<()> {
        ensure!(self.shared.failing_kernel.get() != Some(kernel), "{kernel} failed");
        self.queued.borrow_mut().push(kernel);
        Ok(())
    }
}

impl Gpu for RecordingGpu {
    const NAME: &'static str = "recording";
    const MOST_THREADS: usize = 256;
    type Matrices = ();
    type Method = ();
    const VARIANTS: &'static [super::Variant<()>] = &[];

    fn kernels_identity() -> String {
        Self::NAME.to_owned()
    }

    fn use_variants(&mut self, _: Choice<()>) -> Result<()> {
        Ok(())
    }

    fn zeros<T>(&self, _: usize) -> Result<Address> {
        Ok(Address::default())
    }

    fn upload<T: Pod>(&self, _: &[T]) -> Result<Address> {
        Ok(Address::default())
    }

    fn allocated_bytes(&self) -> usize {
        0
    }

    fn write<T: Pod>(&self, _: Address, _: &[T]) -> Result<()> {
        Ok(())
    }

    fn read<T: Pod>(&self, _: Address, _: &mut [T]) -> Result<()> {
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn load_matrices(&mut self, _: &Gguf, _: &[&Linear]) -> Result<()> {
        Ok(())
    }

    fn load_experts(&mut self, _: &Gguf, each: &[Vec<&Linear>]) -> Result<Vec<()>> {
        Ok(vec![(); each.len()])
    }

    fn begin_chunk(&mut self, is_decode_step: bool) -> Result<bool> {
        self.is_recording = is_decode_step && self.recording.is_none();
        let replayed = self.recording.as_ref().filter(|_| is_decode_step);
        self.shared.chunks.borrow_mut().extend(replayed.cloned());
        Ok(replayed.is_some())
    }

    fn end_chunk(&mut self) -> Result<()> {
        let kernels = self.queued.take();
        if self.is_recording {
            self.recording = Some(kernels.clone());
        }
        self.shared.chunks.borrow_mut().push(kernels);
        Ok(())
    }

    fn abandon_chunk(&mut self) {
        self.queued.take();
    }

    fn launch<A: Arguments>(&self, _: Grid, _: &[Address], _: &[Address], _: &A) -> Result<()> {
        self.queue(A::KERNEL)
    }

    fn embed(_: &Projection<Self>, _: f32, pass: &Pass<Self>) -> Result<()> {
        pass.gpu.queue("embed")
    }

    fn multiply(
        _: &Projection<Self>,
        _: Input,
        _: Epilogue,
        _: Address,
        pass: &mut Pass<Self>,
    ) -> Result<()> {
        pass.gpu.queue("multiply")
    }

    fn multiply_chosen(
        _: &Projection<Self>,
        _: usize,
        _: Input,
        _: Epilogue,
        _: Address,
        pass: &Pass<Self>,
    ) -> Result<()> {
        pass.gpu.queue("multiply_chosen")
    }

    fn attend(_: &AttentionLayer, pass: &Pass<Self>) -> Result<()> {
        pass.gpu.queue("attend")
    }

    fn argmax(pass: &Pass<Self>) -> Result<()> {
        pass.gpu.queue("argmax")
    }

    fn read_argmax(&self) -> Result<Option<u32>> {
        Ok(None)
    }
}

#[test]
fn a_decode_step_that_fails_half_way_is_neither_run_nor_replayed() {
    let (_path, file) = tiny_model("llama", Variant::Q4_0, |_| {});
    let blueprint = arch::check(&file).unwrap();
    let layout = CacheLayout::new(8, None);
    let shared = Rc::new(Shared::default());
    let gpu = RecordingGpu { shared: Rc::clone(&shared), ..RecordingGpu::default() };
    let model = load_fused(&file, &blueprint, layout, &mut None, |_| Ok(gpu)).unwrap();
    let mut engine = BuiltInEngine::around(model, &blueprint, layout);

    shared.failing_kernel.set(Some("attend"));
    assert_eq!(engine.feed(&[1]).unwrap_err().to_string(), "attend failed");
    shared.failing_kernel.set(None);
    engine.feed(&[1]).unwrap();
    engine.feed(&[2]).unwrap();

    let chunks = shared.chunks.take();
    assert_eq!(chunks.len(), 2, "{chunks:?}");
    assert_eq!(chunks[0], chunks[1]);
    assert_eq!(chunks[0].iter().filter(|kernel| **kernel == "embed").count(), 1);
    assert_eq!(chunks[0].last(), Some(&"argmax"));
}
