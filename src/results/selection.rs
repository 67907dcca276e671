//! Narrows results to some engines or backends.

use super::{Backend, ResultFile};
use crate::support::lists::unique;
use crate::support::text::excerpt;
use anyhow::{Result, ensure};

/// Whether `name`, which is in lower case, names this backend or its engine.
fn answers_to(backend: &Backend, name: &str) -> bool {
    let engine = backend.engine.name();
    let name = name.replace("built-in", "builtin");
    let with_device = format!("{engine}:{}", backend.device);
    [engine, &backend.name, &with_device].iter().any(|own| own.eq_ignore_ascii_case(&name))
}

/// Keeps only the cases of the engines or backends in `names`, and drops the files that are left
/// empty.
pub fn keep_backends(files: &mut Vec<ResultFile>, names: &[String]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let names: Vec<String> = names.iter().map(|name| name.trim().to_lowercase()).collect();
    let backends = || files.iter().flat_map(|file| &file.results).map(|case| &case.backend);
    for name in &names {
        let known = unique(backends().flat_map(|backend| [backend.engine.name(), &backend.name]));
        ensure!(
            backends().any(|backend| answers_to(backend, name)),
            "no case has the backend \"{}\"; leave out --backend, or give one of these: {}",
            excerpt(name),
            known.join(", ")
        );
    }
    files.retain_mut(|file| {
        file.results.retain(|case| names.iter().any(|name| answers_to(&case.backend, name)));
        !(file.results.is_empty() && file.quality.is_empty())
    });
    Ok(())
}
