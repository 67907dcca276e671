//! The files that `run` reads and writes, beside those of its study.

use super::stored_baseline::BaselineOptions;
use crate::judge::Comparison;
use crate::measure::resume;
use crate::results::{self, Destination, ResultFile};
use crate::support::files;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

/// Where a study's results are saved.
#[derive(Clone, Default)]
pub enum Save {
    #[default]
    Nowhere,
    /// In a new file in `results/`, or in the file that is resumed.
    DefaultPlace,
    To(PathBuf),
}

/// The unfinished result file to go on with.
#[derive(Clone)]
pub enum Resume {
    /// The output file, or without one the latest in `results/`.
    Latest,
    From(PathBuf),
}

#[derive(Clone, Default)]
pub struct RunFiles {
    pub save: Save,
    pub resume: Option<Resume>,
    /// A file that the caller will write afterwards. It is checked now, before the long work.
    pub report: Option<PathBuf>,
    pub baseline: Option<BaselineOptions>,
}

pub struct RunOutcome {
    pub results: ResultFile,
    /// The file that holds them, if any. If saving failed, they are here all the same.
    pub saved: Result<Option<PathBuf>>,
    /// The real place of [`RunFiles::report`].
    pub report_path: Option<PathBuf>,
    /// The verdicts against [`RunFiles::baseline`].
    pub comparison: Option<Comparison>,
}

/// The files once it is sure that they can be read or written.
pub struct CheckedFiles {
    /// The file to resume, with its path.
    pub earlier: Option<(PathBuf, ResultFile)>,
    pub destination: Destination,
    pub report_path: Option<PathBuf>,
}

/// No output may replace one of `inputs`.
pub fn check(files: &RunFiles, inputs: &[&Path]) -> Result<CheckedFiles> {
    let earlier = read_earlier(files)?;
    let mut inputs = inputs.to_vec();
    let destination = match (&files.save, &earlier) {
        (Save::Nowhere, _) => Destination::Nowhere,
        (Save::To(path), _) | (Save::DefaultPlace, Some((path, _))) => {
            Destination::check(Some(path), &inputs)?
        }
        (Save::DefaultPlace, None) => Destination::check(None, &inputs)?,
    };
    ensure!(
        !destination
            .path()
            .zip(files.report.as_deref())
            .is_some_and(|(out, report)| files::is_same_file(out, report)),
        "--report and --out name the same file; give each its own"
    );
    inputs.extend(earlier.as_ref().map(|(path, _)| path.as_path()));
    let report_path = files
        .report
        .as_ref()
        .map(|path| files::check_output(path, "--report", &inputs))
        .transpose()?;

    Ok(CheckedFiles { earlier, destination, report_path })
}

/// The file to resume, with its path. An output file that does not exist yet is a fresh start.
fn read_earlier(files: &RunFiles) -> Result<Option<(PathBuf, ResultFile)>> {
    let path = match (&files.resume, &files.save) {
        (None, _) => return Ok(None),
        (Some(Resume::From(path)), _) | (Some(Resume::Latest), Save::To(path)) => path.clone(),
        (Some(Resume::Latest), Save::Nowhere | Save::DefaultPlace) => resume::latest()?,
    };
    if !path.exists() && matches!(&files.save, Save::To(out) if *out == path) {
        return Ok(None);
    }
    Ok(Some((path.clone(), results::read(&path)?)))
}
