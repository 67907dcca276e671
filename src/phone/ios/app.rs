//! The app on a phone, as the Mac drives it.

use super::devicectl;
use super::messages::{
    APP_FOLDER, AppMessage, Greeting, LAUNCH_VARIABLE, RESULT_FILE, STUDY_FILE, SentStudy,
    TRANSCRIPT_FILE,
};
use super::phones::Phone;
use crate::child_process::{LogTail, ProcessGroup};
use crate::protocol::{self, Device};
use crate::results::{self, ResultFile};
use crate::support::monitor::{Event, Monitor};
use crate::support::{files, units};
use crate::worker::{self, WaitPolicy};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

const LONGEST_BRIEF_STEP: Duration = Duration::from_secs(120);
/// While the console is silent, the transcript is fetched instead. The intervals grow, since each
/// fetch is work for the phone.
const SHORTEST_FETCH_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_FETCH_INTERVAL: Duration = Duration::from_secs(30);
const ENDED_EARLY: &str = "the app ended early, as iOS makes one do that takes too much memory; try a smaller model or --context, and check the cable";

pub struct App {
    phone: Phone,
    bundle_id: String,
    pub device: Device,
    file_bytes: BTreeMap<String, u64>,
    has_measured: Cell<bool>,
}

impl App {
    /// Starts the app once, which shows that it can run before any model is sent.
    pub fn connect(wanted: Option<&str>, monitor: &Monitor) -> Result<Self> {
        let phone = Phone::find(wanted)?;
        let bundle_id = phone
            .installed_app()?
            .context("the phone does not have bench's app; run `bench setup ios --team ID`")?;
        let mut app = Self {
            phone,
            bundle_id,
            device: Device::default(),
            file_bytes: BTreeMap::new(),
            has_measured: Cell::default(),
        };
        let wait_policy = WaitPolicy { timeout: LONGEST_BRIEF_STEP, monitor: monitor.clone() };
        let greeting = app.launch("prepare", &wait_policy)?;
        let Greeting { device, file_bytes, .. } =
            greeting.filter(|greeting| greeting.tool.has_source_of(&worker::this_tool())).context(
                "the app on the phone is from another build of bench; run `bench setup ios`",
            )?;
        app.device = Device { model: app.phone.model.clone().or(device.model), ..device };
        app.file_bytes = file_bytes;
        Ok(app)
    }

    /// Sends a model's file, unless the app has it. `name` must be derived from the file's
    /// contents.
    pub fn send_once(&mut self, path: &Path, name: &str, monitor: &Monitor) -> Result<()> {
        let bytes = path.metadata()?.len();
        if self.file_bytes.insert(name.to_owned(), bytes) == Some(bytes) {
            return Ok(());
        }
        monitor.note(format!("Sending {}, {} (once)", files::name_of(path), units::bytes(bytes)));
        // A file in the hub's cache is a symbolic link, so the file behind it is sent.
        self.copy("to", &path.canonicalize()?, &Path::new(APP_FOLDER).join(name))
    }

    /// Runs the study to its end. Whatever the outcome, the app has stopped, and may have results.
    pub fn run(
        &self,
        study: &SentStudy<impl serde::Serialize>,
        wait_policy: &WaitPolicy,
    ) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("study.json");
        std::fs::write(&path, serde_json::to_vec(study)?)?;
        self.copy("to", &path, &Path::new(APP_FOLDER).join(STUDY_FILE))?;
        let outcome = self.launch("run", wait_policy);
        if outcome.is_err() {
            // Launching the app ends its earlier process, which spares us finding that process.
            let brief = WaitPolicy { timeout: LONGEST_BRIEF_STEP, monitor: Monitor::default() };
            self.launch("stop", &brief).ok();
        }
        outcome.map(drop)
    }

    /// Whether the app has reported a run, and so may hold results.
    pub fn has_measured(&self) -> bool {
        self.has_measured.get()
    }

    /// The results as far as they were saved, with the runs that only their journal holds.
    pub fn fetch_results(&self) -> Result<ResultFile> {
        let folder = tempfile::tempdir()?;
        let there = Path::new(APP_FOLDER).join(RESULT_FILE);
        let here = folder.path().join("r.json");
        self.copy("from", &there, &here).with_context(|| {
            format!(
                "cannot bring the results back; they stay on the phone until the next study, so plug it in and run `xcrun devicectl device copy from --device {} --domain-type appDataContainer --domain-identifier {} --source {} --destination r.json`",
                self.phone.identifier,
                self.bundle_id,
                there.display()
            )
        })?;
        // A finished study has no journal.
        self.copy("from", &results::journal_beside(&there), &results::journal_beside(&here)).ok();
        results::read(&here)
    }

    fn copy(&self, direction: &str, source: &Path, destination: &Path) -> Result<()> {
        let subcommand = format!("device copy {direction} --domain-type appDataContainer");
        devicectl::ask(
            &subcommand,
            &[
                &"--device",
                &self.phone.identifier,
                &"--domain-identifier",
                &self.bundle_id,
                &"--source",
                &source,
                &"--destination",
                &destination,
            ],
        )
        .map(drop)
    }

    /// The app's messages in this launch, if its transcript can be fetched.
    fn fetch_transcript(&self, launch_id: &str) -> Option<Vec<AppMessage>> {
        let folder = tempfile::tempdir().ok()?;
        let here = folder.path().join(TRANSCRIPT_FILE);
        self.copy("from", &Path::new(APP_FOLDER).join(TRANSCRIPT_FILE), &here).ok()?;
        let bytes = std::fs::read(here).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some(text.strip_prefix(launch_id)?.lines().filter_map(AppMessage::from_line).collect())
    }

    /// Starts `bench app STEP` on the phone, and gives the lines of its console.
    fn start(&self, step: &str, launch_id: &str) -> Result<(ProcessGroup, Receiver<Vec<u8>>)> {
        let mut command = devicectl::xcrun("devicectl")?;
        command
            .args(["device", "process", "launch", "--terminate-existing", "--console"])
            .arg("--environment-variables")
            .arg(serde_json::json!({LAUNCH_VARIABLE: launch_id}).to_string())
            .args(["--device", &self.phone.identifier, &self.bundle_id, "app", step]);
        // A terminal is used, since some versions of devicectl print nothing to a pipe.
        let (devicectl, console) =
            ProcessGroup::start_on_terminal(command).context("cannot start xcrun")?;
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            protocol::lines(BufReader::new(console)).try_for_each(|line| sender.send(line))
        });
        Ok((devicectl, lines))
    }

    /// Runs `bench app STEP` on the phone, and passes on what it reports.
    fn launch(&self, step: &str, wait_policy: &WaitPolicy) -> Result<Option<Greeting>> {
        let launch_id = format!("{:016x}", rand::random::<u64>());
        let (_devicectl, lines) = self.start(step, &launch_id)?;
        let monitor = &wait_policy.monitor;
        let log = LogTail::default();
        let started = Instant::now();
        let mut greeting = None;
        let mut last_word = started;
        let mut next_fetch = started + SHORTEST_FETCH_INTERVAL;
        // The console and the transcript have the same messages. Each message is taken from
        // whichever brings it first.
        let mut from_console = 0;
        let mut taken = 0;
        loop {
            monitor.check()?;
            let mut messages = Vec::new();
            let mut is_closed = false;
            match lines.recv_timeout(Monitor::POLL) {
                Ok(line) => match AppMessage::from_line(&String::from_utf8_lossy(&line)) {
                    Some(message) => {
                        from_console += 1;
                        messages.extend((from_console > taken).then_some(message));
                    }
                    None => log.follow(&line[..]),
                },
                Err(cause) => is_closed = cause == RecvTimeoutError::Disconnected,
            }
            let is_overdue = last_word.elapsed() >= wait_policy.timeout;
            let is_fetch_due = from_console == 0 && Instant::now() >= next_fetch;
            if messages.is_empty() && (is_closed || is_overdue || is_fetch_due) {
                messages
                    .extend(self.fetch_transcript(&launch_id).into_iter().flatten().skip(taken));
                next_fetch = Instant::now()
                    + started.elapsed().clamp(SHORTEST_FETCH_INTERVAL, LONGEST_FETCH_INTERVAL);
            }
            if messages.is_empty() {
                ensure!(!is_closed || taken == 0, log.after(ENDED_EARLY.to_owned()));
                ensure!(
                    !is_closed,
                    devicectl::explain(anyhow!(log.after("the app did not start".to_owned())))
                );
                ensure!(
                    !is_overdue,
                    "the app has gone silent; keep it in front with the phone unlocked, or if it is only slow, raise --timeout"
                );
            }
            for message in messages {
                last_word = Instant::now();
                taken += 1;
                match message {
                    AppMessage::Ready(said) => greeting = Some(*said),
                    AppMessage::Note(message) => monitor.note(message),
                    AppMessage::Warning(message) => monitor.warn(message),
                    AppMessage::Failure(message) => monitor.report(Event::Failure(&message)),
                    AppMessage::Step { done, total, message } => {
                        self.has_measured.set(true);
                        monitor.step(done, total, &message);
                    }
                    AppMessage::Ended { error: Some(cause) } => bail!(cause),
                    AppMessage::Ended { error: None } => return Ok(greeting),
                }
            }
        }
    }
}
