//! One option of a study, and how its values change the study.

use super::definition::Study;
use crate::catalog::Variant;
use crate::phone::Via;
use crate::settings::{Setting, Values};
use crate::support::text;
use crate::support::units::parse_count;
use anyhow::{Result, anyhow, ensure};
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

#[derive(Clone, Copy)]
pub struct StudyOption {
    /// The long flag, and the key in a suite.
    pub name: &'static str,
    pub short: Option<char>,
    pub group: Group,
    pub in_suite: InSuite,
    pub help: &'static str,
    pub kind: Kind,
}

/// Each command takes some of these groups.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Cases,
    Conversion,
    Prompts,
    Catalog,
    Settings,
    Engines,
    Repetition,
    RunOnly,
}

/// Suites are passed around, so none may start a program, reach a server or write a file.
#[derive(Clone, Copy, PartialEq)]
pub enum InSuite {
    Allowed,
    /// Allowed, and a file of that name is looked for beside the suite.
    AsPath,
    Refused,
}

type Change = fn(&mut Study);

/// What an option takes, as its help names it, and what it does with that.
#[derive(Clone, Copy)]
pub enum Kind {
    Switch(Change),
    Choice(&'static str, &'static [(&'static str, Change)]),
    /// A list of such choices.
    Choices(&'static str, &'static [(&'static str, Change)]),
    Value(&'static str, fn(&mut Study, &str) -> Result<(), String>),
    List(&'static str, fn(&mut Study, &str)),
    /// A list of quantizations.
    Variants(&'static str, fn(&mut Study, Variant)),
    /// A list of numbers within this range.
    Counts(&'static str, [usize; 2], fn(&mut Study, usize)),
    Path(&'static str, fn(&mut Study, PathBuf)),
    Paths(&'static str, fn(&mut Study, PathBuf)),
    Setting(&'static Setting),
}

/// An option as it was given once. A switch has an empty value.
#[derive(Clone)]
pub struct Given {
    pub option: StudyOption,
    pub value: OsString,
}

impl StudyOption {
    /// What the help calls its value. A switch has none.
    pub fn value_name(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Switch(_) => None,
            Kind::Choice(name, _)
            | Kind::Choices(name, _)
            | Kind::Value(name, _)
            | Kind::List(name, _)
            | Kind::Variants(name, _)
            | Kind::Counts(name, ..)
            | Kind::Path(name, _)
            | Kind::Paths(name, _) => Some(name),
            Kind::Setting(setting) => Some(setting.value_name),
        }
    }

    pub fn may_repeat(&self) -> bool {
        matches!(
            self.kind,
            Kind::List(..)
                | Kind::Choices(..)
                | Kind::Variants(..)
                | Kind::Counts(..)
                | Kind::Paths(..)
                | Kind::Setting(_)
        )
    }

    /// The words that it takes, if it takes only certain ones.
    pub fn choices(&self) -> Vec<&'static str> {
        match self.kind {
            Kind::Choice(_, choices) => choices.iter().map(|(name, _)| *name).collect(),
            Kind::Setting(Setting { values: Values::OneOf(names), .. }) => names.to_vec(),
            _ => Vec::new(),
        }
    }

    /// Applies one value of this option to `study`. An error says what to give instead.
    pub fn apply(&self, study: &mut Study, value: &OsStr) -> Result<(), String> {
        let text = || value.to_str().ok_or("give text in UTF-8");
        match self.kind {
            Kind::Switch(change) => change(study),
            Kind::Choice(_, choices) => chosen(choices, text()?)?(study),
            Kind::Choices(_, choices) => {
                for item in text()?.trim_end_matches([',', ' ']).split(',') {
                    chosen(choices, item.trim())?(study);
                }
            }
            Kind::Value(_, set) => set(study, text()?)?,
            Kind::List(_, add) => add(study, text()?),
            Kind::Variants(_, add) => {
                let remedy =
                    format!("give some of {}", Variant::USUAL.map(Variant::suffix).join(", "));
                for item in text()?.trim_end_matches([',', ' ']).split(',') {
                    add(study, Variant::parse(item.trim()).ok_or(&remedy)?);
                }
            }
            Kind::Counts(_, [least, most], add) => {
                for item in text()?.trim_end_matches([',', ' ']).split(',') {
                    add(study, parse_count(item.trim(), least..=most)?);
                }
            }
            Kind::Path(..) | Kind::Paths(..) if value.is_empty() => {
                return Err("give a path".to_owned());
            }
            Kind::Path(_, set) | Kind::Paths(_, set) => set(study, value.into()),
            Kind::Setting(setting) => study
                .sweeps
                .entry(setting.flag.to_owned())
                .or_default()
                .extend(setting.parse(text()?)?),
        }
        Ok(())
    }
}

fn chosen(choices: &[(&str, Change)], typed: &str) -> Result<Change, String> {
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    let found = choices.iter().find(|(name, _)| typed.eq_ignore_ascii_case(name));
    found.map(|(_, change)| *change).ok_or(format!("give one of {}", names.join(", ")))
}

impl Study {
    pub fn from_options(given: &[Given]) -> Result<Self> {
        let mut study = Self::default();
        for Given { option, value } in given {
            option.apply(&mut study, value).map_err(|remedy| {
                anyhow!(
                    "--{} {} is not valid; {remedy}",
                    option.name,
                    text::excerpt(&value.to_string_lossy())
                )
            })?;
        }
        ensure!(
            !study.workload.has_examples()
                || given.iter().all(|given| given.option.name != "prompt"),
            "--examples cannot be used with --prompt, since they time different work; leave out one of the two"
        );
        if study.sweeps.contains_key(crate::settings::speculation::FLAG) {
            study.workload.kinds.push(crate::workload::Kind::FreshPrompts);
        }
        let programs = &study.programs;
        let repetition = &study.repetition;
        ensure!(
            programs.via.is_none() || programs.worker.is_none(),
            "--via cannot be used with --worker; leave out one of the two"
        );
        ensure!(
            !programs.in_process || (programs.via.is_none() && programs.worker.is_none()),
            "--in-process starts no worker, so it cannot be used with --via or --worker; leave one out"
        );
        ensure!(
            programs.via.is_some() || programs.via_program.is_none(),
            "--via-program needs --via; add that, or leave it out"
        );
        ensure!(
            programs.via_program.is_none() || !matches!(programs.via(), Some(Via::Ios(_))),
            "--via ios starts bench's own app; leave out --via-program"
        );
        ensure!(
            repetition.cooldown.is_some() || repetition.cooldown_between.is_none(),
            "--cooldown-between needs --cooldown; add that, or leave it out"
        );
        Ok(study)
    }
}
