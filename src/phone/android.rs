//! `--via adb`: chooses the phone, and keeps its worker current.

use super::System;
use crate::cache::ANDROID_SCRATCH;
use crate::child_process::{output_of, run_quietly};
use crate::support::monitor::Monitor;
use crate::support::{env, files, hash, text};
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;
use std::process::Command;

/// The worker's path on the phone. It is in a folder of our own, so that no file of the user's is
/// replaced.
pub fn worker_path() -> String {
    format!("{ANDROID_SCRATCH}/ondevice-bench/bench")
}

fn selector(serial: Option<&str>) -> Vec<&str> {
    serial.map_or(Vec::new(), |serial| vec!["-s", serial])
}

/// The command that starts a program on the phone.
pub fn shell_command(serial: Option<&str>) -> Result<String> {
    Ok(shlex::try_join([&["adb"], &selector(serial)[..], &["shell"]].concat())?)
}

fn adb(serial: Option<&str>, arguments: &[&str]) -> Option<String> {
    output_of("adb", &[&selector(serial), arguments].concat())
}

/// Fails, with the remedy, unless adb finds exactly one matching phone and may use it.
pub fn check_connected(serial: Option<&str>) -> Result<()> {
    ensure!(
        files::find_program(Path::new("adb")).is_some(),
        "adb is not on PATH; install Android's platform tools"
    );
    let listing = adb(None, &["devices"]).context("`adb devices` fails; run it to see why")?;
    check_listing(&listing, serial.or(env::variable("ANDROID_SERIAL").as_deref()))
}

fn check_listing(listing: &str, serial: Option<&str>) -> Result<()> {
    let mut phones: Vec<_> = listing.lines().filter_map(|line| line.split_once('\t')).collect();
    ensure!(
        !phones.is_empty(),
        "adb finds no phone; plug one in, and turn on USB debugging in its developer options"
    );
    let choices: Vec<_> = phones.iter().map(|(serial, _)| format!("adb:{serial}")).collect();
    let choices = choices.join(" or ");
    phones.retain(|(listed, _)| serial.is_none_or(|serial| serial == *listed));
    match phones[..] {
        [] => bail!("adb has no phone of that serial; give --via {choices}"),
        [(_, "device")] => Ok(()),
        [(_, "unauthorized" | "authorizing")] => {
            bail!("the phone does not trust this computer yet; unlock it, and allow USB debugging")
        }
        [(_, state)] if state.starts_with("no permissions") => bail!(
            "you may not open the phone's USB device; join the group plugdev, and install Android's udev rules"
        ),
        [(_, state)] => bail!(
            "adb finds the phone in the state \"{}\"; start Android on it, and plug it in again",
            text::excerpt(state)
        ),
        _ => bail!("adb finds several phones; give --via {choices}"),
    }
}

/// `path` without the `\\?\` that starts a canonical path on Windows, which adb may not accept.
fn plain_path(path: &str) -> String {
    match path.strip_prefix(r"\\?\UNC\") {
        Some(shared) => format!(r"\\{shared}"),
        None => path.strip_prefix(r"\\?\").unwrap_or(path).to_owned(),
    }
}

/// Pushes the worker to the phone, unless the phone has an identical file.
pub fn update_worker(serial: Option<&str>, monitor: &Monitor) -> Result<()> {
    let abi = adb(serial, &["shell", "getprop", "ro.product.cpu.abi"]).unwrap_or_default();
    ensure!(
        abi.trim() == "arm64-v8a",
        "bench has a worker only for 64-bit ARM, and this device is \"{}\"; push a build of your own, and give --via-program",
        text::excerpt(abi.trim())
    );
    let path = worker_path();
    let sum_there = || adb(serial, &["shell", "sha256sum", &path]).unwrap_or_default();
    let Some(build) = System::Android.find_build() else {
        ensure!(
            !sum_there().is_empty(),
            "there is no worker to put on the phone; run `bench setup android`"
        );
        return Ok(());
    };
    let sha256 = hash::sha256_file(&build)?;
    if !sum_there().starts_with(&sha256) {
        monitor.note("Putting bench's worker on the phone");
        let mut push = Command::new("adb");
        push.args(selector(serial)).args(["push", &plain_path(&build.to_string_lossy()), &path]);
        run_quietly(push, "`adb push`")?;
        ensure!(
            sum_there().starts_with(&sha256),
            "the worker did not arrive whole; check the cable, and that the phone has room"
        );
    }
    // A file that was pushed from Windows, or came from some archives, is not executable.
    adb(serial, &["shell", "chmod", "755", &path]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adb_gets_windows_paths_in_their_plain_form() {
        let paths = [r"\\?\C:\my tools\bench", r"\\?\UNC\server\share\bench", "/opt/bench"];
        assert_eq!(
            paths.map(plain_path),
            [r"C:\my tools\bench", r"\\server\share\bench", "/opt/bench"]
        );
    }

    #[test]
    fn each_state_of_adb_has_its_remedy() {
        for (phones, serial, words) in [
            ("", None, "USB debugging in its"),
            ("A1\tunauthorized\r\n", None, "allow USB debugging"),
            ("A1\tno permissions (user in plugdev group); see [x]\n", None, "udev"),
            ("A1\toffline\n", None, "\"offline\""),
            ("A1\tdevice\nB2\toffline\n", None, "several phones; give --via adb:A1 or adb:B2"),
            ("A1\tdevice\n", Some("A"), "give --via adb:A1"),
        ] {
            let listing = format!("List of devices attached\n{phones}\n");
            let error = check_listing(&listing, serial).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
        check_listing("A1\toffline\r\nB2\tdevice\r\n", Some("B2")).unwrap();
    }
}
