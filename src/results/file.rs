//! The top level of a result file.

use super::{Case, Quality, Status};
use crate::protocol::{Device, Power, Tool};
use crate::support::system;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::Path;

pub const SCHEMA_VERSION: u32 = 1;

/// What one invocation of `bench` measured. What was not measured is null, never 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ResultFile {
    pub schema_version: u32,
    pub tool: Tool,
    /// When the invocation started, in UTC, as in RFC 3339.
    pub started_at: Option<String>,
    /// The user's own name for this result, from `--label`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The revision of the user's own project, from `--commit`. The revision of `bench` is in
    /// `tool`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The arguments that repeat the study, with paths cut to file names.
    #[serde(default)]
    pub command: Vec<String>,
    pub device: Device,
    #[serde(default)]
    pub power: Power,
    pub protocol: Protocol,
    /// Warnings about the whole invocation. Each case also has warnings of its own.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The cases, in the order asked for.
    pub results: Vec<Case>,
    /// What `bench quality` measured.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quality: Vec<Quality>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// Cases take turns, run by run
    #[default]
    Interleaved,
    /// Each case finishes before the next starts
    Sequential,
}

/// Where pauses go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Between {
    /// Before every run
    #[default]
    Run,
    /// After each case has had its turn
    Round,
    /// Whenever the model changes
    Model,
}

/// How the cases were run: how often, in what order, and with what pauses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Protocol {
    /// The number of warm-up runs of each case, which are discarded.
    pub warmup: usize,
    /// The number of measured runs of each case.
    pub runs: usize,
    /// How many of the `runs` were added by `--baseline` while its verdict was undecided. Left out
    /// if none were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_runs: Option<usize>,
    /// The order that was used, which is sequential where cases did not fit in memory together.
    #[serde(default)]
    pub order: Order,
    /// The length of the fixed pause.
    #[serde(default)]
    pub cooldown_ms: f64,
    /// Whether `bench` waited for the device to cool, instead of making a fixed pause.
    #[serde(default)]
    pub cooldown_auto: bool,
    #[serde(default)]
    pub cooldown_between: Between,
    /// How long each case ran without pause. `runs` is then only a minimum.
    pub duration_s: Option<f64>,
}

/// The JSON Schema of a result file.
pub fn schema() -> schemars::Schema {
    schemars::schema_for!(ResultFile)
}

impl ResultFile {
    /// Whether any case has made a run, or has ended. After an early interrupt, none has.
    pub fn has_any_outcome(&self) -> bool {
        self.results.iter().any(|case| case.status != Status::Incomplete || !case.runs.is_empty())
    }

    /// The command that made the file, quoted for a shell. Earlier releases recorded a system
    /// message without being asked to; such a message is left out.
    pub fn command_line(&self) -> String {
        let keeps_text = self.command.iter().any(|word| word == "--keep-text");
        let is_file_name = |word: &str| {
            !word.contains(' ')
                && Path::new(word).extension().is_some_and(|ending| !ending.is_empty())
        };
        let shown = |(place, word): (usize, &String)| {
            let is_message =
                place > 0 && self.command[place - 1] == "--system" && !is_file_name(word);
            system::shell_word(if is_message && !keeps_text { "TEXT" } else { word })
        };
        self.command.iter().enumerate().map(shown).collect::<Vec<_>>().join(" ")
    }

    /// Brings the statistics of unfinished cases up to date. Finished cases were summarized as they
    /// ended.
    pub fn summarize_unfinished(&mut self) {
        self.results
            .iter_mut()
            .filter(|case| case.status == Status::Incomplete)
            .for_each(Case::summarize);
    }
}
