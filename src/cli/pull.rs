//! `bench pull`

use super::study_flags::{ForPull, StudyFlags};
use super::{Exit, terminal};
use anyhow::{Result, ensure};
use ondevice_bench::backend::BackendName;
use ondevice_bench::backend::python::PythonConverter;
use ondevice_bench::catalog::{Catalog, DEFAULT_MODEL};
use ondevice_bench::study::lists;
use ondevice_bench::support::monitor::Monitor;
use ondevice_bench::support::text;

const EXAMPLES: &str = "\
Examples:
  bench pull lfm2.5-4bit qwen3-0.6b-8bit
  bench pull lfm2.5-4bit --synthetic
  bench pull ./tuned --quant 4bit,8bit
  llama-bench -m \"$(bench pull smollm2-135m-4bit)\"";

/// Fetch models ahead of time, and print the path of each
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Names from `bench models`, checkpoints' folders, or hf:owner/repo[/file.gguf] [default: smollm2-135m-4bit]
    #[arg(value_name = "MODEL")]
    names: Vec<String>,

    /// The same, as `bench run` takes them
    #[arg(long, short)]
    model: Vec<String>,

    /// Fetch the form that this backend runs [default: GGUF]
    #[arg(long, short, default_value = "cpu", hide_default_value = true)]
    backend: String,

    /// Fetch each model's projector too, which --image needs
    #[arg(long)]
    with_projector: bool,

    #[command(flatten)]
    study: StudyFlags<ForPull>,
}

pub fn execute(options: &Options, monitor: &Monitor) -> Result<Exit> {
    let study = options.study.study()?;
    let catalog = Catalog::load(&study.catalogs)?;
    let names =
        lists::split("--model", &[&options.names[..], &options.model].concat(), DEFAULT_MODEL)?;
    let backend = BackendName::parse(&options.backend)?;
    if let Some(runtime) = backend.engine.python_runtime() {
        let device = backend.device.name();
        ensure!(
            study.quants.is_empty(),
            "{} takes a checkpoint as it is, and not converted to GGUF; leave out --quant",
            runtime.name()
        );
        ensure!(!options.with_projector, "only llama.cpp takes a projector; leave out --backend");
        for name in names {
            let model =
                catalog.resolve_non_gguf(&name, study.synthetic, runtime)?.on_device(device);
            let converter = PythonConverter { runtime, own_python: None };
            converter.check_tools(&model)?;
            terminal::print(text::one_line(
                &model.fetch(&converter, monitor)?.path.to_string_lossy(),
            ))?;
        }
        return Ok(Exit::Success);
    }
    let models = lists::with_quants(names, &study.quants, &catalog)?
        .iter()
        .map(|(name, quant)| Ok(catalog.resolve(name, study.synthetic)?.quantized(*quant)))
        .collect::<Result<Vec<_>>>()?;
    let wanting = models.iter().filter(|_| options.with_projector);
    let projectors = wanting.map(|model| model.projector()).collect::<Result<Vec<_>>>()?;
    for model in models.iter().chain(&projectors) {
        terminal::print(text::one_line(&model.fetch(monitor)?.path.to_string_lossy()))?;
    }
    Ok(Exit::Success)
}
