//! The system calls that macOS and iOS share.

use super::apple;
use super::apple::CoreTier;
use crate::protocol::{Conditions, GpuConditions, Memory, ThermalState};
use objc2_foundation::NSProcessInfo;
use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::time::Duration;

/// A value of at most 64 bytes.
fn sysctl(name: &str) -> Option<Vec<u8>> {
    let (name, mut value) = (CString::new(name).ok()?, [0u8; 64]);
    let mut size = value.len();
    // SAFETY: the name ends in NUL, and `size` is the room at `value`.
    let status = unsafe {
        libc::sysctlbyname(
            name.as_ptr(),
            value.as_mut_ptr().cast(),
            &mut size,
            std::ptr::null_mut(),
            0,
        )
    };
    value.get(..size).filter(|_| status == 0).map(<[u8]>::to_vec)
}

fn sysctl_count(name: &str) -> Option<usize> {
    let count = i32::from_ne_bytes(sysctl(name)?.try_into().ok()?);
    (count > 0).then_some(count as usize)
}

pub fn sysctl_text(name: &str) -> Option<String> {
    Some(CStr::from_bytes_until_nul(&sysctl(name)?).ok()?.to_str().ok()?.to_owned())
}

pub fn usable_cores() -> usize {
    let tier = |level: usize| {
        Some(CoreTier {
            name: sysctl_text(&format!("hw.perflevel{level}.name")),
            cores: sysctl_count(&format!("hw.perflevel{level}.physicalcpu"))?,
        })
    };
    let tiers: Vec<_> = (0..sysctl_count("hw.nperflevels").unwrap_or(0)).map_while(tier).collect();
    apple::performance_cores(&tiers).or_else(|| sysctl_count("hw.physicalcpu")).unwrap_or(1)
}

pub fn conditions() -> Conditions {
    let state = ThermalState::KNOWN.get(NSProcessInfo::processInfo().thermalState().0 as usize);
    Conditions {
        thermal_state: state.cloned(),
        spare_cores: sysctl_count("hw.physicalcpu").map(|all| all.saturating_sub(usable_cores())),
        ..Conditions::default()
    }
}

pub fn is_in_low_power_mode() -> bool {
    NSProcessInfo::processInfo().isLowPowerModeEnabled()
}

pub struct Gpu;

impl Gpu {
    pub fn open() -> Self {
        Self
    }

    /// The system gives only the GPU's use at this instant, which between runs says nothing of them.
    pub fn conditions(&self) -> Option<GpuConditions> {
        None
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
