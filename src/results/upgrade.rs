//! Fills in the fields that the first release did not write, from those that it did.

use super::Case;
use crate::protocol::{EngineKind, Settings};

pub fn upgrade(case: &mut Case) {
    case.prompt.in_sweep |=
        case.backend.reported.is_none() && case.prompt.name.starts_with("sweep ");
    let is_imported = case.is_imported();
    let named_depth = case.prompt.name.split_once(" @ d").and_then(|(_, depth)| depth.parse().ok());
    if let Some(depth) = named_depth.filter(|_| is_imported) {
        (case.prompt.depth, case.prompt.requested_depth) = (depth, Some(depth));
    }
    let backend = &mut case.backend;
    if backend.reported.is_none() && backend.requested == Settings::default() {
        // It kept one value for each setting, which for these engines was the one asked for.
        let settings = backend.settings.clone();
        backend.requested = Settings {
            threads: settings.threads,
            gpu_layers: settings.gpu_layers,
            kv_window: settings.kv_window,
            kv_type: settings
                .kv_type
                .filter(|_| is_imported || backend.engine == EngineKind::LlamaCpp),
            activation_type: settings
                .activation_type
                .filter(|_| backend.engine == EngineKind::Litert),
            ..Settings::default()
        };
    }
}
