//! Linux and Android. Whatever reads `/sys` takes the root as an argument, so tests can record one.

mod android;
mod dumpsys;
mod limits;
mod pinning;
mod sensors;
mod text_files;

pub use super::nvidia::Gpu;
pub use android::with_android_names;
pub use pinning::pin_this_thread;

use crate::protocol::{Battery, Conditions, Memory, Power, SensorRequest};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use text_files::{field, read};

pub const KEEP_AWAKE: (&str, &[&str]) =
    ("systemd-inhibit", &["--what=idle", "--who=bench", "--why=Measuring"]);

pub fn usable_cores() -> usize {
    limits::usable_cores(Path::new("/"))
        .or_else(|| Some(std::thread::available_parallelism().ok()?.get()))
        .unwrap_or(1)
}

pub fn memory_allowance_bytes() -> Option<u64> {
    limits::memory_allowance_bytes(Path::new("/"))
}

pub fn conditions(request: &SensorRequest) -> Conditions {
    android::with_android_conditions(sensors::conditions(Path::new("/")), request)
}

pub fn battery() -> Option<Battery> {
    android::battery().or_else(|| sensors::battery(Path::new("/")))
}

pub fn why_no_cpu_energy() -> &'static str {
    sensors::why_no_energy(Path::new("/"))
}

pub fn power() -> Power {
    let power = sensors::power(Path::new("/"));
    Power { low_power_mode: power.low_power_mode.max(android::is_battery_saver_on()), ..power }
}

pub fn reset_peak_memory(pid: u32) {
    // If this is refused, the peak covers the process's whole life, which is never too low.
    std::fs::write(format!("/proc/{pid}/clear_refs"), "5").ok();
}

fn status_bytes(pid: u32, name: &str) -> Option<u64> {
    let status = read(format!("/proc/{pid}/status"))?;
    Some(1024 * field(&status, name)?.strip_suffix(" kB")?.parse::<u64>().ok()?)
}

pub fn peak_memory(pid: u32) -> Memory {
    // A file in a RAM disk counts as shared memory.
    let in_ram_disk = status_bytes(pid, "RssShmem:").unwrap_or(0);
    Memory {
        private_memory_bytes: status_bytes(pid, "RssAnon:"),
        mapped_memory_bytes: status_bytes(pid, "RssFile:").map(|bytes| bytes + in_ram_disk),
        peak_memory_bytes: status_bytes(pid, "VmHWM:"),
        ..Memory::default()
    }
}

/// The memory that this process holds now.
pub fn own_memory() -> Memory {
    Memory { peak_memory_bytes: status_bytes(std::process::id(), "VmRSS:"), ..Memory::default() }
}

pub fn cpu_time(pid: u32) -> Option<Duration> {
    const TICK_MS: u64 = 10;
    let stat = read(format!("/proc/{pid}/stat"))?;
    // The process's name, in brackets, may hold any character. User and system time are the 12th
    // and 13th fields after it.
    let ticks = stat
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().ok());
    Some(Duration::from_millis(TICK_MS * ticks.sum::<Option<u64>>()?))
}

/// Has the kernel kill the child when the thread that starts it ends, even if the child has hung.
pub fn end_with_parent(command: &mut Command) {
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Other tests allocate, so this one runs again alone in a child.
    #[test]
    fn mapped_pages_count_towards_the_peak_until_it_is_reset() {
        if std::env::var_os("BENCH_TEST_ALONE").is_none() {
            let child = Command::new(std::env::current_exe().unwrap())
                .arg("mapped_pages_count")
                .env("BENCH_TEST_ALONE", "1")
                .output()
                .unwrap();
            let report = String::from_utf8_lossy(&child.stdout);
            return assert!(report.contains("ok. 1 passed"), "{report}");
        }
        let pid = std::process::id();
        let peak = || peak_memory(pid).peak_memory_bytes.unwrap();
        let file = tempfile::tempfile().unwrap();
        file.set_len(256 * MIB).unwrap();
        let peak_before = peak();
        let anonymous_before = status_bytes(pid, "RssAnon:").unwrap();

        // SAFETY: the file has no name, so nothing can change it while it is mapped.
        let map = unsafe { memmap2::Mmap::map(&file) }.unwrap();
        assert!(map.iter().step_by(4096).all(|byte| *byte == 0));
        assert!((250 * MIB..266 * MIB).contains(&(peak() - peak_before)));
        assert!(status_bytes(pid, "RssAnon:").unwrap() < anonymous_before + 8 * MIB);

        let split = peak_memory(pid);
        assert!(split.mapped_memory_bytes > Some(250 * MIB));
        assert!(split.private_memory_bytes < Some(anonymous_before + 8 * MIB));

        drop(map);
        reset_peak_memory(pid);
        assert!(peak() < peak_before + 8 * MIB);
    }
}
