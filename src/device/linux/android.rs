//! What only Android's own programs can tell. A static build for Linux runs there too, so
//! Android is known by a variable that it gives to every process.

use crate::child_process::output_of;
use crate::protocol::Device;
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
    // Few phones have the name on the box, and only Android 12 and later names the chip.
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
