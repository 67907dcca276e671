//! What a process and all that it has started are using.

use std::time::{Duration, Instant};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// Reads every process, which takes milliseconds.
fn with_tree<T>(roots: &[u32], read: impl FnOnce(Vec<&Process>) -> T) -> T {
    let mut system = System::new();
    system.refresh_processes_specifics(
        ProcessesToUpdate::All,
        true,
        ProcessRefreshKind::nothing().with_cpu().with_memory().without_tasks(),
    );
    let lineage =
        |pid: Pid| std::iter::successors(Some(pid), |pid| system.process(*pid)?.parent()).take(64);
    read(
        system
            .processes()
            .values()
            .filter(|process| lineage(process.pid()).any(|pid| roots.contains(&pid.as_u32())))
            .collect(),
    )
}

pub fn tree_cpu_time(roots: &[u32]) -> Duration {
    // An app can list no process, and has only its own.
    if cfg!(target_os = "ios") {
        return crate::support::system::process_cpu_time();
    }
    with_tree(roots, |tree| {
        Duration::from_millis(tree.iter().map(|process| process.accumulated_cpu_time()).sum())
    })
}

/// The process that does the work, which is not `root` where that is a wrapper script.
pub fn largest_in_tree(root: u32) -> u32 {
    with_tree(&[root], |tree| {
        tree.iter()
            .max_by_key(|process| process.memory())
            .map_or(root, |process| process.pid().as_u32())
    })
}

/// Tells a process that has hung from one that is slow.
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

    /// Looks at the whole tree only while the process itself stands still, so a timed run is not disturbed.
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
