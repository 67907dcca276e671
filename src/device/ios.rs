//! iOS and iPadOS, where an app sees no process but its own. It stands in for `overview.rs` too.

pub use super::darwin::usable_cores;

use super::darwin;
use crate::protocol::{Battery, Conditions, Device, GpuConditions, Memory, Power, SensorRequest};
use crate::support::system;
use dispatch2::DispatchQueue;
use mach2::task_info::{
    TASK_POWER_INFO_V2, TASK_POWER_INFO_V2_COUNT, TASK_VM_INFO, task_power_info_v2, task_vm_info,
};
use objc2::MainThreadMarker;
use objc2_foundation::NSProcessInfo;
use objc2_ui_kit::{UIDevice, UIDeviceBatteryState};
use std::sync::mpsc;
use std::time::Duration;

unsafe extern "C" {
    /// From `os/proc.h`. It takes nothing, and gives 0 to a process that is no app.
    safe fn os_proc_available_memory() -> usize;
}

/// Does nothing. Keeping the screen awake is left to the app, since a library must not change that
/// unasked.
pub struct KeepAwake;

impl KeepAwake {
    pub fn start() -> Self {
        Self
    }
}

/// Describes the device. A phone knows its model only by a code, such as `iPhone17,1`.
pub fn hardware() -> Device {
    Device {
        model: darwin::sysctl_text("hw.machine"),
        cpu: darwin::sysctl_text("machdep.cpu.brand_string"),
        cores: darwin::sysctl_count("hw.logicalcpu"),
        memory_bytes: Some(NSProcessInfo::processInfo().physicalMemory()),
        os: darwin::sysctl_text("kern.osproductversion").map(|version| format!("iOS {version}")),
        ..Device::default()
    }
}

/// How much the app's footprint may still grow before the system ends it, or its addresses run out.
pub fn available_memory_bytes() -> u64 {
    match os_proc_available_memory() {
        0 => NSProcessInfo::processInfo().physicalMemory(),
        bytes => super::address_space::largest_hole_bytes(bytes as u64),
    }
}

/// The memory that this process holds now.
pub fn own_memory() -> Memory {
    let mut usage = task_vm_info::default();
    let mut words = (size_of_val(&usage) / size_of::<u32>()) as u32;
    // SAFETY: the task is our own, and `usage` is the structure that the flavour names, `words` long.
    let status = unsafe {
        mach2::task::task_info(
            mach2::traps::mach_task_self(),
            TASK_VM_INFO,
            (&raw mut usage).cast(),
            &mut words,
        )
    };
    Memory {
        peak_memory_bytes: (status == 0).then_some(usage.resident_size),
        peak_footprint_bytes: (status == 0).then_some(usage.phys_footprint),
        ..Memory::default()
    }
}

/// Always empty: on iOS a worker shares its process, so its memory is sampled instead.
pub fn peak_memory(_pid: u32) -> Memory {
    Memory::default()
}

pub fn reset_peak_memory(_pid: u32) {}

pub fn cpu_time(_pid: u32) -> Option<Duration> {
    None
}

pub fn tree_cpu_time(_roots: &[u32]) -> Duration {
    system::process_cpu_time()
}

pub fn largest_in_tree(root: u32) -> u32 {
    root
}

pub fn end_with_parent(_command: &mut std::process::Command) {}

#[derive(Default)]
pub struct Load;

impl Load {
    pub fn busy_cores(&mut self) -> Option<f64> {
        None
    }
}

pub struct Gpu;

impl Gpu {
    pub const WHY_NO_ENERGY: &str = "iOS tells an app only its GPU time";

    pub fn open() -> Self {
        Self
    }

    pub fn conditions(&self) -> Option<GpuConditions> {
        None
    }
}

/// The energy is that of the app's own process, in which every engine runs.
pub fn conditions(request: &SensorRequest) -> Conditions {
    darwin::conditions(request.engine_pid.and_then(|_| own_energy_nj()))
}

fn own_energy_nj() -> Option<u64> {
    let mut usage = task_power_info_v2::default();
    let mut words = TASK_POWER_INFO_V2_COUNT;
    // SAFETY: the task is our own, and `usage` is the structure that the flavour names, `words` long.
    let status = unsafe {
        mach2::task::task_info(
            mach2::traps::mach_task_self(),
            TASK_POWER_INFO_V2,
            (&raw mut usage).cast(),
            &mut words,
        )
    };
    // Despite their names, `cpu_energy` and `gpu_energy` hold times.
    (status == 0).then_some(usage.task_energy)
}

pub fn why_no_cpu_energy() -> &'static str {
    "this device counts none for an app"
}

pub fn power() -> Power {
    Power {
        on_battery: battery().map(|battery| !battery.plugged_in),
        low_power_mode: Some(darwin::is_in_low_power_mode()),
    }
}

/// The battery's state. UIKit answers only on the main thread, so this is `None` if the app keeps
/// that thread busy.
pub fn battery() -> Option<Battery> {
    let (sender, answer) = mpsc::channel();
    DispatchQueue::main().exec_async(move || {
        let Some(main_thread) = MainThreadMarker::new() else { return };
        let device = UIDevice::currentDevice(main_thread);
        let was_monitoring = device.isBatteryMonitoringEnabled();
        device.setBatteryMonitoringEnabled(true);
        sender.send((device.batteryState(), device.batteryLevel())).ok();
        device.setBatteryMonitoringEnabled(was_monitoring);
    });
    let (state, level) = answer.recv_timeout(Duration::from_secs(1)).ok()?;
    (state != UIDeviceBatteryState::Unknown && level >= 0.0).then(|| Battery {
        percent: (100.0 * f64::from(level)).round(),
        plugged_in: state != UIDeviceBatteryState::Unplugged,
    })
}
