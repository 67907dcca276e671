//! macOS.

pub use super::darwin::{Gpu, usable_cores};

use super::darwin;
use crate::child_process::output_of;
use crate::protocol::{Conditions, Memory, Power};
use std::mem::MaybeUninit;
use std::time::Duration;

pub const KEEP_AWAKE: (&str, &[&str]) = ("caffeinate", &["-i"]);

/// Clocks and energy need root.
pub fn conditions() -> Conditions {
    let sensors = sysinfo::Components::new_with_refreshed_list();
    let of_processor = sensors
        .iter()
        .filter(|sensor| ["tdie", "pACC", "CPU"].iter().any(|word| sensor.label().contains(word)));
    let degrees = of_processor
        .filter_map(|sensor| sensor.temperature())
        .map(f64::from)
        .filter(|degrees| (1.0..150.0).contains(degrees));
    Conditions { temperature_c: degrees.reduce(f64::max), ..darwin::conditions() }
}

pub fn power() -> Power {
    Power {
        on_battery: output_of("/usr/bin/pmset", &["-g", "ps"])
            .map(|report| report.contains("'Battery Power'")),
        low_power_mode: Some(darwin::is_in_low_power_mode()),
    }
}

fn usage(pid: u32) -> Option<libc::rusage_info_v4> {
    let mut usage = MaybeUninit::<libc::rusage_info_v4>::zeroed();
    // SAFETY: the buffer is the structure that the flavour names, and all zeros is a valid one.
    unsafe {
        (libc::proc_pid_rusage(pid as i32, libc::RUSAGE_INFO_V4, usage.as_mut_ptr().cast()) == 0)
            .then(|| usage.assume_init())
    }
}

pub fn reset_peak_memory(_pid: u32) {}

/// Of another process, macOS gives the footprint's peak but only the present resident size.
pub fn peak_memory(pid: u32) -> Memory {
    let own_peak = || {
        let mut own = MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: the buffer is a `rusage`, and all zeros is a valid one. macOS counts it in bytes.
        unsafe {
            (libc::getrusage(libc::RUSAGE_SELF, own.as_mut_ptr()) == 0)
                .then(|| own.assume_init().ru_maxrss as u64)
        }
    };
    let usage = usage(pid);
    Memory {
        peak_memory_bytes: if pid == std::process::id() {
            own_peak()
        } else {
            usage.map(|usage| usage.ri_resident_size)
        },
        peak_footprint_bytes: usage.map(|usage| usage.ri_lifetime_max_phys_footprint),
        gpu_memory_bytes: None,
    }
}

/// What this process holds now.
pub fn own_memory() -> Memory {
    let usage = usage(std::process::id());
    Memory {
        peak_memory_bytes: usage.map(|usage| usage.ri_resident_size),
        peak_footprint_bytes: usage.map(|usage| usage.ri_phys_footprint),
        gpu_memory_bytes: None,
    }
}

/// Only good for seeing whether it grows: Apple silicon counts in ticks, not nanoseconds.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    usage(pid).map(|usage| Duration::from_nanos(usage.ri_user_time + usage.ri_system_time))
}

/// macOS has no such link. A worker there ends when its stdin closes.
pub fn end_with_parent(_command: &mut std::process::Command) {}
