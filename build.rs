//! Records the source revision, so that a result names the code that made it. It sets `cfg(metal)`
//! for the builds that have Metal, real or emulated, and `cfg(linux_kernel)` for Linux and Android.

use std::process::Command;

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

fn checkout_revision() -> Option<String> {
    // An unpacked crate may lie inside somebody else's repository.
    if !git(&["rev-parse", "--show-prefix"])?.is_empty() {
        return None;
    }
    let history = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
    if std::path::Path::new(&history).exists() {
        println!("cargo::rerun-if-changed={history}");
    }
    git(&["describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"])
}

fn packaged_revision() -> Option<String> {
    let info = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    let commit = info.split_once("\"sha1\"")?.1.split('"').nth(1)?;
    Some(commit.get(..12)?.to_owned())
}

fn main() {
    for compiled_in in ["src", "models.toml", "prompts", "suites", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={compiled_in}");
    }
    println!("cargo::rustc-check-cfg=cfg(metal, linux_kernel, fuzzing)");
    let system = std::env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
    if ["linux", "android"].contains(&system.as_str()) {
        println!("cargo::rustc-cfg=linux_kernel");
    }
    if ["macos", "ios"].contains(&system.as_str())
        || std::env::var_os("CARGO_FEATURE_METAL_EMULATOR").is_some()
    {
        println!("cargo::rustc-cfg=metal");
    }
    // Windows gives a main thread an eighth of the stack that the other systems do.
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|toolchain| toolchain == "msvc") {
        println!("cargo::rustc-link-arg-bins=/STACK:8388608");
    }
    if let Some(revision) = packaged_revision().or_else(checkout_revision) {
        println!("cargo::rustc-env=BENCH_REVISION={revision}");
    }
}
