//! What sysinfo tells of the whole machine. An iOS app sees none of it, and `ios.rs` has the same items.

use crate::protocol::Device;
use std::time::Duration;
use sysinfo::{
    CpuRefreshKind, MemoryRefreshKind, Pid, Process, ProcessRefreshKind, ProcessesToUpdate,
    RefreshKind, System,
};

fn with_memory() -> RefreshKind {
    RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram())
}

pub fn hardware() -> Device {
    let system = System::new_with_specifics(with_memory().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().last().map(|cpu| cpu.brand().trim().to_owned());
    let device = Device {
        cpu: brand.filter(|brand| !brand.is_empty()),
        cores: Some(system.cpus().len()).filter(|cores| *cores > 0),
        memory_bytes: Some(system.total_memory()).filter(|bytes| *bytes > 0),
        os: System::long_os_version(),
        ..Device::default()
    };
    #[cfg(linux_kernel)]
    let device = super::linux::with_android_names(device);
    device
}

/// The memory that new processes could take without swapping or passing a container's limit.
pub fn available_memory_bytes() -> u64 {
    let system = System::new_with_specifics(with_memory());
    let bytes = system.available_memory();
    // On macOS, sysinfo calls every page available that is neither wired nor compressed.
    #[cfg(target_os = "macos")]
    let bytes =
        super::apple::available_memory_bytes(system.total_memory(), system.used_memory(), bytes);
    #[cfg(linux_kernel)]
    let bytes = bytes.min(super::linux::memory_allowance_bytes().unwrap_or(u64::MAX));
    bytes
}

#[cfg(windows)]
pub use super::windows::Load;

#[cfg(not(windows))]
#[derive(Default)]
pub struct Load(System);

#[cfg(not(windows))]
impl Load {
    /// The cores that all programs kept busy since the last call.
    pub fn busy_cores(&mut self) -> Option<f64> {
        self.0.refresh_cpu_usage();
        let cores = f64::from(self.0.global_cpu_usage()) / 100.0 * self.0.cpus().len() as f64;
        // Android hides the system's figures from an app, and they then read as nothing at all.
        (cores > 0.0 || cfg!(not(target_os = "android"))).then_some(cores)
    }
}

/// Calls `read` with the processes in `roots` and their descendants. It scans every process, which
/// takes milliseconds.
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
    with_tree(roots, |tree| {
        Duration::from_millis(tree.iter().map(|process| process.accumulated_cpu_time()).sum())
    })
}

/// The process in `root`'s tree that uses the most memory, and so does the work. `root` itself may
/// be only a wrapper script.
pub fn largest_in_tree(root: u32) -> u32 {
    with_tree(&[root], |tree| {
        tree.iter()
            .max_by_key(|process| process.memory())
            .map_or(root, |process| process.pid().as_u32())
    })
}

/// `root` and its descendants. The list is empty unless `root` descends from this process or from
/// one of `own_pids`, since a worker in a container reports a process id that means another process
/// here.
#[cfg(any(target_os = "macos", all(test, unix)))]
pub fn own_family(root: u32, own_pids: &[u32]) -> Vec<u32> {
    let pids = |tree: Vec<&Process>| tree.iter().map(|process| process.pid().as_u32()).collect();
    let ours: Vec<u32> = with_tree(&[own_pids, &[std::process::id()]].concat(), pids);
    if ours.contains(&root) { with_tree(&[root], pids) } else { Vec::new() }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use std::process::{Command, Stdio};

    #[test]
    fn a_family_has_children_and_no_stranger() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let parent = std::os::unix::process::parent_id();
        assert_eq!(own_family(child.id(), &[]), [child.id()]);
        assert!(own_family(std::process::id(), &[]).contains(&child.id()));
        assert!(own_family(parent, &[]).is_empty());
        child.wait().unwrap();
    }
}
