//! The driver on Apple's GPUs: candle's Metal device, with a command queue of our own.
//!
//! candle's own queue commits after a fixed count of requests, and waiting on it empties its pool
//! of buffers. With our queue, a decoded token takes two command buffers and one wait.

use super::driver::{Binding, Dispatch, Driver, Fill, Pipeline};
use crate::engine::candle_metal;
use anyhow::{Context, Result, ensure};
use candle_metal_kernels::RESOURCE_OPTIONS;
use candle_metal_kernels::metal::{
    Buffer, Commands, ComputeCommandEncoder, ComputePipeline, Device, ResidencySet,
};
use objc2_metal::{
    MTLCompileOptions, MTLComputePipelineState, MTLDevice, MTLGPUFamily, MTLLanguageVersion,
    MTLMathFloatingPointFunctions, MTLMathMode, MTLResidencySet, MTLSize,
};

/// The threads in a simdgroup. The kernels assume this number, which holds on all of Apple's own
/// GPUs.
const LANES: usize = 32;
const WATCHDOG: &str = "the system stopped the GPU's work because it held up the display; let the display sleep while you measure, or use a smaller model";

struct Apple {
    device: Device,
    commands: Commands,
    residency: ResidencySet,
    encoder: Option<ComputeCommandEncoder>,
    /// Whether any dispatch has not been waited for.
    is_busy: bool,
    pipelines: Vec<ComputePipeline>,
    buffers: Vec<Buffer>,
    /// A dummy buffer, bound where a dispatch has no use for a parameter, since Metal wants every
    /// parameter bound.
    blank: Buffer,
}

pub fn open_driver(device: &candle_core::Device) -> Result<Box<dyn Driver>> {
    let device = device.as_metal_device()?.metal_device().clone();
    let residency = ResidencySet::new(&device);
    Ok(Box::new(Apple {
        commands: Commands::new(device.new_command_queue()?, &residency)?,
        residency,
        encoder: None,
        is_busy: false,
        pipelines: Vec::new(),
        buffers: Vec::new(),
        blank: device.new_buffer(16, RESOURCE_OPTIONS)?,
        device,
    }))
}

impl Apple {
    fn contents(&mut self, at: Binding, bytes: usize) -> Result<&mut [u8]> {
        let buffer = &self.buffers[at.buffer];
        ensure!(!self.is_busy, "the host touched a buffer while the GPU was working");
        ensure!(at.offset_bytes + bytes <= buffer.length(), "the host passed the end of a buffer");
        // SAFETY: the buffer is shared with the host and holds this range, the GPU is idle, and
        // no work can be queued while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(buffer.contents().add(at.offset_bytes), bytes) })
    }
}

/// Releases the buffers explicitly. A residency set can keep them in memory after the last handle
/// is gone, which in an app would count against the next model.
impl Drop for Apple {
    fn drop(&mut self) {
        candle_metal::in_autorelease_pool(|| {
            // A failure cannot be reported from here, and the GPU is idle after a failure too.
            self.wait().ok();
            if let Some(set) = self.residency.raw() {
                set.endResidency();
                set.removeAllAllocations();
                set.commit();
            }
            self.buffers.clear();
        });
    }
}

impl Driver for Apple {
    fn has_tensor_operations(&self) -> bool {
        objc2::available!(macos = 26.0, ios = 26.0)
            && self.device.as_ref().supportsFamily(MTLGPUFamily::Metal4)
    }

    fn compile(&mut self, source: &str, kernels: &[&str]) -> Result<Vec<Pipeline>> {
        // The options are set explicitly: their defaults follow the SDK that the program was linked
        // with, which for the library is the app's choice.
        let options = MTLCompileOptions::new();
        options.setLanguageVersion(match source.contains("<metal_tensor>") {
            true => MTLLanguageVersion::Version4_0,
            false => MTLLanguageVersion::Version3_2,
        });
        options.setMathMode(MTLMathMode::Fast);
        options.setMathFloatingPointFunctions(MTLMathFloatingPointFunctions::Fast);
        let library = self.device.new_library_with_source(source, Some(&options))?;
        let mut compiled = Vec::new();
        for name in kernels {
            let function = library.get_function(name, None)?;
            let pipeline = self.device.new_compute_pipeline_state_with_function(&function)?;
            let lanes = pipeline.as_ref().threadExecutionWidth();
            ensure!(lanes == LANES, "this GPU's simdgroups have {lanes} threads, and not {LANES}");
            let most_threads = pipeline.max_total_threads_per_threadgroup();
            compiled.push(Pipeline { index: self.pipelines.len(), most_threads });
            self.pipelines.push(pipeline);
        }
        Ok(compiled)
    }

    fn new_buffer(&mut self, bytes: usize, fill: Fill) -> Result<usize> {
        candle_metal::check_buffer_size(&self.device, bytes)?;
        let buffer = self
            .device
            .new_buffer(bytes, RESOURCE_OPTIONS)
            .context("the GPU is out of memory; use a smaller model or --context")?;
        // SAFETY: the buffer is shared with the host and `bytes` long, Metal has zeroed it, and
        // nothing else knows of it yet.
        fill(unsafe { std::slice::from_raw_parts_mut(buffer.contents(), bytes) })?;
        self.residency.insert(&buffer);
        self.buffers.push(buffer);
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
        let Dispatch { pipeline, grid, inputs, outputs, arguments } = dispatch;
        // The encoder is requested once and kept, so that we decide when to commit, and not candle.
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            none => none.insert(self.commands.command_encoder()?.as_ref().clone()),
        };
        self.is_busy = true;
        encoder.set_compute_pipeline_state(&self.pipelines[pipeline.index]);
        // candle's encoder is concurrent, and sets its barriers by these declarations.
        for (index, binding) in inputs.iter().chain(*outputs).enumerate() {
            match binding {
                None => encoder.set_input_buffer(index, Some(&self.blank), 0),
                Some(Binding { buffer, offset_bytes }) if index < inputs.len() => {
                    encoder.set_input_buffer(index, Some(&self.buffers[*buffer]), *offset_bytes)
                }
                Some(Binding { buffer, offset_bytes }) => {
                    encoder.set_output_buffer(index, Some(&self.buffers[*buffer]), *offset_bytes)
                }
            }
        }
        let index = inputs.len() + outputs.len();
        encoder.set_bytes_directly(index, arguments.len(), arguments.as_ptr().cast());
        // The length stays set for later dispatches, so it is set even where it is zero.
        encoder.set_threadgroup_memory_length(0, grid.shared_bytes);
        encoder.dispatch_thread_groups(
            MTLSize { width: grid.groups[0], height: grid.groups[1], depth: 1 },
            MTLSize { width: grid.threads, height: 1, depth: 1 },
        );
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.encoder = None;
        Ok(self.commands.flush()?)
    }

    fn wait(&mut self) -> Result<()> {
        self.encoder = None;
        // This reports an error in any command buffer since the last wait, not only in the last
        // buffer.
        let outcome = self.commands.flush_and_wait();
        self.is_busy = false;
        outcome.map_err(|error| match error.to_string().contains("Interactivity") {
            true => anyhow::Error::from(error).context(WATCHDOG),
            false => error.into(),
        })
    }
}
