//! `[engine:]device`, and whether it can work here.

use super::candle_device;
use crate::support::text;
use anyhow::{Context, Result, bail, ensure};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineKind {
    BuiltIn,
    CandleTransformers,
}

impl EngineKind {
    pub const ALL: [Self; 2] = [Self::BuiltIn, Self::CandleTransformers];

    pub fn name(self) -> &'static str {
        match self {
            Self::BuiltIn => "builtin",
            Self::CandleTransformers => "candle-transformers",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let names = Self::ALL.map(Self::name);
        Self::ALL.into_iter().find(|kind| kind.name() == name).with_context(|| {
            let hint = text::nearest(name, candle_device::KINDS.into_iter().chain(names)).map_or(String::new(), |near| format!(" did you mean {near}?"));
            format!("unknown backend \"{}\";{hint} --backend takes [engine:]device, and these work here: {}", text::excerpt(name), working_backends())
        })
    }

    fn devices(self) -> &'static [&'static str] {
        &candle_device::KINDS
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct BackendName {
    pub engine: EngineKind,
    pub device: String,
}

impl BackendName {
    /// The built-in engine, on Metal where there is one.
    pub fn default_here() -> Self {
        let device = if candle_device::check("metal").is_ok() { "metal" } else { "cpu" };
        Self { engine: EngineKind::BuiltIn, device: device.to_owned() }
    }

    pub fn parse(typed: &str) -> Result<Self> {
        let typed = typed.trim().to_lowercase();
        let (engine, device) = match typed.split_once(':') {
            Some((engine, device)) => (EngineKind::named(engine)?, device),
            None if candle_device::KINDS.contains(&typed.as_str()) => {
                (EngineKind::BuiltIn, typed.as_str())
            }
            None => EngineKind::named(&typed).map(|engine| (engine, engine.devices()[0]))?,
        };
        ensure!(
            engine.devices().contains(&device),
            "{} has no device \"{device}\"; use one of {}",
            engine.name(),
            engine.devices().join(", ")
        );
        Ok(Self { engine, device: device.to_owned() })
    }

    /// Fails at once where the backend is missing, so that nothing is downloaded for it.
    pub fn check_available(&self) -> Result<()> {
        if let Err(cause) = self.check() {
            bail!(
                "the backend {self} is not available: {cause}. These work here: {}",
                working_backends()
            );
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let is_stock_on_cpu = self.engine == EngineKind::CandleTransformers && self.device == "cpu";
        ensure!(
            !is_stock_on_cpu || crate::engine::candle_runs_here(),
            "candle's own products need a CPU with dotprod"
        );
        candle_device::check(&self.device)
    }

    pub fn uses_threads(&self) -> bool {
        self.device == "cpu"
    }
}

fn working_backends() -> String {
    let all = EngineKind::ALL.into_iter().flat_map(|engine| {
        engine
            .devices()
            .iter()
            .map(move |device| BackendName { engine, device: (*device).to_owned() })
    });
    all.filter(|backend| backend.check().is_ok())
        .map(|backend| backend.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

impl fmt::Display for BackendName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.engine {
            EngineKind::BuiltIn => formatter.write_str(&self.device),
            engine => write!(formatter, "{}:{}", engine.name(), self.device),
        }
    }
}
