//! The names that requests and results use for engines, devices, capabilities and number types.

use crate::support::open_enum;

open_enum! {
    /// The software that runs a model.
    #[derive(Default)]
    pub enum EngineKind {
        #[default]
        BuiltIn = "builtin",
        CandleTransformers = "candle-transformers",
        LlamaCpp = "llama.cpp",
        Mlx = "mlx",
        Onnx = "onnx",
        Litert = "litert",
        Executorch = "executorch",
        Openvino = "openvino",
        Server = "server",
    }
}

open_enum! {
    /// The kind of device that holds a model. The variants after `Npu` are ONNX Runtime's execution
    /// providers.
    #[derive(Default)]
    pub enum DeviceName {
        #[default]
        Cpu = "cpu",
        Metal = "metal",
        Cuda = "cuda",
        Vulkan = "vulkan",
        /// Whatever a server runs on.
        Server = "server",
        /// Whichever GPU the engine chooses.
        Gpu = "gpu",
        /// Whichever NPU the engine chooses.
        Npu = "npu",
        CoreMl = "coreml",
        WebGpu = "webgpu",
        OpenVino = "openvino",
        Qnn = "qnn",
        DirectMl = "dml",
        VitisAi = "vitisai",
        TensorRtRtx = "nvtensorrtrtx",
    }
}

impl DeviceName {
    /// The suffix that tells the device from others of its kind, such as the `1` of `vulkan1`. It
    /// may be empty.
    pub fn number(&self) -> &str {
        let name = self.name();
        &name[name.trim_end_matches(|last: char| last.is_ascii_digit() || last == ':').len()..]
    }

    /// The name without its [`Self::number`].
    pub fn kind(&self) -> Self {
        self.name()[..self.name().len() - self.number().len()].into()
    }

    /// Whether it is a GPU or another accelerator of the measured machine.
    pub fn is_accelerator(&self) -> bool {
        !matches!(self, Self::Cpu | Self::Server)
    }
}

open_enum! {
    /// An optional part of the protocol that a worker offers.
    pub enum Capability {
        ReadMemory = "sense",
        ReadSensors = "survey",
        Store = "store",
        Visible = "visible",
        Step = "step",
        Score = "score",
        Profile = "profile",
        Text = "text",
        Reuse = "reuse",
        History = "history",
        Evict = "evict",
        Tune = "tune",
        Tools = "tools",
        Thinking = "thinking",
        Schema = "schema",
        Images = "images",
    }
}

open_enum! {
    /// Which kernels the built-in engine runs. The CPU's are named by their instruction set.
    pub enum CodePath {
        /// candle's own operations.
        Portable = "portable",
        /// Our own kernels for a GPU.
        Fused = "fused",
    }
}

open_enum! {
    /// How llama.cpp is reached.
    pub enum LlamaRoute {
        /// Through libllama, in the worker's own process.
        Library = "library",
        /// Through llama-server, over HTTP.
        Server = "server",
    }
}

open_enum! {
    /// How cached keys and values, or activations, are stored.
    pub enum NumberType {
        F32 = "f32",
        F16 = "f16",
        Bf16 = "bf16",
        Q8_0 = "q8_0",
        Q5_1 = "q5_1",
        Q5_0 = "q5_0",
        Q4_1 = "q4_1",
        Q4_0 = "q4_0",
        Iq4Nl = "iq4_nl",
    }
}

impl NumberType {
    /// The bits that one value takes, including its share of its block's scales.
    pub fn bits(&self) -> Option<f64> {
        match self {
            Self::F32 => Some(32.0),
            Self::F16 | Self::Bf16 => Some(16.0),
            Self::Q8_0 => Some(8.5),
            Self::Q5_1 => Some(6.0),
            Self::Q5_0 => Some(5.5),
            Self::Q4_1 => Some(5.0),
            Self::Q4_0 | Self::Iq4Nl => Some(4.5),
            Self::Other(_) => None,
        }
    }
}

open_enum! {
    /// How near the device is to throttling, in Apple's terms. Each state is hotter than the one
    /// before.
    pub enum ThermalState {
        Nominal = "nominal",
        Fair = "fair",
        Serious = "serious",
        Critical = "critical",
    }
}
