//! Xcode's `devicectl`, and what to do about its failures.

use crate::child_process::{run_quietly, with_whole_log};
use crate::support::files;
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

pub const DEVELOPER_MODE: &str = "the phone's Developer Mode is off; turn it on in Settings > Privacy & Security, and let it restart";
const NO_XCODE: &str =
    "an iPhone is reached from a Mac with Xcode 16 or later; install Xcode, and open it once";
const LOCKED: &str = "the phone is locked; unlock it, and try again";
const EXPIRED: &str = "the app's signature has expired, as a free team's does after a week; run `bench setup ios` again";

/// Phrases from Apple's messages, in lower case, each with our cause and remedy. The first phrase
/// found is used.
const REMEDIES: [(&str, &str); 12] = [
    ("unable to find utility", NO_XCODE),
    ("could not be, unlocked", LOCKED),
    ("device is locked", LOCKED),
    ("developer mode is disabled", DEVELOPER_MODE),
    ("profile has expired", EXPIRED),
    // iOS has one message for both causes.
    (
        "invalid code signature",
        "the app's signature has expired or is not trusted yet; trust your team in Settings > General > VPN & Device Management, or renew it with `bench setup ios`",
    ),
    (
        "maximum number of",
        "a free team may have only three apps on a phone; delete one of the others",
    ),
    (
        "no account for team",
        "Xcode does not know this team; sign in under Xcode > Settings > Accounts, and check --team",
    ),
    ("no space left", "the phone is full; make room on it"),
    (
        "not agreed to the xcode",
        "Xcode's licence has not been accepted; open Xcode once, or run `sudo xcodebuild -license`",
    ),
    (
        "download and install the platform",
        "Xcode lacks its iOS platform; run `xcodebuild -downloadPlatform iOS`",
    ),
    (
        "timed out waiting for all destinations",
        "the phone was not ready for Xcode in time; unlock it, let Xcode finish preparing it, and try again",
    ),
];

/// Replaces a known failure with its cause and remedy.
pub fn explain(failure: anyhow::Error) -> anyhow::Error {
    let said = with_whole_log(&failure).to_lowercase();
    let known = REMEDIES.iter().find(|(words, _)| said.contains(words));
    known.map_or(failure, |(_, remedy)| anyhow!(*remedy))
}

pub fn xcrun(tool: &str) -> Result<Command> {
    ensure!(files::find_program(Path::new("xcrun")).is_some(), NO_XCODE);
    let mut command = Command::new("xcrun");
    command.arg(tool);
    Ok(command)
}

/// Runs a devicectl subcommand and returns the `result` of its JSON, which is the only output that
/// Apple keeps stable.
pub fn ask(subcommand: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    let mut command = xcrun("devicectl")?;
    let output = folder.path().join("output.json");
    command.args(subcommand.split(' ')).arg("--json-output").arg(&output).args(arguments);
    run_quietly(command, &format!("`devicectl {subcommand}`")).map_err(explain)?;
    let read =
        || anyhow::Ok(serde_json::from_slice::<Value>(&std::fs::read(&output)?)?["result"].take());
    read().with_context(|| format!("`devicectl {subcommand}` gave no JSON; update Xcode"))
}
