//! A build of llama.cpp as one file: a release, or a folder that is packed for another device.

use super::program::{UNPACKED_FOLDER, find_llama_server, is_server_name};
use crate::cache;
use crate::support::{files, hash, system};
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

const ENDINGS: [&str; 4] = [".tar.gz", ".tgz", ".tar", ".zip"];

fn ending_of(path: &Path) -> Option<&'static str> {
    let name = files::name_of(path).to_lowercase();
    ENDINGS.into_iter().find(|ending| name.ends_with(ending))
}

pub fn is_archive(path: &Path) -> bool {
    path.is_file() && ending_of(path).is_some()
}

/// The folder that holds a build's programs. `given` is that folder, an install prefix, a build
/// folder or a source folder.
pub fn programs_folder(given: &Path) -> Result<PathBuf> {
    let has_server = |folder: &PathBuf| {
        let mut paths =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.any(|path| path.is_file() && is_server_name(&path))
    };
    let folders = ["", "bin", "build/bin"].map(|below| given.join(below));
    folders.into_iter().find(has_server).with_context(|| {
        format!(
            "{} has no llama-server; give --llama-cpp the folder of a build, or a release's .tar.gz or .zip",
            given.display()
        )
    })
}

/// Packs a build's server and shared libraries, and no other file. The same files always give the
/// same archive.
pub fn pack(given: &Path, into: &Path) -> Result<()> {
    let programs = programs_folder(given)?.canonicalize()?;
    let beside = programs.ends_with("bin").then(|| programs.with_file_name("lib"));
    let mut archive = tar::Builder::new(File::create(into)?);
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    for (folder, name) in [(Some(programs), "bin"), (beside, "lib")] {
        let entries = folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut paths: Vec<_> =
            entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
        paths.sort();
        for path in paths {
            let file_name = files::name_of(&path);
            if is_server_name(&path) || file_name.contains(".so") || file_name.ends_with(".dylib") {
                // A link to another folder would dangle on the device, so the linked file is packed
                // instead.
                let leaves = path.read_link().is_ok_and(|target| target.components().count() > 1);
                let path = if leaves { path.canonicalize()? } else { path };
                archive.append_path_with_name(path, format!("{name}/{file_name}"))?;
            }
        }
    }
    Ok(archive.finish()?)
}

/// Unpacks an archive into the cache, unless it is there already, and returns the path of its
/// server.
pub fn unpack(archive: &Path) -> Result<PathBuf> {
    let name = format!("llama.cpp-{:.24}", hash::sha256_file(archive)?);
    let folder = cache::folder()?.join(UNPACKED_FOLDER).join(name);
    cache::make_folder_once(&folder, |folder| {
        extract(archive, folder)
            .context("cannot unpack the build of llama.cpp; download it again")?;
        // An archive that was made on Windows has no file permissions.
        Ok(system::make_executable(&server_below(folder)?)?)
    })?;
    find_llama_server(Some(files::folder_of(&server_below(&folder)?)))
}

/// Extracts an archive. The `zip` and `tar` crates both refuse to write outside `folder`.
fn extract(archive: &Path, folder: &Path) -> Result<()> {
    let file = BufReader::new(File::open(archive)?);
    match ending_of(archive) {
        Some(".zip") => zip::ZipArchive::new(file)?.extract(folder)?,
        Some(".tar") => tar::Archive::new(file).unpack(folder)?,
        _ => tar::Archive::new(flate2::read::GzDecoder::new(file)).unpack(folder)?,
    }
    Ok(())
}

fn server_below(folder: &Path) -> Result<PathBuf> {
    let server = files::under(folder).into_iter().rfind(|path| is_server_name(path));
    server.context("the archive has no llama-server; give --llama-cpp a release's bin archive, and not its source")
}
