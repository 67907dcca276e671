//! macOS.

pub use super::darwin::{
    Gpu, cpu_time, end_with_parent, own_memory, peak_memory, reset_peak_memory, usable_cores,
};

use super::darwin;
use crate::child_process::output_of;
use crate::protocol::{Conditions, Device, Power};

pub const KEEP_AWAKE: (&str, &[&str]) = ("caffeinate", &["-i"]);

pub fn complete_description(device: Device) -> Device {
    device
}

pub fn memory_allowance_bytes() -> Option<u64> {
    None
}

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
