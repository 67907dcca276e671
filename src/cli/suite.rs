//! `--suite`: a file of `run`'s options. Those on the command line win.

use crate::support::{files, text};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use std::ffi::OsString;
use std::path::Path;
use toml::Value;

const NAMED: [(&str, &str); 4] = [
    ("phone-models", include_str!("../../suites/phone-models.toml")),
    ("cpu-vs-gpu", include_str!("../../suites/cpu-vs-gpu.toml")),
    ("threads", include_str!("../../suites/threads.toml")),
    ("replies", include_str!("../../suites/replies.toml")),
];
const FORMAT: i64 = 1;
const MAX_FILE_BYTES: u64 = 1_000_000;
/// Suites are passed around, so none may start a program, reach a server or write a file.
const ONLY_TYPED: [&str; 12] = [
    "worker",
    "via",
    "via-program",
    "python",
    "llama-server",
    "url",
    "out",
    "report",
    "suite",
    "resume",
    "json",
    "dry-run",
];
/// These may name a file, which is looked for beside the suite.
const PATHS: [&str; 3] = ["model", "prompt", "catalog"];

/// What `run` and `gate` offer for a whole study.
#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// A TOML file of `run`'s options, or phone-models, cpu-vs-gpu, threads or replies
    #[arg(long, value_name = "NAME|FILE")]
    suite: Option<String>,

    /// List the cases with their downloads and expected memory, and measure nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Options {
    /// It may be no file, but a suite's name.
    pub fn path(&self) -> Option<&Path> {
        self.suite.as_ref().map(Path::new)
    }
}

/// The arguments that the suite adds to those `given` to the command.
pub fn arguments(suite: &str, command: &str, given: &ArgMatches) -> Result<Vec<OsString>> {
    let named = NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(suite));
    ensure!(
        named.is_some() || Path::new(suite).exists(),
        "the suite \"{}\" is no known name, and no such file exists; give {} or a TOML file's path",
        text::excerpt(suite),
        NAMED.map(|(name, _)| name).join(", ")
    );
    let source = named.map_or_else(
        || text::read(Path::new(suite), MAX_FILE_BYTES),
        |(_, source)| Ok((*source).to_owned()),
    )?;
    let folder = named.is_none().then(|| files::folder_of(Path::new(suite)));
    let mut arguments = translate(&source, folder, given)
        .with_context(|| format!("cannot use the suite {suite}"))?;
    // A gate takes one case after another anyway.
    arguments.retain(|argument| {
        command != "gate" || !argument.as_encoded_bytes().starts_with(b"--order=")
    });
    Ok(arguments)
}

pub fn refusal(suite: &str, error: &clap::Error) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    anyhow!("cannot use the suite {suite}: {cause}")
}

fn translate(source: &str, folder: Option<&Path>, given: &ArgMatches) -> Result<Vec<OsString>> {
    let command = super::run::Options::augment_args(clap::Command::new("run"));
    let is_typed = |id: &str| {
        given.try_contains_id(id).is_ok()
            && given.value_source(id) == Some(ValueSource::CommandLine)
    };
    let mut arguments = Vec::new();
    let options: toml::Table = text::parse_toml(source)?;
    ensure!(!options.is_empty(), "it is empty; write `run`'s options in it, such as runs = 5");
    for (key, value) in options {
        let key = key.to_lowercase().replace('_', "-");
        if key == "format" {
            let format = value.as_integer().context("its format is no number; write format = 1")?;
            ensure!(format <= FORMAT, "it has format {format}, which needs a newer bench");
            continue;
        }
        ensure!(
            !ONLY_TYPED.contains(&key.as_str()),
            "a suite may not set {key}; give --{key} on the command line"
        );
        let option = command
            .get_arguments()
            .find(|option| option.get_long() == Some(&key))
            .with_context(|| {
                let hint =
                    text::nearest(&key, command.get_arguments().filter_map(clap::Arg::get_long))
                        .map_or(String::new(), |near| format!(" did you mean {near}?"));
                format!(
                    "\"{}\" is no option;{hint} `bench run --help` lists them",
                    text::excerpt(&key)
                )
            })?;
        if is_typed(option.get_id().as_str())
            || (is_typed("quick") && ["runs", "warmup"].contains(&key.as_str()))
        {
            continue;
        }
        for item in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            let mut argument = OsString::from(format!("--{key}="));
            match item {
                Value::Boolean(false) => continue,
                Value::Boolean(true) => argument = format!("--{key}").into(),
                Value::Integer(_) | Value::Float(_) => argument.push(item.to_string()),
                Value::String(text) => {
                    let beside = folder.map(|folder| folder.join(text)).filter(|path| {
                        PATHS.contains(&key.as_str()) && !text.is_empty() && path.exists()
                    });
                    argument.push(beside.unwrap_or(text.into()));
                }
                _ => bail!("{key} must be text, a number, true or a list of them"),
            }
            arguments.push(argument);
        }
    }
    Ok(arguments)
}
