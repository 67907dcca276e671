//! Sends a study to an app, with the files that it needs.

use super::definition::Study;
use super::lists;
use super::plan::Plan;
use crate::gguf::shards;
use crate::phone::ios::{STUDY_FOLDER, SentStudy};
use crate::support::monitor::Monitor;
use crate::support::{files, text};
use crate::workload::MAX_DATA_SET_BYTES;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::path::Path;

impl Plan {
    /// Fetches each model, and gives `send` each of its files with a name that follows from the contents.
    pub fn pack(
        &self,
        study: &Study,
        mut send: impl FnMut(&Path, &str) -> Result<()>,
        monitor: &Monitor,
    ) -> Result<SentStudy<Study>> {
        let mut sent =
            Study { models: Vec::new(), quants: Vec::new(), synthetic: false, ..study.clone() };
        for spec in &self.models {
            let fetched = spec.fetch_gguf(monitor)?;
            let paths = &fetched.file.paths;
            let hash = fetched.record.sha256.clone().unwrap_or_default();
            let as_shard = format!("{hash:.16}-00001-of-{:05}.gguf", paths.len());
            let names = shards::siblings(&as_shard).context("the model has too many shards")?;
            paths.iter().zip(&names).try_for_each(|(path, name)| send(path, name))?;
            // Two models may be the same file. Each gets its own spelling of the path, so that they
            // stay two cases.
            let path = format!("{}{as_shard}", "./".repeat(sent.models.len()));
            sent.models.push(path.clone());
            sent.sent_models.insert(path, fetched.record);
        }

        let mut texts = BTreeMap::new();
        let mut add_text = |path: &Path, contents: String| {
            let path = format!("{STUDY_FOLDER}/{}/{}", texts.len(), files::name_of(path));
            texts.insert(path.clone(), contents);
            path
        };
        sent.prompts = lists::split("--prompt", &study.prompts, study.default_prompts())?;
        for typed in &mut sent.prompts {
            let path = Path::new(typed);
            if self.prompts.specs.iter().any(|spec| spec.path.as_deref() == Some(path)) {
                *typed = add_text(path, text::read(path, MAX_DATA_SET_BYTES)?);
            }
        }
        sent.workload.system = self
            .prompts
            .system
            .as_ref()
            .map(|system| add_text(Path::new("system.txt"), system.to_string()));
        sent.workload.json_schema = (self.prompts.schema.as_ref())
            .map(|schema| add_text(Path::new("schema.json"), schema.json.to_string()).into());
        Ok(SentStudy { study: sent, texts, earlier: None })
    }
}

impl SentStudy<Study> {
    /// Writes its files of prompts below the current folder, where its models must be.
    pub fn unpack(self) -> Result<Study> {
        for (path, contents) in &self.texts {
            std::fs::create_dir_all(files::folder_of(Path::new(path)))?;
            std::fs::write(path, contents)?;
        }
        Ok(self.study)
    }
}
