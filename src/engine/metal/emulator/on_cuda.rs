//! The driver that runs the Metal kernels on an NVIDIA GPU, to test them at a real model's size.

use super::signature::{
    Parameter, Role, {self},
};
use crate::engine::cuda::driver::{Argument, Driver as CudaDriver};
use crate::engine::gpu::Address;
use crate::engine::metal::driver::{Binding, Dispatch, Driver, Fill, Pipeline};
use anyhow::{Context, Result};

const NVRTC_OPTIONS: [&str; 2] = ["--device-as-default-execution-space", "--use_fast_math"];
const MOST_THREADS: usize = 1024;

pub struct OnCuda {
    device: candle_core::Device,
    /// The compiled libraries. All use the device's one stream, and the first library holds the
    /// memory.
    libraries: Vec<CudaDriver>,
    /// Each pipeline's library, and its name there.
    entries: Vec<(usize, String)>,
    buffers: Vec<Address>,
}

/// A struct of arguments, passed by value.
struct Bytes<'a>(&'a [u8]);

impl Argument for Bytes<'_> {
    fn bytes(&self) -> &[u8] {
        self.0
    }
}

impl OnCuda {
    pub fn new() -> Result<Self> {
        let device = candle_core::Device::new_cuda(0)?;
        Ok(Self { device, libraries: Vec::new(), entries: Vec::new(), buffers: Vec::new() })
    }

    fn memory(&self) -> Result<&CudaDriver> {
        self.libraries.first().context("no kernel has been compiled")
    }

    fn address(&self, Binding { buffer, offset_bytes }: Binding) -> Address {
        self.buffers[buffer].after::<u8>(offset_bytes)
    }
}

/// The source of a CUDA kernel that calls the Metal kernel.
fn entry_point(source: &str, kernel: &str) -> Result<String> {
    let mut declarations = Vec::new();
    let mut arguments = Vec::new();
    for Parameter { type_name, role, .. } in signature::parameters(source, kernel)? {
        arguments.push(match role {
            Role::Buffer(index) => {
                declarations.push(format!("{type_name} buffer_{index}"));
                format!("buffer_{index}")
            }
            Role::ThreadgroupMemory => format!("({type_name})threadgroup_memory"),
            Role::ThreadgroupPosition => "blockIdx".to_owned(),
            Role::ThreadsPerThreadgroup => "uint3{blockDim.x, 1, 1}".to_owned(),
            Role::ThreadPosition => "threadIdx".to_owned(),
            Role::ThreadIndex => "threadIdx.x".to_owned(),
            Role::SimdgroupIndex => "threadIdx.x / 32".to_owned(),
            Role::Lane => "threadIdx.x % 32".to_owned(),
        });
    }
    let declarations = declarations.join(", ");
    let arguments = arguments.join(", ");
    Ok(format!(
        "extern \"C\" __global__ void entry_{kernel}({declarations}) {{ {kernel}({arguments}); }}\n"
    ))
}

impl Driver for OnCuda {
    fn has_tensor_operations(&self) -> bool {
        true
    }

    fn compile(&mut self, source: &str, kernels: &[&str]) -> Result<Vec<Pipeline>> {
        // The macro for the address space would empty the attribute of the same name.
        let mut program = signature::with_stand_ins(source, include_str!("cuda_prelude.cuh"))
            .replace("[[threadgroup(0)]]", "");
        let mut pipelines = Vec::new();
        for kernel in kernels {
            program += &entry_point(source, kernel)?;
            pipelines.push(Pipeline { index: self.entries.len(), most_threads: MOST_THREADS });
            self.entries.push((self.libraries.len(), format!("entry_{kernel}")));
        }
        self.libraries.push(CudaDriver::with_source(&self.device, program, &NVRTC_OPTIONS)?);
        Ok(pipelines)
    }

    fn new_buffer(&mut self, bytes: usize, fill: Fill) -> Result<usize> {
        let mut contents = vec![0; bytes];
        fill(&mut contents)?;
        self.buffers.push(self.memory()?.upload(&contents)?);
        Ok(self.buffers.len() - 1)
    }

    fn write(&mut self, to: Binding, bytes: &[u8]) -> Result<()> {
        self.memory()?.write(self.address(to), bytes)
    }

    fn read(&mut self, from: Binding, bytes: &mut [u8]) -> Result<()> {
        self.memory()?.read(self.address(from), bytes)
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<()> {
        let Dispatch { pipeline, grid, inputs, outputs, arguments } = dispatch;
        let address = |binding: &Option<_>| binding.map(|at| self.address(at)).unwrap_or_default();
        let addresses: Vec<_> = inputs.iter().chain(*outputs).map(address).collect();
        let arguments = Bytes(arguments);
        let buffers = addresses.iter().map(|address| address as &dyn Argument);
        let parameters: Vec<_> = buffers.chain([&arguments as &dyn Argument]).collect();
        let (library, name) = &self.entries[pipeline.index];
        self.libraries[*library].launch_uncounted(name, *grid, &parameters)
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.memory()?.wait()
    }
}
