//! Suites: a study's options in a TOML file.

use super::definition::Study;
use super::engine_options;
use super::option::{Given, InSuite, StudyOption};
use super::option_table::all_options;
use crate::support::{files, text};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use toml::Value;

const NAMED: [(&str, &str); 5] = [
    ("phone-models", include_str!("../../suites/phone-models.toml")),
    ("cpu-vs-gpu", include_str!("../../suites/cpu-vs-gpu.toml")),
    ("threads", include_str!("../../suites/threads.toml")),
    ("replies", include_str!("../../suites/replies.toml")),
    ("1024-256", include_str!("../../suites/1024-256.toml")),
];

const FORMAT: i64 = 1;
const MAX_FILE_BYTES: u64 = 1_000_000;

/// The options of a suite, each of which has been checked.
pub struct Suite {
    pub options: Vec<Given>,
    /// `None` unless it was read from a file.
    pub path: Option<PathBuf>,
}

impl Suite {
    /// Reads `--suite`: a built-in suite's name, or a file's path.
    pub fn open(name: &str) -> Result<Self> {
        let in_context = || format!("cannot use the suite {name}");
        if let Some((_, source)) = NAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        {
            return Self::parse(source, None).with_context(in_context);
        }
        let path = Path::new(name);
        ensure!(
            path.exists(),
            "the suite \"{}\" is not a known name, and no such file exists; give {} or a TOML file's path",
            text::excerpt(name),
            NAMED.map(|(name, _)| name).join(", ")
        );
        Self::parse(&text::read(path, MAX_FILE_BYTES)?, Some(path)).with_context(in_context)
    }

    pub fn parse(source: &str, path: Option<&Path>) -> Result<Self> {
        Self::of_table(text::parse_toml(source)?, path)
    }

    /// Reads the same keys from a JSON object, where `null` leaves an option out.
    pub fn parse_json(source: &str) -> Result<Self> {
        let mut object: serde_json::Map<_, _> = serde_json::from_str(source)
            .context("it is not a JSON object; write it as in {\"runs\": 5}")?;
        object.retain(|_, value| !value.is_null());
        Self::of_table(serde_json::from_value(object.into())?, None)
    }

    fn of_table(table: toml::Table, path: Option<&Path>) -> Result<Self> {
        ensure!(!table.is_empty(), "it is empty; write `run`'s options in it, such as runs = 5");
        let mut options = Vec::new();
        for (key, value) in table {
            let key = key.to_lowercase().replace('_', "-");
            if key == "format" {
                let format =
                    value.as_integer().context("its format is not a number; write format = 1")?;
                ensure!(format <= FORMAT, "it has format {format}, which needs a newer bench");
                continue;
            }
            let option = allowed_option(&key)?;
            let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            ensure!(
                option.may_repeat() || items.len() < 2,
                "--{key} takes one value, and not a list"
            );
            for item in items {
                let Some(value) = value_of(option, item, path.map(files::folder_of))? else {
                    continue;
                };
                let mut alone = Study::default();
                option.apply(&mut alone, &value).map_err(|remedy| {
                    anyhow!("--{key} {} is not valid; {remedy}", text::excerpt(&item.to_string()))
                })?;
                engine_options::check_safe_in_suite(&alone)?;
                options.push(Given { option, value });
            }
        }
        Ok(Self { options, path: path.map(Path::to_owned) })
    }

    /// The study that it describes, with each of `typed` in place of the suite's own value.
    pub fn study(mut self, typed: &[Given]) -> Result<Study> {
        let is_typed = |name: &str| typed.iter().any(|given| given.option.name == name);
        self.options.retain(|Given { option, .. }| {
            let is_shortened = is_typed("quick") && ["runs", "warmup"].contains(&option.name);
            !is_typed(option.name) && !is_shortened
        });
        Ok(Study {
            suite_path: self.path,
            ..Study::from_options(&[&self.options, typed].concat())?
        })
    }
}

fn allowed_option(key: &str) -> Result<StudyOption> {
    let allowed = || all_options().filter(|option| option.in_suite != InSuite::Refused);
    allowed().find(|option| option.name == key).with_context(|| {
        let is_known = all_options().any(|option| option.name == key);
        match text::nearest(key, allowed().map(|option| option.name)).filter(|_| !is_known) {
            Some(near) => format!("a suite has no option \"{}\"; did you mean {near}?", text::excerpt(key)),
            None => format!(
                "a suite may not set {0}; if `bench run --help` lists --{0}, give it on the command line",
                text::excerpt(key)
            ),
        }
    })
}

/// One value as it would be typed. `None` for `false`, which leaves the option out.
fn value_of(option: StudyOption, item: &Value, folder: Option<&Path>) -> Result<Option<OsString>> {
    let name = option.name;
    let is_switch = option.value_name().is_none();
    Ok(match item {
        Value::Boolean(false) => None,
        Value::Boolean(true) if is_switch => Some(OsString::new()),
        _ if is_switch => bail!("--{name} must be true or false"),
        Value::Integer(_) | Value::Float(_) => Some(item.to_string().into()),
        Value::String(text) => {
            let may_be_path = option.in_suite == InSuite::AsPath && !text.is_empty();
            let beside =
                folder.map(|folder| folder.join(text)).filter(|path| may_be_path && path.exists());
            Some(beside.unwrap_or(text.into()).into())
        }
        _ => bail!("--{name} must be text, a number or a list of them"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A new option is refused until it is added here too, with a thought for what a stranger could do with it.
    #[test]
    fn a_suite_may_set_only_these_and_the_settings() {
        let allowed = all_options().filter(|option| {
            option.in_suite != InSuite::Refused && option.group != super::super::Group::Settings
        });
        assert_eq!(
            allowed.map(|option| option.name).collect::<Vec<_>>().join(" "),
            "model quant backend prompt examples image projector output-tokens system cache-system json-schema thinking depth no-reuse conversations seed raw visible fresh-prompts keep-text context synthetic catalog no-verify timeout runs warmup quick cold duration reference-workload cooldown cooldown-between cooldown-limit order require-quiet ignore-memory"
        );
        for key in [
            "worker",
            "via",
            "via_program",
            "python",
            "llama-cpp",
            "llama-server",
            "url",
            "out",
            "suite",
        ] {
            assert!(Suite::parse(&format!("{key} = 'x'"), None).is_err(), "{key}");
        }
    }
}
