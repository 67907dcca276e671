//! `--prompt` and the options that shape it, as a list of prompts that each make a case.

use super::prompt::Content;
use super::prompt_sources::MAX_FILE_BYTES;
use super::records::FileKind;
use super::{Image, Kind, PromptSpec, Schema, Source, Use, Workload, WorkloadOptions};
use crate::support::lists::{grouped, split_at_commas, unique};
use crate::support::{files, hash, text};
use anyhow::{Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The most cases that a study may have. Each prompt makes at least one.
pub const MAX_CASES: usize = 10_000;

/// The prompts of a study, and the warnings from reading them.
#[derive(Clone, Default)]
pub struct Prompts {
    pub specs: Vec<PromptSpec>,
    pub system: Option<Arc<str>>,
    /// The file that `--system` names, if it does.
    pub system_path: Option<PathBuf>,
    pub schema: Option<Arc<Schema>>,
    pub warnings: Vec<String>,
}

impl Prompts {
    pub fn parse(typed: &[String], options: &WorkloadOptions) -> Result<Self> {
        let mut prompts = Self::with_shared_parts(options)?;
        for typed in typed {
            let specs = prompts.shaped(typed, options)?;
            prompts.add(specs)?;
        }
        prompts.check_all_apply(options).map(|()| prompts)
    }

    /// The prompts that do the work of `stored` again, as far as `options` do not change it.
    ///
    /// A result names a file without its folder, so a path in `paths` that ends in that name stands for it.
    pub fn repeat(
        stored: &[Workload],
        paths: &[String],
        options: &WorkloadOptions,
    ) -> Result<Self> {
        ensure!(
            options.system.is_some() || stored.iter().all(|workload| !workload.has_system),
            "it has a system message, which a result does not hold; give --system again"
        );
        ensure!(
            options.json_schema.is_some()
                || stored.iter().all(|workload| workload.schema_sha256.is_none()),
            "it has a JSON schema, which a result does not hold; give --json-schema again"
        );
        let mut prompts = Self::with_shared_parts(options)?;
        for ((typed, stored_options), parts) in grouped(stored, |workload| workload.options()) {
            let located = paths.iter().find(|path| files::name_of(Path::new(path)) == typed);
            let path = located.unwrap_or(&typed);
            ensure!(
                parts[0].prompt.file().is_none() || Path::new(path).exists(),
                "its prompt file {typed} is not in this folder; give its path with {}",
                if stored_options.has_examples() { "--examples" } else { "--prompt" }
            );
            let mut specs = prompts.shaped(path, &options.or(stored_options))?;
            specs.retain(|spec| {
                parts.iter().any(|stored| stored.prompt.part() == spec.workload.prompt.part())
                    && prompts.specs.iter().all(|known| known.workload != spec.workload)
            });
            prompts.add(specs)?;
        }
        let place = |spec: &PromptSpec| stored.iter().position(|one| *one == spec.workload);
        prompts.specs.sort_by_cached_key(place);
        prompts.check_all_apply(options).map(|()| prompts)
    }

    fn with_shared_parts(options: &WorkloadOptions) -> Result<Self> {
        let schema = options.json_schema.as_deref().map(Schema::read).transpose()?;
        Ok(Self { schema: schema.map(Arc::new), ..Self::with_system(options)? })
    }

    fn with_system(options: &WorkloadOptions) -> Result<Self> {
        let Some(typed) = &options.system else { return Ok(Self::default()) };
        let path = Some(PathBuf::from(typed)).filter(|path| path.exists() && !path.is_dir());
        let system = match &path {
            Some(path) => text::read(path, MAX_FILE_BYTES)?,
            None if looks_like_path(typed) => bail!(
                "--system {} looks like a file, and there is none; check the path, or put the message in a file",
                text::excerpt(typed)
            ),
            None => typed.clone(),
        };
        ensure!(!system.trim_end().is_empty(), "--system is empty; give it a text or leave it out");
        Ok(Self { system: Some(system.trim_end().into()), system_path: path, ..Self::default() })
    }

    fn add(&mut self, specs: Vec<PromptSpec>) -> Result<()> {
        check_count(self.specs.len() + specs.len())?;
        self.specs.extend(specs);
        Ok(())
    }

    /// The prompts of one `--prompt`, at each depth and with each kind of thinking, with the options applied.
    fn shaped(&mut self, typed: &str, options: &WorkloadOptions) -> Result<Vec<PromptSpec>> {
        let plain = PromptSpec::parse(typed, options, &mut self.warnings)?;
        let depths =
            if options.depths.is_empty() { vec![0] } else { unique(options.depths.clone()) };
        let thinking = if options.thinking.is_empty() {
            vec![false]
        } else {
            unique(options.thinking.clone())
        };
        let typed_images = split_at_commas(&options.images);
        check_count(plain.len() * typed_images.len().max(1) * depths.len() * thinking.len())?;
        let images = typed_images.iter().map(|typed| Image::parse(typed).map(Arc::new));
        let mut specs = Vec::new();
        for mut spec in with_each_image(plain, &images.collect::<Result<Vec<_>>>()?) {
            spec.system.clone_from(&self.system);
            spec.schema.clone_from(&self.schema);
            if let (Content::Examples(examples), Some(schema)) = (&spec.content, &self.schema) {
                examples.iter().try_for_each(|example| example.check_suits(schema))?;
            }
            let kind = options.kind(match spec.workload.prompt {
                Source::Chat { .. } => Some(Kind::Visible),
                Source::Mixed { .. } => Some(Kind::FreshPrompts),
                _ => None,
            })?;
            let mut workload = Workload {
                kind,
                has_system: self.system.is_some(),
                text_sha256: spec.text_sha256(),
                is_raw: options.raw,
                caches_system: options.cache_system
                    || (options.has_examples() && !options.no_reuse),
                schema_sha256: self
                    .schema
                    .as_ref()
                    .map(|schema| hash::sha256(schema.json.to_string().as_bytes())),
                ..spec.workload.clone()
            };
            if workload.caches_system {
                kind.check_suits(Use::CachedSystem)?;
            }
            let has_images = spec.has_images();
            if has_images {
                kind.check_suits(Use::Images)?;
                ensure!(
                    !options.raw && depths == [0],
                    "a picture needs the chat template and an empty cache; leave out --raw and --depth"
                );
            }
            if let Source::Turn { reuse, .. } = &mut workload.prompt {
                // A new process has nothing to reuse, and a picture is never taken from a cache.
                *reuse = !options.no_reuse && kind != Kind::Cold && !has_images;
            }
            for &depth in &depths {
                if depth > 0 {
                    kind.check_suits(Use::Depth)?;
                }
                for &thinking in &thinking {
                    let workload = Workload { depth, thinking, ..workload.clone() };
                    specs.push(PromptSpec { name: workload.name(), workload, ..spec.clone() });
                }
            }
        }
        Ok(specs)
    }

    /// Refuses an option that changes no prompt, since its user would believe that it had an effect.
    fn check_all_apply(&self, options: &WorkloadOptions) -> Result<()> {
        let workloads = || self.specs.iter().map(|spec| &spec.workload);
        let has_turns =
            workloads().any(|workload| workload.turn().or(workload.prompts_in_set()).is_some());
        for (flag, is_given) in [
            ("no-reuse", options.no_reuse),
            ("conversations", options.conversations.is_some()),
            ("seed", options.seed.is_some()),
        ] {
            ensure!(
                has_turns || !is_given,
                "--{flag} applies only to conversations; give --prompt turns or a .jsonl file, or leave it out"
            );
        }
        let is_fresh = |workload: &Workload| workload.kind == Kind::FreshPrompts;
        ensure!(
            workloads().all(is_fresh) || !workloads().any(is_fresh),
            "--prompt mixed runs each prompt once; add --fresh-prompts to run the others so too, or measure them apart"
        );
        let is_raw = options.raw || workloads().any(|workload| workload.is_raw);
        ensure!(
            !is_raw || (!has_turns && self.system.is_none()),
            "a conversation or a system message needs the chat template; leave out --raw"
        );
        ensure!(
            !is_raw || workloads().all(|workload| !workload.caches_system && !workload.thinking),
            "--cache-system and --thinking on need the chat template; leave out --raw"
        );
        ensure!(
            !(options.has_examples() && options.cache_system && options.no_reuse),
            "with --examples, --no-reuse turns --cache-system off; give one of the two"
        );
        Ok(())
    }
}

/// Each prompt once for each picture, or as it is if there is none.
fn with_each_image(specs: Vec<PromptSpec>, images: &[Arc<Image>]) -> Vec<PromptSpec> {
    let with_image = |spec: &PromptSpec, image: &Arc<Image>| PromptSpec {
        workload: Workload { image: Some(image.source.clone()), ..spec.workload.clone() },
        image: Some(Arc::clone(image)),
        ..spec.clone()
    };
    match images {
        [] => specs,
        _ => specs
            .iter()
            .flat_map(|spec| images.iter().map(|image| with_image(spec, image)))
            .collect(),
    }
}

/// Fails if a `--prompt` is a sentence. It takes the value as typed, before that is split at its commas.
pub fn check_is_not_prose(typed: &str) -> Result<()> {
    let is_prose = |item: &str| {
        let has_words = item.contains(char::is_alphabetic)
            && (item.contains(char::is_whitespace) || item.ends_with(['?', '!']));
        has_words && !Path::new(item).exists() && !looks_like_path(item) && !has_prompt_ending(item)
    };
    ensure!(
        Path::new(typed).exists() || !typed.split(',').map(str::trim).any(is_prose),
        "--prompt takes a name or a file, and \"{}\" looks like the text itself; save the text in a file, and give --prompt its path",
        text::one_line(&text::excerpt(typed))
    );
    Ok(())
}

/// Whether `typed` ends as a file of prompts usually does.
fn has_prompt_ending(typed: &str) -> bool {
    FileKind::of(Path::new(typed)).is_some() || typed.ends_with(".txt") || typed.ends_with(".md")
}

fn check_count(prompts: usize) -> Result<()> {
    ensure!(
        prompts <= MAX_CASES,
        "the prompts are over the limit of {MAX_CASES} cases; ask for fewer"
    );
    Ok(())
}

/// Whether a `--system` that names no file was still meant to. `/no_think` is a message.
fn looks_like_path(typed: &str) -> bool {
    let is_ending = |ending: &std::ffi::OsStr| {
        ending.to_str().is_some_and(|ending| {
            ending.starts_with(|first: char| first.is_ascii_alphabetic())
                && ending.chars().all(|letter| letter.is_ascii_alphanumeric())
        })
    };
    let path = Path::new(typed);
    let first_word = typed.split_whitespace().next().unwrap_or_default();
    let has_folder = first_word.trim_start_matches('/').contains(std::path::is_separator);
    let has_ending = path.extension().is_some_and(is_ending);
    let is_in_a_folder =
        path.parent().is_some_and(|folder| folder.file_name().is_some() && folder.is_dir());
    match first_word == typed {
        true => has_folder || has_ending,
        false => !typed.contains('\n') && has_ending && (has_folder || is_in_a_folder),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_is_told_from_a_message() {
        for path in ["system.txt", "/no/such/system", "prompts/system.jinja", "~/my notes/a b.md"] {
            assert!(looks_like_path(path), "{path}");
        }
        for message in ["/no_think", "Hi.", "Be brief.", "Read a/b.txt", "Yes/no only.", "v1.5"] {
            assert!(!looks_like_path(message), "{message}");
        }
    }

    #[test]
    fn every_stored_workload_gives_itself_again() {
        let conversation = |words: usize| {
            let user = serde_json::json!({"role": "user", "content": "why ".repeat(words)});
            format!("{}\n", serde_json::json!([user, {"role": "assistant", "content": "so"}, user]))
        };
        let lines: String = (1..20).map(conversation).collect();
        let folder = crate::testing::file_tree([("ask.txt", "Why?"), ("chat.jsonl", &lines)]);
        let paths =
            ["ask.txt", "chat.jsonl"].map(|name| folder.path().join(name).display().to_string());
        let typed = [&["short", "9:3", "sweep", "turns"].map(String::from)[..], &paths].concat();
        let changes: [fn(&mut WorkloadOptions); 11] = [
            |options| options.images = vec!["64x64,128x32".to_owned()],
            |options| options.kinds = vec![Kind::FreshPrompts],
            |options| (options.cache_system, options.thinking) = (true, vec![true, false]),
            |_| {},
            |options| options.kinds = vec![Kind::Visible],
            |options| options.kinds = vec![Kind::Cold],
            |options| options.kinds = vec![Kind::Sustained { duration_ms: 1500 }],
            |options| (options.output_tokens, options.depths) = (Some(7), vec![0, 64]),
            |options| (options.conversations, options.seed) = (Some(3), Some(5)),
            |options| (options.conversations, options.no_reuse) = (Some(100), true),
            |options| options.system = Some("Be brief.".to_owned()),
        ];
        let workloads = |prompts: Prompts| -> Vec<_> {
            prompts.specs.into_iter().map(|spec| spec.workload).collect()
        };
        for change in changes {
            let mut options = WorkloadOptions::default();
            change(&mut options);
            let stored = workloads(Prompts::parse(&typed, &options).unwrap());
            let given = WorkloadOptions { system: options.system, ..WorkloadOptions::default() };
            assert_eq!(workloads(Prompts::repeat(&stored, &paths, &given).unwrap()), stored);
            let one = &stored[stored.len() - 1..];
            assert_eq!(workloads(Prompts::repeat(one, &paths, &given).unwrap()), one);
            assert!(Prompts::repeat(one, &[], &given).is_err());
        }
    }
}
