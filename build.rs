//! Records the source revision and the opt-level, so that a result names the code that made it. It
//! sets `cfg(metal)` for the builds that have Metal, real or emulated, and `cfg(linux_kernel)` for
//! Linux and Android.

use std::process::Command;

/// All that is compiled into the program or the library.
const SOURCES: [&str; 8] = [
    "src",
    "models.toml",
    "prompts",
    "suites",
    "include/library.rs",
    "build.rs",
    "Cargo.toml",
    "Cargo.lock",
];
const COMMIT_DIGITS: usize = 12;

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

/// The last commit that changed [`SOURCES`], with `-dirty` if they have changed since.
///
/// Cargo compiles the library again whenever this script runs. Unlike HEAD, that commit stays the
/// same until a source changes, so builds on either side of any other commit agree on it.
fn checkout_revision() -> Option<String> {
    // An unpacked crate may lie inside somebody else's repository.
    if !git(&["rev-parse", "--show-prefix"])?.is_empty() {
        return None;
    }
    let of_sources = |args: &[&str]| git(&[args, &["--"], &SOURCES].concat());
    let commit = of_sources(&["rev-list", "-1", "HEAD"])?.get(..COMMIT_DIGITS)?.to_owned();
    let status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=normal"];
    if of_sources(&status)?.is_empty() {
        return Some(commit);
    }
    // Committing the changes gives them a name, and touches no source.
    let history = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
    if std::path::Path::new(&history).exists() {
        println!("cargo::rerun-if-changed={history}");
    }
    Some(format!("{commit}-dirty"))
}

fn packaged_revision() -> Option<String> {
    let info = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    let commit = info.split_once("\"sha1\"")?.1.split('"').nth(1)?;
    Some(commit.get(..COMMIT_DIGITS)?.to_owned())
}

fn main() {
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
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
    let opt_level = std::env::var("OPT_LEVEL").expect("Cargo sets it for build scripts");
    println!("cargo::rustc-env=BENCH_OPT_LEVEL={opt_level}");
    if let Some(revision) = packaged_revision().or_else(checkout_revision) {
        println!("cargo::rustc-env=BENCH_REVISION={revision}");
    }
}
