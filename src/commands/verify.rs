//! Checks each backend of a study against the built-in engine on the CPU.

use super::shared::start;
use crate::catalog::Catalog;
use crate::measure::Job;
pub use crate::measure::agreement::Agreement;
use crate::protocol::DeviceName;
pub use crate::quality::verify::Verification;
use crate::settings::{SETTINGS, SettingGroup};
use crate::study::{Plan, Programs, Study};
use crate::support::monitor::Monitor;
use crate::worker::Host;
use crate::workload::Use;
use anyhow::{Context, Result, ensure};
use std::thread;

/// A prompt that is longer than a sliding window of 512, and long enough for faults in RoPE to show.
const DEFAULT_PROMPT: &str = "600:32";

pub fn verify(study: &Study, monitor: &Monitor) -> Result<Vec<Verification>> {
    verify_with(study, &Catalog::load(&study.catalogs)?, 1, monitor)
}

/// Checks up to `at_once` cases at a time, with their models loaded together.
pub(super) fn verify_with(
    study: &Study,
    catalog: &Catalog,
    at_once: usize,
    monitor: &Monitor,
) -> Result<Vec<Verification>> {
    let mut host = start::open_host(study, monitor)?;
    let plan = Plan::new(study, catalog, &host.device, Some(DEFAULT_PROMPT))?;
    plan.check_suits(Use::Verify)?;
    ensure!(
        study.programs.urls.is_empty(),
        "a server takes no token ids, so it cannot be verified; use another backend"
    );
    let mut here = Host::local();
    let reference_plan = plan.for_other(&reference_study(study), catalog, &here.device)?;
    monitor.note(start::describe_forecast(&plan.forecast()?));
    let jobs = plan.prepare(&mut host, monitor)?;
    let references = reference_plan.prepare(&mut here, monitor)?;

    let wait_policy = study.wait_policy(monitor);
    let check = |job: &Job| {
        // By name, since an engine's own format may have other weights than the GGUF file.
        let has_same_work = |other: &&Job| {
            let own = &job.record;
            let theirs = &other.record;
            own.model.label() == theirs.model.label() && own.workload == theirs.workload
        };
        let reference = references
            .iter()
            .find(has_same_work)
            .with_context(|| format!("{} has no reference", job.record.label()))?;
        Ok(crate::quality::verify::verify(job, reference, &wait_policy))
    };
    thread::scope(|scope| {
        let shares = jobs.chunks(jobs.len().div_ceil(at_once));
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().map(check).collect::<Vec<_>>()))
            .collect();
        threads
            .into_iter()
            .flat_map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    })
}

/// The same models and prompts on this machine's CPU, whatever the backends are and wherever they run.
fn reference_study(study: &Study) -> Study {
    let mut sweeps = study.sweeps.clone();
    sweeps.retain(|flag, _| {
        SETTINGS
            .iter()
            .any(|setting| setting.flag == *flag && setting.group == SettingGroup::Threads)
    });
    Study {
        backends: vec![DeviceName::Cpu.to_string()],
        sweeps,
        programs: Programs { bench: study.programs.bench.clone(), ..Programs::default() },
        ..study.clone()
    }
}
