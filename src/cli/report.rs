//! `bench report`

use super::verdict_flags::LimitFlags;
use super::{Exit, terminal, view};
use anyhow::{Context, Result, bail, ensure};
use ondevice_bench::judge::recommendation;
use ondevice_bench::judge::result_set::ResultSet;
use ondevice_bench::report;
use ondevice_bench::report::document::Document;
use ondevice_bench::report::terminal::history as history_text;
use ondevice_bench::report::{advice, export, history, html, markdown, renaming};
use ondevice_bench::results;
use ondevice_bench::results::{Limits, ResultFile};
use ondevice_bench::support::files;
use ondevice_bench::support::lists::unique;
use ondevice_bench::support::output_kind::OutputKind;
use ondevice_bench::support::text::excerpt;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "\
Examples:
  bench report laptop.json phone.json --out report.html
  bench report r.json --max-memory 1GB --min-tps 20
  bench report r.json --max-memory 1GB --backend llama.cpp
  bench report r.json --title \"Our app\" --name my.gguf=Tuned --out page.html
  bench report r.json --format csv --charts charts
  bench report results/ --history --out history.html";

/// Turn result files into a recommendation, with charts and every figure
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Result files from any devices, or folders of them
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// What to write [default: by the ending of --out; else text in a terminal, and markdown in a pipe]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,

    /// As text, print every figure, and the findings for each prompt
    #[arg(long)]
    wide: bool,

    /// Write here, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    /// The report's heading [default: its models and devices]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,

    /// Show a model or a device under another name; repeat it for several
    #[arg(long, value_name = "OLD=NEW")]
    name: Vec<String>,

    /// Also write each chart as a PNG and an SVG file in this folder
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,

    /// Base the recommendation on this prompt [default: the one that most cases have]
    #[arg(long, short, value_name = "NAME")]
    prompt: Option<String>,

    /// Show only these engines or backends, such as llama.cpp, builtin or llama.cpp:metal
    #[arg(long, short, value_name = "LIST", value_delimiter = ',')]
    backend: Vec<String>,

    /// Show each case over time: its steps, its total drift, and where its setup changed
    #[arg(long, conflicts_with_all = ["prompt", "min_tps", "max_ttft", "max_memory"])]
    history: bool,

    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "md")]
    Markdown,
    /// One page that needs no network
    Html,
    /// A row for each case
    Csv,
    /// JSON for that action's customSmallerIsBetter
    GithubActionBenchmark,
    /// What `bench run` prints, with the recommendation if there are limits
    Text,
    /// The recommendation, for scripts
    Json,
}

impl Format {
    /// The format of the file that `flag` names: the one that was `asked` for, if the name suits it.
    fn of_file(path: &Path, flag: &str, asked: Option<Self>) -> Result<Self> {
        let is_text = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("txt"));
        let by_name = match OutputKind::of_name(path) {
            Some(OutputKind::Markdown) => Self::Markdown,
            Some(OutputKind::Csv) => Self::Csv,
            Some(OutputKind::Json) => Self::Json,
            None if is_text => Self::Markdown,
            Some(OutputKind::Html) | None => Self::Html,
            Some(OutputKind::Other) => bail!(
                "cannot write a report as {}; give {flag} a name that ends in .html, .md, .csv or .json. For pictures, `bench report --charts DIR` writes each chart as PNG and SVG",
                path.display()
            ),
        };
        let format = asked.unwrap_or(by_name);
        ensure!(
            format.output_kind().is_none_or(|kind| kind.suits(path)),
            "{} is the name of another kind of file than --format writes; change its ending, or leave out --format",
            path.display()
        );
        Ok(format)
    }

    fn output_kind(self) -> Option<OutputKind> {
        match self {
            Self::Markdown => Some(OutputKind::Markdown),
            Self::Html => Some(OutputKind::Html),
            Self::Csv => Some(OutputKind::Csv),
            Self::GithubActionBenchmark | Self::Json => Some(OutputKind::Json),
            Self::Text => None,
        }
    }

    /// `charts` is the path from the report to the folder of its charts.
    fn render(self, content: &Content, charts: Option<&str>) -> Result<String> {
        let Content { results, document, limits, prompt } = content;
        match self {
            Self::Markdown => Ok(markdown::page(document, charts)),
            Self::Html => Ok(html::page(document)),
            Self::Csv => export::csv(results),
            Self::GithubActionBenchmark => export::github_action_benchmark(results),
            Self::Json => advice::json(results, limits, *prompt),
            Self::Text => {
                bail!("--format text is for the terminal; leave out --out, and redirect it with >")
            }
        }
    }
}

/// All that a format may draw on.
struct Content<'a> {
    results: &'a [ResultFile],
    document: Document,
    limits: Limits,
    prompt: Option<&'a str>,
}

fn show_as_text(Content { results, limits, prompt, .. }: &Content, is_wide: bool) -> Result<()> {
    for (number, file) in results.iter().enumerate() {
        if number > 0 {
            terminal::print("")?;
        }
        view::show(file, is_wide, *prompt, |warning| terminal::warn(warning))?;
    }
    let notices = report::terminal::results::between_files(results, terminal::screen());
    if results.len() > 1 && !notices.is_empty() {
        terminal::print(format!("\n{notices}"))?;
    }
    if advice::can_choose(results, limits, *prompt) {
        terminal::print(format!(
            "\n{}",
            advice::text(results, limits, *prompt, terminal::screen())
        ))?;
    }
    Ok(())
}

/// Fails if the report would ignore a limit or `--prompt`.
fn check_choice(
    results: &[ResultFile],
    limits: &Limits,
    prompt: Option<&str>,
    format: Format,
) -> Result<()> {
    ensure!(
        !limits.are_set() || !matches!(format, Format::Csv | Format::GithubActionBenchmark),
        "this format has no recommendation, so it would ignore the limits; leave them out, or use --format json"
    );
    let set = ResultSet::of(results);
    if let Some(name) = prompt {
        ensure!(
            set.entries.iter().any(|entry| entry.has_prompt(name)),
            "no case has the prompt {name}; leave out --prompt, and the report lists them"
        );
    }
    recommendation::check_limits(&set, limits, prompt)
}

pub fn execute(options: &Options) -> Result<Exit> {
    let mut found = Vec::new();
    for path in &options.files {
        found.extend(results::read_file_or_folder(path, terminal::warn)?);
    }
    let (paths, mut results): (Vec<PathBuf>, Vec<ResultFile>) = found.into_iter().unzip();
    let inputs: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
    let out =
        options.out.as_ref().map(|out| files::check_output(out, "--out", &inputs)).transpose()?;
    let is_for_a_person =
        options.wide || (std::io::stdout().is_terminal() && options.charts.is_none());
    let by_destination = if is_for_a_person { Format::Text } else { Format::Markdown };
    let format = match &options.out {
        Some(path) => Format::of_file(path, "--out", options.format)?,
        None => options.format.unwrap_or(by_destination),
    };
    ensure!(
        !options.history || matches!(format, Format::Text | Format::Markdown | Format::Html),
        "--history is written as text, Markdown or HTML; choose one of those, or leave it out"
    );
    if let Some(title) = &options.title {
        ensure!(
            matches!(format, Format::Markdown | Format::Html),
            "only HTML and Markdown have a title; add --out report.html, or leave out --title"
        );
        ensure!(!title.trim().is_empty(), "--title is empty; give some text, or leave it out");
    }
    ensure!(
        results.iter().any(|file| !(file.results.is_empty() && file.quality.is_empty())),
        "these files hold no case; give one that `bench run` wrote"
    );
    results::keep_backends(&mut results, &options.backend)?;
    renaming::rename(&mut results, &options.name)?;
    let limits = options.limits.limits();
    let prompt = options.prompt.as_deref();
    check_choice(&results, &limits, prompt, format)?;
    let mut document = match options.history {
        true => history::document(&results)?,
        false => Document::of(&results, &limits, prompt),
    };
    document.title = options.title.clone().unwrap_or(document.title);
    if let Some(folder) = &options.charts {
        write_charts(&document, folder, out.as_deref(), &inputs)?;
    }
    let from_report = |folder: &PathBuf| {
        let beside = options.out.as_ref().and_then(|out| folder.strip_prefix(out.parent()?).ok());
        Path::new(".").join(beside.unwrap_or(folder)).components().as_path().display().to_string()
    };
    let content = Content { results: &results, document, limits, prompt };
    let charts = options.charts.as_ref().map(from_report);
    match (out, format) {
        (None, Format::Text) if options.history => {
            terminal::print(history_text::text(&results, terminal::screen())?)?
        }
        (None, Format::Text) => show_as_text(&content, options.wide)?,
        (None, _) => terminal::print(format.render(&content, charts.as_deref())?)?,
        (Some(path), _) => {
            write(&path, &format.render(&content, charts.as_deref())?)?;
            terminal::note_saved(&path);
        }
    }
    Ok(Exit::Success)
}

/// Writes nothing if a chart would replace `out` or one of `inputs`.
fn write_charts(
    document: &Document,
    folder: &Path,
    out: Option<&Path>,
    inputs: &[&Path],
) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| {
        format!("cannot make the folder {}; give --charts another", folder.display())
    })?;
    let mut pictures = Vec::new();
    let mut missing_characters = String::new();
    for chart in document.charts() {
        let stem = chart.file_stem();
        let path = |ending: &str| folder.join(format!("{stem}.{ending}"));
        pictures.push((path("svg"), chart.standalone_svg().into_bytes()));
        let png = chart.png().transpose();
        let png = png.with_context(|| format!("cannot draw the chart {stem} as PNG"))?;
        if let Some(png) = png {
            missing_characters += &png.missing_characters;
            pictures.push((path("png"), png.file));
        }
    }
    for (path, _) in &pictures {
        ensure!(
            !out.is_some_and(|out| files::is_same_file(out, path)),
            "--out names one of the charts' files; give it another name"
        );
        files::check_output(path, "--charts", inputs)?;
    }
    pictures.iter().try_for_each(|(path, picture)| write(path, picture))?;
    if pictures.is_empty() {
        terminal::warn("these results have nothing to chart, so --charts wrote no file");
    } else if !cfg!(feature = "png-charts") {
        terminal::warn(
            "this build of bench cannot draw PNG, so the charts are SVG only; build it with --features png-charts",
        );
    } else if !missing_characters.is_empty() {
        let characters = excerpt(&String::from_iter(unique(missing_characters.chars())));
        terminal::warn(format!(
            "the PNG charts show boxes in place of \"{characters}\", which no font on this machine has; install a font that has them (such as Noto), use the SVG charts, or give other names with --name"
        ));
    }
    Ok(())
}

/// The file that `run --report` names.
pub struct RunReport<'a> {
    path: &'a Path,
    format: Format,
}

impl<'a> RunReport<'a> {
    /// Fails if the name is of no report, so it is called before the long work.
    pub fn named(path: &'a Path) -> Result<Self> {
        Ok(Self { path, format: Format::of_file(path, "--report", None)? })
    }

    pub fn write(&self, results: &ResultFile, limits: &Limits) -> Result<()> {
        let results = std::slice::from_ref(results);
        let document = Document::of(results, limits, None);
        let content = Content { results, document, limits: limits.clone(), prompt: None };
        let path = files::check_output(self.path, "--report", &[])?;
        write(&path, &self.format.render(&content, None)?)?;
        terminal::note_saved(&path);
        Ok(())
    }
}

fn write(path: &Path, contents: &impl AsRef<[u8]>) -> Result<()> {
    files::write_atomically(path, |out| Ok(out.write_all(contents.as_ref())?))
        .with_context(|| format!("cannot save {}", path.display()))
}
