//! `bench quality`

use super::study_flags::{ForCases, StudyFlags};
use super::{Exit, terminal};
use anyhow::Result;
use ondevice_bench::commands::quality::QualityOptions;
use ondevice_bench::report;
use ondevice_bench::study::Group;
use ondevice_bench::support::monitor::Monitor;
use ondevice_bench::{commands, results};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  bench quality --model smollm2-135m-4bit,smollm2-135m-8bit --reference smollm2-135m-f16
  bench quality --model ./tuned --quant 4bit,8bit --reference ./tuned
  bench quality --model ./my.gguf --text wiki.txt --chunks 20 --out quality.json

--context is the length of a chunk (default 512), of which the second half is scored.";

/// Measure perplexity, and the distance from a reference model
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = hide_unused)]
pub struct Options {
    /// The model to measure KL and top-1 agreement against, usually the same one at 16 bits. A checkpoint is converted to f16
    #[arg(long, value_name = "MODEL")]
    reference: Option<String>,

    /// The text to predict [default: a bundled essay]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,

    /// Stop after this many chunks
    #[arg(long, value_name = "N")]
    chunks: Option<std::num::NonZeroUsize>,

    /// Also save a result file, for `bench report`
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    study: StudyFlags<ForCases>,
}

/// The options for prompts are accepted as in other commands, but a text is scored without one.
fn hide_unused(flag: clap::Arg) -> clap::Arg {
    let is_unused = ondevice_bench::study::all_options()
        .any(|option| option.group == Group::Prompts && flag.get_id() == option.name);
    flag.hide(is_unused)
}

pub fn execute(options: &Options, monitor: &Monitor) -> Result<Exit> {
    let quality = QualityOptions {
        reference: options.reference.clone(),
        text: options.text.clone(),
        most_chunks: options.chunks.map(usize::from),
        out: options.out.clone(),
    };
    let (results, saved) = commands::quality::quality(&options.study.study()?, &quality, monitor)?;
    terminal::print(if options.json {
        results::to_json(&results)?
    } else {
        report::terminal::results::quality(&results, terminal::screen())
    })?;
    saved.map(|()| Exit::Success)
}
