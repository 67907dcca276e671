//! Checks every built-in code path on tiny models, and times those of a GPU.

mod gpu_timing;

pub use crate::engine::profile::ProductRates;
pub use crate::protocol::{Tuning, VariantTrial};
pub use gpu_timing::{GpuTiming, Rates, Rival};

use super::verify;
use super::verify::Verification;
use crate::backend::BackendName;
use crate::catalog::Catalog;
use crate::engine::arch;
use crate::protocol::{CodePath, PLAIN_KERNELS, Settings};
use crate::study::{Programs, Study};
use crate::support::monitor::Monitor;
use crate::{backend, device, results};
use anyhow::Result;

const SHORT_PROMPT: &str = "70:12";

/// A prompt of over 1,024 tokens and two chunks, where a GPU switches to other attention kernels.
const LONG_PROMPT: &str = "1100:12";

pub struct SelfTest {
    pub verdicts: Vec<Verification>,
    pub gpu_timings: Vec<GpuTiming>,
    /// What this system cannot run, each with the cause.
    pub skipped: Vec<String>,
}

/// Whether the backend is a GPU that is emulated on the CPU, and so is about a thousand times slower.
fn is_slow(backend: &BackendName) -> bool {
    backend.is_emulated() && backend::emulator_is_on_cpu()
}

impl SelfTest {
    pub fn run(programs: &Programs, monitor: &Monitor) -> Result<Self> {
        let mut verdicts = Vec::new();
        let mut gpu_timings = Vec::new();
        let mut skipped = Vec::new();
        for backend in BackendName::built_in_here() {
            let fault = backend::check_portable_path(&backend.device).err();
            let has_portable_path = fault.is_none();
            skipped.extend(fault.map(|fault| {
                results::redact(&format!("the portable path on {backend}, since {fault:#}"))
            }));
            let tester = Tester { backend, has_portable_path, programs, monitor };
            verdicts.extend(tester.check_kernels()?);
            gpu_timings.extend(tester.backend.device.is_accelerator().then(|| tester.time_gpu()));
        }
        Ok(Self { verdicts, gpu_timings, skipped })
    }

    pub fn passed(&self) -> bool {
        self.verdicts.iter().all(|verdict| verdict.passed)
            && self.gpu_timings.iter().all(|timing| timing.has_passed())
    }
}

/// The self-test of one backend.
struct Tester<'a> {
    backend: BackendName,
    has_portable_path: bool,
    programs: &'a Programs,
    monitor: &'a Monitor,
}

impl Tester<'_> {
    fn study(&self, models: Vec<String>, prompt: &str, path: &CodePath) -> Study {
        let on_path = Settings { kernels: Some(path.clone()), ..Settings::default() };
        let one_thread = Settings { threads: Some(1), ..Settings::default() };
        // Tuned variants are checked once against the plain kernels, and not again for each tiny model.
        let tuning = (*path == CodePath::Fused).then(|| PLAIN_KERNELS.to_owned());
        let untuned = Settings { tuning, ..Settings::default() };
        let mut study = Study {
            models,
            backends: vec![self.backend.to_string()],
            prompts: vec![prompt.to_owned()],
            synthetic: true,
            programs: self.programs.clone(),
            ..Study::default()
        };
        [on_path, one_thread, untuned].iter().for_each(|settings| study.add_to_sweep(settings));
        study
    }

    fn check_kernels(&self) -> Result<Vec<Verification>> {
        self.monitor.note(format!("checking the kernels of {}", self.backend));
        let is_gpu = self.backend.device.is_accelerator();
        let mut paths = self.backend.code_paths();
        // On the CPU, the portable path is already the reference for the tuned kernels.
        paths.retain(|path| (is_gpu && self.has_portable_path) || *path != CodePath::Portable);
        let catalog = Catalog::tiny()?;
        let at_once = device::usable_cores();
        let check = |models: Vec<String>, prompt: &str| {
            let mut verdicts = Vec::new();
            for path in &paths {
                let study = self.study(models.clone(), prompt, path);
                verdicts.extend(verify::verify_with(&study, &catalog, at_once, self.monitor)?);
            }
            anyhow::Ok(verdicts)
        };
        let models = |variant: &str| {
            arch::names()
                .into_iter()
                .map(|name| format!("tiny-{name}-{variant}"))
                .collect::<Vec<_>>()
        };
        // K types and plain blocks take different kernels on every device.
        let mut verdicts = check([models("4bit"), models("q4km")].concat(), SHORT_PROMPT)?;
        if is_gpu {
            let models = if is_slow(&self.backend) {
                vec!["tiny-qwen2-4bit".to_owned()]
            } else {
                models("4bit")
            };
            verdicts.extend(check(models, LONG_PROMPT)?);
        }
        Ok(verdicts)
    }
}
