//! Finding llama-server, and running it with none of the user's own settings.

use crate::support::{files, system, text};
use crate::{cache, device};
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// llama.cpp's all-in-one program, which serves with `llama serve`.
const ALL_IN_ONE: &str = "llama";
const PROGRAMS: [&str; 2] = ["llama-server", ALL_IN_ONE];

/// The folder in the cache into which archives are unpacked.
pub const UNPACKED_FOLDER: &str = "llama.cpp-builds";

/// How to get llama.cpp on this system.
pub const HOW_TO_INSTALL: &str = if cfg!(windows) {
    "install llama.cpp with `winget install llama.cpp`"
} else if cfg!(target_os = "macos") {
    "install llama.cpp with `brew install llama.cpp`"
} else {
    "install llama.cpp from https://github.com/ggml-org/llama.cpp/releases or with `brew install llama.cpp`"
};

/// Finds the server program. `given` may be the program or its folder; without it, PATH is
/// searched.
pub fn find_llama_server(given: Option<&Path>) -> Result<PathBuf> {
    let find_in =
        |folder: &Path| PROGRAMS.iter().find_map(|name| files::find_program(&folder.join(name)));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = match given {
        Some(folder) if folder.is_dir() => find_in(folder),
        Some(program) => files::find_program(program),
        // Relative folders on PATH are skipped, since `doctor` runs whatever it finds.
        None => PROGRAMS.iter().find_map(|name| {
            let mut folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
            folders.find_map(|folder| files::find_program(&folder.join(name)))
        }),
    };
    found.with_context(|| match given {
        Some(path) => format!(
            "{} is not a program; give --llama-server the path of llama-server or llama",
            path.display()
        ),
        None => format!(
            "llama-server is not on PATH; {HOW_TO_INSTALL}, or give its path with --llama-server"
        ),
    })
}

/// Whether a file has the name of `llama-server` or of the all-in-one program.
pub fn is_server_name(path: &Path) -> bool {
    let name = files::name_of(path);
    PROGRAMS.contains(&name.strip_suffix(".exe").unwrap_or(&name))
}

fn is_all_in_one(program: &Path) -> bool {
    program.file_stem().is_some_and(|name| name.eq_ignore_ascii_case(ALL_IN_ONE))
}

/// The server's `--help`. Fails on a `llama` of some other project.
pub fn help_of(program: &Path) -> Result<String> {
    let help = answer_to(program, "--help")?;
    ensure!(
        !is_all_in_one(program) || help.contains("--ctx-size"),
        "the program `llama` is not llama.cpp's; {HOW_TO_INSTALL}, or give its path with --llama-server"
    );
    Ok(help)
}

/// Fails if llama-server refuses one of these arguments. It parses them all before it prints its help and ends.
pub fn check_arguments(program: &Path, arguments: &[String]) -> Result<()> {
    let output = command(program)
        .arg("--help")
        .args(arguments)
        .output()
        .context("cannot start llama-server; check --llama-server")?;
    let printed = String::from_utf8_lossy(&output.stderr);
    match printed.lines().find_map(|line| line.strip_prefix("error while handling argument ")) {
        Some(cause) => bail!(
            "llama.cpp cannot take {} ({}); `llama-server --help` lists the values",
            text::excerpt(&arguments.join(" ")),
            text::excerpt(cause)
        ),
        None => Ok(()),
    }
}

/// The names of the environment variables through which a user's own settings would reach
/// llama.cpp.
pub fn users_variables() -> impl Iterator<Item = std::ffi::OsString> {
    let names = std::env::vars_os().map(|(name, _)| name);
    names.filter(|name| name.to_string_lossy().starts_with("LLAMA_"))
}

/// A command that starts the server without the user's `LLAMA_` variables and `config.ini`, which
/// could add a draft model or a key without our knowing.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.args(is_all_in_one(program).then_some("serve"));
    for name in users_variables() {
        command.env_remove(name);
    }
    let settings_variable = if cfg!(windows) { "APPDATA" } else { "XDG_CONFIG_HOME" };
    command.env(settings_variable, folder_without_settings()).stdin(Stdio::null());
    command.envs(library_paths(program));
    device::end_with_parent(&mut command);
    command
}

/// A place with no `config.ini`, to stand in for the user's settings folder. On Windows it must be
/// a real, lasting folder, since the CUDA driver keeps its compiled kernels there too.
fn folder_without_settings() -> PathBuf {
    let lasting = cache::folder().ok().filter(|_| cfg!(windows)).map(|cache| cache.join("appdata"));
    lasting
        .filter(|folder| std::fs::create_dir_all(folder).is_ok())
        .unwrap_or(system::NULL_DEVICE.into())
}

pub fn answer_to(program: &Path, flag: &str) -> Result<String> {
    let output = command(program)
        .arg(flag)
        .output()
        .context("cannot start llama-server; check --llama-server")?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

/// For a program that we unpacked, the environment variables that lead to its libraries.
/// `ADSP_LIBRARY_PATH` is for Hexagon's libraries.
fn library_paths(program: &Path) -> Vec<(&'static str, String)> {
    if !program.iter().any(|part| part == UNPACKED_FOLDER) {
        return Vec::new();
    }
    let folders =
        [files::folder_of(program).to_owned(), files::folder_of(program).with_file_name("lib")];
    let paths = |(variable, separator): (&'static str, &str)| {
        let ours = folders.iter().map(|folder| folder.display().to_string());
        (variable, ours.chain(std::env::var(variable)).collect::<Vec<_>>().join(separator))
    };
    [("LD_LIBRARY_PATH", ":"), ("ADSP_LIBRARY_PATH", ";")].map(paths).into()
}
