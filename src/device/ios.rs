//! iOS and iPadOS.

pub use super::darwin::{
    Gpu, conditions, cpu_time, end_with_parent, own_memory, peak_memory, reset_peak_memory,
    usable_cores,
};

use super::darwin;
use crate::protocol::{Device, Power};
use dispatch2::DispatchQueue;
use objc2::MainThreadMarker;
use objc2_ui_kit::{UIDevice, UIDeviceBatteryState};
use std::sync::mpsc;
use std::time::Duration;

unsafe extern "C" {
    /// From `os/proc.h`. It takes nothing, and gives 0 to a process that is no app.
    safe fn os_proc_available_memory() -> usize;
}

/// The screen is for the app to keep awake, since a library must not change that behind its back.
pub struct KeepAwake;

impl KeepAwake {
    pub fn start() -> Self {
        Self
    }
}

/// The phone knows itself only by a code, such as `iPhone17,1`.
pub fn complete_description(device: Device) -> Device {
    Device { model: darwin::sysctl_text("hw.machine"), ..device }
}

/// How much the app's footprint may still grow before the system ends it.
pub fn memory_allowance_bytes() -> Option<u64> {
    Some(os_proc_available_memory() as u64).filter(|bytes| *bytes > 0)
}

pub fn power() -> Power {
    Power { on_battery: is_on_battery(), low_power_mode: Some(darwin::is_in_low_power_mode()) }
}

/// UIKit answers only on the main thread. If an app keeps that busy, the answer is left out.
fn is_on_battery() -> Option<bool> {
    let (sender, answer) = mpsc::channel();
    DispatchQueue::main().exec_async(move || {
        let Some(main_thread) = MainThreadMarker::new() else { return };
        let device = UIDevice::currentDevice(main_thread);
        let was_monitoring = device.isBatteryMonitoringEnabled();
        device.setBatteryMonitoringEnabled(true);
        sender.send(device.batteryState()).ok();
        device.setBatteryMonitoringEnabled(was_monitoring);
    });
    let state = answer.recv_timeout(Duration::from_secs(1)).ok()?;
    (state != UIDeviceBatteryState::Unknown).then_some(state == UIDeviceBatteryState::Unplugged)
}
