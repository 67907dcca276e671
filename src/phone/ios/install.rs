//! `bench setup ios`: has Xcode sign `bench` as an app, and installs it.

use super::devicectl;
use super::phones::{BUNDLE_ID_START, Phone};
use crate::child_process::{run_quietly, with_whole_log};
use crate::phone::System;
use crate::support::files;
use crate::support::monitor::Monitor;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::Path;

const PROJECT_FILES: [(&str, &str); 4] = [
    ("Bench.xcodeproj/project.pbxproj", include_str!("project/project.pbxproj")),
    ("Info.plist", include_str!("project/Info.plist")),
    ("Bench.entitlements", include_str!("project/Bench.entitlements")),
    ("Free.entitlements", include_str!("project/Free.entitlements")),
];

/// The entitlement files to try when Xcode refuses the full set, each with a warning about what the
/// app then loses.
const FEWER_ENTITLEMENTS: [(&str, &str); 2] = [
    (
        "Free.entitlements",
        "a free team may not have extended addressing, so a model of over about 5 GB may not load",
    ),
    (
        "",
        "Xcode refuses this team the memory entitlements, so iOS will allow the app less memory; a paid team may have them",
    ),
];

/// Signs and installs the app. Without `team`, it uses the team that signed the installed app.
pub fn install(wanted: Option<&str>, team: Option<&str>, monitor: &Monitor) -> Result<()> {
    let phone = Phone::find(wanted)?;
    let team = match team {
        Some(team) => team.to_uppercase(),
        None => phone
            .installed_app()?
            .context("the app must be signed by your team; give its id with --team, from developer.apple.com/account or the Signing tab of any Xcode project")?
            .replace(BUNDLE_ID_START, ""),
    };
    ensure!(
        team.len() == 10 && team.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        "--team takes a team's id, which is ten letters and digits, and not its name"
    );
    let program = System::Ios.find_or_build(monitor)?;
    let folder = tempfile::tempdir()?;
    for (name, contents) in PROJECT_FILES {
        let path = folder.path().join(name);
        fs::create_dir_all(files::folder_of(&path))?;
        fs::write(path, contents)?;
    }
    fs::copy(program, folder.path().join("bench-ios"))?;

    monitor.note("Signing the app with Xcode");
    let mut signed = sign(folder.path(), &phone, &team, "Bench.entitlements");
    let mut warning = None;
    for (entitlements, loss) in FEWER_ENTITLEMENTS {
        if signed
            .as_ref()
            .is_err_and(|failure| with_whole_log(failure).contains("Personal development teams"))
        {
            signed = sign(folder.path(), &phone, &team, entitlements);
            warning = Some(loss);
        }
    }
    signed.map_err(devicectl::explain)?;
    warning.into_iter().for_each(|warning| monitor.warn(warning));
    let app = folder.path().join("build/Build/Products/Release-iphoneos/Bench.app");
    devicectl::ask("device install app", &[&"--device", &phone.identifier, &app]).map(drop)
}

fn sign(project: &Path, phone: &Phone, team: &str, entitlements: &str) -> Result<()> {
    let mut command = devicectl::xcrun("xcodebuild")?;
    command
        .current_dir(project)
        .args(["-quiet", "-project", "Bench.xcodeproj", "-scheme", "Bench"])
        .args(["-configuration", "Release", "-derivedDataPath", "build"])
        .args(["-destination", &format!("id={}", phone.udid)])
        .args(["-allowProvisioningUpdates", "-allowProvisioningDeviceRegistration"])
        .arg(format!("DEVELOPMENT_TEAM={team}"))
        .arg(format!("PRODUCT_BUNDLE_IDENTIFIER={BUNDLE_ID_START}{team}"))
        .arg(format!("CODE_SIGN_ENTITLEMENTS={entitlements}"))
        .arg("build");
    run_quietly(command, "xcodebuild")
}
