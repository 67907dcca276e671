//! The values of `--speculate`: a method, and for some a model that drafts.

use crate::protocol::EngineKind;
use crate::support::text;

pub const FLAG: &str = "speculate";
pub const LENGTH_FLAG: &str = "draft-tokens";
/// The value that turns speculation off.
pub const OFF: &str = "off";
/// The method in which any smaller model with the same vocabulary drafts.
pub const DRAFT_MODEL: &str = "draft";
/// The prefix of the engine options that tune llama.cpp's speculation.
pub const TUNING_PREFIX: &str = "spec-";

/// Whether a method takes a second model that drafts.
#[derive(Clone, Copy, PartialEq)]
enum Drafter {
    None,
    /// The drafter may be in the model's own file.
    Optional,
    Needed,
}

/// A method of speculative decoding.
pub struct Method {
    pub name: &'static str,
    drafter: Drafter,
    pub engines: &'static [EngineKind],
    /// Whether `--draft-tokens` applies to this method.
    pub has_draft_length: bool,
}

const fn of_llama_cpp(name: &'static str, drafter: Drafter) -> Method {
    Method { name, drafter, engines: &[EngineKind::LlamaCpp], has_draft_length: true }
}

static METHODS: [Method; 8] = [
    Method {
        engines: &[EngineKind::LlamaCpp, EngineKind::Mlx],
        ..of_llama_cpp(DRAFT_MODEL, Drafter::Needed)
    },
    of_llama_cpp("ngram", Drafter::None),
    of_llama_cpp("ngram-mod", Drafter::None),
    of_llama_cpp("mtp", Drafter::Optional),
    of_llama_cpp("eagle3", Drafter::Needed),
    of_llama_cpp("dflash", Drafter::Needed),
    of_llama_cpp("dspark", Drafter::Needed),
    Method {
        name: "on",
        drafter: Drafter::None,
        engines: &[EngineKind::Litert],
        has_draft_length: false,
    },
];

/// A value of `--speculate` other than `off`.
#[derive(Clone, Copy)]
pub struct Speculation<'a> {
    pub method: &'static Method,
    /// The model that drafts, named as `--model` takes it.
    pub drafter: Option<&'a str>,
}

impl<'a> Speculation<'a> {
    /// Reads `METHOD` or `METHOD:MODEL`. An error says what to give instead.
    pub fn parse(typed: &'a str) -> Result<Self, String> {
        let (name, drafter) = typed.split_once(':').unwrap_or((typed, ""));
        let drafter = Some(drafter.trim()).filter(|model| !model.is_empty());
        let is_named = |method: &&Method| method.name.eq_ignore_ascii_case(name.trim());
        let Some(method) = METHODS.iter().find(is_named) else {
            let hint = text::nearest(name, METHODS.iter().map(|method| method.name))
                .map_or(String::new(), |near| format!("did you mean {near}? "));
            let forms: Vec<String> = METHODS.iter().map(Method::form).collect();
            return Err(format!("{hint}give some of {OFF}, {}", forms.join(", ")));
        };
        match (method.drafter, drafter) {
            (Drafter::None, Some(_)) | (Drafter::Needed, None) => {
                Err(format!("write it as {}", method.form()))
            }
            _ => Ok(Self { method, drafter }),
        }
    }

    /// The value as `Settings::speculate` holds it.
    pub fn text(self) -> String {
        let name = self.method.name;
        self.drafter.map_or(name.to_owned(), |model| format!("{name}:{model}"))
    }
}

impl Method {
    fn form(&self) -> String {
        let ending = match self.drafter {
            Drafter::None => "",
            Drafter::Optional => "[:MODEL]",
            Drafter::Needed => ":MODEL",
        };
        format!("{}{ending}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drafter_keeps_its_case_and_its_colons() {
        let text = |typed| Speculation::parse(typed).map(Speculation::text);
        assert_eq!(text("Draft: hf:o/R:Q4_0").unwrap(), "draft:hf:o/R:Q4_0");
        assert_eq!((text("MTP").unwrap(), text("mtp:a").unwrap()), ("mtp".into(), "mtp:a".into()));
        for (bad, words) in
            [("draft", "draft:MODEL"), ("ngram:a", "as ngram"), ("ngrams", "mean ngram?")]
        {
            assert!(text(bad).unwrap_err().contains(words), "{bad}");
        }
    }
}
