//! A running llama-server, and its log.

use super::log;
use crate::backend::http::Client;
use crate::device::Activity;
use anyhow::{Context, Result, bail, ensure};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command};
use std::sync::mpsc;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(10);
/// The log is read on another thread, and may lag by this much.
const LOG_DELAY: Duration = Duration::from_millis(100);
const MOST_LOG_LINES: usize = 100_000;

pub struct Process {
    child: Child,
    log_lines: mpsc::Receiver<String>,
}

impl Process {
    /// Starts the server, and returns once it has loaded the model and answers `client`.
    pub fn start(mut command: Command, client: &Client) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        let child = command
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()
            .context("cannot start llama-server")?;
        drop(command);
        let (sender, log_lines) = mpsc::channel();
        std::thread::spawn(move || {
            for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                // The harness quotes the end of our stderr in the error of a failed case.
                let passed_on = format!("{}\n", log::without_timestamp(&line));
                std::io::stderr().write_all(passed_on.as_bytes()).ok();
                sender.send(line).ok();
            }
        });
        let mut process = Self { child, log_lines };
        let mut activity = Activity::of(process.id());
        while client.json("/health", None).is_err() {
            process.check_alive()?;
            ensure!(
                !activity.has_stalled(),
                "llama-server hung while loading: it used no CPU for {:?}",
                Activity::STALL
            );
            std::thread::sleep(POLL);
        }
        Ok(process)
    }

    /// What the server printed while loading.
    pub fn take_loading_log(&mut self) -> String {
        // Reading stops at the last line of loading. Waiting for silence instead would give the
        // system time to read more of the model ahead.
        let loading = std::iter::from_fn(|| self.log_lines.recv_timeout(LOG_DELAY).ok())
            .take_while(|line| !line.trim_end().ends_with("model loaded"));
        loading.take(MOST_LOG_LINES).collect::<Vec<_>>().join("\n")
    }

    /// What the server has printed since the last call.
    pub fn take_log(&mut self) -> String {
        self.log_lines.try_iter().collect::<Vec<_>>().join("\n")
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The cause of a failed request: the server's exit if it has exited, or else `error`.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        std::thread::sleep(LOG_DELAY);
        self.check_alive().err().unwrap_or(error)
    }

    fn check_alive(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            std::thread::sleep(LOG_DELAY);
            bail!("llama-server ended ({status})");
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
