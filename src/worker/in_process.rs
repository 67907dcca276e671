//! A worker on a thread of this process.

use super::handler::{Isolation, RequestHandler};
use super::transport::Transport;
use crate::backend;
use anyhow::{Context, Result, bail};
use std::sync::mpsc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

pub struct InProcess {
    requests: Option<Sender<String>>,
    replies: Receiver<String>,
    is_busy: bool,
}

impl InProcess {
    pub fn start() -> Result<Self> {
        let ((requests, inbox), (outbox, replies)) = (mpsc::channel::<String>(), mpsc::channel());
        let serve = move || {
            let mut handler =
                RequestHandler::new(Instant::now(), backend::load, Isolation::SharedProcess);
            inbox
                .iter()
                .try_for_each(|line| outbox.send(handler.answer(line.as_bytes()).to_string()))
                .ok();
        };
        thread::Builder::new()
            .name("bench worker".to_owned())
            .spawn(serve)
            .context("cannot start the worker's thread")?;
        Ok(Self { requests: Some(requests), replies, is_busy: false })
    }
}

impl Transport for InProcess {
    fn send(&mut self, line: String) {
        self.is_busy = self.requests.as_ref().is_some_and(|requests| requests.send(line).is_ok());
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Vec<u8>>> {
        match self.replies.recv_timeout(wait) {
            Ok(line) => {
                self.is_busy = false;
                Ok(Some(line.into_bytes()))
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => bail!("the worker's thread crashed"),
        }
    }

    fn close(&mut self, wait: Duration) -> bool {
        self.requests = None;
        self.replies.recv_timeout(wait) == Err(RecvTimeoutError::Disconnected)
    }
}

impl Drop for InProcess {
    /// Waits until the model is freed, so that the next one has its memory. A thread cannot be
    /// killed, so one that is in the middle of a request is left to finish it.
    fn drop(&mut self) {
        if !self.is_busy {
            self.close(Duration::from_secs(10));
        }
    }
}
