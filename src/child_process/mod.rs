//! Starts child processes so that neither they nor their own children can outlive this process.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
use unix as os;
#[cfg(windows)]
use windows as os;

pub use os::describe_exit;

use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

/// Without this variable, macOS ends a long prefill for holding up the display. llama.cpp sets it for itself.
pub const RELAXED_GPU_WATCHDOG: (&str, &str) = ("AGX_RELAX_CDM_CTXSTORE_TIMEOUT", "1");
const ENVIRONMENT: [(&str, &str); 6] = [
    ("LC_NUMERIC", "C"),
    ("ORT_DISABLE_TELEMETRY", "1"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ("OPENVINO_TELEMETRY_OPTOUT", "1"),
    // NNCF sends no telemetry when it believes that it runs in CI.
    ("NNCF_CI", "1"),
    RELAXED_GPU_WATCHDOG,
];
const LOG_TAIL_BYTES: usize = 1500;

/// A lock that is held while pipes are made and processes started.
///
/// macOS makes a pipe and marks it close-on-exec in two steps. A child that another thread starts
/// between the steps would keep the pipe open, and a reader that waits for the pipe to close would
/// hang.
static STARTING: Mutex<()> = Mutex::new(());

/// A child process in a process group of its own, which also shields it from Ctrl-C.
pub struct ProcessGroup {
    guard: os::Guard,
    pub child: Child,
}

impl ProcessGroup {
    pub fn start(command: &mut Command) -> std::io::Result<Self> {
        // LC_ALL would override LC_NUMERIC, so its other effects go through LANG.
        if let Some(locale) = std::env::var_os("LC_ALL") {
            command.env_remove("LC_ALL").env("LANG", locale);
        }
        let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        let (guard, child) = os::Guard::start(command.envs(ENVIRONMENT))?;
        Ok(Self { guard, child })
    }

    /// Starts a program that prints only to a terminal. Its output can be read from the returned
    /// file.
    pub fn start_on_terminal(mut command: Command) -> std::io::Result<(Self, std::fs::File)> {
        let terminal = {
            let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
            os::attach_terminal(&mut command)?
        };
        Ok((Self::start(&mut command)?, terminal))
    }

    pub fn end(&mut self) {
        self.guard.end_group();
        // The child is killed too, in case it has left the group.
        self.child.kill().ok();
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.end();
        self.child.wait().ok();
    }
}

/// The end of what a process has printed.
#[derive(Clone, Default)]
pub struct LogTail(Arc<Mutex<VecDeque<u8>>>);

impl LogTail {
    /// Reads `log` until it ends, keeping only its tail.
    pub fn follow(&self, mut log: impl Read) {
        let mut buffer = [0; 4096];
        while let (Ok(count @ 1..), Ok(mut tail)) = (log.read(&mut buffer), self.0.lock()) {
            tail.extend(&buffer[..count]);
            let excess = tail.len().saturating_sub(LOG_TAIL_BYTES);
            tail.drain(..excess);
        }
    }

    /// `cause`, followed by the end of the log.
    pub fn after(&self, cause: String) -> String {
        let tail: Vec<u8> =
            self.0.lock().map(|tail| tail.iter().copied().collect()).unwrap_or_default();
        // A first word that was cut is dropped: it could be the end of a path, which redaction
        // would no longer recognize.
        let cut =
            tail.iter().position(u8::is_ascii_whitespace).filter(|_| tail.len() == LOG_TAIL_BYTES);
        match String::from_utf8_lossy(&tail[cut.unwrap_or(0)..]).replace("\r\n", "\n").trim() {
            "" => cause,
            log => format!("{cause}. Its log ends:\n{log}"),
        }
    }
}

/// The error of a command that failed. It displays only the end of the command's log.
#[derive(Debug)]
struct FailedCommand {
    summary: String,
    log: String,
}

impl std::fmt::Display for FailedCommand {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.summary)
    }
}

impl std::error::Error for FailedCommand {}

/// A failure's message, with the whole log if it came from [`run_quietly`].
pub fn with_whole_log(failure: &anyhow::Error) -> String {
    let log = failure.downcast_ref::<FailedCommand>().map_or("", |failed| &failed.log);
    format!("{failure:#}\n{log}")
}

/// Runs a command to its end. What it prints is shown only if it fails.
pub fn run_quietly(mut command: Command, title: &str) -> Result<()> {
    let (mut pipe, writer) = {
        let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        std::io::pipe()?
    };
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut group =
        ProcessGroup::start(&mut command).with_context(|| format!("cannot start {title}"))?;
    // The command holds the pipe's writing ends, which must close for the read to end.
    drop(command);
    let mut log = Vec::new();
    pipe.read_to_end(&mut log)?;
    let status = group.child.wait()?;
    if status.success() {
        return Ok(());
    }
    let tail = LogTail::default();
    tail.follow(&log[..]);
    let summary = tail.after(format!("{title} failed ({status})"));
    Err(FailedCommand { summary, log: String::from_utf8_lossy(&log).into_owned() }.into())
}

/// What a program prints, if it runs and succeeds.
pub fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = std::process::Command::new(program)
        .args(arguments)
        .stdin(std::process::Stdio::null())
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_log_has_plain_line_ends() {
        let tail = LogTail::default();
        tail.follow(&b"one\r\ntwo\r\n"[..]);
        assert_eq!(tail.after("it ended".to_owned()), "it ended. Its log ends:\none\ntwo");
    }
}
