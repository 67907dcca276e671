//! Sends a study to an app, and makes it again there.

use super::definition::Study;
use super::lists;
use super::option::{Given, InSuite};
use super::option_table::all_options;
use super::plan::Plan;
use crate::gguf::shards;
use crate::phone::ios::{STUDY_FOLDER, SentStudy};
use crate::support::monitor::Monitor;
use crate::support::{files, text};
use crate::workload::conversation;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::path::Path;

/// These name files on this computer, or say how to make them.
const RESOLVED_HERE: [&str; 6] = ["model", "quant", "synthetic", "catalog", "prompt", "system"];

impl Plan {
    /// Fetches each model, and gives `send` each of its files with a name that follows from the contents.
    pub fn pack(
        &self,
        study: &Study,
        mut send: impl FnMut(&Path, &str) -> Result<()>,
        monitor: &Monitor,
    ) -> Result<SentStudy> {
        let travels = |name: &str| {
            let option = all_options().find(|option| option.name == name);
            option.is_some_and(|option| option.in_suite != InSuite::Refused)
                && !RESOLVED_HERE.contains(&name)
        };
        let mut options: Vec<_> = (study.options.iter().filter(|(name, _)| travels(name)))
            .map(|(name, value)| ((*name).to_owned(), value.to_string_lossy().into_owned()))
            .collect();

        let mut models = BTreeMap::new();
        for spec in &self.models {
            let fetched = spec.fetch_gguf(monitor)?;
            let (paths, hash) =
                (&fetched.file.paths, fetched.record.sha256.clone().unwrap_or_default());
            let as_shard = format!("{hash:.16}-00001-of-{:05}.gguf", paths.len());
            let names = shards::siblings(&as_shard).context("the model has too many shards")?;
            paths.iter().zip(&names).try_for_each(|(path, name)| send(path, name))?;
            // Two names for one file stay two models, by two ways to write its path.
            let path = format!("{}{as_shard}", "./".repeat(models.len()));
            options.push(("model".to_owned(), path.clone()));
            models.insert(path, fetched.record);
        }

        let prompts = lists::split("--prompt", &study.prompts, study.default_prompts())?;
        let prompts = prompts.into_iter().map(|prompt| ("prompt", prompt));
        let (mut texts, inputs) = (BTreeMap::new(), self.input_paths());
        for (name, mut value) in
            prompts.chain(study.workload.system.clone().map(|system| ("system", system)))
        {
            if inputs.contains(&Path::new(&value)) {
                let contents = text::read(Path::new(&value), conversation::MAX_FILE_BYTES)?;
                value =
                    format!("{STUDY_FOLDER}/{}/{}", texts.len(), files::name_of(Path::new(&value)));
                texts.insert(value.clone(), contents);
            }
            options.push((name.to_owned(), value));
        }
        Ok(SentStudy {
            options,
            models,
            texts,
            device_model: None,
            command: study.command.clone(),
            label: study.label.clone(),
            commit: study.commit.clone(),
            earlier: None,
        })
    }
}

impl Study {
    /// Writes its files of prompts below the current folder, where its models must be.
    pub fn unpack(sent: SentStudy) -> Result<Self> {
        for (path, contents) in &sent.texts {
            std::fs::create_dir_all(files::folder_of(Path::new(path)))?;
            std::fs::write(path, contents)?;
        }
        let given = |(name, value): (String, String)| {
            let option = all_options().find(|option| option.name == name);
            let option = option
                .with_context(|| format!("the app has no --{name}; run `bench setup ios`"))?;
            Ok(Given { option, value: value.into() })
        };
        let given = sent.options.into_iter().map(given).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            sent_models: sent.models,
            device_model: sent.device_model,
            command: sent.command,
            label: sent.label,
            commit: sent.commit,
            ..Self::from_options(&given)?
        })
    }
}
