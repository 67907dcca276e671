//! Saves a study as it goes, at a cost that grows with its runs and not with their square.

use super::journal::Journal;
use super::store::{Destination, to_json};
use super::{ResultFile, Status};
use anyhow::Result;
use std::path::Path;
use std::time::{Duration, Instant};

/// The whole file is written again once its journal has grown to this share of the file's size.
const JOURNAL_SHARE: f64 = 0.25;
/// A file below this size costs little to write, so it is also kept current for other programs.
const SMALL_FILE_BYTES: usize = 256_000;
const SMALL_FILE_INTERVAL: Duration = Duration::from_secs(1);

struct LastSave {
    journal: Journal,
    file_bytes: usize,
    time: Instant,
}

/// Saves a study's results as it goes, to the file or to the file's journal.
pub struct Checkpoints {
    destination: Destination,
    last: Option<LastSave>,
}

impl Checkpoints {
    pub fn new(destination: Destination) -> Self {
        Self { destination, last: None }
    }

    pub fn path(&self) -> Option<&Path> {
        self.destination.path()
    }

    /// Makes the state of case `index` survive a kill.
    pub fn save_case(&mut self, results: &mut ResultFile, index: usize) -> Result<()> {
        if let Some(LastSave { journal, file_bytes, time }) = &mut self.last {
            let case = &mut results.results[index];
            let is_news = case.status != Status::Incomplete || time.elapsed() > SMALL_FILE_INTERVAL;
            let is_due = journal.bytes as f64 >= JOURNAL_SHARE * *file_bytes as f64
                || (*file_bytes < SMALL_FILE_BYTES && is_news);
            // If the journal cannot be written, for whatever reason, the whole file is saved
            // instead.
            if !is_due && journal.append(index, case).is_ok() {
                return Ok(());
            }
        }
        self.save_whole(results)
    }

    /// Writes the whole file, with the statistics of unfinished cases brought up to date.
    pub fn save_whole(&mut self, results: &mut ResultFile) -> Result<()> {
        if matches!(self.destination, Destination::Nowhere) {
            return Ok(());
        }
        self.last = None;
        results.summarize_unfinished();
        let json = to_json(results)?;
        self.destination.save_json(&json, results)?;
        self.last = self.destination.path().map(|path| LastSave {
            journal: Journal::after_saving(path, results, &json),
            file_bytes: json.len(),
            time: Instant::now(),
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Case, Run, read};
    use crate::testing::result_file;
    use std::fs;

    /// Two cases that take turns, saved after each run. Gives the bytes written.
    fn save_runs(path: &Path, runs: usize, mut after_each: impl FnMut(usize)) -> usize {
        let mut checkpoints = Checkpoints::new(Destination::File(path.to_owned()));
        let mut results = result_file(vec![Case::default(); 2]);
        let mut written = 0;
        let mut journal_bytes = 0;
        for run in 0..runs {
            results.results[run % 2]
                .runs
                .push(Run::from_times(9, (1..999).map(f64::from).collect()));
            checkpoints.save_case(&mut results, run % 2).unwrap();
            let LastSave { journal, file_bytes, .. } = checkpoints.last.as_ref().unwrap();
            written += if journal.bytes == 0 { *file_bytes } else { journal.bytes - journal_bytes };
            journal_bytes = journal.bytes;
            after_each(run + 1);
        }
        written
    }

    fn runs_in(path: &Path) -> usize {
        read(path).unwrap().results.iter().map(|case| case.runs.len()).sum()
    }

    #[test]
    fn every_run_can_be_read_back_at_once_and_the_cost_is_linear() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r.json");
        save_runs(&path, 30, |runs| assert_eq!(runs_in(&path), runs));
        let [few, many] = [40, 400].map(|runs| save_runs(&path, runs, |_| {}));
        assert!(many < 20 * few, "{few} and {many} bytes");
    }

    #[test]
    fn a_cut_line_and_a_journal_of_another_file_are_left_out() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r.json");
        let journal = folder.path().join("r.json.bench-journal");
        let mut kept = None;
        save_runs(&path, 20, |runs| {
            if let Ok(lines) = fs::read(&journal) {
                kept = Some((runs, fs::read(&path).unwrap(), lines));
            }
        });
        let (runs, file, lines) = kept.unwrap();
        fs::write(&path, file).unwrap();
        fs::write(&journal, &lines[..lines.len() - 9]).unwrap();
        assert_eq!(runs_in(&path), runs - 1);
        fs::write(&path, to_json(&result_file(vec![Case::default(); 2])).unwrap()).unwrap();
        assert_eq!(runs_in(&path), 0);
    }

    #[test]
    fn someone_elses_file_of_the_journals_name_is_left_alone() {
        let folder = crate::testing::file_tree([("r.json.bench-journal", "mine")]);
        let path = folder.path().join("r.json");
        save_runs(&path, 12, |runs| assert_eq!(runs_in(&path), runs));
        assert_eq!(fs::read_to_string(folder.path().join("r.json.bench-journal")).unwrap(), "mine");
    }
}
