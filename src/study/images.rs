//! Pictures: which backends take them, and the projector that llama.cpp needs for them.

use super::backend_config::{BackendConfig, ModelFormat};
use super::definition::Study;
use super::model_spec::ModelSpec;
use crate::catalog::{Catalog, Model};
use crate::gguf::Gguf;
use crate::protocol::EngineKind;
use anyhow::{Context, Result, ensure};

/// What a projector's file gives as its architecture.
const PROJECTOR_ARCHITECTURE: &str = "clip";

/// Fails unless every backend takes pictures. Gives each model that llama.cpp will load its projector.
pub fn add_projectors(
    models: &mut [ModelSpec],
    configs: &[BackendConfig],
    catalog: &Catalog,
    study: &Study,
    has_images: bool,
) -> Result<()> {
    let programs = &study.programs;
    let loads_projector =
        has_images && configs.iter().any(|config| config.format() == ModelFormat::Gguf);
    ensure!(
        loads_projector || study.projector.is_none(),
        "--projector applies only to pictures on llama.cpp; add --image and that backend, or leave it out"
    );
    for config in configs.iter().filter(|_| has_images && programs.worker.is_none()) {
        ensure!(
            config.llama_cpp.is_some() || config.load_request.engine == EngineKind::Server,
            "{} takes no pictures; use --backend llama.cpp, or a server with --url",
            config.record(0).backend.engine_in_words()
        );
    }
    ensure!(
        !(loads_projector && study.synthetic),
        "there are no synthetic projectors; use the real model for pictures"
    );
    for model in models.iter_mut().filter(|_| loads_projector) {
        let projector = match (&study.projector, &model.gguf) {
            (Some(typed), _) => Some(given(typed, catalog).context("cannot use the projector")?),
            // A worker of the user's may need none.
            (None, Some(gguf)) if programs.worker.is_some() => gguf.projector().ok(),
            (None, gguf) => gguf.as_ref().map(Model::projector).transpose()?,
        };
        model.projector = projector.map(|projector| ModelSpec::of_projector(projector).into());
    }
    Ok(())
}

fn given(typed: &str, catalog: &Catalog) -> Result<Model> {
    let projector = catalog.resolve(typed, false)?;
    if let Some(path) = projector.own_path() {
        ensure!(
            Gguf::open(path)?.metadata.architecture()? == PROJECTOR_ARCHITECTURE,
            "{} is a model, not a projector; give the file whose name starts with mmproj",
            projector.name
        );
    }
    Ok(projector)
}
