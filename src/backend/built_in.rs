//! The built-in engine as a backend.

use super::candle_device::GpuPeak;
use super::{SteppedEngine, candle_device};
use crate::engine;
use crate::engine::Schedule;
use crate::engine::candle_metal::{DroppedInPool, in_autorelease_pool};
use crate::engine::profile::{ProductRates, Profiler, Spent, Step};
use crate::engine::{
    BuiltInEngine, CacheLayout, ComputeDevice, DeviceKind, Kernels, arch, candle_metal,
};
use crate::gguf::{Gguf, Keys};
use crate::protocol::SCHEDULE_KEY;
use crate::protocol::{
    CodePath, DeviceName, EngineDescription, LoadRequest, PLAIN_KERNELS, Settings,
};
use crate::support::text;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::time::Instant;

const _: () = assert!(crate::settings::SMALLEST_WINDOW == engine::SINKS + 1);

struct BuiltIn {
    engine: DroppedInPool<BuiltInEngine>,
    device: DroppedInPool<ComputeDevice>,
    gpu_peak: GpuPeak,
    reuses_host_memory: bool,
}

fn schedule_named(name: Option<&str>) -> Result<Schedule> {
    Ok(match name {
        None | Some("together") => Schedule::Together,
        Some("serial") => Schedule::Serial,
        Some(other) => anyhow::bail!(
            "there is no {SCHEDULE_KEY} \"{}\"; give together or serial",
            text::excerpt(other)
        ),
    })
}

/// Fails on a schedule that does not exist, or that the chosen kernels do not take.
pub fn check_options(settings: &Settings) -> Result<()> {
    let Some(name) = settings.engine_options.get(SCHEDULE_KEY) else { return Ok(()) };
    schedule_named(Some(name))?;
    anyhow::ensure!(settings.kernels != Some(CodePath::Portable), schedule_needs_tuned_kernels());
    Ok(())
}

fn schedule_needs_tuned_kernels() -> String {
    format!(
        "only the tuned CPU kernels take a {SCHEDULE_KEY}; leave out --kernels or --engine-option"
    )
}

/// Warns if a Cargo profile optimized the CPU kernels less than a release does. A debug build has
/// a warning of its own.
fn opt_level_warning(kernels: Kernels) -> Option<String> {
    let level = env!("BENCH_OPT_LEVEL");
    (matches!(kernels, Kernels::Cpu(_)) && level != "3" && !cfg!(debug_assertions)).then(|| {
        format!("the built-in engine was compiled at opt-level {level}, so its rates may be too low; build it at opt-level 3, as --release does by default")
    })
}

pub fn load(load_request: &LoadRequest) -> Result<(Box<dyn SteppedEngine>, EngineDescription)> {
    let schedule_option = load_request.settings.engine_options.get_key_value(SCHEDULE_KEY);
    let schedule = schedule_named(schedule_option.map(|(_, name)| name.as_str()))?;
    let device = ComputeDevice { schedule, ..candle_device::open(load_request)? };
    let mut description = candle_device::describe(&device);
    let file = Gguf::open_with(&load_request.model, Keys::WithoutTokenizer)?;
    let blueprint = arch::check(&file)?;
    let layout = CacheLayout::new(load_request.context, load_request.settings.kv_window);
    let wanted_variants = load_request
        .settings
        .tuning
        .as_deref()
        .or(load_request.tuned_variants.as_deref())
        .unwrap_or(PLAIN_KERNELS);
    let start = |kernels: Kernels| {
        // Checking candle's Metal libraries compiles them, so the check counts as compile time.
        let trying = Instant::now();
        if kernels == Kernels::Portable {
            candle_metal::check_kernels(&device.candle)?;
            candle_metal::attention_fault(&device.candle);
        }
        let trying_time = trying.elapsed();
        let mut engine = BuiltInEngine::load(&file, &blueprint, &device, kernels, layout)?;
        // candle repacks weights and compiles kernels at their first use, which is part of loading.
        candle_metal::wait(&device.candle)?;
        let first_use = Instant::now();
        let variants = engine.use_variants(wanted_variants)?;
        let launches = match kernels {
            Kernels::Cpu(_) => None,
            Kernels::Portable | Kernels::Fused => Some(engine.launches_per_token()?),
        };
        candle_metal::wait(&device.candle)?;
        let compile_time = (device.kind != DeviceKind::Cpu)
            .then(|| engine.compile_time.unwrap_or_default() + trying_time + first_use.elapsed());
        anyhow::Ok((engine, kernels, variants, launches, compile_time))
    };

    let named = load_request.settings.kernels.as_ref().map(CodePath::name);
    let wanted = Kernels::choose(named, device.kind)?;
    anyhow::ensure!(
        schedule_option.is_none() || matches!(wanted, Kernels::Cpu(_)),
        schedule_needs_tuned_kernels()
    );
    let (engine, kernels, variants, launches, compile_time) =
        match in_autorelease_pool(|| start(wanted)) {
            outcome if load_request.settings.names_variants() => outcome?,
            Err(error) if wanted == Kernels::Fused && named.is_none() => {
                let said = format!("{error:#}");
                let cause = match text::first_error_line(&said) {
                    Some(line) => format!("the fused kernels failed ({line})"),
                    None => text::excerpt(&said),
                };
                description
                    .warnings
                    .push(format!("{cause}, so this model runs on candle's own operations"));
                in_autorelease_pool(|| start(Kernels::Portable))
                    .with_context(|| format!("{cause}, and the portable path failed too"))?
            }
            outcome if wanted == Kernels::Fused => outcome
                .context("--kernels fused cannot run this model here; try --kernels portable")?,
            outcome => outcome?,
        };

    if kernels == Kernels::Portable
        && let Some(tensor) = file.tensors.values().find(|it| it.kind.is_widened_for_candle())
    {
        let kind = tensor.kind;
        let widened =
            format!("candle has no type {kind}, so the portable path holds and reads it as Q8_0");
        description.warnings.push(widened);
    }
    if kernels == Kernels::Portable
        && let Some(fault) = candle_metal::attention_fault(&device.candle)
    {
        description.warnings.push(format!(
            "candle's fused attention does not compile on this system ({fault}), so the portable path decodes without it, and may be slower"
        ));
    }
    description.warnings.extend(opt_level_warning(kernels));
    let (activation_type, kv_type) = kernels.number_types();
    description.runtime.launches_per_token = launches.filter(|_| device.kind != DeviceKind::Cpu);
    description.load_parts.compile_ms = compile_time.map(|time| 1e3 * time.as_secs_f64());
    description.settings = Settings {
        threads: match kernels {
            Kernels::Cpu(_) => Some(device.threads),
            Kernels::Portable | Kernels::Fused => candle_device::candle_threads(&device),
        },
        kernels: Some(kernels.name().into()),
        tuning: load_request.settings.tuning.clone().filter(|_| variants.is_some()),
        kv_type: Some(kv_type.into()),
        activation_type: Some(activation_type.into()),
        kv_window: load_request.settings.kv_window,
        engine_options: schedule_option
            .map(|(key, name)| (key.clone(), name.clone()))
            .into_iter()
            .collect(),
        ..Settings::default()
    };
    description.runtime.kernel_variants = variants;
    // CUDA's context and libraries take more host memory than a model does, and stay once loaded.
    let reuses_host_memory = device.kind == DeviceKind::Cuda || !kernels.allocates_own_memory();
    let backend = BuiltIn {
        engine: engine.into(),
        device: device.into(),
        gpu_peak: GpuPeak::default(),
        reuses_host_memory,
    };
    Ok((Box::new(backend), description))
}

/// Times each kind of matrix product on Metal, in this process. `is_brief` shortens the timing for
/// an emulator.
pub fn time_metal_products(is_brief: bool) -> Result<ProductRates> {
    let device = candle_device::open_kind(candle_device::check(&DeviceName::Metal)?)?;
    in_autorelease_pool(|| engine::time_metal_products(&device, is_brief))
}

/// Fails if the portable path cannot run any model on this device.
pub fn check_portable_path(device: &DeviceName) -> Result<()> {
    if *device != DeviceName::Metal {
        return Ok(());
    }
    let device = candle_device::open_kind(candle_device::check(device)?)?;
    in_autorelease_pool(move || candle_metal::check_kernels(&device.candle))
}

impl SteppedEngine for BuiltIn {
    fn reset(&mut self, masked_ids: &[u32]) -> Result<()> {
        in_autorelease_pool(|| {
            // An idle GPU lowers its clock, and macOS takes its memory away after about a second.
            // One decode step reads every weight, and so undoes both before the clock starts.
            if self.device.kind != DeviceKind::Cpu {
                self.engine.reset(&[])?;
                self.engine.take_idle_step()?;
            }
            self.engine.reset(masked_ids)?;
            candle_metal::wait(&self.device.candle)
        })
    }

    fn feed(&mut self, ids: &[u32]) -> Result<()> {
        in_autorelease_pool(|| self.engine.feed(ids))?;
        self.gpu_peak.sample_after(ids, &self.device.candle);
        Ok(())
    }

    fn pick(&mut self) -> Result<u32> {
        in_autorelease_pool(|| self.engine.pick())
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        in_autorelease_pool(|| self.engine.logits())
    }

    fn can_rewind(&self, fed: usize, kept: usize) -> bool {
        self.engine.can_rewind(fed, kept)
    }

    fn reset_to(&mut self, ids: &[u32], masked_ids: &[u32]) -> Result<()> {
        in_autorelease_pool(|| self.engine.reset_to(ids, masked_ids))?;
        self.gpu_peak.sample_after(ids, &self.device.candle);
        Ok(())
    }

    fn save_state(&mut self, ids: &[u32]) -> Result<()> {
        in_autorelease_pool(|| self.engine.save_state(ids))
    }

    fn restore_state(&mut self) -> Result<()> {
        in_autorelease_pool(|| self.engine.return_to_saved())
    }

    fn wake(&mut self) -> Result<()> {
        if self.device.kind == DeviceKind::Cpu {
            return Ok(());
        }
        in_autorelease_pool(|| {
            self.engine.take_idle_step()?;
            self.engine.return_to_saved()?;
            candle_metal::wait(&self.device.candle)
        })
    }

    fn gpu_memory_bytes(&self) -> Option<u64> {
        self.gpu_peak.bytes(&self.device.candle)
    }

    fn own_gpu_memory_bytes(&self) -> Option<u64> {
        self.engine.gpu_memory_bytes()
    }

    fn reuses_host_memory(&self) -> bool {
        self.reuses_host_memory
    }

    fn can_be_profiled(&self) -> bool {
        true
    }

    fn start_profile(&mut self) -> Result<()> {
        self.engine.profiler = Profiler::start(&self.device.candle);
        Ok(())
    }

    fn finish_profile(&mut self) -> BTreeMap<Step, Spent> {
        std::mem::take(&mut self.engine.profiler).finish()
    }
}

#[cfg(all(test, feature = "metal-emulator"))]
mod tests {
    use super::*;
    use crate::catalog::Variant;
    use crate::testing::tiny_model;

    #[test]
    fn a_reset_wakes_metal_by_reading_every_weight_and_leaves_no_token_behind() {
        let (_path, file) = tiny_model("qwen2", Variant::Q4_0, |_| {});
        let device = candle_device::open_kind(DeviceKind::Metal).unwrap();
        let blueprint = arch::check(&file).unwrap();
        let layout = CacheLayout::new(2, None);
        let engine =
            BuiltInEngine::load(&file, &blueprint, &device, Kernels::Fused, layout).unwrap();
        let mut backend = BuiltIn {
            engine: engine.into(),
            device: device.into(),
            gpu_peak: GpuPeak::default(),
            reuses_host_memory: false,
        };
        backend.start_profile().unwrap();
        backend.reset(&[]).unwrap();
        let steps = backend.finish_profile();
        assert!([Step::Query, Step::Down, Step::Output].iter().all(|step| steps[step].bytes > 0));
        // The context has no room for a third.
        backend.feed(&[5, 6]).unwrap();
    }
}
