//! Examples: requests, each with what makes its answer right.

use super::checks::{Answered, Check};
use super::conversation::Conversation;
use super::fields::Unused;
use super::messages::as_list;
use super::records::{FileKind, MAX_FILE_BYTES, Record, Sampler};
use super::{Schema, WorkloadOptions, spreadsheet};
use crate::support::{files, hash, text};
use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::json;
use std::path::Path;
use std::sync::Arc;

pub const MAX_EXAMPLES: usize = 20_000;
/// The value of `--examples` that selects the built-in examples.
pub const STARTER: &str = "starter";
const STARTER_LINES: &str = include_str!("../../prompts/starter.jsonl");

pub struct Example {
    /// The request, without the expected answer.
    pub conversation: Conversation,
    checks: Vec<Check>,
}

/// The examples that a study runs, in their file's order.
pub struct ExampleSet {
    pub examples: Vec<Arc<Example>>,
    /// The seed of the sample. `None` if all were taken.
    pub seed: Option<u64>,
}

impl Example {
    fn read(
        record: Record,
        folder: &Path,
        options: &WorkloadOptions,
        unused: &mut Unused,
    ) -> Result<Self> {
        let (mut conversation, mut rest) = Conversation::read(record, unused)?;
        conversation.complete(&mut rest, folder, options)?;
        let expected = conversation.messages.pop_if(|last| last.role == "assistant");
        let mut checks = Vec::from_iter(expected.as_ref().map(Check::expecting));
        for assertion in as_list(rest.take(&["assert"]), "its checks")? {
            checks.push(Check::asserting(assertion, unused)?);
        }
        unused.add_rest(&rest);
        ensure!(
            !checks.is_empty(),
            "it has no expected answer; end it with the assistant's message, or add \"expected\" or \"assert\". To time it without one, use --prompt"
        );
        ensure!(
            conversation
                .messages
                .last()
                .is_some_and(|last| ["user", "tool"].contains(&last.role.as_str())),
            "its expected answer does not follow a message of the user or a tool; give it one answer, at its end"
        );
        Ok(Self { conversation, checks })
    }

    /// Fails if its expected answer is a text that no reply under `schema` can be.
    pub fn check_suits(&self, schema: &Schema) -> Result<()> {
        match self.checks.iter().find(|check| check.contradicts(schema)) {
            None => Ok(()),
            Some(check) => bail!(
                "{} of the examples expects \"{}\", which the schema does not allow, so no reply could be right; change that answer or the schema",
                self.conversation.place,
                text::excerpt(&check.wanted)
            ),
        }
    }

    /// The first check that the answer fails.
    pub fn failed_check(&self, answer: &Answered) -> Option<&Check> {
        self.checks.iter().find(|check| !check.passes(answer))
    }

    /// What all its checks expect, as text to show.
    pub fn wanted(&self) -> String {
        self.checks.iter().map(|check| check.wanted.as_str()).join("; ")
    }

    /// The user's last message.
    pub fn question(&self) -> &str {
        let last = self.conversation.messages.iter().rfind(|message| message.role == "user");
        last.map_or("", |message| &message.content)
    }
}

impl ExampleSet {
    /// Reads the file at `path`, or the starter examples if there is no path.
    pub fn read(
        path: Option<&Path>,
        options: &WorkloadOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut sampler =
            Sampler::new(options.conversations.unwrap_or(MAX_EXAMPLES), options.seed.unwrap_or(0));
        let mut unused = Unused::default();
        let folder = path.map_or(Path::new(""), files::folder_of);
        let sink = &mut |record: Record| {
            sampler
                .add(record.number, Arc::new(Example::read(record, folder, options, &mut unused)?));
            ensure!(
                options.conversations.is_some() || sampler.seen <= MAX_EXAMPLES,
                "the examples are over the limit of {MAX_EXAMPLES}; draw a sample of them with --conversations"
            );
            Ok(())
        };
        let name = path.map_or(STARTER.to_owned(), files::name_of);
        let guess = match path {
            None => FileKind::Lines.read(STARTER_LINES.as_bytes(), sink).map(|()| None),
            Some(path) if spreadsheet::is_spreadsheet(path) => {
                spreadsheet::read(text::stream(path, MAX_FILE_BYTES)?, sink)
            }
            Some(path) => {
                let is_workbook = path.extension().is_some_and(|ending| {
                    ["xlsx", "xls", "ods", "numbers"]
                        .iter()
                        .any(|known| ending.eq_ignore_ascii_case(known))
                });
                ensure!(!is_workbook, "{name} is a workbook; save its sheet as CSV UTF-8");
                let kind = FileKind::of(path).unwrap_or(FileKind::Lines);
                kind.read(text::stream(path, MAX_FILE_BYTES)?, sink).map(|()| None)
            }
        };
        let guess = guess.with_context(|| format!("cannot use the examples {name}"))?;
        ensure!(
            sampler.seen > 0,
            "{name} holds no example; `--examples starter` runs some of ours"
        );
        warnings.extend(guess.map(|guess| format!("in {name}, {guess}")));
        warnings.extend(unused.warning(&name));
        Ok(Self { seed: sampler.seed(), examples: sampler.into_items() })
    }

    /// The hash of the requests and their checks, in order.
    pub fn sha256(&self) -> String {
        let of_one = |example: &Arc<Example>| {
            let Conversation { messages, tools, .. } = &example.conversation;
            let checks: Vec<_> =
                example.checks.iter().map(|check| [&check.kind, &check.wanted]).collect();
            hash::sha256(json!([messages, tools, checks]).to_string().as_bytes())
        };
        hash::sha256(self.examples.iter().map(of_one).collect::<String>().as_bytes())
    }
}
