//! `bench import`

use super::{Exit, terminal, view};
use anyhow::{Context, Result};
use ondevice_bench::import::llama_bench;
use ondevice_bench::report::circumstances;
use ondevice_bench::results::Destination;
use ondevice_bench::support::text;
use ondevice_bench::{commands, results};
use std::path::{Path, PathBuf};

/// Room for over 10,000 of llama-bench's cases.
const MAX_FILE_BYTES: u64 = 20_000_000;

const EXAMPLES: &str = "\
Examples:
  llama-bench -m my.gguf -o json > llama.json
  bench import llama.json --out imported.json";

/// Turn llama-bench's JSON, CSV or Markdown into a result file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// llama-bench's output, or - for standard input
    file: PathBuf,

    /// Save the results here [default: a new file in results/]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Print the results as JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let is_piped = options.file == Path::new("-");
    let path = if is_piped { Path::new("/dev/stdin") } else { &options.file };
    let mut destination = Destination::check(options.out.as_deref(), &[path])?;
    let source = match is_piped {
        true => text::read_stream(std::io::stdin(), &"standard input", MAX_FILE_BYTES)?,
        false => text::read(path, MAX_FILE_BYTES)?,
    };
    let results = llama_bench::read(&source, commands::this_tool())
        .with_context(|| format!("cannot import {}", options.file.display()))?;
    destination.save(&results)?;
    if options.json {
        terminal::print(results::to_json(&results)?)?;
        circumstances::warnings(&results).iter().for_each(terminal::warn);
    } else {
        view::show(&results, false, None, |warning| terminal::warn(warning))?;
    }
    destination.path().inspect(|path| terminal::note_saved(path));
    Ok(Exit::Success)
}
