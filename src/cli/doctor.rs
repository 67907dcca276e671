//! `bench doctor`

use super::{Exit, study_flags, terminal};
use anyhow::Result;
use itertools::Itertools;
use ondevice_bench::commands::doctor::{Diagnosis, EnergyCounter};
use ondevice_bench::commands::self_test::SelfTest;
use ondevice_bench::report::{Column, Table, circumstances, energy, facts};
use ondevice_bench::study::Programs;
use ondevice_bench::support::monitor::Monitor;
use ondevice_bench::support::units;
use ondevice_bench::support::units::figure;
use ondevice_bench::{commands, results};

const EXAMPLES: &str = "\
Examples:
  bench doctor
  bench doctor --self-test";

/// Describe this device, measure its memory bandwidth, and show which engines are ready
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Also check every architecture on every built-in backend, with tiny synthetic models,
    /// and time a GPU's kernels, for which a synthetic model of 0.7 GB is written to the cache
    #[arg(long)]
    self_test: bool,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub fn execute(options: &Options, monitor: &Monitor) -> Result<Exit> {
    let programs = Programs { bench: Some(study_flags::this_program()?), ..Programs::default() };
    let Diagnosis {
        tool,
        device,
        snapshot,
        memory_gbps,
        cpu_energy,
        gpu_energy,
        engines,
        warnings,
        self_test,
    } = commands::doctor::doctor(options.self_test.then_some(&programs), monitor)?;
    let exit = Exit::failed_unless(self_test.as_ref().is_none_or(SelfTest::passed));
    if options.json {
        terminal::print(results::to_json(&serde_json::json!({
            "tool": tool, "device": device, "memory_gbps": memory_gbps, "power": snapshot.power,
            "conditions": snapshot.conditions, "engines": engines, "warnings": warnings,
            "cpu_energy": cpu_energy, "gpu_energy": gpu_energy,
            "self_test": self_test.as_ref().map(|test| &test.verdicts),
            "self_test_skipped": self_test.as_ref().map(|test| &test.skipped),
            "gpu_timings": self_test.as_ref().map(|test| &test.gpu_timings),
        }))?)?;
        return Ok(exit);
    }

    let device = &device;
    let conditions = &snapshot.conditions;
    let version = [Some(tool.version), tool.revision].into_iter().flatten().collect::<Vec<_>>();
    let mut readings = vec![("bench", version.join(" "))];
    let screen = terminal::screen();
    for (name, value) in [
        ("device", Some(circumstances::machine(device))),
        ("instructions", Some(device.cpu_features.join(" "))),
        ("default threads", device.usable_cores.map(|cores| cores.to_string())),
        ("free memory", snapshot.available_memory_bytes.map(units::bytes)),
        ("memory bandwidth", memory_gbps.map(|gbps| format!("{} GB/s", figure(gbps)))),
        (
            "power",
            snapshot
                .power
                .on_battery
                .map(|on_battery| if on_battery { "battery" } else { "mains" }.to_owned()),
        ),
        ("temperature", conditions.temperature_c.map(|degrees| format!("{degrees:.0} °C"))),
        ("thermal state", conditions.thermal_state.as_ref().map(ToString::to_string)),
        ("clock", conditions.cpu_mhz.map(|mhz| format!("{mhz:.0} MHz"))),
        ("other load", conditions.other_load.map(|cores| format!("{cores:.1} cores"))),
    ] {
        readings.push((name, value.unwrap_or("not given by the system".to_owned())));
    }
    let cap = conditions.clock_cap.filter(|share| *share < 1.0);
    readings.extend(cap.map(|share| ("clock cap", format!("{:.0}% of the top", 100.0 * share))));
    readings.extend([
        ("CPU energy", counter_text(cpu_energy)),
        ("GPU energy", counter_text(gpu_energy)),
    ]);
    readings.extend(conditions.battery.map(|battery| {
        (
            "battery",
            format!("{:.0}%; `run --duration` gives its drain when unplugged", battery.percent),
        )
    }));
    let mut table = Table::new([Column::text("backend"), Column::text("ready"), Column::prose("")]);
    for engine in engines {
        table.row([
            engine.backend,
            if engine.ready { "yes" } else { "no" }.to_owned(),
            engine.detail,
        ]);
    }
    let parts = [
        Some(facts(&readings, screen)),
        Some(table.text(screen)),
        self_test.as_ref().map(super::self_test::text),
    ];
    let report = parts.into_iter().flatten().join("\n");
    // The fence keeps the tables whole when the report is pasted into an issue.
    terminal::print(if options.self_test { format!("```text\n{report}```\n") } else { report })?;
    warnings.iter().for_each(terminal::warn);
    Ok(exit)
}

fn counter_text(counter: EnergyCounter) -> String {
    match counter {
        EnergyCounter::Scope(scope) => format!("counts {}", energy::coverage(&scope)),
        EnergyCounter::MissingBecause(cause) => format!("no counter: {cause}"),
    }
}
