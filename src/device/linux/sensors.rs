//! Heat, clocks, energy and the power source, from sysfs.

use super::text_files::{number, read};
use crate::protocol::{Conditions, Power, ThermalState};
use std::path::{Path, PathBuf};

/// Words in the names of the zones and chips that measure the processor, not a disk or the battery.
const PROCESSOR_NAMES: [&str; 10] =
    ["cpu", "soc", "pkg", "coretemp", "k10temp", "zenpower", "tsens", "big", "mid", "little"];
/// Qualcomm's zones that give a fixed threshold for a reading, or that guard against cold.
const NOT_READINGS: [&str; 2] = ["trip", "lowf"];
/// Qualcomm's zones that give how full the battery is, and how empty.
const BATTERY_LEVELS: [&str; 2] = ["soc", "socd"];
/// Throttling is near within this much of where it starts.
const FAIR_MARGIN_C: f64 = 10.0;

fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(start))
        .map(|entry| entry.path())
        .collect()
}

/// Most sensors give thousandths of a degree, some phones degrees, and absent ones nonsense.
fn celsius(path: impl AsRef<Path>) -> Option<f64> {
    number(path)
        .map(|raw| if raw >= 1000.0 { raw / 1000.0 } else { raw })
        .filter(|degrees| (1.0..150.0).contains(degrees))
}

fn largest(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.reduce(f64::max)
}

pub fn conditions(root: &Path) -> Conditions {
    let of_processor = |folder: &str, start: &str, label: &str| {
        let mut sensors = entries(&root.join(folder), start);
        sensors.retain(|sensor| {
            let name = read(sensor.join(label)).unwrap_or_default().to_lowercase();
            let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
            !BATTERY_LEVELS.contains(&name.as_str()) && has(&PROCESSOR_NAMES) && !has(&NOT_READINGS)
        });
        sensors
    };
    let zones = of_processor("sys/class/thermal", "thermal_zone", "type");
    let inputs = of_processor("sys/class/hwmon", "hwmon", "name")
        .into_iter()
        .flat_map(|chip| entries(&chip, "temp"));
    let readings = inputs
        .filter(|file| file.to_string_lossy().ends_with("_input"))
        .chain(zones.iter().map(|zone| zone.join("temp")));
    let clocks = entries(&root.join("sys/devices/system/cpu/cpufreq"), "policy").into_iter();
    let packages = entries(&root.join("sys/class/powercap"), "intel-rapl:").into_iter();
    let energies = packages
        .filter(|zone| read(zone.join("name")).is_some_and(|name| name.starts_with("package")));
    let state = zones.iter().filter_map(|zone| thermal_level(zone)).max();
    Conditions {
        thermal_state: state.map(|level| ThermalState::KNOWN[level].clone()),
        temperature_c: largest(readings.filter_map(celsius)),
        cpu_mhz: largest(clocks.filter_map(|policy| number(policy.join("scaling_cur_freq"))))
            .map(|khz| khz / 1e3),
        energy_j: energies
            .filter_map(|zone| number(zone.join("energy_uj")))
            .reduce(|a, b| a + b)
            .map(|microjoules| microjoules / 1e6),
        ..Conditions::default()
    }
}

/// How hot a zone is by its own trip points. It throttles from a `passive` one on.
fn thermal_level(zone: &Path) -> Option<usize> {
    let now = celsius(zone.join("temp"))?;
    let level = |trip: usize| {
        let limit = celsius(zone.join(format!("trip_point_{trip}_temp")))?;
        match read(zone.join(format!("trip_point_{trip}_type")))?.as_str() {
            "passive" => {
                Some(usize::from(now >= limit - FAIR_MARGIN_C) + usize::from(now >= limit))
            }
            "hot" | "critical" => Some(3 * usize::from(now >= limit - FAIR_MARGIN_C / 2.0)),
            _ => None,
        }
    };
    (0..12).filter_map(level).max()
}

pub fn power(root: &Path) -> Power {
    let supplies = entries(&root.join("sys/class/power_supply"), "");
    let is = |supply: &Path, field: &str, value: &str| {
        read(supply.join(field)).is_some_and(|text| text == value)
    };
    // A mouse's battery has the scope of a device.
    let own = supplies.iter().filter(|supply| !is(supply, "scope", "Device"));
    let on_battery = own
        .map(|supply| is(supply, "type", "Battery") && is(supply, "status", "Discharging"))
        .reduce(|a, b| a || b);
    let profile = read(root.join("sys/firmware/acpi/platform_profile"))
        .map(|profile| ["low-power", "quiet"].contains(&profile.as_str()));
    let policy =
        |field: &str| read(root.join("sys/devices/system/cpu/cpufreq/policy0").join(field));
    // With a preference, the governor is called `powersave` even at full speed.
    let saving = policy("energy_performance_preference").map(|preference| preference == "power");
    let saving = saving.or_else(|| {
        Some(
            policy("scaling_governor")? == "powersave"
                && policy("scaling_driver")? != "intel_pstate",
        )
    });
    Power { on_battery, low_power_mode: profile.max(saving) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::file_tree;

    /// Each line is a file below `sys`, and its contents.
    fn reading(tree: &str) -> (Conditions, Power) {
        let root = file_tree(
            tree.lines()
                .filter_map(|line| line.trim().split_once(' '))
                .map(|(path, text)| (format!("sys/{path}"), format!("{text}\n"))),
        );
        (conditions(root.path()), power(root.path()))
    }

    #[test]
    fn a_laptop_on_battery() {
        let (conditions, power) = reading(include_str!("../../../tests/data/sysfs/laptop.txt"));
        assert_eq!(
            (conditions.temperature_c, conditions.cpu_mhz, conditions.energy_j),
            (Some(61.0), Some(3900.0), Some(52.5))
        );
        assert_eq!(
            (conditions.thermal_state, power.on_battery, power.low_power_mode),
            (None, Some(true), Some(false))
        );
    }

    #[test]
    fn a_hot_phone_on_its_charger() {
        let (conditions, power) = reading(include_str!("../../../tests/data/sysfs/phone.txt"));
        assert_eq!(
            (conditions.temperature_c, conditions.thermal_state),
            (Some(95.4), Some(ThermalState::Serious))
        );
        assert_eq!(
            (conditions.energy_j, power.on_battery, power.low_power_mode),
            (None, Some(false), Some(true))
        );
    }

    #[test]
    fn an_idle_phone_is_cool_whatever_its_thresholds_read() {
        let tree = include_str!("../../../tests/data/sysfs/phone.txt").replace("95400", "36500");
        let (conditions, _) = reading(&tree);
        assert_eq!(
            (conditions.temperature_c, conditions.thermal_state),
            (Some(36.5), Some(ThermalState::Nominal))
        );
    }

    #[test]
    fn a_virtual_machine_gives_nulls() {
        assert_eq!(reading("class/thermal/cooling_device0/type Processor"), Default::default());
    }
}
