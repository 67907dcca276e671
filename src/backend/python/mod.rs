//! The runtimes that Python drives: their private environments, workers and converters.

use crate::cache;
use crate::catalog::{Converter, NonGguf, PythonRuntime};
use crate::child_process::{output_of, run_quietly};
use crate::support::monitor::Monitor;
use crate::support::{files, hash, system};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

const SCRIPTS: [(&str, &str); 10] = [
    ("constraint.py", include_str!("constraint.py")),
    ("worker.py", include_str!("worker.py")),
    ("options.py", include_str!("options.py")),
    ("mlx_worker.py", include_str!("mlx_worker.py")),
    ("onnx_worker.py", include_str!("onnx_worker.py")),
    ("onnx_providers.py", include_str!("onnx_providers.py")),
    ("litert_worker.py", include_str!("litert_worker.py")),
    ("executorch_worker.py", include_str!("executorch_worker.py")),
    ("openvino_worker.py", include_str!("openvino_worker.py")),
    ("convert.py", CONVERTER),
];
const CONVERTER: &str = include_str!("convert.py");
/// A marker file that is written last, so that a half-made environment is never used.
const READY_FILE: &str = "bench-ready";

/// The package that our own scripts need besides a runtime. It affects no figure, so it is not
/// hashed into an environment's name.
const FOR_OUR_SCRIPTS: &str = "llguidance==1.9.1";
const MLX: &[&str] =
    &[if cfg!(target_os = "macos") { "mlx==0.32.5" } else { "mlx[cpu]==0.32.5" }, "mlx-lm==0.32.2"];
const ONNX: &[&str] = &["onnxruntime-genai==0.18.0", "onnxruntime==1.32.0"];
const LITERT: &[&str] = &["litert-lm==0.18.1"];
/// ExecuTorch's attention kernels are linked to PyTorch, so its runtime already includes all that
/// converting needs.
const EXECUTORCH: &[&str] = &[
    "executorch==1.6.0",
    "torch==2.15.0",
    "torchao==0.18.0",
    "tokenizers==1.0.1",
    "safetensors==0.8.0",
];
const OPENVINO: &[&str] = &["openvino-genai==2026.4.1.0"];
const OPENVINO_CONVERTER: &[&str] =
    &[OPENVINO[0], "optimum-intel==2.4.0", "nncf==3.4.0", "torch==2.15.0", "transformers==5.15.1"];
const ONNX_CONVERTER: &[&str] =
    &[ONNX[0], ONNX[1], "torch==2.16.0", "transformers==5.27.1", "onnx==1.24.0", "onnx-ir==1.2.0"];
/// litert-torch fails with a newer transformers, and needs TensorFlow without saying so.
const LITERT_CONVERTER: &[&str] = &[
    LITERT[0],
    "litert-torch==0.10.0",
    "torch==2.14.1",
    "transformers==5.14.1",
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        "tensorflow-cpu==2.22.0"
    } else {
        "tensorflow==2.22.0"
    },
];

/// The folder in the cache for our scripts. Its name is a hash of their contents.
pub fn scripts_folder() -> Result<PathBuf> {
    let key = hash::sha256(SCRIPTS.map(|(_, source)| source).concat().as_bytes());
    Ok(cache::folder()?.join("scripts").join(&key[..12]))
}

/// Writes our scripts to their folder, unless they are there, and gives that folder.
pub fn write_scripts() -> Result<PathBuf> {
    let folder = scripts_folder()?;
    cache::make_folder_once(&folder, write_scripts_in)?;
    Ok(folder)
}

fn write_scripts_in(folder: &Path) -> Result<()> {
    Ok(SCRIPTS.iter().try_for_each(|(name, source)| std::fs::write(folder.join(name), source))?)
}

/// Fails on an option that the runtime's worker would refuse. The runtime itself is not imported.
pub fn check_options(
    runtime: PythonRuntime,
    python: &Path,
    options: &BTreeMap<String, String>,
) -> Result<()> {
    // Not in the cache, which a dry run leaves as it is.
    let folder = tempfile::tempdir()?;
    write_scripts_in(folder.path())?;
    let output = Command::new(python)
        .arg(folder.path().join("options.py"))
        .args([runtime.name(), &serde_json::to_string(options)?])
        .output();
    // A Python that cannot run the script at all is reported when its worker starts.
    let printed = output.map(|output| output.stdout).unwrap_or_default();
    match String::from_utf8_lossy(&printed).lines().find_map(|line| line.strip_prefix("refused: "))
    {
        Some(reason) => bail!("{reason}"),
        None => Ok(()),
    }
}

/// Resolves the value of `--python`: an interpreter, or the folder of an environment.
pub fn find_interpreter(given: &Path) -> Result<PathBuf> {
    files::find_program(&if given.is_dir() {
        given.join(system::PYTHON_IN_ENVIRONMENT)
    } else {
        given.to_owned()
    })
    .with_context(|| {
        format!("{} is not a Python interpreter; give --python the path of one", given.display())
    })
}

/// An interpreter's major and minor version.
fn version_of(python: &Path) -> Option<(u32, u32)> {
    let script = "import sys; print('%d %d' % sys.version_info[:2])";
    let printed = output_of(python.to_str()?, &["-c", script])?;
    let (major, minor) = printed.lines().last()?.split_once(' ')?;
    major.parse().ok().zip(minor.parse().ok())
}

/// A Python environment with a set of pinned packages.
#[derive(Clone, Copy, PartialEq)]
pub struct Environment {
    runtime: PythonRuntime,
    packages: &'static [&'static str],
}

impl Environment {
    pub fn runtime(runtime: PythonRuntime) -> Self {
        let packages = match runtime {
            PythonRuntime::Mlx => MLX,
            PythonRuntime::Onnx => ONNX,
            PythonRuntime::Litert => LITERT,
            PythonRuntime::Executorch => EXECUTORCH,
            PythonRuntime::Openvino => OPENVINO,
        };
        Self { runtime, packages }
    }

    /// The environment that converts models. It is separate from the runtime's environment where
    /// the converter takes gigabytes.
    pub fn converter(runtime: PythonRuntime) -> Self {
        let packages = match runtime {
            PythonRuntime::Mlx => MLX,
            PythonRuntime::Onnx => ONNX_CONVERTER,
            PythonRuntime::Litert => LITERT_CONVERTER,
            PythonRuntime::Executorch => EXECUTORCH,
            PythonRuntime::Openvino => OPENVINO_CONVERTER,
        };
        Self { runtime, packages }
    }

    pub fn packages(self) -> String {
        self.packages.join(" ")
    }

    fn folder(self) -> Result<PathBuf> {
        let key = hash::sha256(self.packages().as_bytes());
        Ok(cache::folder()?.join("environments").join(format!(
            "{}-{}",
            self.runtime.name(),
            &key[..12]
        )))
    }

    pub fn python(self) -> Result<PathBuf> {
        let folder = self.folder()?;
        let name = self.runtime.name();
        let python = folder.join(system::PYTHON_IN_ENVIRONMENT);
        let remedy = match self == Self::runtime(self.runtime) {
            true => format!(
                "{name} is not set up; run `bench setup {name}`, or give --python an environment that has it"
            ),
            false => format!(
                "this model must be converted for {name}, which takes several GB of tools; run `bench setup {name} --converter`"
            ),
        };
        ensure!(folder.join(READY_FILE).exists() && python.exists(), remedy);
        Ok(python)
    }

    /// Fails if the environment has yet to be made, and the interpreter `base` is too old for its
    /// packages.
    pub fn check_base(self, base: &Path) -> Result<()> {
        if self.python().is_ok() {
            return Ok(());
        }
        let oldest = if self.runtime == PythonRuntime::Litert { (3, 10) } else { (3, 11) };
        let version = version_of(base).with_context(|| {
            format!("{} gives no Python version; give --python another interpreter", base.display())
        })?;
        ensure!(
            version >= oldest,
            "{} needs Python {}.{} or later, and {} is {}.{}; give --python a newer one",
            self.runtime.name(),
            oldest.0,
            oldest.1,
            base.display(),
            version.0,
            version.1
        );
        Ok(())
    }

    /// Makes the environment from the interpreter `base`, unless it is up to date.
    pub fn install(self, base: &Path, monitor: &Monitor) -> Result<()> {
        let folder = self.folder()?;
        let _lock = cache::lock(&folder)?;
        let is_runtime = self == Self::runtime(self.runtime);
        let wanted: Vec<&str> =
            self.packages.iter().copied().chain(is_runtime.then_some(FOR_OUR_SCRIPTS)).collect();
        let installed = std::fs::read_to_string(folder.join(READY_FILE)).unwrap_or_default();
        if self.python().is_ok() && installed == wanted.join(" ") {
            return Ok(());
        }
        // An environment that was once finished may hold files that the user has added since.
        if folder.join(READY_FILE).exists() {
            cache::check_all_is_ours(&folder, &cache::unproven_files(&folder))?;
        }
        monitor.note(format!("Installing {}", wanted.join(" ")));
        std::fs::remove_dir_all(&folder).ok();
        let mut create = Command::new(base);
        let python = folder.join(system::PYTHON_IN_ENVIRONMENT);
        create.args(["-m", "venv"]).arg(&folder);
        let mut install = Command::new(&python);
        install.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]);
        // A runtime's bytecode is compiled now, or a cold start could include that work. A
        // converter's gigabytes need no such care.
        install.args((!is_runtime).then_some("--no-compile"));
        install.args(&wanted);
        let made = run_quietly(create, "Python's venv").and_then(|()| run_quietly(install, "pip"));
        made.inspect_err(|_| drop(std::fs::remove_dir_all(&folder)))
            .with_context(|| format!("cannot set up {}; check the network, or give --python another interpreter (3.11 is known to work)", self.runtime.name()))?;
        std::fs::write(folder.join(READY_FILE), wanted.join(" "))?;
        cache::note_contents(&folder)
    }
}

/// Converts with our own environment, or failing that with the user's.
pub struct PythonConverter {
    pub runtime: PythonRuntime,
    pub own_python: Option<PathBuf>,
}

impl PythonConverter {
    /// Fails before any download, if the model must be converted and the tools are missing.
    pub fn check_tools(&self, model: &NonGguf) -> Result<()> {
        if model.needs_converting(self)? {
            self.python()?;
        }
        Ok(())
    }

    fn python(&self) -> Result<PathBuf> {
        Environment::converter(self.runtime)
            .python()
            .or_else(|missing| self.own_python.clone().ok_or(missing))
    }
}

impl Converter for PythonConverter {
    fn recipe(&self) -> String {
        Environment::converter(self.runtime).packages() + CONVERTER
    }

    fn convert(&self, checkpoint: &Path, variant: &str, folder: &Path) -> Result<()> {
        let name = self.runtime.name();
        let mut command = Command::new(self.python()?);
        command
            .arg(write_scripts()?.join("convert.py"))
            .args([name, variant])
            .arg(checkpoint)
            .arg(folder)
            .current_dir(checkpoint)
            .env("HF_HUB_OFFLINE", "1");
        run_quietly(
            command,
            &format!("the converter (which `bench setup {name} --converter` installs)"),
        )
    }
}
