//! `bench` as it is built for a phone: from a release, from `bench setup`, or by the user's own Cargo.

use crate::child_process::run_quietly;
use crate::support::monitor::Monitor;
use crate::support::{files, hash};
use crate::{cache, worker};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The folder that this program was built from. Cargo keeps the source of what it installs, so the
/// folder usually still exists.
const SOURCE_FOLDER: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Android,
    Ios,
}

impl System {
    pub fn name(self) -> &'static str {
        match self {
            Self::Android => "android",
            Self::Ios => "ios",
        }
    }

    /// The Rust targets that run on this system. The first needs no linker besides Rust's or
    /// Xcode's.
    fn targets(self) -> &'static [&'static str] {
        match self {
            Self::Android => &["aarch64-unknown-linux-musl", "aarch64-linux-android"],
            Self::Ios => &["aarch64-apple-ios"],
        }
    }

    /// The cache folder for the phone's build. Each build of `bench` has its own, so that it never
    /// uses a phone build of another version.
    fn cached_folder(self) -> Result<PathBuf> {
        let key = format!("{} {:?}", self.name(), worker::this_tool());
        Ok(cache::folder()?.join("binaries").join(hash::sha256(key.as_bytes())))
    }

    /// The newest build for this system that is already on this machine.
    pub fn find_build(self) -> Option<PathBuf> {
        let program = std::env::current_exe().ok()?.canonicalize().ok()?;
        let beside = files::folder_of(&program);
        let cargo_folders = [beside.join(".."), Path::new(SOURCE_FOLDER).join("target")];
        let by_cargo = cargo_folders.iter().flat_map(|folder| {
            self.targets().iter().map(|target| folder.join(target).join("release/bench"))
        });
        let from_release = beside.join(format!("bench-{}", self.name()));
        let from_setup = self.cached_folder().ok().map(|folder| folder.join("bench"));
        let builds = by_cargo.chain([from_release]).chain(from_setup);
        let dated = builds.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)));
        dated.max().map(|(_, path)| path)
    }

    /// An existing build for this system, or else a new build from this program's own source.
    pub fn find_or_build(self, monitor: &Monitor) -> Result<PathBuf> {
        if let Some(found) = self.find_build() {
            return Ok(found);
        }
        let name = self.name();
        let target = self.targets()[0];
        ensure!(
            Path::new(SOURCE_FOLDER).join("Cargo.toml").exists(),
            "there is no build for {name}, and no source to make one; put bench-{name} from the release's archive beside bench"
        );
        monitor.note(format!("Building bench for {target}, which takes some minutes (once)"));
        let folder = self.cached_folder()?;
        cache::make_folder_once(&folder, |folder| {
            let work = tempfile::tempdir_in(folder)?;
            let mut cargo = Command::new("cargo");
            cargo
                .args([
                    "build",
                    "--release",
                    "--locked",
                    "--no-default-features",
                    "--target",
                    target,
                ])
                .arg("--target-dir")
                .arg(work.path())
                .current_dir(SOURCE_FOLDER)
                .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER", "rust-lld")
                .env("IPHONEOS_DEPLOYMENT_TARGET", "18.0");
            run_quietly(cargo, "cargo")?;
            Ok(std::fs::rename(
                work.path().join(target).join("release/bench"),
                folder.join("bench"),
            )?)
        })
        .with_context(|| {
            format!("cannot build for {name}; run `rustup target add {target}`, and try again")
        })?;
        Ok(folder.join("bench"))
    }
}
