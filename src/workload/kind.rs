//! The kinds of workload, and what each can be used for.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How a workload's runs are made and timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    /// Exactly `output_tokens` tokens, from a warm engine.
    #[default]
    Fixed,
    /// A reply that ends by itself, timed as a person sees it. `output_tokens` is its ceiling.
    Visible,
    /// Fixed work, timed from the start of a new process.
    Cold,
    /// Fixed work, repeated without pause for this long.
    Sustained { duration_ms: u64 },
    /// A visible reply to each of a set of examples, checked against what the example expects.
    Examples,
    /// A visible reply to each prompt, which its worker has not seen before. Any examples among them are checked too.
    FreshPrompts,
}

/// What some kinds of workload cannot be used with.
#[derive(Clone, Copy, Debug)]
pub enum Use {
    Gate,
    Verify,
    ReferenceWorkload,
    /// Further passes of `run --baseline`.
    FurtherPasses,
    InProcess,
    Server,
    Depth,
    CachedSystem,
    SyntheticWeights,
    Images,
}

impl Kind {
    /// How long each case goes on, where that is set by time and not by a count of runs.
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::Sustained { duration_ms } => Some(Duration::from_millis(duration_ms)),
            Self::Fixed | Self::Visible | Self::Cold | Self::Examples | Self::FreshPrompts => None,
        }
    }

    /// Whether its replies end by themselves, and are timed as a person sees them.
    pub fn times_visible_text(self) -> bool {
        self == Self::Visible || self.runs_each_once()
    }

    /// Whether each prompt is run only once, so that warming up cannot be a whole round of them.
    pub fn runs_each_once(self) -> bool {
        matches!(self, Self::Examples | Self::FreshPrompts)
    }

    /// The option that asks for it. Fixed work needs none.
    pub fn option(self) -> Option<String> {
        match self {
            Self::Fixed => None,
            Self::Visible => Some("--visible".to_owned()),
            Self::Examples => Some("--examples".to_owned()),
            Self::FreshPrompts => Some("--fresh-prompts".to_owned()),
            Self::Cold => Some("--cold".to_owned()),
            Self::Sustained { duration_ms } => {
                Some(format!("--duration {}s", seconds(duration_ms)))
            }
        }
    }

    /// A short name for a label, such as "cold start".
    pub fn label(self) -> String {
        match self {
            Self::Fixed => "fixed length".to_owned(),
            Self::Visible => "visible reply".to_owned(),
            Self::Examples => "checked answers".to_owned(),
            Self::FreshPrompts => "fresh prompts".to_owned(),
            Self::Cold => "cold start".to_owned(),
            Self::Sustained { duration_ms } => format!("sustained for {} s", seconds(duration_ms)),
        }
    }

    /// Fails with the reason if this kind does not suit `wanted`.
    pub fn check_suits(self, wanted: Use) -> Result<()> {
        match (self, wanted) {
            (Self::Cold, Use::CachedSystem) => bail!(
                "a new process has an empty cache, so --cold cannot be used with --cache-system; leave out one of the two"
            ),
            (Self::Examples, Use::SyntheticWeights) => bail!(
                "synthetic weights reply with noise, so --examples would score nothing; use the real model, or time the file with --prompt"
            ),
            (Self::FreshPrompts, Use::SyntheticWeights) => bail!(
                "synthetic weights reply with noise, which says nothing of how well a drafter guesses; use the real model with --speculate and --fresh-prompts"
            ),
            (Self::Cold, Use::Images) => bail!(
                "counting a picture's tokens takes a request that would warm a new process; leave out --cold"
            ),
            (Self::Fixed, _) | (_, Use::CachedSystem | Use::SyntheticWeights | Use::Images) => {
                Ok(())
            }

            (Self::Examples, Use::Verify) => {
                bail!(
                    "verify needs work of a fixed length; give the file to --prompt in place of --examples"
                )
            }
            (Self::FreshPrompts, Use::Verify) => bail!(
                "verify needs work of a fixed length; leave out --speculate and --fresh-prompts, since `bench run` checks their replies"
            ),
            (Self::Examples, Use::FurtherPasses) => bail!("each example is run once"),
            (Self::FreshPrompts, Use::FurtherPasses) => bail!("each prompt is run once"),
            (
                Self::Examples | Self::FreshPrompts,
                Use::Gate | Use::InProcess | Use::Server | Use::Depth,
            ) => Ok(()),

            (Self::Visible, Use::Verify) => {
                bail!(
                    "verify needs work of a fixed length; leave out --visible, --json-schema and --prompt chat"
                )
            }
            (
                Self::Visible | Self::Cold | Self::Examples | Self::FreshPrompts,
                Use::ReferenceWorkload,
            ) => {
                bail!("the reference workload suits only warm work of a fixed length")
            }
            (
                Self::Visible,
                Use::Gate | Use::FurtherPasses | Use::InProcess | Use::Server | Use::Depth,
            ) => Ok(()),

            (Self::Cold, Use::InProcess) => bail!(
                "--cold times a new worker process, and a study that runs in process or on iOS has none; leave out --cold"
            ),
            (Self::Cold, Use::Server) => bail!(
                "--cold needs an engine that bench starts itself, which a server is not; use --backend llama.cpp, or leave it out"
            ),
            (Self::Cold, Use::Depth) => bail!(
                "a new process has an empty cache, so --cold cannot be used with --depth; leave out one of the two"
            ),
            (Self::Cold, Use::Gate | Use::Verify | Use::FurtherPasses) => Ok(()),

            (Self::Sustained { .. }, Use::Gate) => bail!(
                "a gate's sides take turns, and --duration runs without pause; judge it with `bench run --baseline`"
            ),
            (Self::Sustained { .. }, Use::ReferenceWorkload) => {
                bail!(
                    "turns with the reference workload would not show how speed lasts under --duration"
                )
            }
            (Self::Sustained { .. }, Use::FurtherPasses) => {
                bail!("a sustained run cannot go on after a pause")
            }
            (Self::Sustained { .. }, Use::Verify | Use::InProcess | Use::Server | Use::Depth) => {
                Ok(())
            }
        }
    }
}

fn seconds(milliseconds: u64) -> f64 {
    milliseconds as f64 / 1e3
}
