//! Sensors and memory counters on macOS.

pub use super::darwin::usable_cores;
pub use super::io_report::Gpu;

use super::{apple, darwin, overview, smc};
use crate::child_process::output_of;
use crate::protocol::{Battery, Conditions, Memory, Power, SensorRequest};
use objc2_core_foundation::CFRetained;
use objc2_io_kit as io_kit;
use std::mem::MaybeUninit;
use std::time::Duration;

pub const KEEP_AWAKE: (&str, &[&str]) = ("caffeinate", &["-i"]);

/// Leaves out the CPU's clocks, which only root can read.
pub fn conditions(request: &SensorRequest) -> Conditions {
    // llama.cpp's work is done by a child of the worker.
    let family = request.engine_pid.map(|pid| overview::own_family(pid, &request.own_pids));
    let energy_nj = family.and_then(|family| family.into_iter().map(energy_nj).sum());
    Conditions { temperature_c: temperature_c(), ..darwin::conditions(energy_nj) }
}

/// The energy that the cores have spent on a process.
fn energy_nj(pid: u32) -> Option<u64> {
    const RUSAGE_INFO_V6: libc::c_int = 6;
    /// `rusage_info_v6`, which libc lacks.
    #[repr(C)]
    struct Usage {
        v4: libc::rusage_info_v4,
        flags_and_performance_cores: [u64; 5],
        energy_nj: u64,
        rest: [u64; 15],
    }
    const { assert!(std::mem::offset_of!(Usage, energy_nj) == 336 && size_of::<Usage>() == 464) };
    let mut usage = MaybeUninit::<Usage>::zeroed();
    // SAFETY: the buffer is the structure that the flavour names, and all zeros is a valid one.
    unsafe {
        (libc::proc_pid_rusage(pid as i32, RUSAGE_INFO_V6, usage.as_mut_ptr().cast()) == 0)
            .then(|| usage.assume_init().energy_nj)
    }
}

pub fn why_no_cpu_energy() -> &'static str {
    "macOS counts it only on Apple silicon, and not in a virtual machine"
}

fn temperature_c() -> Option<f64> {
    const DEFAULT_PORT: u32 = 0;
    let mut connection = 0;
    // SAFETY: the names end in NUL, each look-up takes over its dictionary, and `connection` is writable.
    let status = unsafe {
        let on_apple_silicon = io_kit::IOServiceNameMatching(c"AppleSMCKeysEndpoint".as_ptr());
        let on_intel = io_kit::IOServiceMatching(c"AppleSMC".as_ptr());
        let service = ([on_apple_silicon, on_intel].into_iter().flatten())
            .map(|wanted| {
                io_kit::IOServiceGetMatchingService(DEFAULT_PORT, Some(CFRetained::from(&**wanted)))
            })
            .find(|service| *service != 0)?;
        let status =
            io_kit::IOServiceOpen(service, mach2::traps::mach_task_self(), 0, &mut connection);
        io_kit::IOObjectRelease(service);
        status
    };
    if status != 0 {
        return None;
    }
    let degrees = smc::processor_temperature_c(|question| {
        let mut answer = smc::Message::default();
        let mut bytes = size_of::<smc::Message>();
        // SAFETY: the connection is open, and both messages are `bytes` long.
        let status = unsafe {
            io_kit::IOConnectCallStructMethod(
                connection,
                smc::SELECTOR,
                std::ptr::from_ref(question).cast(),
                bytes,
                (&raw mut answer).cast(),
                &mut bytes,
            )
        };
        (status == 0).then_some(answer)
    });
    io_kit::IOServiceClose(connection);
    degrees
}

fn power_sources() -> Option<String> {
    output_of("/usr/bin/pmset", &["-g", "ps"])
}

pub fn power() -> Power {
    Power {
        on_battery: power_sources().map(|report| apple::is_on_battery(&report)),
        low_power_mode: Some(darwin::is_in_low_power_mode()),
    }
}

pub fn battery() -> Option<Battery> {
    apple::battery(&power_sources()?)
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

/// For another process, macOS gives the peak of the footprint, but only the present resident size.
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
        ..Memory::default()
    }
}

/// The memory that this process holds now.
pub fn own_memory() -> Memory {
    let usage = usage(std::process::id());
    Memory {
        peak_memory_bytes: usage.map(|usage| usage.ri_resident_size),
        peak_footprint_bytes: usage.map(|usage| usage.ri_phys_footprint),
        ..Memory::default()
    }
}

/// A process's CPU time, which is good only for seeing whether it grows: Apple silicon counts in
/// ticks, not nanoseconds.
pub fn cpu_time(pid: u32) -> Option<Duration> {
    usage(pid).map(|usage| Duration::from_nanos(usage.ri_user_time + usage.ri_system_time))
}

/// Does nothing, since macOS cannot tie a child to its parent. A worker there ends when its stdin
/// closes.
pub fn end_with_parent(_command: &mut std::process::Command) {}
