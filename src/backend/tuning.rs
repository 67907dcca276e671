//! Tunes the built-in engine's GPU kernels a step at a time, and keeps the outcome in the cache.

use super::candle_device;
use crate::engine::candle_metal::in_autorelease_pool;
use crate::engine::tuning::{Effort, Failure, Trial, Tuner};
use crate::engine::{self, ComputeDevice, arch};
use crate::gguf::{Gguf, Keys};
use crate::protocol::{TuneRequest, Tuning, TuningProgress, VariantTrial};
use crate::support::{hash, text};
use crate::{cache, device};
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long one `tune` request works: long enough that a slow link does not leave the GPU mostly
/// idle, and short enough for a progress bar.
const TIME_FOR_A_REQUEST: Duration = Duration::from_millis(250);

/// The state of a worker's tuning between two requests.
#[derive(Default)]
pub struct TuningState(Option<UnderWay>);

struct UnderWay {
    tuner: Box<dyn Tuner>,
    shapes_sha256: String,
    /// The file in which to cache the outcome. `None` on a machine that has no cache.
    cache_file: Option<PathBuf>,
    /// Kept open for the tuner, which runs on this device.
    _device: ComputeDevice,
}

impl TuningState {
    pub fn advance(&mut self, request: &TuneRequest) -> Result<TuningProgress> {
        in_autorelease_pool(|| match self.0.take() {
            None => self.start(request),
            Some(under_way) => self.go_on(under_way),
        })
    }

    fn start(&mut self, request: &TuneRequest) -> Result<TuningProgress> {
        let device = candle_device::open(&request.load)?;
        let file = Gguf::open_with(&request.load.model, Keys::WithoutTokenizer)?;
        let blueprint = arch::check(&file)?;
        let key = engine::tuning_key(&file, &blueprint, device.kind)?;
        let chip = candle_device::describe(&device).runtime.device_name;
        let system = device::describe();
        // Apple's GPUs of one name differ in their number of cores. The CPU's cores mostly differ
        // with them, so that count stands in for the GPU's.
        let identity = (chip, system.cores, system.os, &key.kernels_sha256, &key.shapes_sha256);
        let name = format!("{:.24}.json", hash::sha256(format!("{identity:?}").as_bytes()));
        let cache_file = cache::folder().ok().map(|folder| folder.join("tunings").join(name));
        if let Some(tuning) = cache_file.as_deref().filter(|_| !request.is_fresh).and_then(read) {
            return Ok(TuningProgress::Done(tuning));
        }

        let is_slow = device.is_emulated() && candle_device::emulator_is_on_cpu();
        let effort = if is_slow { Effort::BRIEF } else { Effort::FULL };
        let Ok(tuner) = engine::start_tuning(&file, &blueprint, &device, effort) else {
            return Ok(TuningProgress::NothingToTune);
        };
        let shapes_sha256 = key.shapes_sha256;
        self.0 = Some(UnderWay { tuner, shapes_sha256, cache_file, _device: device });
        Ok(TuningProgress::UnderWay { share_done: 0.0 })
    }

    fn go_on(&mut self, mut under_way: UnderWay) -> Result<TuningProgress> {
        let start = Instant::now();
        while start.elapsed() < TIME_FOR_A_REQUEST {
            if let Some(outcome) = under_way.tuner.step()? {
                let tuning = Tuning {
                    variants: outcome.variants,
                    shapes_sha256: under_way.shapes_sha256,
                    trials: outcome.trials.iter().map(describe).collect(),
                };
                // A failure to write is ignored: the next study then only has to tune again.
                under_way.cache_file.and_then(|path| write(&path, &tuning).ok());
                return Ok(TuningProgress::Done(tuning));
            }
        }
        let share_done = self.0.insert(under_way).tuner.share_done();
        Ok(TuningProgress::UnderWay { share_done })
    }
}

fn read(path: &Path) -> Option<Tuning> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn write(path: &Path, tuning: &Tuning) -> Result<()> {
    fs::remove_file(path).ok();
    cache::make_once(path, |file| Ok(serde_json::to_writer(file, tuning)?))
}

fn describe(trial: &Trial) -> VariantTrial {
    let billions_a_second =
        |count: usize| trial.seconds.map(|seconds| count as f64 / seconds / 1e9);
    VariantTrial {
        phase: trial.phase.to_owned(),
        tensor_type: trial.tensor_type.name.to_owned(),
        variant: trial.variant.to_owned(),
        ms: trial.seconds.map(|seconds| 1e3 * seconds),
        share_of_plain_time: trial.share_of_plain_time,
        gbps: billions_a_second(trial.bytes),
        gflops: billions_a_second(trial.operations),
        is_chosen: trial.is_chosen,
        failure: trial.failure.as_ref().map(|Failure { cause, .. }| {
            text::first_error_line(cause).map_or_else(
                || text::excerpt(cause),
                |line| format!("it does not compile ({line})"),
            )
        }),
        is_wrong: trial.failure.as_ref().is_some_and(|failure| failure.is_wrong),
    }
}
