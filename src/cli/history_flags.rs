//! The flags that give a result its place in a history.

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use ondevice_bench::study::Study;
use std::process::Command;

// The last value counts, so that a workflow's arguments can replace what the action fills in.
#[derive(clap::Args)]
#[command(next_help_heading = "History")]
pub struct HistoryFlags {
    /// Record this name in the result, for `bench report --history`
    #[arg(long, value_name = "TEXT", overrides_with = "label", value_parser = NonEmptyStringValueParser::new())]
    label: Option<String>,

    /// Record your project's revision in the result [default: what git has checked out here]
    #[arg(long, value_name = "REVISION", num_args = 0..=1, overrides_with = "commit", value_parser = NonEmptyStringValueParser::new())]
    commit: Option<Option<String>>,
}

impl HistoryFlags {
    pub fn add_to(&self, study: Study) -> Result<Study> {
        let commit = self.commit.clone().map(|given| given.map_or_else(checked_out_revision, Ok));
        Ok(Study { label: self.label.clone(), commit: commit.transpose()?, ..study })
    }
}

/// The commit that git has checked out, followed by `-dirty` if a tracked file has changed.
fn checked_out_revision() -> Result<String> {
    let arguments = ["describe", "--always", "--dirty", "--abbrev=64", "--exclude=*"];
    let answer = Command::new("git").args(arguments).output().ok();
    let answer = answer.filter(|answer| answer.status.success()).context(
        "git names no commit in this folder; run this in your repository, or give --commit REVISION",
    )?;
    Ok(String::from_utf8_lossy(&answer.stdout).trim().to_owned())
}
