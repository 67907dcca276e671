//! What carries requests to a worker, and its answers back.

use crate::protocol::Memory;
use anyhow::{Result, anyhow};
use std::fmt;
use std::time::Duration;

/// The error of a worker whose process ended as `ssh` and `adb` do when their connection drops.
#[derive(Debug)]
pub struct Disconnected(pub String);

impl fmt::Display for Disconnected {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Disconnected {}

pub trait Transport {
    /// Sends one line. If the worker is gone, the next [`Self::receive`] fails.
    fn send(&mut self, line: String);

    /// The next line, or `None` if none has come within `wait`. Fails if the worker has ended or hung.
    fn receive(&mut self, wait: Duration) -> Result<Option<Vec<u8>>>;

    /// An error that gives `cause`, followed by whatever the worker has logged.
    fn failure(&self, cause: String) -> anyhow::Error {
        anyhow!(cause)
    }

    /// Adds to the memory that the worker has reported any counters that only the harness can read.
    fn add_harness_counters(&mut self, reported: Memory) -> Memory;

    /// Tells the worker that no more requests will come, and returns whether it then ends within
    /// `wait`.
    fn close(&mut self, wait: Duration) -> bool;
}
