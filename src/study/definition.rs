//! What is to be measured, as flags or a suite give it.

use crate::cache;
use crate::catalog::Variant;
use crate::measure::Repetition;
use crate::phone::{Via, android};
use crate::protocol::{EngineKind, Settings};
use crate::results;
use crate::settings::speculation::{self, Speculation};
use crate::support::monitor::Monitor;
use crate::worker::{AppEngine, Launch, WaitPolicy, WorkLocation};
use crate::workload::{Workload, WorkloadOptions};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What was asked for. Whatever is empty or `None` takes its default when the study is planned.
///
/// Serialized, it leaves out what holds only on this machine: its programs, catalogs and suite.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Study {
    /// The models, backends and prompts are lists as typed, and an item may itself be a list with commas.
    pub models: Vec<String>,
    pub backends: Vec<String>,
    pub prompts: Vec<String>,
    /// What `--projector` names.
    pub projector: Option<String>,
    /// The quantizations to convert each checkpoint to.
    pub quants: Vec<Variant>,
    /// The values to try for each setting, by its flag. Each item holds only that setting.
    pub sweeps: BTreeMap<String, Vec<Settings>>,
    pub workload: WorkloadOptions,
    /// A baseline's workloads, to run in place of `prompts`, which then only say where the
    /// baseline's files are.
    pub repeated: Vec<Workload>,
    /// Records the user's own text, and the replies to it.
    pub keep_text: bool,
    pub context: Option<usize>,
    pub synthetic: bool,
    #[serde(skip)]
    pub catalogs: Vec<PathBuf>,
    /// Skips the check of a GPU against the CPU.
    pub no_verify: bool,
    pub timeout: Option<Duration>,
    #[serde(skip)]
    pub programs: Programs,
    pub repetition: Repetition,
    /// The suite file that it came from, which no output may replace.
    #[serde(skip)]
    pub suite_path: Option<PathBuf>,
    /// The command line that repeats it, for the result file.
    pub command: Vec<String>,
    /// The user's own name for this invocation, and their revision, for the result file.
    pub label: Option<String>,
    pub commit: Option<String>,
    /// In an app: what the computer that sent the study knows of each `--model`, and of this phone.
    pub sent_models: BTreeMap<String, results::Model>,
    pub device_model: Option<String>,
}

/// The programs that a study starts and the servers that it contacts. A suite can set none of them.
#[derive(Clone, Default)]
pub struct Programs {
    /// The `bench` to start as a worker. Without one, its engines run in this process.
    pub bench: Option<PathBuf>,
    /// Starts no worker process at all.
    pub in_process: bool,
    pub llama_server: Option<PathBuf>,
    /// A build or an install of llama.cpp, or a release's archive.
    pub llama_cpp: Option<PathBuf>,
    /// Whether llama.cpp is reached through its server unless a route is asked for.
    pub prefers_llama_server: bool,
    pub python: Option<PathBuf>,
    /// Running servers, each as `URL` or `NAME=URL`.
    pub urls: Vec<String>,
    /// The command that starts a worker of the user's own.
    pub worker: Option<String>,
    /// Engines of the program around the library, which run in its process.
    pub app_engines: Vec<AppEngine>,
    /// The way to another device, and the path of `bench` there.
    pub via: Option<String>,
    pub via_program: Option<String>,
}

impl Study {
    /// Adds each value in `settings` to the sweep of its setting.
    pub fn add_to_sweep(&mut self, settings: &Settings) {
        for (setting, _) in settings.values() {
            let alone = settings.filtered(|other| other.flag == setting.flag);
            self.sweeps.entry(setting.flag.to_owned()).or_default().push(alone);
        }
    }

    /// Each value of `--speculate` other than `off`.
    pub fn speculations(&self) -> impl Iterator<Item = Speculation<'_>> {
        self.sweeps.get(speculation::FLAG).into_iter().flatten().filter_map(Settings::speculation)
    }

    pub fn default_prompts(&self) -> &'static str {
        if !self.workload.images.is_empty() {
            return "describe";
        }
        if self.workload.has_fresh_prompts() {
            return "mixed";
        }
        let is_one_enough = self.repetition.quick || self.workload.need_only_one_prompt();
        if is_one_enough { "short" } else { "short,medium,long" }
    }

    pub fn wait_policy(&self, monitor: &Monitor) -> WaitPolicy {
        WaitPolicy { timeout: self.request_timeout(), monitor: monitor.clone() }
    }

    pub(super) fn request_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(30 * 60))
    }
}

impl Programs {
    /// How to start this program's own worker.
    pub fn own_worker(&self, work_location: WorkLocation) -> Launch {
        self.bench
            .as_ref()
            .filter(|_| !self.in_process)
            .map_or(Launch::InProcess, |bench| Launch::local(bench, "worker", work_location))
    }

    pub fn app_engine(&self, kind: &EngineKind) -> Option<&AppEngine> {
        self.app_engines.iter().find(|engine| engine.kind == *kind)
    }

    /// The files here that its programs and commands name.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let words = self
            .worker
            .iter()
            .chain(&self.via)
            .filter_map(|command| shlex::split(command))
            .flatten();
        let programs = [&self.bench, &self.llama_server, &self.llama_cpp, &self.python]
            .into_iter()
            .flatten()
            .cloned();
        words.map(PathBuf::from).chain(programs).filter(|path| path.is_file())
    }

    pub fn via(&self) -> Option<Via<'_>> {
        self.via.as_deref().map(Via::parse)
    }

    /// How to start the worker on the device behind `--via`. iOS has none.
    pub fn remote_worker(&self) -> Result<Option<Launch>> {
        let is_adb = |command: &str| {
            command
                .split_whitespace()
                .next()
                .is_some_and(|program| Path::new(program).ends_with("adb"))
        };
        let (command, usual_program) = match self.via() {
            None | Some(Via::Ios(_)) => return Ok(None),
            Some(Via::Android(serial)) => (android::shell_command(serial)?, android::worker_path()),
            Some(Via::Command(command)) if is_adb(command) => {
                (command.to_owned(), format!("{}/bench", cache::ANDROID_SCRATCH))
            }
            Some(Via::Command(command)) => (command.to_owned(), "bench".to_owned()),
        };
        Launch::remote(&command, self.via_program.as_ref().unwrap_or(&usual_program)).map(Some)
    }
}
