//! `bench report`

use super::verdict_flags::LimitFlags;
use super::{Exit, terminal};
use anyhow::{Context, Result, ensure};
use ondevice_bench::compare::Limits;
use ondevice_bench::report::document::Document;
use ondevice_bench::report::{export, history, html, markdown};
use ondevice_bench::results;
use ondevice_bench::results::ResultFile;
use ondevice_bench::support::files;
use std::io::Write;
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "\
Examples:
  bench report laptop.json phone.json --out report.html
  bench report r.json --max-memory 1GB --min-tps 20
  bench report r.json --format csv --charts charts
  bench report results/ --history --out history.html";

/// Turn result files into a recommendation, with charts and every figure
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Result files from any devices, or folders of them
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// What to write [default: by the ending of --out, else markdown]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// Write here, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Also write each chart as an SVG file in this folder
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,

    /// Base the recommendation on this prompt [default: the one that most cases have]
    #[arg(long, short, value_name = "NAME")]
    prompt: Option<String>,

    /// Chart each case over time, with its steps and its total drift
    #[arg(long, conflicts_with_all = ["prompt", "min_tps", "max_ttft", "max_memory"])]
    history: bool,

    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "md")]
    Markdown,
    /// One page that needs no network
    Html,
    /// A row for each case
    Csv,
    /// JSON for that action's customSmallerIsBetter
    GithubActionBenchmark,
}

impl Format {
    fn of_file(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("md" | "markdown" | "txt") => Self::Markdown,
            Some("csv") => Self::Csv,
            _ => Self::Html,
        }
    }

    fn render(
        self,
        results: &[ResultFile],
        document: &Document,
        charts: Option<&str>,
    ) -> Result<String> {
        match self {
            Self::Markdown => Ok(markdown::page(document, charts)),
            Self::Html => Ok(html::page(document)),
            Self::Csv => export::csv(results),
            Self::GithubActionBenchmark => export::github_action_benchmark(results),
        }
    }
}

pub fn execute(options: &Options) -> Result<Exit> {
    let mut found = Vec::new();
    for path in &options.files {
        found.extend(results::read_file_or_folder(path, terminal::warn)?);
    }
    let (paths, results): (Vec<PathBuf>, Vec<ResultFile>) = found.into_iter().unzip();
    let inputs: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
    let out =
        options.out.as_ref().map(|out| files::check_output(out, "--out", &inputs)).transpose()?;
    let format = options.format.or(out.as_deref().map(Format::of_file)).unwrap_or(Format::Markdown);
    ensure!(
        !options.history || matches!(format, Format::Markdown | Format::Html),
        "--history is written as Markdown or HTML; choose one of those, or leave it out"
    );
    ensure!(
        results.iter().any(|file| !(file.results.is_empty() && file.quality.is_empty())),
        "these files hold no case; give one that `bench run` wrote"
    );
    if let Some(name) = &options.prompt {
        let is_known = results
            .iter()
            .flat_map(|file| &file.results)
            .any(|case| case.prompt.name.eq_ignore_ascii_case(name));
        ensure!(
            is_known,
            "no case has the prompt {name}; leave out --prompt, and the report lists them"
        );
    }
    let document = match options.history {
        true => history::document(&results)?,
        false => Document::of(&results, &options.limits.limits(), options.prompt.as_deref()),
    };
    if let Some(folder) = &options.charts {
        std::fs::create_dir_all(folder).with_context(|| {
            format!("cannot make the folder {}; give --charts another", folder.display())
        })?;
        let charts: Vec<_> =
            document.charts().map(|(name, svg)| (folder.join(name), svg)).collect();
        for (path, _) in &charts {
            ensure!(
                !out.iter().any(|out| files::is_same_file(out, path)),
                "--out names one of the charts' files; give it another name"
            );
            files::check_output(path, "--charts", &inputs)?;
        }
        charts.iter().try_for_each(|(path, svg)| write(path, svg))?;
    }
    let from_report = |folder: &PathBuf| {
        let beside = options.out.as_ref().and_then(|out| folder.strip_prefix(out.parent()?).ok());
        Path::new(".").join(beside.unwrap_or(folder)).components().as_path().display().to_string()
    };
    let text =
        format.render(&results, &document, options.charts.as_ref().map(from_report).as_deref())?;
    match out {
        Some(path) => {
            write(&path, &text).map(|()| terminal::note(format!("Saved {}", path.display())))?
        }
        None => terminal::print(text)?,
    }
    Ok(Exit::Success)
}

/// For `run --report`.
pub fn write_default(results: ResultFile, path: &Path) -> Result<()> {
    let results = [results];
    write(
        path,
        &Format::of_file(path).render(
            &results,
            &Document::of(&results, &Limits::default(), None),
            None,
        )?,
    )?;
    terminal::note(format!("Saved {}", path.display()));
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    files::write_atomically(path, |out| Ok(out.write_all(text.as_bytes())?))
        .with_context(|| format!("cannot save {}", path.display()))
}
