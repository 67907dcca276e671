//! Whether a process, or any process that it has started, is still working.

use super::overview::tree_cpu_time;
use std::time::{Duration, Instant};

/// Tells a hung process from a slow process, by watching its CPU time.
pub struct Activity {
    pid: u32,
    cpu_times: (Option<Duration>, Option<Duration>),
    last_look: Instant,
    last_progress: Instant,
}

impl Activity {
    pub const STALL: Duration = Duration::from_secs(30);
    const INTERVAL: Duration = Duration::from_secs(3);

    pub fn of(pid: u32) -> Self {
        Self {
            pid,
            cpu_times: (None, None),
            last_look: Instant::now(),
            last_progress: Instant::now(),
        }
    }

    /// Whether the process and its descendants have used no CPU for [`Self::STALL`]. The
    /// descendants are scanned only while the process itself is idle, so a timed run is not
    /// disturbed.
    pub fn has_stalled(&mut self) -> bool {
        if self.last_look.elapsed() >= Self::INTERVAL {
            self.last_look = Instant::now();
            let own = super::os::cpu_time(self.pid);
            let tree = if own == self.cpu_times.0 {
                Some(tree_cpu_time(&[self.pid]))
            } else {
                self.cpu_times.1
            };
            if own.is_none() || std::mem::replace(&mut self.cpu_times, (own, tree)) != (own, tree) {
                self.last_progress = self.last_look;
            }
        }
        self.last_progress.elapsed() > Self::STALL
    }
}
