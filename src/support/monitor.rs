//! How slow work reports its progress to its caller, and learns that it should stop.

use anyhow::{Result, anyhow, ensure};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

/// Something that a person watching would want to know.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Note(&'a str),
    Warning(&'a str),
    /// One part of the work has failed, and the rest goes on.
    Failure(&'a str),
    /// A file is being downloaded or sent.
    Transfer {
        done_bytes: u64,
        total_bytes: u64,
    },
    /// From here on, cancelling ends the work in good order and keeps what is done.
    Cancellable,
    Step {
        done: usize,
        total: usize,
        message: &'a str,
    },
    /// The latest transfer or series of steps has ended.
    Finished,
}

type Listener = dyn Fn(Event) + Send + Sync;

/// A listener and a flag for cancelling. Clones share both, and the default has no listener.
#[derive(Clone, Default)]
pub struct Monitor {
    listener: Option<Arc<Listener>>,
    cancelled: Arc<AtomicBool>,
    abort_cause: Arc<OnceLock<String>>,
}

impl Monitor {
    /// How often waiting code looks whether it has been cancelled.
    pub const POLL: Duration = Duration::from_millis(200);

    /// Setting `cancelled` from any thread asks the work to stop.
    pub fn new(
        cancelled: Arc<AtomicBool>,
        listener: impl Fn(Event) + Send + Sync + 'static,
    ) -> Self {
        Self { listener: Some(Arc::new(listener)), cancelled, abort_cause: Arc::default() }
    }

    pub fn report(&self, event: Event) {
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }

    pub fn note(&self, message: impl AsRef<str>) {
        self.report(Event::Note(message.as_ref()));
    }

    pub fn warn(&self, message: impl AsRef<str>) {
        self.report(Event::Warning(message.as_ref()));
    }

    pub fn step(&self, done: usize, total: usize, message: &str) {
        self.report(Event::Step { done, total, message });
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Cancels the work for a cause that spoils the part under way, which must then fail.
    pub fn abort(&self, cause: &str) {
        self.abort_cause.get_or_init(|| cause.to_owned());
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn check_not_aborted(&self) -> Result<()> {
        self.abort_cause.get().map_or(Ok(()), |cause| Err(anyhow!("{cause}")))
    }

    /// Fails if the work has been cancelled.
    pub fn check(&self) -> Result<()> {
        self.check_not_aborted()?;
        ensure!(!self.is_cancelled(), "interrupted");
        Ok(())
    }

    /// Sleeps, and fails if the work is cancelled before or meanwhile.
    pub fn pause(&self, time: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            self.check()?;
            let Some(left) = time.checked_sub(start.elapsed()) else { return Ok(()) };
            thread::sleep(left.min(Self::POLL));
        }
    }
}
