//! The flags of a study, made from the library's table of options.

use super::shareable;
use anyhow::{Context, Result};
use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command};
use ondevice_bench::study::{Given, Group, Study, StudyOption, Suite, all_options};
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::LazyLock;

/// Which of a study's options a command takes.
pub trait Scope {
    const GROUPS: &[Group];
}

macro_rules! scopes {
    ($($(#[$doc:meta])* $name:ident: $($group:ident)+;)+) => {$(
        $(#[$doc])*
        pub struct $name;

        impl Scope for $name {
            const GROUPS: &[Group] = &[$(Group::$group),+];
        }
    )+};
}

scopes! {
    /// For commands that load no model.
    ForCatalog: Catalog;
    ForPull: Conversion Catalog;
    /// For commands that take each case once.
    ForCases: Cases Conversion Prompts Catalog Settings Engines;
    ForGate: Cases Conversion Prompts Catalog Settings Engines Repetition;
    ForRun: Cases Conversion Prompts Catalog Settings Engines Repetition RunOnly;
}

pub struct StudyFlags<S> {
    given: Vec<Given>,
    scope: PhantomData<S>,
}

/// What `run` and `gate` offer for a whole study.
#[derive(clap::Args)]
#[group(skip)]
pub struct SuiteFlags {
    /// A TOML file of `run`'s options, or phone-models, cpu-vs-gpu, threads, replies or 1024-256
    #[arg(long, value_name = "NAME|FILE")]
    pub suite: Option<String>,

    /// List the cases with their downloads and expected memory, and measure nothing
    #[arg(long)]
    pub dry_run: bool,
}

pub fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find this program's own file")
}

impl<S: Scope> StudyFlags<S> {
    fn options() -> impl Iterator<Item = StudyOption> {
        all_options().filter(|option| S::GROUPS.contains(&option.group))
    }

    pub fn study(&self) -> Result<Study> {
        self.study_over(None)
    }

    /// The suite's study, with these flags in place of its own values.
    pub fn study_over(&self, suite: Option<Suite>) -> Result<Study> {
        let mut study = match suite {
            Some(suite) => suite.study(&self.given)?,
            None => Study::from_options(&self.given)?,
        };
        study.programs.bench = Some(this_program()?);
        study.command = shareable::command_line(study.keep_text);
        Ok(study)
    }
}

fn heading(group: Group) -> &'static str {
    match group {
        Group::Cases | Group::Conversion | Group::Prompts | Group::Catalog => {
            "Cases (lists take commas or repeat, and form a matrix)"
        }
        Group::Settings => "Settings (lists, like the cases)",
        Group::Engines => "Engines",
        Group::Repetition | Group::RunOnly => "Protocol",
    }
}

impl<S: Scope> clap::Args for StudyFlags<S> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::options().map(|option| {
            let flag = Arg::new(option.name)
                .long(option.name)
                .short(option.short)
                .help(option.help)
                .help_heading(heading(option.group));
            let action = if option.may_repeat() { ArgAction::Append } else { ArgAction::Set };
            match option.value_name() {
                Some(name) => {
                    flag.value_name(name).action(action).value_parser(OptionValueParser(option))
                }
                None => flag.action(ArgAction::SetTrue),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: Scope> clap::FromArgMatches for StudyFlags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = Self::options().flat_map(|option| {
            let values: Vec<OsString> = match option.value_name() {
                Some(_) => matches.get_many(option.name).into_iter().flatten().cloned().collect(),
                None => matches.get_flag(option.name).then(OsString::new).into_iter().collect(),
            };
            values.into_iter().map(move |value| Given { option, value })
        });
        Ok(Self { given: given.collect(), scope: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// `--baseline-threads` and the like: one flag for each setting, which gives a gate's baseline its own value.
pub struct BaselineSettings(pub Vec<Given>);

impl BaselineSettings {
    fn flags() -> impl Iterator<Item = (&'static str, StudyOption)> {
        static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
            settings().map(|option| format!("baseline-{}", option.name)).collect()
        });
        fn settings() -> impl Iterator<Item = StudyOption> {
            all_options().filter(|option| option.group == Group::Settings)
        }
        NAMES.iter().map(String::as_str).zip(settings())
    }
}

impl clap::Args for BaselineSettings {
    fn augment_args(command: Command) -> Command {
        command.args(Self::flags().map(|(name, option)| {
            Arg::new(name)
                .long(name)
                .value_name(option.value_name().unwrap_or_default())
                .help(format!("The baseline's --{}", option.name))
                .help_heading("The baseline's settings (otherwise the same as the new side's)")
                .action(ArgAction::Append)
                .value_parser(OptionValueParser(option))
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for BaselineSettings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = Self::flags().flat_map(|(name, option)| {
            let values = matches.get_many::<OsString>(name).into_iter().flatten();
            values.map(move |value| Given { option, value: value.clone() })
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// Lets clap refuse a bad value in its usual words, and offer the choices in help and completions.
#[derive(Clone)]
struct OptionValueParser(StudyOption);

impl TypedValueParser for OptionValueParser {
    type Value = OsString;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        value: &OsStr,
    ) -> Result<OsString, clap::Error> {
        let option = self.0;
        let check =
            move |value: OsString| option.apply(&mut Study::default(), &value).map(|()| value);
        clap::builder::OsStringValueParser::new().try_map(check).parse_ref(command, flag, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        let choices = self.0.choices();
        (!choices.is_empty()).then(|| Box::new(choices.into_iter().map(PossibleValue::new)) as _)
    }
}
