//! Measures a baseline and a new side in turns, and judges the change.

use super::shared::stored_baseline::StoredBaseline;
use super::shared::{kept_binary, start};
use crate::catalog::Catalog;
use crate::device::KeepAwake;
use crate::judge::{CaseVerdicts, Comparison, Criteria, Obstacle};
use crate::measure::{Cooldown, Cooling, Gate, record};
use crate::protocol::EngineKind;
use crate::results::{
    Acceptance, Aspect, Between, Destination, Order, Protocol, ResultFile, Status,
};
use crate::settings::{SETTINGS, Setting, Values};
use crate::study::{Given, Plan, PlannedCase, Programs, Study};
use crate::support::files;
use crate::support::monitor::{Event, Monitor};
use crate::worker::{Host, Launch, WaitPolicy, WorkLocation, Worker};
use crate::workload::Use;
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What the baseline has in place of the study's own.
#[derive(Clone, Default)]
pub struct Baseline {
    /// An older `bench`, any program that answers `PROGRAM worker`, or a result file whose `bench` was kept.
    pub program: Option<PathBuf>,
    pub model: Option<String>,
    pub llama_server: Option<PathBuf>,
    pub llama_cpp: Option<PathBuf>,
    pub python: Option<PathBuf>,
    /// Values of settings, such as threads.
    pub settings: Vec<Given>,
}

#[derive(Clone)]
pub struct GateOptions {
    pub baseline: Baseline,
    pub criteria: Criteria,
    /// The longest time to spend on one case.
    pub max_time: Duration,
    /// Tokens that one side decodes before the other's turn; 0 is the whole reply.
    pub turn_tokens: usize,
    /// Where to save the new side's runs.
    pub out: Option<PathBuf>,
}

impl Baseline {
    fn study(&self, new: &Study) -> Result<Study> {
        ensure!(
            self.model.is_some()
                || !self.settings.is_empty()
                || [&self.program, &self.llama_server, &self.llama_cpp, &self.python]
                    .iter()
                    .any(|path| path.is_some()),
            "there is nothing to measure against; give --baseline PROGRAM, --baseline-model, --baseline-llama-cpp, --baseline-python, or a setting such as --baseline-threads"
        );
        let mut study = new.with_settings_of(&Study::from_options(&self.settings)?);
        if let Some(model) = &self.model {
            study.models = vec![model.clone()];
            study.quants.retain(|_| crate::catalog::names_checkpoint(model));
        }
        let programs = &mut study.programs;
        if self.llama_server.is_some() || self.llama_cpp.is_some() {
            programs.llama_server.clone_from(&self.llama_server);
            programs.llama_cpp.clone_from(&self.llama_cpp);
        }
        programs.python = self.python.clone().or(programs.python.take());
        Ok(study)
    }

    fn result_file(&self) -> Option<&PathBuf> {
        let is_json = |path: &&PathBuf| {
            path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
        };
        self.program.as_ref().filter(is_json)
    }

    /// The ways in which its settings make the sides differ.
    fn changes(&self) -> Vec<Aspect> {
        let is_given = |setting: &&Setting| {
            self.settings.iter().any(|given| given.option.name == setting.flag)
        };
        let changes = |setting: &Setting| {
            // The choice of cores also gives the number of threads.
            let threads = matches!(setting.values, Values::Cores).then_some(Aspect::Threads);
            threads.into_iter().chain([Aspect::of_setting(setting)])
        };
        SETTINGS.iter().filter(is_given).flat_map(changes).collect()
    }
}

/// A gate as it will run.
struct Planned {
    study: Study,
    /// The baseline's and the new side's, which have the same cases in the same order.
    plans: [Plan; 2],
    program: Option<PathBuf>,
    /// The result file that `--baseline` names, if it does.
    stored: StoredBaseline,
}

fn plan(study: &Study, baseline: &Baseline, host: &Host) -> Result<Planned> {
    let (program, stored) = match baseline.result_file() {
        Some(file) => (
            Some(kept_binary::find(file)?),
            StoredBaseline::read(std::slice::from_ref(file), &[], |_| {})?,
        ),
        None => (baseline.program.clone(), StoredBaseline::default()),
    };
    let (study, plans) =
        stored.complete(study, &host.device, &[], |study| plans(study, baseline, host))?;
    Ok(Planned { study, plans, program, stored })
}

fn plans(study: &Study, baseline: &Baseline, host: &Host) -> Result<[Plan; 2]> {
    ensure!(
        study.repetition.order == Order::Interleaved,
        "gate always takes turns; leave out --order"
    );
    ensure!(
        !study.programs.in_process,
        "a gate starts a worker for each side, so it cannot measure in process; use `bench run --baseline`"
    );
    let base_study = baseline.study(study)?;
    let prompts = Some(study.default_prompts());
    let new = start::plan(study, host, prompts)?;
    ensure!(
        (baseline.llama_server.is_none() && baseline.llama_cpp.is_none())
            || new.engines().any(|engine| *engine == EngineKind::LlamaCpp),
        "a baseline's llama.cpp needs --backend llama.cpp"
    );
    ensure!(
        baseline.python.is_none() || new.engines().any(|engine| engine.python_runtime().is_some()),
        "--baseline-python needs --backend mlx, onnx, litert, executorch or openvino"
    );
    ensure!(
        baseline.program.is_none()
            || study.programs.worker.is_some()
            || (study.programs.via.is_none()
                && new.engines().all(|engine| engine.python_runtime().is_none())),
        "--baseline cannot stand in for a Python runtime or a worker behind --via; use --baseline-python or --baseline-model"
    );
    new.check_suits(Use::Gate)?;
    let base = new.for_other(&base_study, &Catalog::load(&study.catalogs)?, &host.device)?;
    // Both sides take one route. An older bench has only the server's.
    let needs_server =
        base.uses_llama_server() != new.uses_llama_server() || baseline.program.is_some();
    if needs_server && !study.programs.prefers_llama_server {
        let programs = Programs { prefers_llama_server: true, ..study.programs.clone() };
        return plans(&Study { programs, ..study.clone() }, baseline, host);
    }
    ensure!(
        base.forecast()?.len() == new.forecast()?.len(),
        "the two sides must have equally many cases; give each --baseline option as many values as the new side has"
    );
    if let Some(unused) = base.warnings.iter().find(|warning| !new.warnings.contains(warning)) {
        bail!("on the baseline's side, {unused}");
    }
    Ok([base, new])
}

/// The cases that [`gate`] would measure.
pub fn forecast(study: &Study, baseline: &Baseline, monitor: &Monitor) -> Result<Vec<PlannedCase>> {
    let [_, new] = plan(study, baseline, &start::open_host(study, monitor)?)?.plans;
    start::dry_run(&new, monitor)
}

pub fn gate(study: &Study, options: &GateOptions, monitor: &Monitor) -> Result<Comparison> {
    let mut host = start::open_host(study, monitor)?;
    let repeats_stored_cases = study.names_no_case();
    let Planned { study, plans: [base_plan, new_plan], program, stored } =
        &mut plan(study, &options.baseline, &host)?;
    let repetition = &study.repetition;
    let wait_policy = study.wait_policy(monitor);
    let across = [options.criteria.across.clone(), options.baseline.changes()].concat();
    let criteria = &Criteria { across, ..options.criteria.clone() };
    if let Some(program) = program {
        base_plan.launch_all_with(&baseline_launch(program, &wait_policy)?);
    }
    let mut inputs = [new_plan.input_paths(), base_plan.input_paths()].concat();
    inputs.extend(program.iter().chain(&stored.paths).map(PathBuf::as_path));
    let mut destination = Destination::if_given(options.out.as_deref(), &inputs)?;

    let start = start::begin(study, new_plan, &mut host, monitor)?;
    let base_jobs = base_plan.prepare(&mut host, monitor)?;
    let mut new_jobs = new_plan.prepare(&mut host, monitor)?;
    let planned = ResultFile {
        results: new_jobs.iter().map(|job| job.record.clone()).collect(),
        ..start.results.clone()
    };
    criteria.limits.check_apply(&planned.results)?;
    if repeats_stored_cases {
        // Both sides run here and now, so only the work and the weights must be the stored ones.
        let free = [Aspect::Device, Aspect::Settings, Aspect::Context];
        let across = [&criteria.across[..], &free].concat();
        stored.results.check_plan(&planned, &Criteria { across, ..Criteria::default() })?;
    }
    if !options.criteria.across.contains(&Aspect::Kernels) {
        new_jobs.iter_mut().zip(&base_jobs).for_each(|(new, base)| new.share_tuning_of(base));
    }
    let mut gate = Gate {
        criteria,
        cases_in_table: new_jobs.len(),
        fewest_pairs: repetition.runs.unwrap_or(0),
        warmup: repetition.warmup.unwrap_or(1),
        turn_tokens: options.turn_tokens,
        max_time: options.max_time,
        memory_limit_bytes: repetition.memory_limit_bytes(start.snapshot.available_memory_bytes),
        cooling: Cooling {
            cooldown: repetition.cooldown.unwrap_or(Cooldown::Fixed(Duration::ZERO)),
            between: Between::Round,
            limit: repetition.cooldown_limit(),
            at_launch: start.snapshot.conditions,
            reads_gpu: new_plan.uses_accelerator(),
        },
        host: &mut host,
        wait_policy: &wait_policy,
    };
    let mut results = ResultFile {
        protocol: Protocol { warmup: gate.warmup, ..gate.cooling.protocol() },
        ..start.results
    };
    results.warnings.push(
        "a gate made these runs, in turns with its baseline and with a new worker for each"
            .to_owned(),
    );

    monitor.report(Event::Cancellable);
    let _awake = KeepAwake::start();
    let mut verdicts = Vec::new();
    for (number, (base, new)) in base_jobs.iter().zip(&new_jobs).enumerate() {
        let mut cases = [base, new].map(|job| job.record.clone());
        let outcome = gate.judge([base, new], &mut cases, number);
        let [_, mut case] = cases;
        verdicts.push(outcome.unwrap_or_else(|error| {
            record::failure(&mut case, &error);
            if monitor.is_cancelled() {
                case.status = Status::Incomplete;
                case.summarize();
            }
            CaseVerdicts::blocked(&case, Obstacle::Failed, case.error.clone().unwrap_or_default())
        }));
        let has_passed = verdicts[number].passes(criteria);
        case.acceptance = Some(if has_passed { Acceptance::Passed } else { Acceptance::Rejected });
        results.results.push(case);
        let finished = results.results.iter().filter(|case| case.status == Status::Ok);
        results.protocol.runs = finished
            .map(|case| case.runs.len() / case.workload.prompts_in_set().unwrap_or(1))
            .min()
            .unwrap_or(0);
        destination.save(&results)?;
    }
    monitor.report(Event::Finished);
    Ok(Comparison::of(verdicts, criteria))
}

/// Fails unless `program` answers as a worker.
fn baseline_launch(program: &Path, wait_policy: &WaitPolicy) -> Result<Launch> {
    // A bare name would be looked for on PATH, even with the file right here.
    let program =
        if program.is_file() { std::path::absolute(program)? } else { program.to_owned() };
    let launch = Launch::local(&program, "worker", WorkLocation::Unknown);
    let worker = Worker::connect_with_short_timeout(&launch, wait_policy).with_context(|| {
        format!(
            "the baseline {} does not act as a bench; give --baseline a bench executable",
            files::name_of(&program)
        )
    })?;
    ensure!(
        !worker.is_debug_build(),
        "the baseline is a debug build, which would hide any regression; build it with --release"
    );
    Ok(launch)
}
