//! `bench run --via ios`, in the app. The current folder is the app's own.

use super::run;
use super::run::{Resume, RunFiles, Save};
use crate::gguf::shards;
use crate::phone::ios::{Greeting, RESULT_FILE, STUDY_FILE, STUDY_FOLDER, SentStudy};
use crate::study::Study;
use crate::support::monitor::Monitor;
use crate::support::{files, hash};
use crate::{device, results, worker};
use anyhow::{Context, Result, bail};
use std::fs;
use std::path::Path;

const EARLIER_FILE: &str = "study/earlier.json";

/// Clears away the last study, and says what the Mac need not send.
pub fn prepare() -> Result<Greeting> {
    fs::remove_dir_all(STUDY_FOLDER).ok();
    fs::create_dir(STUDY_FOLDER)?;
    let sized = |path: &Path| Some((files::name_of(path), path.metadata().ok()?.len()));
    Ok(Greeting {
        tool: worker::this_tool(),
        device: device::describe(),
        file_bytes: files::under(Path::new(".")).iter().filter_map(|path| sized(path)).collect(),
    })
}

/// Saves as it goes, so that the Mac finds every finished run even if iOS ends the app.
pub fn run_sent_study(monitor: &Monitor) -> Result<()> {
    let mut sent: SentStudy<Study> = serde_json::from_slice(&fs::read(STUDY_FILE)?)
        .context("the app does not understand the study; run `bench setup ios`")?;
    sent.study.sent_models.iter().try_for_each(|(path, model)| check_arrived_whole(path, model))?;
    let mut files = RunFiles { save: Save::To(RESULT_FILE.into()), ..RunFiles::default() };
    if let Some(earlier) = sent.earlier.take() {
        fs::write(EARLIER_FILE, results::to_json(&earlier)?)?;
        files.resume = Some(Resume::From(EARLIER_FILE.into()));
    }
    run::run(&sent.unpack()?, &files, monitor)?.saved.map(drop)
}

fn check_arrived_whole(first_shard: &str, model: &results::Model) -> Result<()> {
    let paths = shards::siblings(first_shard).unwrap_or_default();
    let hashes: Vec<_> = paths.iter().flat_map(|path| hash::sha256_file(Path::new(path))).collect();
    if model.sha256 != Some(hash::sha256_of_all(&hashes)) {
        paths.iter().for_each(|path| drop(fs::remove_file(path)));
        bail!("the phone's copy of {} is damaged, and was deleted; try again", model.name);
    }
    Ok(())
}
