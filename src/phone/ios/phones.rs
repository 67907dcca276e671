//! Which iPhone or iPad to use.

use super::devicectl;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// The first version of iOS with all the Metal features that candle needs.
const OLDEST_IOS: u32 = 18;
/// The start of the app's bundle identifier. The team's id follows, since no two teams may sign the
/// same identifier.
pub const BUNDLE_ID_START: &str = "dev.ondevice-bench.";

/// The two JSON pointers to a value in a device's entry: the pointer up to Xcode 26, and the
/// pointer into the `properties` that replace those fields.
type Field = [&'static str; 2];

const PLATFORM: Field = ["/hardwareProperties/platform", "/properties/hardware/platform"];
const REALITY: Field = ["/hardwareProperties/reality", "/properties/hardware/reality"];
const UDID: Field = ["/hardwareProperties/udid", "/properties/hardware/udid"];
const MODEL: Field = ["/hardwareProperties/marketingName", "/properties/hardware/marketingName"];
const CONNECTION: Field = ["/connectionProperties/tunnelState", "/properties/connection/state"];
const PAIRING: Field =
    ["/connectionProperties/pairingState", "/properties/connection/pairingState"];
const NAME: Field = ["/deviceProperties/name", "/properties/state/name"];
const DEVELOPER_MODE: Field =
    ["/deviceProperties/developerModeStatus", "/properties/state/developerModeStatus"];
const VERSION: Field =
    ["/deviceProperties/osVersionNumber", "/properties/software/osVersionNumber/stringValue"];
const IDENTIFIER: Field = ["/identifier"; 2];

fn field(device: &Value, places: Field) -> Option<String> {
    places.iter().find_map(|place| match device.pointer(place)? {
        // A state is written as an object whose only key names it.
        Value::Object(state) => state.keys().next().cloned(),
        other => other.as_str().map(str::to_owned),
    })
}

pub struct Phone {
    pub identifier: String,
    pub udid: String,
    /// The phone's product name.
    pub model: Option<String>,
}

impl Phone {
    /// The only phone that is connected, or else the phone with the name or id in `wanted`.
    pub fn find(wanted: Option<&str>) -> Result<Self> {
        let listing = devicectl::ask("list devices", &[])?;
        Self::choose(listing["devices"].as_array().map_or(&[], Vec::as_slice), wanted)
    }

    fn choose(devices: &[Value], wanted: Option<&str>) -> Result<Self> {
        let is =
            |device: &Value, places, value: &str| field(device, places).as_deref() == Some(value);
        // The list has simulators too, and every device that was ever paired.
        let connected = devices.iter().filter(|device| {
            is(device, PLATFORM, "iOS")
                && !is(device, REALITY, "simulated")
                && !is(device, CONNECTION, "unavailable")
        });
        let names = |device: &Value| {
            [UDID, NAME, IDENTIFIER].map(|places| field(device, places).unwrap_or_default())
        };
        let choice = |device| {
            let [udid, name, _] = names(device);
            format!("ios:{udid} ({name})")
        };
        let choices = connected.clone().map(choice).collect::<Vec<_>>().join(" or ");
        ensure!(!choices.is_empty(), "no iPhone or iPad is connected; plug one in, and unlock it");
        // iOS names a phone with a curly apostrophe, and people type a straight one.
        let plain = |name: &str| name.to_lowercase().replace('’', "'");
        let is_wanted = |device: &&Value| {
            wanted
                .is_none_or(|wanted| names(device).iter().any(|name| plain(name) == plain(wanted)))
        };
        let device = match connected.filter(is_wanted).collect::<Vec<_>>()[..] {
            [device] => device,
            [] => bail!("no phone of that name is connected; give --via {choices}"),
            _ => bail!("several phones are connected; give --via {choices}"),
        };

        ensure!(
            is(device, PAIRING, "paired"),
            "the phone does not trust this Mac yet; unlock it, and tap Trust"
        );
        ensure!(!is(device, DEVELOPER_MODE, "disabled"), devicectl::DEVELOPER_MODE);
        let version = field(device, VERSION).unwrap_or_default();
        ensure!(
            version
                .split('.')
                .next()
                .and_then(|major| major.parse().ok())
                .is_none_or(|major: u32| major >= OLDEST_IOS),
            "bench needs iOS {OLDEST_IOS} or later, and the phone has {version}; update it"
        );
        Ok(Self {
            identifier: field(device, IDENTIFIER)
                .context("devicectl gave the phone no identifier; update Xcode")?,
            udid: field(device, UDID).unwrap_or_default(),
            model: field(device, MODEL),
        })
    }

    /// The identifier of our app, if the phone has it.
    pub fn installed_app(&self) -> Result<Option<String>> {
        let listing = devicectl::ask("device info apps", &[&"--device", &self.identifier])?;
        let apps = listing["apps"].as_array().into_iter().flatten();
        let mut identifiers = apps.filter_map(|app| app["bundleIdentifier"].as_str());
        Ok(identifiers
            .find(|identifier| identifier.starts_with(BUNDLE_ID_START))
            .map(str::to_owned))
    }
}
