//! candle-transformers' own quantized models, unchanged, for people who ship them.

use super::candle_device::GpuPeak;
use super::{SteppedEngine, candle_device};
use crate::engine::blueprint::{Blueprint, Linear, Rope};
use crate::engine::candle_metal::{DroppedInPool, in_autorelease_pool};
use crate::engine::profile::Step;
use crate::engine::{NotFinite, Picker, arch, candle_metal};
use crate::gguf::Gguf;
use crate::protocol::{EngineDescription, LoadRequest};
use crate::results::WRONG_OUTPUT;
use anyhow::{Context, Result, bail, ensure};
use candle_core::quantized::gguf_file::Content;
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::{
    quantized_gemma3, quantized_lfm2, quantized_llama, quantized_qwen2, quantized_qwen3,
};

enum Architecture {
    Gemma3(quantized_gemma3::ModelWeights),
    Lfm2(quantized_lfm2::ModelWeights),
    Llama(quantized_llama::ModelWeights),
    Qwen2(quantized_qwen2::ModelWeights),
    Qwen3(quantized_qwen3::ModelWeights),
}

struct TransformersModel {
    model: DroppedInPool<Architecture>,
    device: DroppedInPool<Device>,
    position: usize,
    logits: Option<Tensor>,
    picker: Picker,
    gpu_peak: GpuPeak,
}

pub fn load(load_request: &LoadRequest) -> Result<(Box<dyn SteppedEngine>, EngineDescription)> {
    // candle-transformers' loaders trust the header, so ours checks it first.
    let checked = Gguf::open(&load_request.model)?;
    anyhow::ensure!(
        checked.paths.len() == 1,
        "candle-transformers cannot load a split model; use the built-in engine"
    );
    let blueprint = arch::check(&checked)?;
    let architecture = checked.metadata.architecture()?.to_owned();
    drop(checked);

    let opened = candle_device::open(load_request)?;
    ensure!(!opened.is_emulated(), "candle-transformers cannot run on emulated Metal");
    let mut description = candle_device::describe(&opened);
    description.settings.threads = candle_device::candle_threads(&opened);
    let device = opened.candle;
    candle_metal::check_kernels(&device)?;
    if architecture == "llama"
        && let Some(fault) = candle_metal::attention_fault(&device)
    {
        bail!(
            "candle-transformers' Llama needs candle's fused attention, which does not compile on this system ({fault}); use --backend metal"
        );
    }
    let file = &mut std::io::BufReader::new(std::fs::File::open(&load_request.model)?);
    let content = Content::read(file)?;
    let model = match architecture.as_str() {
        "gemma3" => {
            Architecture::Gemma3(quantized_gemma3::ModelWeights::from_gguf(content, file, &device)?)
        }
        "lfm2" => {
            Architecture::Lfm2(quantized_lfm2::ModelWeights::from_gguf(content, file, &device)?)
        }
        "llama" => {
            Architecture::Llama(quantized_llama::ModelWeights::from_gguf(content, file, &device)?)
        }
        "qwen2" => {
            Architecture::Qwen2(quantized_qwen2::ModelWeights::from_gguf(content, file, &device)?)
        }
        "qwen3" => {
            Architecture::Qwen3(quantized_qwen3::ModelWeights::from_gguf(content, file, &device)?)
        }
        other => {
            bail!("candle-transformers has no quantized model for {other}; use the built-in engine")
        }
    };

    for cause in causes_of_wrong_output(&architecture, &blueprint, load_request.context) {
        description.warnings.push(format!("candle-transformers {cause}, so its output is wrong"));
        description.runtime.caveats = vec![WRONG_OUTPUT.to_owned()];
    }
    for fault in lesser_faults(&architecture, load_request.context) {
        description.warnings.push(format!("candle-transformers {fault}"));
    }
    let picker = Picker::new(&[], blueprint.vocabulary(), &device)?;
    let gpu_peak = GpuPeak::default();
    let model = model.into();
    let device = device.into();
    let mut loaded =
        TransformersModel { model, device, position: 0, logits: None, picker, gpu_peak };
    // candle repacks weights and compiles kernels at their first use, which is part of loading.
    loaded.take_idle_step()?;
    Ok((Box::new(loaded), description))
}

/// The ways in which candle-transformers departs from this model's definition.
fn causes_of_wrong_output(
    architecture: &str,
    blueprint: &Blueprint,
    context: usize,
) -> Vec<&'static str> {
    let any_rope = |has: fn(&Rope) -> bool| blueprint.attentions().any(|layer| has(&layer.rope));
    let has_unread_bias = |(linear, step): (&Linear, Step)| {
        let is_read =
            architecture == "qwen2" && matches!(step, Step::Query | Step::Key | Step::Value);
        linear.bias.is_some() && !is_read
    };
    let outgrows_window =
        blueprint.attentions().any(|layer| layer.window.is_some_and(|window| window < context));
    those_that_apply([
        (
            architecture == "gemma3",
            "uses SiLU where Gemma 3 has GELU, and no sliding window in decode",
        ),
        (architecture == "lfm2" && outgrows_window, "ignores this model's sliding window"),
        (any_rope(|rope| rope.divisors.is_some()), "ignores this model's rope_freqs"),
        (
            any_rope(|rope| rope.linear_scale != 1.0 || rope.magnitude != 1.0),
            "ignores this model's rope scaling",
        ),
        (blueprint.projections().flatten().any(has_unread_bias), "ignores this model's biases"),
    ])
}

fn lesser_faults(architecture: &str, context: usize) -> Vec<&'static str> {
    those_that_apply([
        (
            architecture == "qwen3",
            "computes Qwen3's rope angles in f16, so its output drifts as the context grows",
        ),
        (
            architecture == "lfm2",
            "runs LFM2's convolution one channel at a time, so its prefill is far slower than the model needs",
        ),
        (architecture == "llama" && context > 4096, "stops Llama at 4096 positions"),
        (true, "expands the embedding table to f32, which adds to its peak memory"),
    ])
}

fn those_that_apply<const N: usize>(faults: [(bool, &str); N]) -> Vec<&str> {
    faults.into_iter().filter_map(|(applies, fault)| applies.then_some(fault)).collect()
}

impl TransformersModel {
    fn last_logits(&self) -> Result<&Tensor> {
        self.logits.as_ref().context("no token has been fed")
    }

    /// Runs two dummy tokens, waits for the device, and forgets them.
    fn take_idle_step(&mut self) -> Result<()> {
        self.clear();
        // LFM2 needs more than one token to start afresh.
        self.feed(&[0, 0])?;
        let outcome = self.pick();
        self.clear();
        NotFinite::ignore(outcome)
    }

    fn clear(&mut self) {
        match &mut *self.model {
            Architecture::Llama(model) => model.clear_kv_cache(),
            Architecture::Qwen2(model) => model.clear_kv_cache(),
            Architecture::Qwen3(model) => model.clear_kv_cache(),
            // These two have no such call, and start afresh at position 0.
            Architecture::Gemma3(_) | Architecture::Lfm2(_) => {}
        }
        self.position = 0;
    }
}

impl SteppedEngine for TransformersModel {
    fn reset(&mut self, masked_ids: &[u32]) -> Result<()> {
        // As for the built-in engine, an idle GPU is woken before the clock starts.
        if !self.device.is_cpu() {
            self.take_idle_step()?;
        }
        self.clear();
        self.picker = Picker::new(masked_ids, self.picker.vocabulary(), &self.device)?;
        in_autorelease_pool(|| candle_metal::wait(&self.device))
    }

    fn feed(&mut self, ids: &[u32]) -> Result<()> {
        let position = self.position;
        ensure!(
            position == 0 || ids.len() == 1,
            "candle-transformers takes a prompt only in one piece"
        );
        let keeps_old_state =
            matches!(*self.model, Architecture::Lfm2(_)) && position == 0 && ids.len() == 1;
        ensure!(
            !keeps_old_state,
            "candle-transformers' LFM2 keeps the last run's state after a one-token prompt; use a longer prompt"
        );
        let input = Tensor::from_slice(ids, (1, ids.len()), &self.device)?;
        let logits = in_autorelease_pool(|| match &mut *self.model {
            Architecture::Gemma3(model) => model.forward(&input, position),
            Architecture::Lfm2(model) => model.forward(&input, position),
            Architecture::Llama(model) => model.forward(&input, position),
            Architecture::Qwen2(model) => model.forward(&input, position),
            Architecture::Qwen3(model) => model.forward(&input, position),
        })?;
        self.gpu_peak.sample_after(ids, &self.device);
        self.logits = Some(logits.flatten_all()?.to_dtype(DType::F32)?);
        self.position += ids.len();
        Ok(())
    }

    fn pick(&mut self) -> Result<u32> {
        in_autorelease_pool(|| self.picker.pick(self.last_logits()?))
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        in_autorelease_pool(|| candle_metal::read(self.last_logits()?))
    }

    fn keeps_cache(&self) -> bool {
        false
    }

    fn gpu_memory_bytes(&self) -> Option<u64> {
        self.gpu_peak.bytes(&self.device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Variant;
    use crate::protocol::DeviceName;
    use crate::testing::tiny_model;

    #[test]
    fn just_the_models_that_it_computes_wrongly_have_the_caveat_and_a_warning_that_says_why() {
        // The tiny Llama has rope_freqs, as Llama 3.2 has.
        for (architecture, is_wrong) in
            [("gemma3", true), ("llama", true), ("qwen2", false), ("qwen3", false), ("lfm2", false)]
        {
            let (file, _) = tiny_model(architecture, Variant::Q4_0, |_| {});
            let load_request = LoadRequest {
                model: file.path().to_owned(),
                device: DeviceName::Cpu,
                context: 16,
                ..LoadRequest::default()
            };
            let (_, EngineDescription { runtime, warnings, .. }) = load(&load_request).unwrap();
            assert_eq!(runtime.caveats == [WRONG_OUTPUT], is_wrong, "{architecture}");
            let says_why = warnings.iter().any(|warning| warning.ends_with("output is wrong"));
            assert_eq!(says_why, is_wrong, "{architecture}");
        }
    }

    #[test]
    fn biases_and_windows_are_faults_only_where_they_go_unread() {
        let blueprint = |name| arch::check(&tiny_model(name, Variant::Q4_0, |_| {}).1).unwrap();
        let with_biases = blueprint("qwen2");
        assert_eq!(
            causes_of_wrong_output("llama", &with_biases, 16),
            ["ignores this model's biases"]
        );
        let with_window = blueprint("gemma3");
        let window = with_window.attentions().find_map(|layer| layer.window).unwrap();
        let ignores_window = |context| {
            let causes = causes_of_wrong_output("lfm2", &with_window, context);
            causes.contains(&"ignores this model's sliding window")
        };
        assert!(!ignores_window(window) && ignores_window(window + 1));
    }
}
