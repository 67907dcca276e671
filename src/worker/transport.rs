//! What carries requests to a worker, and its answers back.

use anyhow::{Result, anyhow};
use std::time::Duration;

pub trait Transport {
    /// Sends one line. A worker that is gone shows in the next [`Self::receive`].
    fn send(&mut self, line: String);

    /// The next line, or `None` if none has come within `wait`. Fails if the worker has ended or hung.
    fn receive(&mut self, wait: Duration) -> Result<Option<Vec<u8>>>;

    /// `cause`, followed by whatever the worker has logged.
    fn failure(&self, cause: String) -> anyhow::Error {
        anyhow!(cause)
    }

    /// On macOS, the peak footprint of a process that does the computing itself.
    fn peak_footprint_bytes(&self) -> Option<u64> {
        None
    }

    /// Tells the worker that no more requests will come, and says whether it then ends within `wait`.
    fn close(&mut self, wait: Duration) -> bool;
}
