//! Result files on disk.

use super::{Case, ResultFile, SCHEMA_VERSION};
use crate::support::output_kind::OutputKind;
use crate::support::{files, system, text};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

/// The size limit for a file that does not start as `bench`'s own files do. A thousand cases of the
/// long prompt take about 60 MB.
const MAX_FILE_BYTES: u64 = 256_000_000;
const OWN_START: &[u8] = b"{\n  \"schema_version\": ";
pub const DEFAULT_FOLDER: &str = "results";

/// Indented JSON, with each list of numbers on one line.
pub fn to_json(document: &impl Serialize) -> Result<String> {
    let indented = serde_json::to_string_pretty(document)?;
    let mut json = String::with_capacity(indented.len());
    let mut after_number = false;
    for line in indented.lines() {
        let item = line.trim_start();
        let is_number = item.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if is_number || (after_number && item.starts_with(']')) {
            json.push_str(item);
        } else {
            json.push_str(if json.is_empty() { "" } else { "\n" });
            json.push_str(line);
        }
        after_number = is_number;
    }
    Ok(json + "\n")
}

/// The most that may be read of `path`. A file that `bench` wrote has no limit, since `bench` must
/// be able to read whatever it has written.
fn size_limit_bytes(path: &Path) -> u64 {
    let is_own = |_: &u64| {
        let mut start = [0; OWN_START.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == OWN_START
    };
    let bytes = path.metadata().ok().map(|status| status.len());
    bytes.filter(|bytes| *bytes > MAX_FILE_BYTES).filter(is_own).unwrap_or(MAX_FILE_BYTES)
}

/// Reads a result file with its journal, and fills in the fields that earlier releases did not
/// write.
pub fn read(path: &Path) -> Result<ResultFile> {
    #[derive(Deserialize)]
    struct Version {
        schema_version: Option<u32>,
    }
    let name = path.display();
    let text = text::read(path, size_limit_bytes(path))?;
    ensure!(
        !text.contains("\"samples_ns\":"),
        "{name} is llama-bench's output; turn it into a result file with `bench import`"
    );
    let not_results =
        || format!("{name} is not a whole result file; give one that `bench run` wrote");
    let version = serde_json::from_str::<Version>(&text)
        .with_context(not_results)?
        .schema_version
        .with_context(not_results)?;
    ensure!(
        version <= SCHEMA_VERSION,
        "{name} has schema_version {version}, and this bench reads up to {SCHEMA_VERSION}; update bench"
    );
    let mut results: ResultFile = serde_json::from_str(&text).with_context(not_results)?;
    super::journal::replay(path, &text, &mut results);
    super::upgrade::upgrade(&mut results);
    // The runs are the evidence, so the summaries are computed from them again.
    results.results.iter_mut().for_each(Case::summarize);
    Ok(results)
}

/// Where results are saved. Nothing is written there before the first save.
pub enum Destination {
    File(PathBuf),
    /// A file in the default folder, under a name that is not taken.
    New,
    Nowhere,
}

impl Destination {
    /// Finds out now, and not after an hour of measuring, whether saving will work.
    pub fn check(out: Option<&Path>, inputs: &[&Path]) -> Result<Self> {
        let Some(out) = out else {
            let folder = Path::new(DEFAULT_FOLDER);
            files::remove_abandoned(folder);
            let probe = if folder.exists() { folder.join("probe") } else { folder.to_owned() };
            files::temporary_beside(&probe)
                .context("cannot write to the folder `results`; choose another place with --out")?;
            return Ok(Self::New);
        };
        if ["/dev/null", system::NULL_DEVICE].iter().any(|null| out == Path::new(null)) {
            return Ok(Self::Nowhere);
        }
        let path = files::check_output(out, "--out", inputs)?;
        ensure!(
            OutputKind::Json.suits(out),
            "results are saved as JSON, which {} does not say; give --out a name that ends in .json. `bench report` makes a page or a table of it",
            out.display()
        );
        Ok(Self::File(path))
    }

    /// Like [`Self::check`], for the commands that save only on request.
    pub fn if_given(out: Option<&Path>, inputs: &[&Path]) -> Result<Self> {
        out.map_or(Ok(Self::Nowhere), |out| Self::check(Some(out), inputs))
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            _ => None,
        }
    }

    pub fn save(&mut self, results: &ResultFile) -> Result<()> {
        self.save_json(&to_json(results)?, results)
    }

    /// Saves `json`, which is `results` already serialized.
    pub(super) fn save_json(&mut self, json: &str, results: &ResultFile) -> Result<()> {
        match self {
            Self::File(path) => {
                files::write_atomically(path, |out| Ok(out.write_all(json.as_bytes())?))
                    .with_context(|| format!("cannot save {}", path.display()))?
            }
            Self::New => {
                *self = Self::File(
                    save_new(json, results).context("cannot save in the folder `results`")?,
                )
            }
            Self::Nowhere => {}
        }
        Ok(())
    }
}

fn save_new(json: &str, results: &ResultFile) -> Result<PathBuf> {
    std::fs::create_dir_all(DEFAULT_FOLDER)?;
    let stem = Path::new(DEFAULT_FOLDER)
        .join(results.started_at.as_deref().unwrap_or("run").replace(':', ""));
    let mut temporary = files::temporary_beside(&stem)?;
    files::fill_and_sync(temporary.as_file(), |out| Ok(out.write_all(json.as_bytes())?))?;
    let mut path = stem.with_added_extension("json");
    for number in 2.. {
        let Err(refusal) = temporary.persist_noclobber(&path) else { break };
        ensure!(refusal.error.kind() == ErrorKind::AlreadyExists, refusal.error);
        temporary = refusal.file;
        path = format!("{}-{number}.json", stem.display()).into();
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn only_a_file_of_our_own_may_be_of_any_size() {
        let own = to_json(&ResultFile::default()).unwrap();
        let folder = crate::testing::file_tree([("own", own.as_str()), ("other", "[1]")]);
        let limits = ["own", "other"].map(|name| {
            let path = folder.path().join(name);
            File::options().write(true).open(&path).unwrap().set_len(2 * MAX_FILE_BYTES).unwrap();
            size_limit_bytes(&path)
        });
        assert_eq!(limits, [2 * MAX_FILE_BYTES, MAX_FILE_BYTES]);
    }

    #[test]
    fn lists_of_numbers_take_one_line_and_stay_the_same_json() {
        let document =
            json!({"a": [1, -2.5], "b": {"c": "1\n2", "d": [[3], [], "x", 4, {"e": 5}]}});
        let text = to_json(&document).unwrap();
        assert!(text.contains("\"a\": [1,-2.5],\n"));
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), document);
    }
}
