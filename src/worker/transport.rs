//! What carries requests to a worker, and its answers back.

use crate::protocol::Memory;
use anyhow::{Result, anyhow};
use std::fmt;
use std::time::Duration;

/// A worker's process ended as `ssh` and `adb` do when their connection drops.
#[derive(Debug)]
pub struct Disconnected(pub String);

impl fmt::Display for Disconnected {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Disconnected {}

pub trait Transport {
    /// Sends one line. A worker that is gone shows in the next [`Self::receive`].
    fn send(&mut self, line: String);

    /// The next line, or `None` if none has come within `wait`. Fails if the worker has ended or hung.
    fn receive(&mut self, wait: Duration) -> Result<Option<Vec<u8>>>;

    /// `cause`, followed by whatever the worker has logged.
    fn failure(&self, cause: String) -> anyhow::Error {
        anyhow!(cause)
    }

    /// The memory that the worker has reported, with what can be seen only from this end.
    fn complete_memory(&mut self, reported: Memory) -> Memory;

    /// Tells the worker that no more requests will come, and says whether it then ends within `wait`.
    fn close(&mut self, wait: Duration) -> bool;
}
