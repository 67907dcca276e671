//! How much of the host's memory a case will take, before it has run.

use crate::engine::CacheLayout;
use crate::engine::blueprint::Blueprint;
use crate::protocol::{CodePath, DeviceName, EngineKind, LoadRequest, NumberType};
use crate::workload::Kind;

const PROCESS_BYTES: u64 = 100_000_000;
/// The memory that a GPU's driver or a Python runtime adds to the process.
const RUNTIME_BYTES: f64 = 300e6;
/// For each token of the vocabulary: our tokenizer, which a worker reads for visible replies.
const OUR_TOKENIZER_BYTES: f64 = 900.0;
/// For each token of the vocabulary: llama.cpp's tokenizer, which it always reads.
const LLAMA_CPP_TOKENIZER_BYTES: f64 = 200.0;
/// For each token of llama.cpp's batch and each value of the model's width: its compute buffer.
const LLAMA_CPP_WORK_BYTES: f64 = 64.0;
const LLAMA_CPP_BATCH_TOKENS: f64 = 512.0;

#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// The peak to expect, erring on the high side. `None` for an engine whose peaks we have not studied.
    pub expected_bytes: Option<u64>,
    /// What must be free for it to load. It leaves out some of what the system can drop, and is a guess for other engines.
    pub needed_bytes: u64,
}

/// What is known of the size of a model, a drafter or a projector.
#[derive(Clone, Copy)]
pub struct ModelSize<'a> {
    pub file_bytes: u64,
    pub blueprint: Option<&'a Blueprint>,
}

/// The numbers that decide a model's memory. Without a blueprint, all but the file's size are 0.
struct Sizes {
    file_bytes: f64,
    cache_values: f64,
    width: f64,
    vocabulary: f64,
}

impl Forecast {
    /// For one worker that holds all of `models`, such as a model and its drafter.
    pub fn of(
        load_request: &LoadRequest,
        models: &[ModelSize],
        context: usize,
        kind: Kind,
    ) -> Self {
        let each = models.iter().map(|model| Self::of_model(load_request, model, context, kind));
        let expected_bytes: Option<u64> = each.clone().map(|model| model.expected_bytes).sum();
        Self {
            expected_bytes: expected_bytes.map(|bytes| PROCESS_BYTES + bytes),
            needed_bytes: PROCESS_BYTES + each.map(|model| model.needed_bytes).sum::<u64>(),
        }
    }

    /// What one model adds to the process.
    fn of_model(load_request: &LoadRequest, model: &ModelSize, context: usize, kind: Kind) -> Self {
        let ModelSize { file_bytes, blueprint } = *model;
        let slots = CacheLayout::new(context, load_request.settings.kv_window).slots;
        let sizes = Sizes {
            file_bytes: file_bytes as f64,
            cache_values: blueprint.map_or(0, |blueprint| blueprint.cache_values(slots)) as f64,
            width: blueprint.map_or(0, Blueprint::width) as f64,
            vocabulary: blueprint.map_or(0, Blueprint::vocabulary) as f64,
        };
        let Sizes { file_bytes, cache_values, .. } = sizes;
        let (expected, needed) = match load_request.engine {
            EngineKind::Server => (None, 0.0),
            EngineKind::BuiltIn => {
                let bytes = on_candle(load_request, &sizes, kind);
                (Some(bytes), bytes)
            }
            EngineKind::CandleTransformers => (None, on_candle(load_request, &sizes, kind)),
            EngineKind::LlamaCpp => {
                let (rest, second_copy) = on_llama_cpp(load_request, &sizes);
                (Some(rest + second_copy), rest + second_copy / 2.0)
            }
            _ if load_request.device == DeviceName::Cuda => (None, RUNTIME_BYTES + file_bytes),
            EngineKind::Other(_) => (None, 1.5 * file_bytes + 2.0 * cache_values),
            _ => (None, RUNTIME_BYTES + 1.5 * file_bytes + 4.0 * cache_values),
        };
        // The cache of a model that we cannot read may be larger than its weights.
        let expected = expected.filter(|_| blueprint.is_some());
        Self { expected_bytes: expected.map(|bytes| bytes as u64), needed_bytes: needed as u64 }
    }
}

fn on_candle(load_request: &LoadRequest, sizes: &Sizes, kind: Kind) -> f64 {
    let Sizes { file_bytes, cache_values, width, vocabulary } = *sizes;
    // candle's CPU products keep the original weights beside their repacked copy.
    let copies = if load_request.device == DeviceName::Cpu { 2.0 } else { 1.1 };
    // This goes by the name that was asked for, since a remote device has different kernels from
    // this machine.
    let is_tuned = load_request.settings.kernels != Some(CodePath::Portable);
    let tokenizer = if kind.times_visible_text() { OUR_TOKENIZER_BYTES * vocabulary } else { 0.0 };
    let model = match load_request.engine {
        _ if load_request.device == DeviceName::Cuda => RUNTIME_BYTES + file_bytes,
        EngineKind::BuiltIn if is_tuned => 1.02 * file_bytes + 2.0 * cache_values,
        EngineKind::BuiltIn => copies * file_bytes + 4.0 * cache_values,
        _ => copies * file_bytes + 4.0 * cache_values + 4.0 * width * vocabulary,
    };
    model + tokenizer
}

/// The memory with the weights held once, and what holding them twice adds.
///
/// Which tensor types are repacked depends on the build and the CPU, so this assumes that all are.
fn on_llama_cpp(load_request: &LoadRequest, sizes: &Sizes) -> (f64, f64) {
    let Sizes { file_bytes, cache_values, width, vocabulary } = *sizes;
    let option =
        |key: &str| load_request.settings.engine_options.get(key).map(|value| value.to_lowercase());
    let is_off =
        |key: &str| matches!(option(key).as_deref(), Some("off" | "false" | "disabled" | "0"));
    let own_types = ["cache-type-k", "cache-type-v"].map(|key| option(key).map(NumberType::from));
    let bits = own_types.map(|own| own.or(load_request.settings.kv_type.clone())?.bits());
    let cache = cache_values * bits.map(|bits| bits.unwrap_or(16.0)).iter().sum::<f64>() / 16.0;
    let batch = option("ubatch-size").and_then(|tokens| tokens.parse().ok());
    let work = LLAMA_CPP_WORK_BYTES * width * batch.unwrap_or(LLAMA_CPP_BATCH_TOKENS);
    let once = file_bytes + LLAMA_CPP_TOKENIZER_BYTES * vocabulary + work;
    let is_on_cpu =
        load_request.device == DeviceName::Cpu || load_request.settings.gpu_layers.is_some();
    if !is_on_cpu {
        // Only a CUDA GPU is sure to keep the cache in memory of its own.
        let cache = if load_request.device.kind() == DeviceName::Cuda { 0.0 } else { cache };
        return (once + RUNTIME_BYTES + cache, 0.0);
    }
    let is_mapped = !is_off("mmap")
        && option("load-mode").is_none_or(|mode| mode == "auto" || mode.contains("mmap"));
    let second_copy = match is_mapped {
        _ if is_off("repack") => 0.0,
        true => file_bytes,
        // An embedding that is also the output layer is still held in both layouts.
        false => (width * vocabulary).min(file_bytes),
    };
    (once + cache, second_copy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Catalog;
    use crate::protocol::Settings;

    fn forecast(
        model: &str,
        backend: &str,
        options: &str,
        context: usize,
        kind: Kind,
        file_mb: u64,
    ) -> Forecast {
        let catalog = Catalog::load(&[]).unwrap();
        let (family, variant) = catalog.entries().find(|(family, _)| family.name == model).unwrap();
        let blueprint = family.layout(variant).unwrap().blueprint;
        let pairs = options.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
        let settings =
            Settings { engine_options: pairs.into_iter().collect(), ..Settings::default() };
        let (engine, device) = backend.split_once(':').unwrap_or((backend, "cpu"));
        let engine = engine.into();
        let device = device.into();
        let load_request = LoadRequest { engine, device, settings, ..LoadRequest::default() };
        let model = ModelSize { file_bytes: file_mb * 1_000_000, blueprint: Some(&blueprint) };
        Forecast::of(&load_request, &[model], context, kind)
    }

    #[test]
    fn a_second_model_does_not_count_the_process_again() {
        let load_request = LoadRequest { engine: EngineKind::LlamaCpp, ..LoadRequest::default() };
        let model = ModelSize { file_bytes: 50_000_000, blueprint: None };
        let [one, two] = [&[model][..], &[model, model]]
            .map(|models| Forecast::of(&load_request, models, 2048, Kind::Fixed).needed_bytes);
        assert_eq!(two, 2 * one - PROCESS_BYTES);
    }

    /// The peaks are from Linux on x86-64, with llama.cpp 0.9.0.
    #[test]
    fn what_is_expected_is_not_far_below_what_was_measured() {
        for (model, engine, options, context, file_mb, peak_mb) in [
            ("smollm2-135m", "builtin", "", 2048, 91, 168),
            ("smollm2-135m", "builtin", "", 8192, 91, 311),
            ("lfm2.5", "builtin", "", 2048, 695, 803),
            ("smollm2-135m", "llama.cpp", "", 2048, 91, 245),
            ("smollm2-135m", "llama.cpp", "", 8192, 91, 372),
            ("smollm2-360m", "llama.cpp", "", 2048, 386, 949),
            ("smollm2-360m", "llama.cpp", "load-mode=none", 2048, 386, 599),
            ("qwen3-0.6b", "llama.cpp", "", 2048, 380, 943),
            ("qwen3-0.6b", "llama.cpp", "load-mode=none", 2048, 380, 673),
            ("lfm2.5", "llama.cpp", "", 2048, 695, 1407),
            ("gemma3-1b", "llama.cpp", "", 2048, 722, 1627),
            ("lfm2.5", "llama.cpp:cuda", "", 2048, 695, 1008),
            ("gemma3-1b", "llama.cpp:cuda", "", 2048, 722, 1097),
            ("lfm2.5", "llama.cpp:vulkan", "", 2048, 695, 827),
            ("gemma3-1b", "llama.cpp:vulkan", "", 2048, 722, 953),
        ] {
            let expected =
                forecast(model, engine, options, context, Kind::Fixed, file_mb).expected_bytes;
            let share = expected.unwrap() as f64 / (1e6 * f64::from(peak_mb));
            assert!((0.9..1.6).contains(&share), "{model} on {engine} {options}: {share}");
        }
    }

    #[test]
    fn another_engine_has_no_expected_memory_but_must_still_fit() {
        for engine in ["onnx", "mlx", "litert", "candle-transformers", "unheard-of"] {
            let found = forecast("lfm2.5", engine, "", 2048, Kind::Fixed, 700);
            assert!(
                found.expected_bytes.is_none() && found.needed_bytes > 1_000_000_000,
                "{engine}"
            );
        }
    }
}
