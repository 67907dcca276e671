//! `bench doctor`

use super::Exit;
use super::self_test::{SelfTest, kernel_names};
use crate::backend::python::Environment;
use crate::backend::{
    BackendName, EngineKind, {self},
};
use crate::catalog::PythonRuntime;
use crate::device::Prober;
use crate::measure::warnings;
use crate::report::{Column, Table, summary};
use crate::support::terminal;
use crate::support::units::{
    figure, {self},
};
use crate::worker::Host;
use crate::{results, worker};
use anyhow::Result;
use serde::Serialize;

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

#[derive(Serialize)]
struct Readiness {
    backend: String,
    ready: bool,
    /// What it is, or what to do.
    detail: String,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let mut host = Host::open(None)?;
    let (survey, prober, tool) = (host.first_reading(), Prober::new(), worker::this_tool());
    let memory_gbps = (0..15).map(|_| prober.memory_gbps()).fold(0.0, f64::max);
    let (engines, warnings) = (engines(), warnings::at_launch(&survey));
    let self_test = options.self_test.then(SelfTest::run).transpose()?;
    let exit = Exit::failed_unless(self_test.as_ref().is_none_or(SelfTest::passed));
    if options.json {
        terminal::print(results::to_json(&serde_json::json!({
            "tool": tool, "device": host.device, "memory_gbps": memory_gbps, "power": survey.power,
            "conditions": survey.conditions, "engines": engines, "warnings": warnings,
            "self_test": self_test.as_ref().map(|test| &test.verdicts),
            "gpu_timings": self_test.as_ref().map(|test| &test.gpu_timings),
        }))?)?;
        return Ok(exit);
    }

    let (device, conditions) = (&host.device, &survey.conditions);
    let mut facts = Table::new([
        Column::text("bench"),
        Column::text(
            &[Some(tool.version), tool.revision]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" "),
        ),
    ]);
    for (name, value) in [
        ("device", Some(summary::machine(device))),
        ("instructions", Some(device.cpu_features.join(" "))),
        ("default threads", device.usable_cores.map(|cores| cores.to_string())),
        ("free memory", survey.available_memory_bytes.map(units::bytes)),
        ("memory bandwidth", Some(format!("{} GB/s", figure(memory_gbps)))),
        (
            "power",
            survey
                .power
                .on_battery
                .map(|on_battery| if on_battery { "battery" } else { "mains" }.to_owned()),
        ),
        ("temperature", conditions.temperature_c.map(|degrees| format!("{degrees:.0} °C"))),
        ("thermal state", conditions.thermal_state.as_ref().map(ToString::to_string)),
        ("clock", conditions.cpu_mhz.map(|mhz| format!("{mhz:.0} MHz"))),
        ("other load", conditions.other_load.map(|cores| format!("{cores:.1} cores"))),
    ] {
        facts.row([name.to_owned(), value.unwrap_or("not given by the system".to_owned())]);
    }
    let mut table = Table::new([Column::text("backend"), Column::text("ready"), Column::text("")]);
    for engine in engines {
        table.row([
            engine.backend,
            if engine.ready { "yes" } else { "no" }.to_owned(),
            engine.detail,
        ]);
    }
    let parts = [Some(facts.text()), Some(table.text()), self_test.as_ref().map(SelfTest::text)];
    terminal::print(parts.into_iter().flatten().collect::<Vec<_>>().join("\n"))?;
    warnings.iter().for_each(terminal::warn);
    Ok(exit)
}

fn engines() -> Vec<Readiness> {
    let readiness = |backend: &str, outcome: Result<String>| Readiness {
        backend: backend.to_owned(),
        ready: outcome.is_ok(),
        detail: results::without_paths(&outcome.unwrap_or_else(|error| error.to_string())),
    };
    let built_in = EngineKind::BuiltIn.devices().iter().map(|device| {
        let detail = BackendName::parse(device).and_then(|backend| {
            backend.check()?;
            let mark = if backend.is_emulated() { "emulated; " } else { "" };
            Ok(format!("{mark}kernels: {}", kernel_names(device).join(", ")))
        });
        readiness(device, detail)
    });
    let stock = BackendName::parse("candle-transformers").and_then(|backend| backend.check());
    let others = [
        readiness("candle-transformers", stock.map(|()| String::new())),
        readiness(
            "llama.cpp",
            backend::find_llama_server(None).map(|_| "llama-server is on PATH".to_owned()),
        ),
    ];
    let python = PythonRuntime::ALL.map(|format| {
        let environment = Environment::runtime(format);
        readiness(format.name(), environment.python().map(|_| environment.packages()))
    });
    built_in
        .chain(others)
        .chain(python)
        .chain([readiness("server", Ok("needs only --url".to_owned()))])
        .collect()
}
