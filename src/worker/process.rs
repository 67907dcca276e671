//! A worker in a child process: how it is started, sent lines, watched for hangs, and always ended.

use super::WorkLocation;
use super::launch::WorkerCommand;
use super::transport::{Disconnected, Transport};
use crate::child_process::{LogTail, ProcessGroup, describe_exit};
use crate::device::Activity;
use crate::protocol::{self, Memory};
use crate::support::monitor::Monitor;
use anyhow::{Context, Result, anyhow, bail};
use std::io::{BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

/// The exit status of `ssh` and `adb` when their connection drops.
const DISCONNECTED_STATUS: i32 = 255;

pub struct Process {
    group: ProcessGroup,
    work_location: WorkLocation,
    activity: Activity,
    requests: Sender<String>,
    replies: Receiver<Vec<u8>>,
    log: LogTail,
}

impl Process {
    pub fn start(launch: &WorkerCommand) -> Result<Self> {
        let mut command = Command::new(&launch.program);
        command
            .args(&launch.arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        crate::device::end_with_parent(&mut command);
        let mut group = ProcessGroup::start(&mut command).with_context(|| {
            format!("cannot start the worker {}; check the command", launch.program.display())
        })?;
        let child = &mut group.child;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            bail!("the worker has no pipes");
        };

        // Each pipe has a thread, so that a worker that stops reading or writing cannot block us.
        let (requests, to_write) = mpsc::channel::<String>();
        thread::spawn(move || {
            to_write.iter().try_for_each(|line| stdin.write_all(line.as_bytes()))
        });
        let (to_read, replies) = mpsc::sync_channel(1);
        thread::spawn(move || {
            protocol::lines(BufReader::new(stdout)).try_for_each(|line| to_read.send(line))
        });
        let log = LogTail::default();
        let follower = log.clone();
        thread::spawn(move || follower.follow(stderr));
        let activity = Activity::of(group.child.id());
        Ok(Self { group, work_location: launch.work_location, activity, requests, replies, log })
    }

    /// An error that says how the worker ended, with the end of its log.
    fn exit_error(&mut self) -> anyhow::Error {
        // Leaves time for the worker's exit status and the end of its log to arrive.
        thread::sleep(Monitor::POLL);
        let status = self.group.child.try_wait().ok().flatten();
        self.group.end();
        let ending = status.map_or("closed its output".to_owned(), describe_exit);
        let cause = self.log.after(format!("the worker {ending}"));
        match status.and_then(|status| status.code()) {
            None | Some(DISCONNECTED_STATUS) => Disconnected(cause).into(),
            Some(_) => anyhow!(cause),
        }
    }
}

impl Transport for Process {
    fn send(&mut self, line: String) {
        self.activity = Activity::of(self.group.child.id());
        self.requests.send(line + "\n").ok();
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Vec<u8>>> {
        match self.replies.recv_timeout(wait) {
            Ok(reply) => return Ok(Some(reply)),
            Err(RecvTimeoutError::Disconnected) => return Err(self.exit_error()),
            // A child of the worker may hold the pipe open after the worker has ended.
            Err(RecvTimeoutError::Timeout) if self.group.child.try_wait()?.is_some() => {
                return Err(self.exit_error());
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        if self.work_location == WorkLocation::OwnProcess && self.activity.has_stalled() {
            return Err(
                self.failure(format!("the worker hung: it used no CPU for {:?}", Activity::STALL))
            );
        }
        Ok(None)
    }

    fn failure(&self, cause: String) -> anyhow::Error {
        anyhow!(self.log.after(cause))
    }

    /// Adds the counters that the worker could not read. Python has no call for its own footprint,
    /// and MLX's buffers show in no other counter.
    fn add_harness_counters(&mut self, mut reported: Memory) -> Memory {
        if self.work_location == WorkLocation::OwnProcess && reported.peak_memory_bytes.is_some() {
            let seen = crate::device::peak_memory(self.group.child.id());
            reported.peak_footprint_bytes =
                reported.peak_footprint_bytes.or(seen.peak_footprint_bytes);
            if reported.private_memory_bytes.is_none() {
                reported.private_memory_bytes = seen.private_memory_bytes;
                reported.mapped_memory_bytes = seen.mapped_memory_bytes;
            }
        }
        reported
    }

    fn close(&mut self, wait: Duration) -> bool {
        // Dropping the sender ends the thread that holds the worker's stdin.
        self.requests = mpsc::channel().0;
        let start = Instant::now();
        while self.group.child.try_wait().is_ok_and(|status| status.is_none()) {
            if start.elapsed() > wait {
                return false;
            }
            thread::sleep(Monitor::POLL / 10);
        }
        true
    }
}
