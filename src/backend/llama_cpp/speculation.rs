//! `--speculate` as llama-server's flags.

use super::log;
use crate::protocol::{LoadRequest, Settings};
use crate::settings::speculation::DRAFT_MODEL;
use crate::support::text;
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;

const DEFAULT_DRAFT_TOKENS: usize = 4;
/// The longest and the shortest draft that `ngram-mod` makes by default.
const NGRAM_MOD_TOKENS: [usize; 2] = [64, 48];
/// How many tokens `ngram` looks up in the text so far. `ngram` drafts nothing if this is more than
/// the draft's length.
const LOOKUP_TOKENS: usize = 3;

/// The speculative decoding that llama-server is asked for.
pub struct Speculating {
    /// The method, as `--spec-type` takes it.
    kind: String,
    draft_tokens: usize,
}

impl Speculating {
    /// `None` if the settings ask for no speculation.
    pub fn of(settings: &Settings) -> Result<Option<Self>> {
        let Some(typed) = &settings.speculate else { return Ok(None) };
        let speculation = settings.speculation().with_context(|| {
            format!("this worker does not know --speculate {}; update it", text::excerpt(typed))
        })?;
        let (kind, default_tokens) = match speculation.method.name {
            DRAFT_MODEL => ("draft-simple".to_owned(), DEFAULT_DRAFT_TOKENS),
            "ngram" => ("ngram-simple".to_owned(), DEFAULT_DRAFT_TOKENS),
            "ngram-mod" => ("ngram-mod".to_owned(), NGRAM_MOD_TOKENS[0]),
            head => (format!("draft-{head}"), DEFAULT_DRAFT_TOKENS),
        };
        Ok(Some(Self { kind, draft_tokens: settings.draft_tokens.unwrap_or(default_tokens) }))
    }

    /// The server's flags for this speculation. A drafter goes on the model's `device`. An engine
    /// option replaces the flag of the same name.
    pub fn arguments(
        &self,
        load_request: &LoadRequest,
        device: &str,
        help: &str,
    ) -> Result<Vec<OsString>> {
        let Self { kind, draft_tokens } = self;
        ensure!(
            help.contains("--spec-type") && help.contains(kind),
            "this llama-server cannot speculate by {kind}; use a newer release"
        );
        let lengths = match kind.as_str() {
            "ngram-simple" => vec![
                ("spec-ngram-simple-size-m", *draft_tokens),
                ("spec-ngram-simple-size-n", LOOKUP_TOKENS.min(*draft_tokens)),
            ],
            "ngram-mod" => vec![
                ("spec-ngram-mod-n-max", *draft_tokens),
                ("spec-ngram-mod-n-min", NGRAM_MOD_TOKENS[1].min(*draft_tokens)),
            ],
            _ => vec![("spec-draft-n-max", *draft_tokens)],
        };
        let mut flags: Vec<(&str, OsString)> = vec![("spec-type", kind.into())];
        flags.extend(lengths.into_iter().map(|(name, tokens)| (name, tokens.to_string().into())));
        if let Some(drafter) = &load_request.drafter {
            flags.extend([
                ("spec-draft-model", drafter.into()),
                ("spec-draft-device", device.into()),
            ]);
        }
        flags.retain(|(name, _)| !load_request.settings.engine_options.contains_key(*name));
        Ok(flags
            .into_iter()
            .flat_map(|(name, value)| [format!("--{name}").into(), value])
            .collect())
    }

    /// Adds what to check to the error of a server that ended while it loaded.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        error.context(format!("cannot start speculating by {}; {}", self.kind, self.remedy()))
    }

    fn remedy(&self) -> &'static str {
        match self.kind.as_str() {
            "draft-mtp" => {
                "check that the model's file has an MTP head, or name the head's file as mtp:MODEL"
            }
            _ => "check that the model, and any drafter, suit that method",
        }
    }

    /// The draft length that took effect. Fails if the server went on without speculation, as it
    /// does when speculation cannot start.
    pub fn applied_draft_tokens(&self, loading_log: &str) -> Result<usize> {
        if !log::speculates_by(loading_log, &self.kind) {
            let cause = log::speculation_fault(loading_log)
                .map(|line| format!(" ({})", text::excerpt(line)));
            bail!(
                "llama-server did not start speculating by {}{}; {}",
                self.kind,
                cause.unwrap_or_default(),
                self.remedy()
            );
        }
        Ok(log::lowered_draft_tokens(loading_log).unwrap_or(self.draft_tokens))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(speculate: &str, draft_tokens: Option<usize>) -> String {
        let settings =
            Settings { speculate: Some(speculate.into()), draft_tokens, ..Settings::default() };
        let drafter = speculate.split_once(':').map(|(_, model)| model.into());
        let load_request = LoadRequest { settings, drafter, ..LoadRequest::default() };
        let help = "--spec-type draft-simple,draft-mtp,ngram-simple,ngram-mod";
        match Speculating::of(&load_request.settings).unwrap().unwrap().arguments(
            &load_request,
            "none",
            help,
        ) {
            Ok(words) => words.join(" ".as_ref()).to_string_lossy().replace("--spec-", ""),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_method_gets_a_length_with_which_it_drafts() {
        assert_eq!(
            flags("ngram", Some(2)),
            "type ngram-simple ngram-simple-size-m 2 ngram-simple-size-n 2"
        );
        assert_eq!(
            flags("ngram-mod", Some(8)),
            "type ngram-mod ngram-mod-n-max 8 ngram-mod-n-min 8"
        );
        assert_eq!(flags("mtp", None), "type draft-mtp draft-n-max 4");
        assert_eq!(
            flags("draft:a", None),
            "type draft-simple draft-n-max 4 draft-model a draft-device none"
        );
        assert!(flags("dspark:a", None).contains("newer release"));
    }

    #[test]
    fn a_server_that_ends_for_want_of_a_head_gets_the_remedy() {
        let speculating = Speculating { kind: "draft-mtp".to_owned(), draft_tokens: 4 };
        let error = format!("{:#}", speculating.explain(anyhow::anyhow!("it ended")));
        assert!(error.ends_with("as mtp:MODEL: it ended"), "{error}");
    }

    #[test]
    fn a_server_that_goes_on_without_speculation_fails_with_its_cause() {
        let speculating = Speculating { kind: "draft-dflash".to_owned(), draft_tokens: 9 };
        let started = "adding speculative implementation 'draft-dflash'\n";
        assert_eq!(speculating.applied_draft_tokens(started).unwrap(), 9);
        assert_eq!(
            speculating
                .applied_draft_tokens(&format!("{started}too long -- clamping to 7"))
                .unwrap(),
            7
        );
        let failed =
            format!("{started}E failed to initialize speculative decoding context: other ids");
        assert!(
            speculating
                .applied_draft_tokens(&failed)
                .unwrap_err()
                .to_string()
                .contains("other ids")
        );
        assert!(speculating.applied_draft_tokens("").is_err());
    }
}
