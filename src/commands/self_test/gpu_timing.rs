//! Tunes and times one GPU's kernels, on a model of full size.

use super::{ProductRates, Tester, is_slow};
use crate::backend::{self, BackendName};
use crate::catalog::Catalog;
use crate::measure::paired_trial::{self, TrialRules, TrialSample};
use crate::measure::{Job, tuning};
use crate::protocol::{CodePath, DeviceName, EngineKind, PLAIN_KERNELS, Tuning};
use crate::results;
use crate::stats::median;
use crate::study::{Plan, Study};
use crate::worker::{Host, WaitPolicy};
use anyhow::{Context, Result};
use serde::Serialize;

const TIMED_PAIRS: usize = 3;

/// How fast one GPU is. A part is missing if it was skipped, or if it failed, and `error` then says why.
#[derive(Default, Serialize)]
pub struct GpuTiming {
    pub backend: String,
    pub device_name: Option<String>,
    pub emulated: bool,
    pub model: String,
    pub prompt: String,
    pub tuning: Option<Tuning>,
    pub rivals: Vec<Rival>,
    /// Why llama.cpp could not be timed as a rival.
    pub without_llama_cpp: Option<String>,
    pub products: Option<ProductRates>,
    pub error: Option<String>,
}

/// Another way to run the model, which took turns with the tuned kernels.
#[derive(Serialize)]
pub struct Rival {
    pub name: String,
    pub own: Rates,
    pub tuned: Rates,
}

/// The medians over the pairs of runs.
#[derive(Serialize)]
pub struct Rates {
    pub ttft_ms: Option<f64>,
    pub decode_tps: Option<f64>,
}

impl GpuTiming {
    /// A variant that this GPU cannot run is no fault, and one that computes wrongly is.
    pub fn has_passed(&self) -> bool {
        let mut trials = self.tuning.iter().flat_map(|tuning| &tuning.trials);
        self.error.is_none() && trials.all(|trial| !trial.is_wrong)
    }
}

impl Tester<'_> {
    pub(super) fn time_gpu(&self) -> GpuTiming {
        let backend = &self.backend;
        self.monitor.note(format!("timing the kernels of {backend}"));
        let mut timing = GpuTiming {
            backend: backend.to_string(),
            emulated: backend.is_emulated(),
            ..GpuTiming::default()
        };
        // If one part fails, the others are still worth having.
        let mut errors = Vec::from_iter(self.time_model(&mut timing).err());
        if backend.device == DeviceName::Metal {
            let products = backend::time_metal_products(is_slow(backend));
            timing.products = products.map_err(|error| errors.push(error)).ok();
        }
        let errors: Vec<_> = errors.iter().map(|error| format!("{error:#}")).collect();
        timing.error = (!errors.is_empty()).then(|| results::redact(&errors.join("\n")));
        timing
    }

    fn time_model(&self, timing: &mut GpuTiming) -> Result<()> {
        let (catalog, model, prompt) = match is_slow(&self.backend) {
            true => (Catalog::tiny()?, "tiny-lfm2-4bit", "16:4"),
            false => (Catalog::load(&[])?, "lfm2.5-4bit", "279:64"),
        };
        // Both paths have been checked already.
        let study = Study {
            no_verify: true,
            ..self.study(vec![model.to_owned()], prompt, &CodePath::Fused)
        };
        let wait_policy = &study.wait_policy(self.monitor);
        let job_of = |study: &Study| {
            let host = &mut Host::local();
            let plan = Plan::new(study, &catalog, &host.device, Some(prompt))?;
            plan.prepare(host, self.monitor)?.pop().context("the study has no case")
        };
        let plain = job_of(&study)?;
        timing.model = plain.record.model.label();
        timing.prompt = prompt.to_owned();
        let runtime = plain.start_worker(wait_policy)?.1.description.runtime;
        timing.device_name = runtime.device_name;
        timing.emulated = runtime.emulated;

        let mut tuned = plain.clone();
        timing.tuning = tuning::tune(&plain, true, wait_policy)?;
        tuned.load_request.settings.tuning =
            timing.tuning.as_ref().map(|found| found.variants.clone());
        timing.rivals.push(Rival::time(PLAIN_KERNELS, &plain, &tuned, wait_policy)?);
        if self.has_portable_path {
            let mut portable = plain.clone();
            portable.load_request.settings.kernels = Some(CodePath::Portable);
            portable.load_request.settings.tuning = None;
            timing.rivals.push(Rival::time("portable", &portable, &tuned, wait_policy)?);
        }

        // The user's llama.cpp may be missing, too old or built for another device, and none of that fails our test.
        let llama_cpp = BackendName { engine: EngineKind::LlamaCpp, ..self.backend.clone() };
        let study =
            Study { backends: vec![llama_cpp.to_string()], sweeps: Default::default(), ..study };
        match job_of(&study).and_then(|job| Rival::time("llama.cpp", &job, &tuned, wait_policy)) {
            Ok(rival) => timing.rivals.push(rival),
            Err(error) => timing.without_llama_cpp = Some(results::redact(&format!("{error:#}"))),
        }
        Ok(())
    }
}

impl Rival {
    fn time(name: &str, own: &Job, tuned: &Job, wait_policy: &WaitPolicy) -> Result<Self> {
        let mut cases = [own.record.clone(), tuned.record.clone()];
        let rules = TrialRules { warmup: 1, turn_tokens: 0, repeats_prefill: true, decodes: true };
        let pairs = (0..TIMED_PAIRS)
            .map(|number| {
                paired_trial::measure_pair([own, tuned], &mut cases, number, rules, wait_policy)
            })
            .collect::<Result<Vec<_>>>()?;
        let [own, tuned] = [0, 1].map(|side| {
            let median_of = |figure: fn(&TrialSample) -> Option<f64>| {
                median(&pairs.iter().filter_map(|pair| figure(&pair[side])).collect::<Vec<_>>())
            };
            Rates {
                ttft_ms: median_of(|one| one.ttft_ms),
                decode_tps: median_of(|one| one.decode_tps),
            }
        });
        Ok(Self { name: name.to_owned(), own, tuned })
    }
}
