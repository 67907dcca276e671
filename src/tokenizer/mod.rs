//! The tokenizer that a GGUF file describes, giving the ids that llama.cpp gives.

mod byte_pairs;
mod character_pairs;
mod folder;
mod limits;
mod sentence_piece;
mod template;
mod vocabulary;

pub use byte_pairs::byte_alphabet;
pub use limits::MeteredAllocator;
pub use template::ChatTemplate;
pub use vocabulary::{TokenKind, Vocabulary};

use crate::gguf::{Metadata, Value};
use crate::support::text::excerpt;
use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Result, bail};
use byte_pairs::BytePairs;
use character_pairs::CharacterPairs;
use sentence_piece::SentencePiece;

/// Texts that end a reply in some family, whichever id the file names as its EOS.
const END_TEXTS: [&str; 12] = [
    "<|endoftext|>",
    "<|im_end|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<eos>",
    "</s>",
    "<turn|>",
    "<|tool_response>",
    "<EOT>",
];

enum Method {
    BytePairs(Box<BytePairs>),
    SentencePiece(SentencePiece),
    CharacterPairs(Box<CharacterPairs>),
    /// A `tokenizer.json`, which finds special tokens by itself.
    Whole(Box<tokenizers::Tokenizer>),
}

pub struct Tokenizer {
    vocabulary: Vocabulary,
    method: Method,
    /// Finds the tokens that are matched whole, before any merging.
    special_finder: AhoCorasick,
    special_ids: Vec<u32>,
    bos_id: Option<u32>,
    eos_id: Option<u32>,
    adds_bos: bool,
    end_ids: Vec<u32>,
}

impl Tokenizer {
    pub fn new(metadata: &Metadata) -> Result<Self> {
        let vocabulary = Vocabulary::read(metadata)?;
        let (method, adds_bos) = match metadata.required("tokenizer.ggml.model", Value::as_text)? {
            "gpt2" => {
                let pairs = BytePairs::new(metadata, &vocabulary)?;
                let adds_bos = pairs.adds_bos;
                (Method::BytePairs(Box::new(pairs)), adds_bos)
            }
            "llama" => (Method::SentencePiece(SentencePiece::new(metadata, &vocabulary)?), true),
            "gemma4" => (
                Method::CharacterPairs(Box::new(CharacterPairs::new(metadata, &vocabulary)?)),
                true,
            ),
            other => bail!(
                "the tokenizer \"{}\" is not supported; try --backend llama.cpp, or use a model with byte-level BPE (gpt2), SentencePiece (llama) or Gemma 4's",
                excerpt(other)
            ),
        };
        let id_of = |role: &str| -> Result<Option<u32>> {
            let id = metadata
                .optional(&format!("tokenizer.ggml.{role}_token_id"), Some)?
                .and_then(Value::as_count);
            Ok(id.filter(|id| *id < vocabulary.texts.len()).map(|id| id as u32))
        };
        let (mut bos_id, mut eos_id) = (id_of("bos")?, id_of("eos")?);
        if matches!(method, Method::SentencePiece(_)) && vocabulary.texts.len() > 2 {
            (bos_id, eos_id) = (bos_id.or(Some(1)), eos_id.or(Some(2)));
        }

        // Some Gemma 4 files wrongly say that they want no BOS.
        let adds_bos = matches!(method, Method::CharacterPairs(_))
            || metadata
                .optional("tokenizer.ggml.add_bos_token", Value::as_bool)?
                .unwrap_or(adds_bos);
        let end_ids = [id_of("eot")?, id_of("eom")?].into_iter().flatten().collect();
        Self::assemble(vocabulary, method, [bos_id, eos_id], adds_bos, end_ids)
    }

    fn assemble(
        vocabulary: Vocabulary,
        method: Method,
        [bos_id, eos_id]: [Option<u32>; 2],
        adds_bos: bool,
        mut end_ids: Vec<u32>,
    ) -> Result<Self> {
        end_ids.extend(eos_id);
        end_ids.extend(
            vocabulary.ids_where(|text, kind| kind.is_special() && END_TEXTS.contains(&text)),
        );
        end_ids.sort_unstable();
        end_ids.dedup();

        let special_ids: Vec<u32> =
            vocabulary.ids_where(|text, kind| kind.is_special() && !text.is_empty()).collect();
        let special_finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(special_ids.iter().map(|id| &vocabulary.texts[*id as usize]))?;
        Ok(Self {
            vocabulary,
            method,
            special_finder,
            special_ids,
            bos_id,
            eos_id,
            adds_bos,
            end_ids,
        })
    }

    /// The ids of `text` and nothing more. Special tokens written in it are recognized.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        let mut done = 0;
        for special in
            self.special_finder.find_iter(text).filter(|_| !matches!(self.method, Method::Whole(_)))
        {
            self.encode_plain(&text[done..special.start()], &mut ids)?;
            ids.push(self.special_ids[special.pattern()]);
            done = special.end();
        }
        self.encode_plain(&text[done..], &mut ids)?;
        Ok(ids)
    }

    /// Like [`Self::encode`], starting with exactly one BOS if the vocabulary wants it.
    pub fn encode_start(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = self.encode(text)?;
        if let Some(bos_id) = self.bos_id.filter(|_| self.adds_bos) {
            let written = ids.iter().take_while(|id| **id == bos_id).count();
            ids.splice(..written, [bos_id]);
        }
        Ok(ids)
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        match &self.method {
            _ if text.is_empty() => Ok(()),
            Method::BytePairs(pairs) => pairs.encode(text, ids),
            Method::SentencePiece(pieces) => pieces.encode(text, ids),
            Method::CharacterPairs(pairs) => pairs.encode(text, ids),
            Method::Whole(whole) => {
                ids.extend(
                    whole.encode(text, false).map_err(|error| anyhow::anyhow!(error))?.get_ids(),
                );
                Ok(())
            }
        }
    }

    /// Bytes that form no character become U+FFFD, and unknown ids nothing.
    pub fn decode(&self, ids: &[u32]) -> String {
        if let Method::Whole(whole) = &self.method {
            return whole.decode(ids, false).unwrap_or_default();
        }
        let mut bytes = Vec::new();
        ids.iter()
            .filter_map(|id| self.vocabulary.get(*id))
            .for_each(|(text, kind)| self.spell(text, kind, &mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The text that one more token shows. `pending` holds the start of a character until it is whole.
    pub fn show(&self, id: u32, pending: &mut Vec<u8>) -> String {
        if let Some((text, kind)) =
            self.vocabulary.get(id).filter(|(_, kind)| *kind != TokenKind::Control)
        {
            self.spell(text, kind, pending);
        }
        let is_unfinished =
            |end: &&[u8]| std::str::from_utf8(end).is_err_and(|error| error.error_len().is_none());
        let unfinished = pending
            .utf8_chunks()
            .last()
            .map(|chunk| chunk.invalid())
            .filter(is_unfinished)
            .map_or(0, <[u8]>::len);
        String::from_utf8_lossy(pending.drain(..pending.len() - unfinished).as_slice()).into_owned()
    }

    fn spell(&self, text: &str, kind: TokenKind, bytes: &mut Vec<u8>) {
        match &self.method {
            _ if kind.is_special() => bytes.extend(text.as_bytes()),
            Method::BytePairs(pairs) => pairs.decode(text, bytes),
            _ => sentence_piece::decode(text, kind, bytes),
        }
    }

    /// The ids that end generation, which every engine masks.
    pub fn end_ids(&self) -> &[u32] {
        &self.end_ids
    }

    pub fn bos_text(&self) -> &str {
        self.text_of(self.bos_id)
    }

    pub fn eos_text(&self) -> &str {
        self.text_of(self.eos_id)
    }

    fn text_of(&self, id: Option<u32>) -> &str {
        id.and_then(|id| self.vocabulary.get(id)).map_or("", |(text, _)| text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gguf::Gguf;
    use crate::testing::{llama_cpp_data, seeded, stand_in_metadata};
    use proptest::prelude::*;
    use std::sync::LazyLock;

    static STAND_IN: LazyLock<Tokenizer> =
        LazyLock::new(|| Tokenizer::new(&stand_in_metadata(600)).unwrap());

    #[test]
    #[ignore = "needs llama.cpp's source; .ci/run provides it"]
    fn llama_cpp_vocabulary_tests_pass() {
        // StarCoder and Refact split text as SmolLM does.
        for name in [
            "gpt-2",
            "qwen2",
            "qwen35",
            "llama-bpe",
            "starcoder",
            "refact",
            "llama-spm",
            "phi-3",
            "gemma-4",
        ] {
            let path = |ending: &str| llama_cpp_data(&format!("ggml-vocab-{name}.gguf{ending}"));
            let tokenizer = Tokenizer::new(&Gguf::open(&path("")).unwrap().metadata).unwrap();
            let inputs = std::fs::read_to_string(path(".inp")).unwrap();
            let outputs = std::fs::read_to_string(path(".out")).unwrap();
            let cases: Vec<_> =
                inputs.split("\n__ggml_vocab_test__\n").zip(outputs.lines()).collect();
            assert!(cases.len() > 40, "{name} has {} cases", cases.len());
            for (text, expected) in cases {
                let expected: Vec<u32> =
                    expected.split_whitespace().map(|id| id.parse().unwrap()).collect();
                assert_eq!(tokenizer.encode(text).unwrap(), expected, "{name}: {text:?}");
            }
        }
    }

    #[test]
    fn an_unknown_or_missing_pre_tokenizer_is_not_guessed() {
        let mut metadata = stand_in_metadata(600);
        metadata.set("tokenizer.ggml.pre", "klingon");
        assert!(Tokenizer::new(&metadata).err().unwrap().to_string().contains("klingon"));
        metadata.0.remove("tokenizer.ggml.pre");
        assert!(Tokenizer::new(&metadata).err().unwrap().to_string().contains("pre-tokenizer"));
    }

    #[test]
    fn a_wanted_bos_appears_exactly_once() {
        let mut metadata = stand_in_metadata(600);
        metadata.0.remove("tokenizer.ggml.add_bos_token");
        metadata.set("tokenizer.ggml.pre", "lfm2");
        let tokenizer = Tokenizer::new(&metadata).unwrap();
        let bos = tokenizer.bos_text();
        let expected = tokenizer.encode(&format!("{bos}hi")).unwrap();
        for text in ["hi".to_owned(), format!("{bos}hi"), format!("{bos}{bos}hi")] {
            assert_eq!(tokenizer.encode_start(&text).unwrap(), expected);
        }
        assert_eq!(STAND_IN.encode_start("hi").unwrap(), expected[1..]);
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn any_text_survives_a_round_trip(text in "([a-z ]{0,9}|<\\|im_end\\|>|\\PC|\\s){0,20}") {
            let (ids, mut pending) = (STAND_IN.encode(&text).unwrap(), Vec::new());
            let shown: String = ids.iter().map(|id| STAND_IN.show(*id, &mut pending)).collect();
            prop_assert_eq!(shown, text.replace("<|im_end|>", ""));
            prop_assert_eq!(STAND_IN.decode(&ids), text);
        }
    }
}
