//! The stored results that `run --baseline` and `compare` judge against.

use crate::judge::Baselines;
use crate::measure::Job;
use crate::protocol::Device;
use crate::results::{self, Acceptance, Aspect, Case, ResultFile};
use crate::study::Study;
use crate::support::files;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct StoredBaseline {
    pub results: Baselines,
    /// The files that could serve as a baseline, which no output may replace.
    pub paths: Vec<PathBuf>,
}

impl StoredBaseline {
    /// Reads files and folders. A folder's files among `judged` are left out, since nothing is its own baseline.
    pub fn read(paths: &[PathBuf], judged: &[&Path], warn: impl Fn(String)) -> Result<Self> {
        let mut stored = Self::default();
        for given in paths {
            let mut found = results::read_file_or_folder(given, &warn)?;
            if given.is_dir() {
                found.retain(|(path, _)| {
                    !judged.iter().any(|judged| files::is_same_file(judged, path))
                });
                stored.add_folder(found);
            } else {
                stored.paths.push(given.clone());
                stored.results.named.extend(found.into_iter().map(|(_, file)| file));
            }
        }
        Ok(stored)
    }

    /// Adds the results that were found in a folder, each with its path.
    pub fn add_folder(&mut self, found: Vec<(PathBuf, ResultFile)>) {
        for (path, file) in found {
            let may_serve = file.results.iter().any(|case| Baselines::may_serve(&file, case));
            self.paths.extend(may_serve.then_some(path));
            self.results.in_folders.push(file);
        }
        self.results.in_folders.sort_by(|a, b| a.started_at.cmp(&b.started_at));
    }

    /// The baseline file to repeat, and its cases: the last that was named, or else a folder's
    /// newest good one from this device.
    fn newest(&self, device: &Device, across: &[Aspect]) -> Option<(&ResultFile, Vec<&Case>)> {
        if let Some(file) = self.results.named.last() {
            return Some((file, file.results.iter().collect()));
        }
        let is_from_here = |file: &&ResultFile| {
            (file.device.name(), file.device.cores) == (device.name(), device.cores)
                || across.contains(&Aspect::Device)
        };
        self.results.in_folders.iter().rev().filter(is_from_here).find_map(|file| {
            let may_serve = |case: &Case| Baselines::may_serve(file, case) && !case.is_imported();
            // A case that did not pass must be measured again, or trying again would pass without it.
            let is_due =
                |case: &&Case| may_serve(case) || case.acceptance == Some(Acceptance::Rejected);
            file.results
                .iter()
                .any(may_serve)
                .then(|| (file, file.results.iter().filter(is_due).collect()))
        })
    }

    /// Has each job run the kernel variants that its baseline did, unless kernels are to be compared.
    pub fn pass_on_variants(&self, jobs: &mut [Job], device: &Device, across: &[Aspect]) {
        if across.iter().any(|across| across.excuses(Aspect::Kernels)) {
            return;
        }
        let results = jobs.iter().map(|job| job.record.clone()).collect();
        let planned = ResultFile { results, device: device.clone(), ..ResultFile::default() };
        for (job, base) in jobs.iter_mut().zip(self.results.latest_for(&planned, across)) {
            if let Some(variants) =
                base.and_then(|base| base.backend.runtime.kernel_variants.as_ref())
            {
                job.keep_variants(variants);
            }
        }
    }

    /// `study` with what it leaves open taken from the baseline, and what `plan` makes of that.
    ///
    /// A folder holds results of many studies, so it fills in only a study that names no case.
    pub fn complete<Plan>(
        &self,
        study: &Study,
        device: &Device,
        across: &[Aspect],
        plan: impl Fn(&Study) -> Result<Plan>,
    ) -> Result<(Study, Plan)> {
        let mut study = study.clone();
        let newest = self.newest(device, across);
        // Only work of a fixed length can take turns with the reference workload.
        study.repetition.uses_reference_workload |= study.workload.kinds.is_empty()
            && newest.iter().flat_map(|(_, cases)| cases).any(|case| case.reference.is_some());
        let may_fill_in = study.names_no_case() || !self.results.named.is_empty();
        let Some((file, cases)) = newest.filter(|_| may_fill_in) else {
            return plan(&study).map(|plan| (study, plan));
        };
        let planned = study
            .repeating(&cases, across)
            .and_then(|study| plan(&study).map(|plan| (study, plan)));
        planned.with_context(|| match file.command.is_empty() {
            true => "cannot repeat the baseline's cases".to_owned(),
            false => format!("cannot repeat the baseline's cases (from `{}`)", file.command_line()),
        })
    }
}
