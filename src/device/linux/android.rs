//! The readings that only Android's own programs give. A static Linux build runs on Android too, so
//! Android is detected at run time, by a variable that it sets for every process.

use super::dumpsys;
use crate::child_process::output_of;
use crate::protocol::{Battery, Conditions, Device, SensorRequest};
use crate::support::env;

fn system_folder() -> Option<String> {
    env::variable("ANDROID_ROOT")
}

fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let answer = output_of(&format!("{}/bin/{program}", system_folder()?), arguments)?;
    Some(answer.trim().to_owned()).filter(|answer| !answer.is_empty() && answer != "unknown")
}

pub fn with_android_names(device: Device) -> Device {
    let property = |name| ask("getprop", &[name]);
    let Some(version) = property("ro.build.version.release") else { return device };
    // Few phones report their marketing name, and only Android 12 and later names the chip.
    let model = property("ro.product.marketname").or_else(|| property("ro.product.model"));
    let chip = property("ro.soc.model").or_else(|| property("ro.board.platform"));
    Device {
        model: model.map(|model| with_maker(property("ro.product.manufacturer"), model)),
        chip: chip.map(|chip| with_maker(property("ro.soc.manufacturer"), chip)),
        os: Some(format!("Android {version}")),
        ..device
    }
}

fn with_maker(maker: Option<String>, product: String) -> String {
    let maker = maker.filter(|maker| !product.to_lowercase().starts_with(&maker.to_lowercase()));
    maker.into_iter().chain([product]).collect::<Vec<_>>().join(" ")
}

pub fn is_battery_saver_on() -> Option<bool> {
    ask("settings", &["get", "global", "low_power"]).map(|value| value == "1")
}

/// Adds Android's own thermal status and the screen's state. Many phones hide their thermal zones
/// from a shell, and throttle long before those zones' trip points.
pub fn with_android_conditions(of_sysfs: Conditions, request: &SensorRequest) -> Conditions {
    if system_folder().is_none() {
        return of_sysfs;
    }
    let power = request.screen.then(|| ask("dumpsys", &["power"])).flatten();
    let screen_on = power.and_then(|report| dumpsys::is_screen_on(&report));
    // A brief reading has no thermal values, so that a series of readings does not jump between
    // Android's values and those of sysfs.
    if request.is_brief {
        return Conditions { thermal_state: None, temperature_c: None, screen_on, ..of_sysfs };
    }
    let heat = dumpsys::heat(&ask("dumpsys", &["thermalservice"]).unwrap_or_default());
    let is_worse = heat.thermal_level() > of_sysfs.thermal_level();
    Conditions {
        thermal_state: if is_worse { heat.thermal_state } else { of_sysfs.thermal_state },
        temperature_c: heat.temperature_c.or(of_sysfs.temperature_c),
        screen_on,
        ..of_sysfs
    }
}

pub fn battery() -> Option<Battery> {
    dumpsys::battery(&ask("dumpsys", &["battery"])?)
}
