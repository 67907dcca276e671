//! Which llama.cpp a study runs, and by which route.

use super::definition::{Programs, Study};
use super::engine_options;
use crate::backend::llama_cpp::{Install, archive, find_llama_server, library};
use crate::phone::Via;
use crate::protocol::{EngineKind, LlamaLibrary, LlamaRoute, LoadRequest};
use crate::support::hash;
use crate::support::monitor::Monitor;
use crate::worker::Host;
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};

const ROUTE_FLAG: &str = "llama-route";

/// A study's llama.cpp, as far as it is known without starting or writing anything.
#[derive(Clone)]
pub struct LlamaCpp {
    /// The path of llama-server. `None` if the build has none, and behind `--via` when the device's
    /// PATH is to be searched.
    server: Option<PathBuf>,
    /// Whether `server` is a folder or an archive here, to be sent to the device.
    is_to_be_sent: bool,
    is_on_another_device: bool,
    install: Option<Install>,
    pub default_route: LlamaRoute,
    /// Whether the route was left open, so that the server may stand in for the library.
    may_fall_back: bool,
}

impl Programs {
    fn llama_cpp_server(&self) -> Result<Option<PathBuf>> {
        let is_remote = self.via.is_some();
        Ok(match &self.llama_cpp {
            Some(build) if archive::is_archive(build) => Some(std::path::absolute(build)?),
            Some(build) if is_remote => Some(archive::programs_folder(build)?),
            Some(build) => Some(find_llama_server(Some(&archive::programs_folder(build)?))?),
            None if is_remote => self.llama_server.clone(),
            None => Some(find_llama_server(self.llama_server.as_deref())?),
        })
    }
}

/// Finds the library that the study can use. The error says why there is none.
fn find_install(study: &Study, has_images: bool) -> Result<Install> {
    let programs = &study.programs;
    ensure!(programs.via.is_none(), "on another device, llama.cpp runs as its server");
    ensure!(study.speculations().next().is_none(), "only its server speculates");
    ensure!(!has_images, "only its server takes pictures");
    let options = engine_options::axes(study, &EngineKind::LlamaCpp).concat();
    let mut keys = options.iter().flat_map(|settings| settings.engine_options.keys());
    if let Some(key) = keys.find(|key| !library::OPTIONS.contains(&key.as_str())) {
        bail!("the library takes no option {key}");
    }
    let given = programs.llama_cpp.as_deref().or(programs.llama_server.as_deref());
    ensure!(!given.is_some_and(archive::is_archive), "a release's archive has no headers");
    Install::find(given)
}

impl LlamaCpp {
    pub fn of(study: &Study, has_images: bool) -> Result<Self> {
        let programs = &study.programs;
        ensure!(
            programs.llama_cpp.is_none() || programs.llama_server.is_none(),
            "--llama-cpp and --llama-server both name llama.cpp; give one of them"
        );
        ensure!(
            !matches!(programs.via(), Some(Via::Ios(_))),
            "bench's iOS app has no llama.cpp; measure it inside your own app, as docs/library.md says"
        );
        let asked = study.sweeps.get(ROUTE_FLAG).into_iter().flatten();
        let asked: Vec<_> = asked.filter_map(|settings| settings.llama_route.clone()).collect();
        let install = match find_install(study, has_images) {
            Err(cause) if asked.contains(&LlamaRoute::Library) => {
                bail!(
                    "llama.cpp cannot be reached through its library: {cause:#}. Give --{ROUTE_FLAG} server"
                )
            }
            install => install.ok(),
        };
        let takes_library =
            install.is_some() && programs.llama_server.is_none() && !programs.prefers_llama_server;
        let needs_server =
            if asked.is_empty() { !takes_library } else { asked.contains(&LlamaRoute::Server) };
        let server = programs.llama_cpp_server();
        Ok(Self {
            server: if needs_server { server? } else { server.ok().flatten() },
            is_to_be_sent: programs.via.is_some() && programs.llama_cpp.is_some(),
            is_on_another_device: programs.via.is_some(),
            install,
            default_route: if takes_library { LlamaRoute::Library } else { LlamaRoute::Server },
            may_fall_back: asked.is_empty(),
        })
    }

    /// Its llama-server, if that can be started on this machine with nothing unpacked first.
    pub fn local_server(&self) -> Option<&Path> {
        let server = self.server.as_deref();
        server.filter(|server| !self.is_on_another_device && !archive::is_archive(server))
    }

    /// Gives the server's path on the host, where a build is sent unless it is there already.
    pub fn deliver(&self, host: &mut Host, monitor: &Monitor) -> Result<Option<PathBuf>> {
        let Some(build) = self.server.as_ref().filter(|_| self.is_to_be_sent) else {
            return Ok(self.server.clone());
        };
        let folder = tempfile::tempdir()?;
        let file = if build.is_dir() { folder.path().join("llama.cpp.tar") } else { build.clone() };
        if build.is_dir() {
            archive::pack(build, &file).context("cannot pack the build of llama.cpp")?;
        }
        let sha256 = hash::sha256_file(&file)?;
        host.deliver(&[file], &[sha256], monitor).map(Some)
    }

    /// Compiles the engine for a case that goes through the library, which takes only ids.
    /// Gives a warning if the case has to go through the server after all.
    pub fn make_ready(
        &self,
        load_request: &mut LoadRequest,
        has_ids: bool,
    ) -> Result<Option<String>> {
        let is_by_library = load_request.settings.llama_route == Some(LlamaRoute::Library);
        let Some(install) = self.install.as_ref().filter(|_| is_by_library) else {
            return Ok(None);
        };
        let compile = || {
            ensure!(has_ids, "bench has no tokenizer for this model");
            let plug_in_folder = install.plug_in_folder().to_owned();
            Ok(LlamaLibrary { engine: install.compile_engine()?, plug_in_folder })
        };
        match compile() {
            Ok(library) => load_request.llama_library = Some(library),
            Err(cause) if self.may_fall_back && self.server.is_some() => {
                load_request.settings.llama_route = Some(LlamaRoute::Server);
                return Ok(Some(format!("{cause:#}, so llama.cpp is reached through its server")));
            }
            Err(cause) => bail!("{cause:#}; give --{ROUTE_FLAG} server"),
        }
        Ok(None)
    }
}
