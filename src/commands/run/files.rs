//! The files that `run` reads and writes, beside those of its study.

use crate::judge::{Comparison, Criteria};
use crate::measure::resume;
use crate::results::DEFAULT_FOLDER;
use crate::results::{self, Destination, ResultFile};
use crate::support::files;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::time::Duration;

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

/// What a run is judged against.
#[derive(Clone)]
pub struct BaselineOptions {
    /// Result files, or folders of them.
    pub paths: Vec<PathBuf>,
    /// The longest time to go on measuring while a verdict is open.
    pub max_time: Duration,
}

#[derive(Clone, Default)]
pub struct RunFiles {
    pub save: Save,
    pub resume: Option<Resume>,
    /// A file that the caller will write afterwards. It is checked now, before the long work.
    pub report: Option<PathBuf>,
    pub baseline: Option<BaselineOptions>,
    /// How the run is judged. Without a baseline only its limits count, and each must apply to some case.
    pub criteria: Criteria,
    /// Makes the result a baseline even if it does not pass.
    pub accepts: bool,
}

pub struct RunOutcome {
    pub results: ResultFile,
    /// The file that holds the results, if any. If saving failed, `results` is still complete.
    pub saved: Result<Option<PathBuf>>,
    /// The verdicts against [`RunFiles::baseline`].
    pub comparison: Option<Comparison>,
}

/// Checks that the output files can be written, and gives the place for the results.
///
/// No output may replace one of `inputs`. `resumed` is the file that the study goes on with.
pub fn check(files: &RunFiles, resumed: Option<&Path>, inputs: &[&Path]) -> Result<Destination> {
    let mut inputs = inputs.to_vec();
    let destination = match &files.save {
        Save::Nowhere => Destination::Nowhere,
        Save::To(path) => Destination::check(Some(path), &inputs)?,
        Save::DefaultPlace => Destination::check(resumed, &inputs)?,
    };
    ensure!(
        !destination
            .path()
            .zip(files.report.as_deref())
            .is_some_and(|(out, report)| files::is_same_file(out, report)),
        "--report and --out name the same file; give each its own"
    );
    inputs.extend(resumed);
    if let Some(report) = &files.report {
        files::check_output(report, "--report", &inputs)?;
    }
    Ok(destination)
}

/// The file to resume, with its path. An output file that does not exist yet is a fresh start.
pub fn read_earlier(files: &RunFiles) -> Result<Option<(PathBuf, ResultFile)>> {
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

/// Warns if an accepted result goes by default to a place where its baseline will not be looked for.
pub fn acceptance_warning(files: &RunFiles, destination: &Destination) -> Option<String> {
    let baseline = files.baseline.as_ref().filter(|_| files.accepts)?;
    let default_folder = Path::new(DEFAULT_FOLDER);
    let reads_default_folder =
        baseline.paths.iter().any(|path| files::is_same_file(path, default_folder));
    (matches!(destination, Destination::New) && !reads_default_folder).then(|| {
        format!(
            "the accepted result goes to `{DEFAULT_FOLDER}`, which --baseline does not name, so the next run will not see it; move it to your baselines afterwards, or give --out a file in their folder"
        )
    })
}
