//! The steps with which every command that loads a model begins.

use crate::catalog::Catalog;
use crate::measure::warnings;
use crate::phone::{Via, android};
use crate::protocol::{SensorRequest, SensorSnapshot};
use crate::results::ResultFile;
use crate::study::{Plan, PlannedCase, Study};
use crate::support::monitor::Monitor;
use crate::support::{text, units};
use crate::worker::Host;
use crate::{results, worker};
use anyhow::{Result, bail, ensure};

/// The machine as it was before anything ran, and the result file that says so.
pub struct Start {
    pub results: ResultFile,
    pub snapshot: SensorSnapshot,
}

/// Connects to the device that the study names.
pub fn open_host(study: &Study, monitor: &Monitor) -> Result<Host> {
    let programs = &study.programs;
    match programs.via() {
        Some(Via::Android(serial)) => {
            android::check_connected(serial)?;
            if programs.via_program.is_none() {
                android::update_worker(serial, monitor)?;
            }
        }
        Some(Via::Ios(_)) => bail!(
            "--via ios works only with `bench run`; measure with that, and judge its files with `bench compare`"
        ),
        Some(Via::Command(_)) | None => {}
    }
    if let Some(launch) = programs.remote_worker()? {
        return Host::remote(&launch, &study.wait_policy(monitor));
    }
    let mut host = Host::local();
    host.device.model = study.device_model.clone().or(host.device.model);
    Ok(host)
}

/// Plans the study for `host`, with the built-in catalog and the study's own.
pub fn plan(study: &Study, host: &Host, default_prompts: Option<&str>) -> Result<Plan> {
    Plan::new(study, &Catalog::load(&study.catalogs)?, &host.device, default_prompts)
}

/// The plan's cases for a dry run, which gives the same warnings about the plan as a real one.
pub fn dry_run(plan: &Plan, monitor: &Monitor) -> Result<Vec<PlannedCase>> {
    plan.warnings.iter().for_each(|warning| monitor.warn(warning));
    plan.forecast()
}

/// Says what is about to happen, reads the machine's state, and warns of what may spoil the figures.
pub fn begin(study: &Study, plan: &Plan, host: &mut Host, monitor: &Monitor) -> Result<Start> {
    monitor.note(describe_forecast(&plan.forecast()?));
    let request = SensorRequest {
        is_first_reading: true,
        screen: true,
        gpu: plan.uses_accelerator(),
        ..SensorRequest::default()
    };
    let snapshot = match host.read_sensors(request.clone()) {
        Err(error) if host.has_recovered_from(&error) => host.read_sensors(request),
        snapshot => snapshot,
    };
    let tool = worker::this_tool();
    let snapshot = snapshot?;
    let mut warnings = warnings::at_launch(&snapshot);
    ensure!(
        !study.repetition.require_quiet || warnings.is_empty(),
        "--require-quiet refuses to start: {}",
        warnings.join("; and ")
    );
    warnings.extend(warnings::of_device(&host.device));
    warnings.extend(tool.debug_build.then(|| {
        "this is a debug build, whose timings mean nothing; build with --release".to_owned()
    }));
    warnings.extend(host.remote_tool().filter(|there| !there.has_source_of(&tool)).map(|there| {
        let revision = there.revision.as_ref().unwrap_or(&there.version);
        format!("the device runs another build of bench, {}; update it there, unless that is what you mean to measure", text::excerpt(revision))
    }));
    warnings.extend(plan.warnings.iter().cloned());
    warnings.iter().for_each(|warning| monitor.warn(warning));
    let results = ResultFile {
        schema_version: results::SCHEMA_VERSION,
        tool,
        started_at: Some(
            humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
        ),
        label: study.label.clone(),
        commit: study.commit.clone(),
        command: study.command.clone(),
        device: host.device.clone(),
        power: snapshot.power,
        warnings,
        ..ResultFile::default()
    };
    Ok(Start { results, snapshot })
}

/// One line on the number of cases, their downloads and their memory.
pub fn describe_forecast(cases: &[PlannedCase]) -> String {
    let of_unknown_size =
        cases.iter().filter(|case| case.download.is_some() && case.download_bytes.is_none());
    let download = match (
        cases.iter().filter_map(|case| case.download_bytes).sum(),
        of_unknown_size.count(),
    ) {
        (0, 0) => "nothing".to_owned(),
        (bytes, 0) => units::bytes(bytes),
        (0, files) => format!("{} of unknown size", units::count(files, "file")),
        (bytes, files) => {
            format!("{} and {} of unknown size", units::bytes(bytes), units::count(files, "file"))
        }
    };
    let of_unknown_memory = cases.iter().filter(|case| case.memory_bytes.is_none()).count();
    let largest = cases.iter().filter_map(|case| case.memory_bytes).max().map(units::bytes);
    let memory = match (largest, of_unknown_memory) {
        (None, _) => "memory not known".to_owned(),
        (Some(bytes), 0) => format!("about {bytes} of memory for the largest"),
        (Some(bytes), others) => {
            format!("about {bytes} of memory, but not known for {}", units::count(others, "case"))
        }
    };
    format!("{}; {download} to download; {memory}", units::count(cases.len(), "case"))
}
