//! `--resume`: takes over what an interrupted invocation had measured.

use crate::measure::Job;
use crate::results;
use crate::results::{CaseKey, Protocol, ResultFile, Status};
use crate::support::lists::unique;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// The newest unfinished result file in the default folder.
pub fn latest() -> Result<PathBuf> {
    let is_unfinished = |path: &PathBuf| {
        results::read(path)
            .is_ok_and(|file| file.results.iter().any(|case| case.status == Status::Incomplete))
    };
    let mut paths = results::json_files_under(Path::new(results::DEFAULT_FOLDER));
    paths.sort_by_key(|path| path.metadata().and_then(|status| status.modified()).ok());
    paths
        .into_iter()
        .rev()
        .find(is_unfinished)
        .context("there is no unfinished result file in `results`; name one with --out")
}

/// Copies the finished cases of `earlier` into `results`, and the runs so far of its unfinished
/// cases. Failed cases are tried again.
pub fn adopt(earlier: ResultFile, jobs: &mut [Job], results: &mut ResultFile) -> Result<()> {
    let has_same_cases = requested(&earlier).eq(requested(results));
    // The order and the kind of cooldown are not compared, since they depend on the free memory,
    // which may have changed.
    let protocol = |file: &ResultFile| Protocol {
        runs: file.protocol.runs.saturating_sub(file.protocol.added_runs.unwrap_or(0)),
        added_runs: None,
        order: Default::default(),
        cooldown_auto: false,
        cooldown_between: Default::default(),
        ..file.protocol.clone()
    };
    let mut pairs = earlier.results.iter().zip(&results.results);
    let keeps_same_text = pairs.all(|(old, new)| old.prompt.is_private == new.prompt.is_private);
    ensure!(
        has_same_cases && keeps_same_text && protocol(&earlier) == protocol(results),
        "it holds other cases or another protocol; give the options that it was made with: {}",
        earlier.command_line()
    );
    ensure!(
        (earlier.device.name(), earlier.device.cores, &earlier.tool)
            == (results.device.name(), results.device.cores, &results.tool),
        "it comes from another device or another build of bench; measure afresh, with another --out"
    );
    ensure!(
        earlier.commit.as_ref().zip(results.commit.as_ref()).is_none_or(|(old, new)| old == new),
        "it comes from another --commit; measure afresh, with another --out"
    );
    results.commit = results.commit.take().or(earlier.commit);
    results.label = results.label.take().or(earlier.label);

    let was_finished = earlier.results.iter().all(|case| case.status == Status::Ok);
    for ((mut old, new), job) in earlier.results.into_iter().zip(&mut results.results).zip(jobs) {
        // A sustained run cannot go on after a pause.
        if old.status == Status::Ok
            || (old.status == Status::Incomplete && results.protocol.duration_s.is_none())
        {
            old.summarize();
            // The GPU may have been tuned again since, so the case keeps the kernel variants of its
            // earlier runs.
            job.load_request.tuned_variants = old
                .backend
                .runtime
                .kernel_variants
                .clone()
                .or(job.load_request.tuned_variants.take());
            *new = old;
        }
    }
    let resumed = (!was_finished).then(|| {
        "this study was interrupted and resumed, so its runs are not all neighbours in time"
            .to_owned()
    });
    results.warnings = unique(results.warnings.drain(..).chain(earlier.warnings).chain(resumed));
    results.started_at = earlier.started_at;
    if was_finished {
        results.protocol = earlier.protocol;
    }
    Ok(())
}

fn requested(file: &ResultFile) -> impl Iterator<Item = CaseKey<'_>> {
    file.results.iter().map(|case| case.key().as_requested())
}
