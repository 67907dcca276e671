//! `bench pull`

use super::Exit;
use crate::backend::python::PythonConverter;
use crate::backend::{BackendName, EngineKind};
use crate::catalog::{Catalog, DEFAULT_MODEL};
use crate::study::{CatalogOptions, lists};
use crate::support::{terminal, text};
use anyhow::Result;

const EXAMPLES: &str = "\
Examples:
  bench pull lfm2.5-4bit qwen3-0.6b-8bit
  bench pull lfm2.5-4bit --synthetic
  llama-bench -m \"$(bench pull smollm2-135m-4bit)\"";

/// Fetch models ahead of time, and print the path of each
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Names from `bench models`, or hf:owner/repo/file.gguf [default: smollm2-135m-4bit]
    #[arg(value_name = "MODEL")]
    names: Vec<String>,

    /// The same, as `bench run` takes them
    #[arg(long, short)]
    model: Vec<String>,

    /// Fetch the form that this backend runs [default: GGUF]
    #[arg(long, short, default_value = "cpu", hide_default_value = true)]
    backend: String,

    #[command(flatten)]
    catalog: CatalogOptions,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let catalog = Catalog::load(&options.catalog.catalog)?;
    let names =
        lists::split("--model", &[&options.names[..], &options.model].concat(), DEFAULT_MODEL)?;
    if let EngineKind::Python(format) = BackendName::parse(&options.backend)?.engine {
        for name in names {
            let (model, converter) = (
                catalog.resolve_non_gguf(&name, options.catalog.synthetic, format)?,
                PythonConverter { runtime: format, own_python: None },
            );
            converter.check_tools(&model)?;
            terminal::print(text::one_line(&model.fetch(&converter)?.path.to_string_lossy()))?;
        }
        return Ok(Exit::Fine);
    }
    let models = names
        .iter()
        .map(|name| catalog.resolve(name, options.catalog.synthetic))
        .collect::<Result<Vec<_>>>()?;
    for model in models {
        terminal::print(text::one_line(&model.fetch()?.path.to_string_lossy()))?;
    }
    Ok(Exit::Fine)
}
