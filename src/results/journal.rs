//! The runs that a result file does not hold yet.
//!
//! Writing the whole file after every run would take time quadratic in the number of runs. So runs
//! are appended to a journal beside the file, and the file is written again only once the journal
//! has grown. Reading a result file also reads its journal.

use super::case::Case;
use super::file::ResultFile;
use crate::support::hash;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

const MAX_HEADER_BYTES: u64 = 1000;
/// A limit well above the size of one run of the longest context, with its prompt.
const MAX_ENTRY_BYTES: u64 = 128_000_000;

/// A journal's first line. The journal applies only to the result file that has this hash.
#[derive(Serialize, Deserialize)]
struct Header {
    continues_sha256: String,
}

/// Each later line of a journal: the current state of one case, with only its runs from `first_run`
/// on.
#[derive(Serialize, Deserialize)]
struct Entry {
    index: usize,
    first_run: usize,
    case: Case,
}

pub fn journal_beside(result_file: &Path) -> PathBuf {
    result_file.with_added_extension("bench-journal")
}

/// What has been saved of one result file.
pub struct Journal {
    path: PathBuf,
    /// `None` until the first entry.
    file: Option<File>,
    header: Header,
    /// For each case, how many runs the file and the journal hold together.
    saved_runs: Vec<usize>,
    pub bytes: usize,
}

impl Journal {
    /// Starts a new journal, and removes the old one. Call it once `results` have been saved whole,
    /// as the text `json`.
    pub fn after_saving(result_file: &Path, results: &ResultFile, json: &str) -> Self {
        let path = journal_beside(result_file);
        if read_lines(&path).is_some() {
            fs::remove_file(&path).ok();
        }
        let header = Header { continues_sha256: hash::sha256(json.as_bytes()) };
        Self {
            path,
            file: None,
            header,
            saved_runs: results.results.iter().map(|case| case.runs.len()).collect(),
            bytes: 0,
        }
    }

    /// Appends the state of one case, with its new runs. `case` is borrowed mutably only so that
    /// its earlier runs need not be copied.
    pub fn append(&mut self, index: usize, case: &mut Case) -> Result<()> {
        let first_run = *self.saved_runs.get(index).context("the file does not hold this case")?;
        // The accuracy is left out too: it grows with the runs, and can be computed from them.
        let runs = std::mem::take(&mut case.runs);
        let accuracy = case.accuracy.take();
        let entry = Entry {
            index,
            first_run,
            case: Case { runs: runs[first_run..].to_vec(), ..case.clone() },
        };
        case.runs = runs;
        case.accuracy = accuracy;

        let mut lines = serde_json::to_string(&entry)? + "\n";
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                lines = format!("{}\n{lines}", serde_json::to_string(&self.header)?);
                none.insert(File::create_new(&self.path)?)
            }
        };
        file.write_all(lines.as_bytes())?;
        // Syncing also keeps the disk's write-back out of the next timed run.
        file.sync_data()?;
        self.bytes += lines.len();
        self.saved_runs[index] = case.runs.len();
        Ok(())
    }
}

/// The header and the other lines, if `path` is a journal of ours.
fn read_lines(path: &Path) -> Option<(Header, impl Iterator<Item = String> + use<>)> {
    let mut file = BufReader::new(File::open(path).ok()?);
    let mut next_line = move |limit_bytes| {
        let mut line = String::new();
        (file.by_ref().take(limit_bytes).read_line(&mut line).ok()? > 0).then_some(line)
    };
    let header = serde_json::from_str(&next_line(MAX_HEADER_BYTES)?).ok()?;
    Some((header, std::iter::from_fn(move || next_line(MAX_ENTRY_BYTES))))
}

/// Applies the journal of `result_file`, whose text is `json`, to `results`. A last line that was
/// cut short by a kill is ignored.
pub fn replay(result_file: &Path, json: &str, results: &mut ResultFile) {
    let journal = read_lines(&journal_beside(result_file));
    let Some((_, lines)) =
        journal.filter(|(header, _)| header.continues_sha256 == hash::sha256(json.as_bytes()))
    else {
        return;
    };
    for Entry { index, first_run, mut case } in
        lines.map_while(|line| serde_json::from_str(&line).ok())
    {
        let Some(known) =
            results.results.get_mut(index).filter(|known| known.runs.len() == first_run)
        else {
            return;
        };
        known.runs.append(&mut case.runs);
        *known = Case { runs: std::mem::take(&mut known.runs), ..case };
    }
}
