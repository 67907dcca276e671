//! A worker as a process: started, spoken to in lines, watched, and never left behind.

use super::protocol::MAX_LINE_BYTES;
use crate::device;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(200);
/// A worker that computes locally and uses no CPU for this long has hung.
const STALL: Duration = Duration::from_secs(30);
const LOG_TAIL_BYTES: usize = 1500;
const ENVIRONMENT: [(&str, &str); 3] =
    [("LC_NUMERIC", "C"), ("ORT_DISABLE_TELEMETRY", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1")];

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
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// The process itself does the computing, so it has hung if it stands idle.
    pub computes_itself: bool,
    /// The longest that one request may take.
    pub timeout: Duration,
}

impl Launch {
    pub fn own_worker(timeout: Duration) -> Result<Self> {
        let program =
            std::env::current_exe().context("cannot find this program's own file")?.into();
        Ok(Self { program, arguments: vec!["worker".into()], computes_itself: true, timeout })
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
            computes_itself: false,
            timeout,
        })
    }
}

pub struct Process {
    child: Child,
    launch: Launch,
    requests: Option<Sender<String>>,
    replies: Receiver<Vec<u8>>,
    log_tail: Arc<Mutex<VecDeque<u8>>>,
}

impl Process {
    pub fn start(launch: &Launch) -> Result<Self> {
        let mut command = Command::new(&launch.program);
        // LC_ALL would override LC_NUMERIC, so its other effects go through LANG.
        if let Some(locale) = std::env::var_os("LC_ALL") {
            command.env_remove("LC_ALL").env("LANG", locale);
        }
        // Its own group keeps Ctrl-C from it, and lets its children be ended with it.
        command.args(&launch.arguments).envs(ENVIRONMENT).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        device::end_with_parent(&mut command);
        let mut child = command.spawn().with_context(|| {
            format!("cannot start the worker {}; check the command", launch.program.display())
        })?;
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
            let mut stdout = BufReader::new(stdout);
            let next_line = || {
                let mut line = Vec::new();
                (stdout.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()? > 0)
                    .then_some(line)
            };
            std::iter::from_fn(next_line).try_for_each(|line| to_read.send(line))
        });
        let log_tail = Arc::<Mutex<VecDeque<u8>>>::default();
        let log = Arc::clone(&log_tail);
        thread::spawn(move || keep_tail(stderr, &log));
        Ok(Self { child, launch: launch.clone(), requests: Some(requests), replies, log_tail })
    }

    /// Sends a line and waits for the next line back.
    pub fn exchange(&mut self, line: String) -> Result<Vec<u8>> {
        // A worker that is gone shows below, with its exit status.
        self.requests.as_ref().map(|requests| requests.send(line + "\n"));
        let start = Instant::now();
        let (mut cpu_time, mut last_progress) = (None, start);
        loop {
            match self.replies.recv_timeout(POLL) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Disconnected) => return Err(self.death()),
                // A child of its own may hold the pipe open after it has gone.
                Err(RecvTimeoutError::Timeout) if self.has_exited() => return Err(self.death()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            ensure!(!interrupted(), "interrupted");
            let used = device::cpu_time(self.child.id()).filter(|_| self.launch.computes_itself);
            if used.is_none() || std::mem::replace(&mut cpu_time, used) != used {
                last_progress = Instant::now();
            }
            if last_progress.elapsed() > STALL {
                return Err(self.failure(format!("the worker hung: it used no CPU for {STALL:?}")));
            } else if start.elapsed() > self.launch.timeout {
                let limit = humantime::format_duration(self.launch.timeout);
                return Err(self.failure(format!("the worker timed out: no answer within {limit}; if it is only slow, raise --timeout")));
            }
        }
    }

    /// Leaves the child unreaped, so that its id cannot yet be given to another process.
    fn has_exited(&self) -> bool {
        // SAFETY: all zeros is a valid `siginfo_t`, and the call only writes to it.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(
                libc::P_PID,
                self.child.id(),
                &mut info,
                libc::WEXITED | libc::WNOHANG | libc::WNOWAIT,
            ) == 0
                && info.si_pid() != 0
        }
    }

    fn death(&mut self) -> anyhow::Error {
        // Gives its exit and its last words time to arrive.
        thread::sleep(POLL);
        self.end_group();
        let status = self.child.wait().ok();
        self.failure(match status.map(|status| (status.signal(), status.code())) {
            Some((Some(libc::SIGKILL), _)) => "the worker was killed (SIGKILL), most likely because the model did not fit in memory; try a smaller model or --context".to_owned(),
            Some((Some(signal), _)) => format!("the worker crashed with signal {signal}"),
            Some((_, Some(code))) => format!("the worker exited with status {code}"),
            _ => "the worker ended".to_owned(),
        })
    }

    /// `cause`, followed by the end of the worker's log.
    pub fn failure(&self, cause: String) -> anyhow::Error {
        let tail: Vec<u8> =
            self.log_tail.lock().map(|tail| tail.iter().copied().collect()).unwrap_or_default();
        match String::from_utf8_lossy(&tail).trim() {
            "" => anyhow!(cause),
            log => anyhow!("{cause}. Its log ends:\n{log}"),
        }
    }

    fn end_group(&mut self) {
        if self.requests.take().is_some() {
            // SAFETY: a plain system call. The child has not been reaped, so the group is still its own.
            unsafe { libc::killpg(self.child.id() as i32, libc::SIGKILL) };
        }
    }
}

fn keep_tail(mut log: impl Read, tail: &Mutex<VecDeque<u8>>) {
    let mut buffer = [0; 4096];
    while let (Ok(count @ 1..), Ok(mut tail)) = (log.read(&mut buffer), tail.lock()) {
        tail.extend(&buffer[..count]);
        let excess = tail.len().saturating_sub(LOG_TAIL_BYTES);
        tail.drain(..excess);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end_group();
        self.child.wait().ok();
    }
}
