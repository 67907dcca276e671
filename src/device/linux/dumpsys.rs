//! What the reports of Android's `dumpsys` mean.

use crate::protocol::{Battery, Conditions, ThermalState};

/// The rest of the first line that starts with `name`, however far it is indented.
fn value<'a>(report: &'a str, name: &str) -> Option<&'a str> {
    report.lines().find_map(|line| line.trim().strip_prefix(name)).map(str::trim)
}

/// The thermal state and the temperature, from the report of `thermalservice`.
pub fn heat(report: &str) -> Conditions {
    // With no HAL the status stays at 0, and an overridden status is a value that a developer has
    // faked.
    let is_real = value(report, "HAL Ready:") == Some("true")
        && value(report, "IsStatusOverride:") != Some("true");
    let status = value(report, "Thermal Status:").and_then(|status| status.parse::<u8>().ok());
    // The cached temperatures are those of the last change of status, which may be hours old.
    let current = (report.lines().map(str::trim))
        .skip_while(|line| *line != "Current temperatures from HAL:")
        .skip(1)
        .map_while(|line| line.strip_prefix("Temperature{"));
    Conditions {
        thermal_state: status.filter(|_| is_real).map(|status| match status {
            0 => ThermalState::Nominal,
            1 => ThermalState::Fair,
            2 | 3 => ThermalState::Serious,
            4.. => ThermalState::Critical,
        }),
        temperature_c: current.filter_map(processor_celsius).reduce(f64::max),
        ..Conditions::default()
    }
}

fn processor_celsius(sensor: &str) -> Option<f64> {
    const PROCESSOR: &str = "0";
    let field = |name| sensor.split(", ").find_map(|field| field.strip_prefix(name));
    let degrees = field("mValue=")?.parse().ok()?;
    (field("mType=")? == PROCESSOR && (1.0..150.0).contains(&degrees)).then_some(degrees)
}

/// Whether the screen is on, from the report of `power`.
pub fn is_screen_on(report: &str) -> Option<bool> {
    match value(report, "mWakefulness=")? {
        "Awake" | "Dreaming" => Some(true),
        "Asleep" | "Dozing" => Some(false),
        _ => None,
    }
}

/// The battery's state, from the report of `battery`.
pub fn battery(report: &str) -> Option<Battery> {
    // `dumpsys battery unplug` freezes the report, and pretends that there is no charger.
    if report.contains("UPDATES STOPPED") || value(report, "present:") == Some("false") {
        return None;
    }
    let number = |name| value(report, name)?.parse::<u32>().ok().map(f64::from);
    let percent = 100.0 * number("level:")? / number("scale:")?;
    let plugged_in = report.lines().any(|line| line.trim().ends_with(" powered: true"));
    (0.0..=100.0).contains(&percent).then_some(Battery { percent, plugged_in })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    const THERMAL: &str = include_str!("../../../tests/data/dumpsys/thermalservice.txt");
    const BATTERY: &str = include_str!("../../../tests/data/dumpsys/battery.txt");

    #[test]
    fn heat_is_the_status_and_the_hottest_processor_now() {
        let read = |old: &str, new: &str| {
            let heat = heat(&THERMAL.replace(old, new));
            (heat.thermal_level(), heat.temperature_c)
        };
        for (status, level) in [0, 1, 2, 2, 3, 3, 3].into_iter().enumerate() {
            assert_eq!(read("Status: 0", &format!("Status: {status}")), (Some(level), Some(47.5)));
        }
        assert_eq!(read("Override: false", "Override: true"), (None, Some(47.5)));
        assert_eq!(read("Current temperatures from HAL:", ""), (Some(0), None));
        assert_eq!(heat("Thermal Status: 0\nHAL Ready: false"), Conditions::default());
    }

    #[test]
    fn any_charger_counts_and_a_frozen_report_does_not() {
        let read = |old: &str, new: &str| {
            battery(&BATTERY.replace(old, new)).map(|battery| (battery.percent, battery.plugged_in))
        };
        assert_eq!(read("", ""), Some((80.0, false)));
        assert_eq!(read("Wireless powered: false", "Wireless powered: true"), Some((80.0, true)));
        assert_eq!(read("state:", "state:\n  (UPDATES STOPPED -- use 'reset' to restart)"), None);
        assert_eq!(read("scale: 100", "scale: 0"), None);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_report_that_is_cut_short_gives_no_cached_temperature(end in 0..THERMAL.len()) {
            prop_assert!(heat(&THERMAL[..end]).temperature_c <= Some(47.5));
        }
    }
}
