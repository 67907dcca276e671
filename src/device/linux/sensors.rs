//! Heat, clocks, energy and the power source, from sysfs.

use super::text_files::{number, read};
use crate::protocol::{Battery, Conditions, Power, ThermalState};
use std::path::{Path, PathBuf};

/// Words in the names of the zones and chips that measure the processor, not a disk or the battery.
const PROCESSOR_NAMES: [&str; 10] =
    ["cpu", "soc", "pkg", "coretemp", "k10temp", "zenpower", "tsens", "big", "mid", "little"];
/// Words in the names of Qualcomm's zones that report a fixed threshold instead of a temperature,
/// or that guard against cold.
const NOT_READINGS: [&str; 2] = ["trip", "lowf"];
/// The names of Qualcomm's zones that report the battery's charge instead of a temperature.
const BATTERY_LEVELS: [&str; 2] = ["soc", "socd"];
/// The thermal state is `fair` within this many degrees of where throttling starts.
const FAIR_MARGIN_C: f64 = 10.0;

fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(start))
        .map(|entry| entry.path())
        .collect()
}

/// Reads a temperature. Most sensors give thousandths of a degree, some phones give degrees, and
/// absent sensors give nonsense.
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
    let policies = entries(&root.join("sys/devices/system/cpu/cpufreq"), "policy");
    let clocks = policies.iter().filter_map(|policy| number(policy.join("scaling_cur_freq")));
    let state = zones.iter().filter_map(|zone| thermal_level(zone)).max();
    Conditions {
        thermal_state: state.map(|level| ThermalState::KNOWN[level].clone()),
        temperature_c: largest(readings.filter_map(celsius)),
        cpu_mhz: largest(clocks).map(|khz| khz / 1e3),
        clock_cap: policies.iter().filter_map(|policy| clock_cap(policy)).reduce(f64::min),
        energy_j: energy_zones(root)
            .iter()
            .filter_map(|zone| number(zone.join("energy_uj")))
            .reduce(|a, b| a + b)
            .map(|microjoules| microjoules / 1e6),
        ..Conditions::default()
    }
}

/// The cap on a policy's clock, as a share of its top clock. The cause may be heat, a power mode,
/// or the maker's own rules.
fn clock_cap(policy: &Path) -> Option<f64> {
    let khz = |name| number(policy.join(name)).filter(|khz| *khz > 0.0);
    Some((khz("scaling_max_freq")? / khz("cpuinfo_max_freq")?).min(1.0))
}

/// RAPL's zone for each processor package.
fn energy_zones(root: &Path) -> Vec<PathBuf> {
    let mut zones = entries(&root.join("sys/class/powercap"), "intel-rapl:");
    zones.retain(|zone| read(zone.join("name")).is_some_and(|name| name.starts_with("package")));
    zones
}

pub fn why_no_energy(root: &Path) -> &'static str {
    match energy_zones(root).is_empty() {
        true => "the system has no RAPL counter, as on ARM or in a virtual machine",
        false => {
            "only root may read RAPL; give yourself read access to energy_uj under /sys/class/powercap"
        }
    }
}

/// A zone's thermal level, by its own trip points. Throttling starts at a `passive` trip point.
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

fn is(supply: &Path, field: &str, value: &str) -> bool {
    read(supply.join(field)).is_some_and(|text| text == value)
}

/// The machine's own batteries and chargers.
fn supplies(root: &Path) -> Vec<PathBuf> {
    let mut supplies = entries(&root.join("sys/class/power_supply"), "");
    // The battery of a peripheral, such as a mouse, has the scope `Device`.
    supplies.retain(|supply| !is(supply, "scope", "Device"));
    supplies
}

pub fn battery(root: &Path) -> Option<Battery> {
    let (mut batteries, chargers): (Vec<_>, Vec<_>) =
        supplies(root).into_iter().partition(|supply| is(supply, "type", "Battery"));
    batteries.retain(|battery| !is(battery, "present", "0"));
    let total = |field: &str| {
        batteries.iter().map(|battery| number(battery.join(field))).sum::<Option<f64>>()
    };
    // The `energy` and `charge` files are finer than `capacity`, and weigh two batteries by their
    // sizes.
    let share = |of: &str| {
        Some(100.0 * total(&format!("{of}_now"))? / total(&format!("{of}_full"))?)
            .filter(|percent| (0.0..=100.0).contains(percent))
    };
    let percent = (share("energy").or_else(|| share("charge")))
        .or_else(|| total("capacity").filter(|_| batteries.len() == 1))?;
    // The chargers are asked too, since a weak charger lets the battery discharge.
    let plugged_in = chargers.iter().any(|charger| number(charger.join("online")) > Some(0.0))
        || !batteries.iter().any(|battery| is(battery, "status", "Discharging"));
    Some(Battery { percent, plugged_in })
}

pub fn power(root: &Path) -> Power {
    let on_battery = supplies(root)
        .iter()
        .map(|supply| is(supply, "type", "Battery") && is(supply, "status", "Discharging"))
        .reduce(|a, b| a || b);
    let profile = read(root.join("sys/firmware/acpi/platform_profile"))
        .map(|profile| ["low-power", "quiet"].contains(&profile.as_str()));
    let policy =
        |field: &str| read(root.join("sys/devices/system/cpu/cpufreq/policy0").join(field));
    // Where an energy preference exists, the governor is called `powersave` even at full speed.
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
    fn sysfs(tree: &str) -> tempfile::TempDir {
        file_tree(
            tree.lines()
                .filter_map(|line| line.trim().split_once(' '))
                .map(|(path, text)| (format!("sys/{path}"), format!("{text}\n"))),
        )
    }

    fn reading(tree: &str) -> (Conditions, Power) {
        let root = sysfs(tree);
        (conditions(root.path()), power(root.path()))
    }

    const LAPTOP: &str = include_str!("../../../tests/data/sysfs/laptop.txt");
    const PHONE: &str = include_str!("../../../tests/data/sysfs/phone.txt");

    #[test]
    fn batteries_count_by_their_sizes_and_any_charger_is_noticed() {
        let read = |tree: &str| {
            battery(sysfs(tree).path()).map(|battery| (battery.percent, battery.plugged_in))
        };
        assert_eq!(read(LAPTOP), Some((62.5, false)));
        assert_eq!(read(&LAPTOP.replace("online 0", "online 1")), Some((62.5, true)));
        assert_eq!(read(PHONE), Some((77.0, true)));
        assert_eq!(read("class/power_supply/AC/online 1"), None);
    }

    #[test]
    fn the_clock_cap_is_that_of_the_cores_held_lowest() {
        assert_eq!([PHONE, LAPTOP].map(|tree| reading(tree).0.clock_cap), [Some(0.5), None]);
    }

    #[test]
    fn a_counter_that_is_shut_is_told_from_none() {
        assert!(why_no_energy(sysfs(LAPTOP).path()).contains("only root"));
        assert!(why_no_energy(sysfs(PHONE).path()).contains("no RAPL"));
    }

    #[test]
    fn a_laptop_on_battery() {
        let (conditions, power) = reading(LAPTOP);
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
        let (conditions, power) = reading(PHONE);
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
        let tree = PHONE.replace("95400", "36500");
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
