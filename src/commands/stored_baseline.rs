//! The stored results that `bench run --baseline` is judged against.

use crate::judge::{Comparison, Criteria, stored};
use crate::protocol::Device;
use crate::results;
use crate::results::{Aspect, Case, ResultFile, Status, Weights};
use crate::study::Study;
use crate::support::lists::unique;
use crate::support::monitor::Monitor;
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Enough to show the spread between invocations, and few enough to follow a real change soon.
const NEWEST_OF_A_FOLDER: usize = 5;

/// What a run is judged against, and how.
#[derive(Clone)]
pub struct BaselineOptions {
    /// Result files, or folders of them.
    pub paths: Vec<PathBuf>,
    pub criteria: Criteria,
    /// The longest time to go on measuring while a verdict is open.
    pub max_time: Duration,
}

pub struct StoredBaseline<'a> {
    pub options: &'a BaselineOptions,
    paths: Vec<PathBuf>,
    files: Vec<ResultFile>,
}

impl<'a> StoredBaseline<'a> {
    /// Takes each named file, and from a folder the newest finished ones that `device` made.
    pub fn read(options: &'a BaselineOptions, device: &Device, monitor: &Monitor) -> Result<Self> {
        let is_usable = |file: &ResultFile| {
            let is_same_device =
                (file.device.name(), file.device.cores) == (device.name(), device.cores);
            (is_same_device || options.criteria.across.contains(&Aspect::Device))
                && !file.results.is_empty()
                && file.results.iter().all(|case| case.status == Status::Ok)
        };
        let mut chosen = Vec::new();
        for path in &options.paths {
            let mut found = results::read_file_or_folder(path, |warning| monitor.warn(warning))?;
            if path.is_dir() {
                found.retain(|(_, file)| is_usable(file));
                found.drain(..found.len().saturating_sub(NEWEST_OF_A_FOLDER));
            }
            chosen.extend(found);
        }
        let (paths, files) = chosen.into_iter().unzip();
        Ok(Self { options, paths, files })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().map(PathBuf::as_path)
    }

    /// `study` with the reference workload if the baseline has that, and with its cases if `study` names none.
    pub fn complete(&self, study: &Study) -> Study {
        let mut study = study.clone();
        let Some(newest) = self.files.last() else { return study };
        let cases = &newest.results;
        study.repetition.reference |= cases.iter().any(|case| case.reference.is_some());
        if !(study.models.is_empty() && study.backends.is_empty() && study.prompts.is_empty()) {
            return study;
        }
        let each = |name: fn(&Case) -> &str| unique(cases.iter().map(|case| name(case).to_owned()));
        study.models = each(|case| case.model.requested_name.as_ref().unwrap_or(&case.model.name));
        // The user's own worker is named by `--worker`, and `--backend` gives only its device.
        study.backends = match study.programs.worker {
            Some(_) => unique(cases.iter().map(|case| case.backend.device.to_string())),
            None => each(|case| &case.backend.name),
        };
        study.repeated = unique(cases.iter().map(|case| case.workload.clone()));
        study.synthetic |= cases.iter().any(|case| case.model.weights == Weights::Synthetic);
        if study.sweeps.is_empty() {
            let settings = unique(cases.iter().map(|case| &case.backend.requested));
            settings.into_iter().for_each(|settings| study.add_to_sweep(settings));
        }
        study
    }

    /// The command that made the newest baseline, for messages.
    pub fn command(&self) -> String {
        self.files.last().map(|file| file.command.join(" ")).unwrap_or_default()
    }

    pub fn judge(&self, new: &ResultFile) -> Comparison {
        stored::compare(&self.files, new, &self.options.criteria)
    }
}
