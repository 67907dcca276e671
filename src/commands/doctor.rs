//! Describes this machine, and finds which engines are ready on it.

use super::self_test::SelfTest;
use crate::backend::BackendName;
use crate::backend::llama_cpp::HOW_TO_INSTALL;
use crate::backend::python::Environment;
use crate::catalog::PythonRuntime;
use crate::device::{memory_limit_gbps, usable_cores, why_no_energy};
use crate::measure::warnings;
use crate::protocol::{
    Device, DeviceName, EnergyScope, EngineKind, SensorRequest, SensorSnapshot, Tool,
};
use crate::study::Programs;
use crate::support::monitor::Monitor;
use crate::worker::Host;
use crate::{backend, results, worker};
use anyhow::Result;
use serde::Serialize;

pub struct Diagnosis {
    pub tool: Tool,
    pub device: Device,
    pub snapshot: SensorSnapshot,
    /// How fast the default threads read memory. `None` if too little of it is free to tell.
    pub memory_gbps: Option<f64>,
    pub cpu_energy: EnergyCounter,
    pub gpu_energy: EnergyCounter,
    pub engines: Vec<Readiness>,
    pub warnings: Vec<String>,
    pub self_test: Option<SelfTest>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EnergyCounter {
    Scope(EnergyScope),
    MissingBecause(&'static str),
}

impl EnergyCounter {
    fn of(reading: Option<(f64, EnergyScope)>, why_missing: &'static str) -> Self {
        reading.map_or(Self::MissingBecause(why_missing), |(_, scope)| Self::Scope(scope))
    }
}

#[derive(Serialize)]
pub struct Readiness {
    pub backend: String,
    pub ready: bool,
    /// What the engine offers if it is ready, or else how to make it ready.
    pub detail: String,
}

/// Examines this machine. It also runs the self-test if `self_test` gives the programs for that.
pub fn doctor(self_test: Option<&Programs>, monitor: &Monitor) -> Result<Diagnosis> {
    let mut host = Host::local();
    let snapshot = host.read_sensors(SensorRequest {
        is_first_reading: true,
        gpu: true,
        battery: true,
        screen: true,
        engine_pid: Some(std::process::id()),
        ..SensorRequest::default()
    })?;
    let [why_no_cpu, why_no_gpu] = why_no_energy();
    let mut warnings = warnings::at_launch(&snapshot);
    warnings.extend(warnings::of_device(&host.device));
    Ok(Diagnosis {
        tool: worker::this_tool(),
        device: host.device,
        memory_gbps: memory_limit_gbps(usable_cores(), None),
        cpu_energy: EnergyCounter::of(snapshot.conditions.cpu_energy(), why_no_cpu),
        gpu_energy: EnergyCounter::of(snapshot.conditions.gpu_energy(), why_no_gpu),
        engines: engines(),
        warnings,
        snapshot,
        self_test: self_test.map(|programs| SelfTest::run(programs, monitor)).transpose()?,
    })
}

/// Keeps the advice on installing llama.cpp whole, since its address is public.
fn redacted(detail: &str) -> String {
    detail.split(HOW_TO_INSTALL).map(results::redact).collect::<Vec<_>>().join(HOW_TO_INSTALL)
}

fn engines() -> Vec<Readiness> {
    let readiness = |backend: &str, outcome: Result<String>| Readiness {
        backend: backend.to_owned(),
        ready: outcome.is_ok(),
        detail: redacted(&outcome.unwrap_or_else(|error| error.to_string())),
    };
    let built_in = EngineKind::BuiltIn.devices().iter().map(|device| {
        let backend = BackendName::built_in(device.clone());
        let mark = if backend.is_emulated() { "emulated; " } else { "" };
        let paths: Vec<_> = backend.code_paths().into_iter().map(String::from).collect();
        readiness(
            device.name(),
            backend.check().map(|()| format!("{mark}kernels: {}", paths.join(", "))),
        )
    });
    let transformers =
        BackendName { engine: EngineKind::CandleTransformers, device: DeviceName::Cpu };
    let mut others =
        vec![readiness("candle-transformers", transformers.check().map(|()| String::new()))];
    match backend::llama_cpp_devices() {
        Ok(gpus) => {
            let more = if gpus.is_empty() { "; this build lists no GPU" } else { "" };
            let route = match backend::llama_cpp::Install::find(None) {
                Ok(_) => "its library".to_owned(),
                Err(cause) => format!("its server ({cause})"),
            };
            others.push(readiness(
                "llama.cpp",
                Ok(format!("is on PATH, and reached through {route}{more}")),
            ));
            others.extend(
                gpus.into_iter().map(|gpu| {
                    readiness(&format!("llama.cpp:{}", gpu.short_name()), Ok(gpu.title))
                }),
            );
        }
        Err(error) => others.push(readiness("llama.cpp", Err(error))),
    }
    let python = PythonRuntime::ALL.map(|runtime| {
        let environment = Environment::runtime(runtime);
        readiness(runtime.name(), environment.python().map(|_| environment.packages()))
    });
    built_in
        .chain(others)
        .chain(python)
        .chain([readiness("server", Ok("needs only --url".to_owned()))])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_address_of_llama_cpp_survives_redaction() {
        let detail = |address| format!("{address} is down; {HOW_TO_INSTALL}, or wait");
        assert_eq!(redacted(&detail("http://mine.example.com")), detail("URL"));
    }
}
