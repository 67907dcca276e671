//! Finds the headers and libraries of a user's llama.cpp, and compiles our engine for them.

use super::program::find_llama_server;
use crate::cache;
use crate::support::{env, files, hash, text};
use anyhow::{Context, Result, ensure};
use std::env::consts::{ARCH, DLL_EXTENSION};
use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

const ENGINE_SOURCE: &str = include_str!("engine.c");
const OUR_HEADER: &str = include_str!("../../../include/ondevice_bench.h");
/// Macros for engine.c. Each is defined if llama.h lacks the name beside it.
const LACKS: [(&str, &str); 3] = [
    ("-DNO_LOAD_MODE", "llama_load_mode_name"),
    ("-DNO_LLAMA_VERSION", "llama_version"),
    ("-DNO_OUTPUTS_MAX", "n_outputs_max"),
];

/// A llama.cpp that has what a program needs to link to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Install {
    /// `llama.h`, and the ggml headers that it includes.
    headers: [PathBuf; 3],
    /// libllama, libggml and libggml-base.
    libraries: [PathBuf; 3],
    compiler: PathBuf,
    /// The path of the compiled engine, or why compiling failed. A study's cases hold clones of
    /// this `Install`, so they compile only once.
    engine: Arc<OnceLock<Result<PathBuf, String>>>,
}

fn library_in(root: &Path, name: &str) -> Option<PathBuf> {
    let folders =
        ["", "bin", "lib", "lib64", &format!("lib/{ARCH}-linux-gnu")].map(|each| root.join(each));
    let file = format!("lib{name}.{DLL_EXTENSION}");
    folders.iter().map(|folder| folder.join(&file)).find(|path| path.is_file())
}

/// The source folder that CMake built into the folder `build`.
fn source_of(build: &Path) -> Option<PathBuf> {
    let settings = fs::read_to_string(build.join("CMakeCache.txt")).ok()?;
    settings
        .lines()
        .find_map(|line| line.strip_prefix("llama.cpp_SOURCE_DIR:STATIC="))
        .map(PathBuf::from)
}

impl Install {
    /// Finds the installation that `given`, a folder or a program, belongs to. Without `given`, it
    /// finds the llama.cpp on PATH.
    ///
    /// The error says what is lacking.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        ensure!(
            cfg!(all(unix, not(target_feature = "crt-static"))),
            "this build of bench cannot load libllama"
        );
        let folder = match given.filter(|path| path.is_dir()) {
            Some(folder) => folder.canonicalize()?,
            None => files::folder_of(&find_llama_server(given)?.canonicalize()?).to_owned(),
        };
        let above = folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("lib"));
        let root = above.unwrap_or(&folder);
        let (root, llama) = [root.to_owned(), root.join("build")]
            .into_iter()
            .find_map(|root| library_in(&root, "llama").map(|llama| (root, llama)))
            .context("this llama.cpp has no shared libllama")?;

        let own = source_of(&root).unwrap_or(root.clone());
        // Homebrew installs ggml as a package of its own, and links it into its prefix.
        let prefix =
            root.ancestors().find(|folder| folder.ends_with("Cellar")).and_then(Path::parent);
        let with_ggml = [Some(root.clone()), Some(own.join("ggml")), prefix.map(Path::to_owned)];
        let with_ggml = || with_ggml.iter().flatten();
        let header_in =
            |root: &Path, name| Some(root.join("include").join(name)).filter(|path| path.is_file());
        let ggml_header = |name| {
            with_ggml().find_map(|root| header_in(root, name)).context("ggml's headers are missing")
        };
        let ggml_library = |name| {
            with_ggml()
                .find_map(|root| library_in(root, name))
                .context("ggml's libraries are missing")
        };
        let compiler = env::variable("CC").unwrap_or("cc".to_owned());
        Ok(Self {
            headers: [
                header_in(&own, "llama.h").context("this llama.cpp came without llama.h")?,
                ggml_header("ggml.h")?,
                ggml_header("ggml-backend.h")?,
            ],
            libraries: [llama, ggml_library("ggml")?, ggml_library("ggml-base")?],
            compiler: files::find_program(Path::new(&compiler))
                .context("there is no C compiler; install one, or name it in CC")?,
            engine: Arc::default(),
        })
    }

    /// The folder of ggml's backends, in a build that has them as plug-ins.
    pub fn plug_in_folder(&self) -> &Path {
        files::folder_of(&self.libraries[1])
    }

    /// Returns the path of the engine as a shared library in the cache. It is compiled again only
    /// if a header has changed or a library has moved.
    pub fn compile_engine(&self) -> Result<PathBuf> {
        let first_try = || self.cached_engine().map_err(|error| format!("{error:#}"));
        self.engine.get_or_init(first_try).clone().map_err(anyhow::Error::msg)
    }

    fn cached_engine(&self) -> Result<PathBuf> {
        let headers = self.headers.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
        let lacks = LACKS.iter().filter(|(_, name)| !headers[0].contains(name));
        let mut flags: Vec<OsString> =
            ["-O2", "-shared", "-fPIC", "-Werror=implicit-function-declaration"]
                .into_iter()
                .chain(lacks.map(|(flag, _)| *flag))
                .map(OsString::from)
                .collect();
        for (header, library) in self.headers.iter().zip(&self.libraries) {
            flags.extend([
                "-I".into(),
                files::folder_of(header).into(),
                library.canonicalize()?.into(),
            ]);
            flags.extend(["-Xlinker", "-rpath", "-Xlinker"].map(OsString::from));
            flags.push(files::folder_of(library).into());
        }
        let key = format!("{ENGINE_SOURCE}{OUR_HEADER}{}{flags:?}", headers.concat());
        let name = format!("engine-{:.24}.so", hash::sha256(key.as_bytes()));
        let path = cache::folder()?.join("llama.cpp-engines").join(name);
        cache::make_once(&path, |file| Ok(file.write_all(&self.compile(&flags)?)?))?;
        Ok(path)
    }

    fn compile(&self, flags: &[OsString]) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("engine.c"), ENGINE_SOURCE)?;
        fs::write(folder.path().join("ondevice_bench.h"), OUR_HEADER)?;
        let output = Command::new(&self.compiler)
            .args(["engine.c", "-o", "engine.so"])
            .args(flags)
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .output()
            .context("cannot start the C compiler")?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "bench's engine does not compile against this llama.cpp ({})",
            text::first_error_line(&said).unwrap_or_else(|| text::excerpt(&said))
        );
        Ok(fs::read(folder.path().join("engine.so"))?)
    }
}

#[cfg(all(test, unix, not(target_feature = "crt-static")))]
mod tests {
    use super::*;

    /// The paths of llama.h and of ggml's library that are found from `given`, in a tree of these files.
    fn found(files: &str, given: &str) -> Result<[String; 2]> {
        let folder = tempfile::tempdir()?;
        let root = folder.path().canonicalize()?;
        for name in files.replace(".so", &format!(".{DLL_EXTENSION}")).split_whitespace() {
            fs::create_dir_all(files::folder_of(&root.join(name)))?;
            fs::write(
                root.join(name),
                format!("llama.cpp_SOURCE_DIR:STATIC={}\n", root.display()),
            )?;
        }
        let install = Install::find(Some(&root.join(given)))?;
        let below_root = |path: &Path| path.strip_prefix(&root).unwrap().display().to_string();
        Ok([below_root(&install.headers[0]), below_root(install.plug_in_folder())])
    }

    #[test]
    fn a_cmake_build_an_install_and_homebrews_two_packages_are_found() {
        let built =
            "include/llama.h ggml/include/ggml.h ggml/include/ggml-backend.h build/CMakeCache.txt
            build/bin/libllama.so build/bin/libggml.so build/bin/libggml-base.so";
        for given in ["", "build", "build/bin"] {
            assert_eq!(found(built, given).unwrap(), ["include/llama.h", "build/bin"]);
        }
        let ggml = "include/ggml.h include/ggml-backend.h lib/libggml.so lib/libggml-base.so";
        let installed = format!("{ggml} include/llama.h lib/libllama.so bin/other");
        assert_eq!(found(&installed, "bin").unwrap(), ["include/llama.h", "lib"]);
        let brewed = format!("{ggml} Cellar/l/1/include/llama.h Cellar/l/1/lib/libllama.so");
        assert_eq!(found(&brewed, "Cellar/l/1").unwrap(), ["Cellar/l/1/include/llama.h", "lib"]);
        let released = found("libllama.so libggml.so libggml-base.so", "").unwrap_err();
        assert!(released.to_string().contains("without llama.h"));
    }
}
