//! A worker on a thread of this process.

use super::handler::{Isolation, RequestHandler};
use super::sampled_memory::SampledMemory;
use super::timed::Clock;
use super::transport::Transport;
use super::{AppEngine, loading};
use crate::device;
use crate::protocol::{LoadRequest, Memory};
use crate::support::threads;
use anyhow::{Context, Result, bail};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
/// How long to wait for the thread to stop. An engine stops only between tokens, so this must cover
/// a load or a long prompt.
const LONGEST_WAIT_FOR_STOP: Duration = Duration::from_secs(60);

pub struct InProcess {
    requests: Option<Sender<String>>,
    replies: Receiver<String>,
    thread: Option<JoinHandle<()>>,
    is_stopped: Arc<AtomicBool>,
    memory: SampledMemory,
    /// Whether an engine is loaded and the samples show all of that engine's host memory.
    is_memory_known: Arc<AtomicBool>,
}

struct StoppableClock {
    start: Instant,
    is_stopped: Arc<AtomicBool>,
}

impl Clock for StoppableClock {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }
}

impl InProcess {
    /// Starts the worker's thread. Without an `app_engine`, it loads one of bench's own engines.
    pub fn start(app_engine: Option<AppEngine>) -> Result<Self> {
        let (requests, inbox) = mpsc::channel::<String>();
        let (outbox, replies) = mpsc::channel();
        let is_stopped = Arc::new(AtomicBool::new(false));
        let clock = StoppableClock { start: Instant::now(), is_stopped: Arc::clone(&is_stopped) };
        let is_memory_known = Arc::new(AtomicBool::new(false));
        let load = {
            let is_memory_known = Arc::clone(&is_memory_known);
            move |load_request: &LoadRequest| {
                let (loaded, is_known) =
                    loading::in_shared_process(load_request, app_engine.as_ref())?;
                is_memory_known.store(is_known, Ordering::Relaxed);
                Ok(loaded)
            }
        };
        let serve = move || {
            let mut handler = RequestHandler::new(clock, load, Isolation::SharedProcess);
            inbox
                .iter()
                .try_for_each(|line| outbox.send(handler.answer(line.as_bytes()).to_string()))
                .ok();
        };
        let thread = threads::with_large_stack("bench worker")
            .spawn(serve)
            .context("cannot start the worker's thread")?;
        Ok(Self {
            requests: Some(requests),
            replies,
            thread: Some(thread),
            is_stopped,
            memory: SampledMemory::default(),
            is_memory_known,
        })
    }
}

impl Transport for InProcess {
    fn send(&mut self, line: String) {
        // The worker was idle since its last reply, so any change in the process's memory since
        // then is not the worker's.
        self.memory.skip_to(device::own_memory());
        self.requests.as_ref().and_then(|requests| requests.send(line).ok());
    }

    /// The caller's thread has nothing else to do while it waits, so it samples the memory.
    fn receive(&mut self, wait: Duration) -> Result<Option<Vec<u8>>> {
        let start = Instant::now();
        while start.elapsed() < wait {
            let reply = self.replies.recv_timeout(SAMPLE_INTERVAL);
            self.memory.add_sample(device::own_memory());
            match reply {
                Ok(line) => return Ok(Some(line.into_bytes())),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("the worker's thread crashed"),
            }
        }
        Ok(None)
    }

    fn add_harness_counters(&mut self, reported: Memory) -> Memory {
        if !self.is_memory_known.load(Ordering::Relaxed) {
            return reported;
        }
        Memory { gpu_memory_bytes: reported.gpu_memory_bytes, ..self.memory.take_peak() }
    }

    fn close(&mut self, wait: Duration) -> bool {
        self.requests = None;
        let end = std::iter::repeat_with(|| self.replies.recv_timeout(wait)).find_map(Result::err);
        end == Some(RecvTimeoutError::Disconnected)
    }
}

impl Drop for InProcess {
    /// Waits until the model is freed, so that the next model has its memory. A thread cannot be
    /// killed, so a thread that has hung is left behind.
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        if self.close(LONGEST_WAIT_FOR_STOP) {
            self.thread.take().and_then(|thread| thread.join().ok());
        }
    }
}
