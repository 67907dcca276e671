//! `bench setup`

use super::Exit;
use crate::backend::EngineKind;
use crate::backend::python::{
    Environment, {self},
};
use crate::support::terminal;
use anyhow::{Context, Result, bail};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  bench setup mlx
  bench setup onnx litert --converter";

/// Install an engine in a private Python environment, with pinned versions
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// mlx, onnx or litert
    #[arg(value_name = "ENGINE", required = true, value_delimiter = ',')]
    engines: Vec<String>,

    /// Also the tools that convert a model with no published form (6 GB for onnx, 8 GB for litert)
    #[arg(long)]
    converter: bool,

    /// The interpreter to make the environment from
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    python: PathBuf,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let format = |typed: &String| match EngineKind::named(
        typed.to_lowercase().split(':').next().unwrap_or_default(),
    ) {
        Ok(EngineKind::Python(format)) => Ok(format),
        Ok(EngineKind::LlamaCpp) => bail!(
            "bench uses your own llama.cpp; install it, and put llama-server on PATH or give --llama-server"
        ),
        _ => bail!("there is nothing to set up for \"{typed}\"; give mlx, onnx or litert"),
    };
    let formats = options.engines.iter().map(format).collect::<Result<Vec<_>>>()?;
    let base =
        python::own_python(&options.python).context("these engines need Python 3.10 or later")?;
    for format in formats {
        Environment::runtime(format).install(&base)?;
        if options.converter {
            Environment::converter(format).install(&base)?;
        }
        terminal::print(format!(
            "{0} is ready; try `bench run --backend {0} --quick`",
            format.name()
        ))?;
    }
    Ok(Exit::Fine)
}
