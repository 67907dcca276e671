//! A worker as a process: started, spoken to in lines, watched, and never left behind.

use crate::child_process::{LogTail, ProcessGroup};
use crate::device::Activity;
use crate::protocol;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::ffi::OsString;
use std::io::{BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{
    Receiver, RecvTimeoutError, Sender, {self},
};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(200);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on Ctrl-C and SIGTERM end the measuring in good order, and not the process.
pub fn catch_interrupts() {
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed)).ok();
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Sleeps, and fails if interrupted before or meanwhile.
pub fn pause(time: Duration) -> Result<()> {
    let start = Instant::now();
    loop {
        ensure!(!interrupted(), "interrupted");
        let Some(left) = time.checked_sub(start.elapsed()) else { return Ok(()) };
        thread::sleep(left.min(POLL));
    }
}

/// How to start a worker.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// The process or its children do the computing, so it has hung if they all stand idle.
    pub does_the_computing: bool,
    /// It runs on another device.
    pub is_remote: bool,
    /// The longest that one request may take.
    pub timeout: Duration,
}

impl Launch {
    /// `PROGRAM ARGUMENT`, on this machine.
    pub fn local(
        program: impl Into<OsString>,
        argument: impl Into<OsString>,
        timeout: Duration,
    ) -> Self {
        Self {
            program: program.into(),
            arguments: vec![argument.into()],
            does_the_computing: true,
            is_remote: false,
            timeout,
        }
    }

    pub fn own_worker(timeout: Duration) -> Result<Self> {
        Ok(Self::local(
            std::env::current_exe().context("cannot find this program's own file")?,
            "worker",
            timeout,
        ))
    }

    /// Splits `command` as a shell would, but expands nothing.
    pub fn command(command: &str, timeout: Duration) -> Result<Self> {
        let words = shlex::split(command).unwrap_or_default();
        let (program, arguments) = words
            .split_first()
            .with_context(|| format!("\"{command}\" is not a command; check its quotes"))?;
        Ok(Self {
            program: program.into(),
            arguments: arguments.iter().map(OsString::from).collect(),
            timeout,
            ..Self::default()
        })
    }

    /// `program` is the path of `bench` on the device that the command `via` reaches.
    pub fn remote(via: &str, program: &str, timeout: Duration) -> Result<Self> {
        // ssh and adb hand their arguments to a shell and other commands do not, so no quoting suits both.
        let is_plain = |c: char| c.is_alphanumeric() || "/._-+~".contains(c);
        ensure!(
            program.chars().all(is_plain),
            "--via-program may hold only letters, digits and /._-+~; move bench to a plainer path"
        );
        let mut launch = Self { is_remote: true, ..Self::command(via, timeout)? };
        launch.arguments.extend([program.into(), "worker".into()]);
        Ok(launch)
    }
}

pub struct Process {
    group: ProcessGroup,
    pub launch: Launch,
    requests: Sender<String>,
    replies: Receiver<Vec<u8>>,
    log: LogTail,
}

impl Process {
    pub fn start(launch: &Launch) -> Result<Self> {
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
        Ok(Self { group, launch: launch.clone(), requests, replies, log })
    }

    /// Sends a line and waits for the next line back.
    pub fn exchange(&mut self, line: String) -> Result<Vec<u8>> {
        // A worker that is gone shows below, with its exit status.
        self.requests.send(line + "\n").ok();
        let (start, mut activity) = (Instant::now(), Activity::of(self.group.child.id()));
        loop {
            match self.replies.recv_timeout(POLL) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Disconnected) => return Err(self.death()),
                // A child of its own may hold the pipe open after it has gone.
                Err(RecvTimeoutError::Timeout) if self.group.child.try_wait()?.is_some() => {
                    return Err(self.death());
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            ensure!(!interrupted(), "interrupted");
            if self.launch.does_the_computing && activity.has_stalled() {
                return Err(self.failure(format!(
                    "the worker hung: it used no CPU for {:?}",
                    Activity::STALL
                )));
            } else if start.elapsed() > self.launch.timeout {
                let limit = humantime::format_duration(self.launch.timeout);
                return Err(self.failure(format!("the worker timed out: no answer within {limit}; if it is only slow, raise --timeout")));
            }
        }
    }

    /// On macOS, and only if this process does the computing.
    pub fn peak_footprint_bytes(&self) -> Option<u64> {
        let pid = self.launch.does_the_computing.then(|| self.group.child.id())?;
        crate::device::peak_memory(pid).peak_footprint_bytes
    }

    /// Closes its stdin, and says whether it then exits within `patience`.
    pub fn exits_when_closed(mut self, patience: Duration) -> bool {
        self.requests = mpsc::channel().0;
        let start = Instant::now();
        while self.group.child.try_wait().is_ok_and(|status| status.is_none()) {
            if start.elapsed() > patience {
                return false;
            }
            thread::sleep(POLL / 10);
        }
        true
    }

    fn death(&mut self) -> anyhow::Error {
        // Gives its exit and its last words time to arrive.
        thread::sleep(POLL);
        let status = self.group.child.try_wait().ok().flatten();
        self.group.end();
        self.failure(match status.map(|status| (status.signal(), status.code())) {
            Some((Some(libc::SIGKILL), _)) => "the worker was killed (SIGKILL), most likely because the model did not fit in memory; try a smaller model or --context".to_owned(),
            Some((Some(signal), _)) => format!("the worker crashed with signal {signal}"),
            Some((_, Some(code))) => format!("the worker exited with status {code}"),
            _ => "the worker closed its output".to_owned(),
        })
    }

    /// `cause`, followed by the end of the worker's log.
    pub fn failure(&self, cause: String) -> anyhow::Error {
        anyhow!(self.log.after(cause))
    }
}
