//! Judges stored results against others, or against limits alone.

use super::shared::stored_baseline::StoredBaseline;
use crate::judge::{Comparison, Criteria, stored};
use crate::results::{self, ResultFile};
use crate::support::files;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// `paths` are the baselines and then the new results, each a file or a folder.
pub fn compare(
    paths: &[PathBuf],
    criteria: &Criteria,
    warn: impl Fn(String),
) -> Result<Comparison> {
    let (last, earlier) = paths.split_last().context("give a baseline file and a new one")?;
    let mut found = results::read_file_or_folder(last, &warn)?;
    ensure!(
        !found.is_empty(),
        "{} holds no result file; give one that `bench run` wrote",
        last.display()
    );
    // A folder by itself is a history, whose newest result is judged against those before it.
    if last.is_dir() && earlier.iter().all(|path| files::is_same_file(path, last)) {
        let (newest_path, newest) = found.remove(found.len() - 1);
        // A link such as `latest.json` is the same result, and nothing is its own baseline.
        found.retain(|(path, _)| !files::is_same_file(path, &newest_path));
        let mut baseline = StoredBaseline::default();
        baseline.add_folder(found);
        return Ok(stored::compare(&baseline.results, &[newest], criteria));
    }
    let (judged, files): (Vec<PathBuf>, Vec<ResultFile>) = found.into_iter().unzip();
    let new_results = newest_of_each_case(files);
    if earlier.is_empty() {
        ensure!(
            criteria.limits.are_set(),
            "one file can only be checked against limits; give a baseline before it, or a limit such as --min-tps, --max-ttft or --max-memory"
        );
        return Ok(Comparison::of_budget(&new_results[0], criteria));
    }
    let judged: Vec<&Path> = judged.iter().map(PathBuf::as_path).collect();
    let baseline = StoredBaseline::read(earlier, &judged, warn)?;
    Ok(stored::compare(&baseline.results, &new_results, criteria))
}

/// `files`, given oldest first, without the cases that a newer file has too.
fn newest_of_each_case(mut files: Vec<ResultFile>) -> Vec<ResultFile> {
    let mut newer = HashSet::new();
    for file in files.iter_mut().rev() {
        let device = (file.device.name(), file.device.cores);
        let identity = |case: &results::Case| {
            let backend = &case.backend;
            let load_request = (
                backend.name.clone(),
                backend.requested.clone(),
                backend.context,
                backend.runtime.in_process,
            );
            (device.clone(), case.model.label(), load_request, case.workload.clone())
        };
        file.results.retain(|case| !newer.contains(&identity(case)));
        newer.extend(file.results.iter().map(identity));
    }
    files
}
