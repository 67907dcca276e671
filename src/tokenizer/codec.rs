//! From text to token ids, and back.

use super::markers;
use anyhow::{Result, anyhow};
use std::collections::{BTreeSet, HashMap};
use tokenizers::{DecoderWrapper, step_decode_stream};

/// The ids of the tokens that begin and end a sequence.
pub struct SpecialIds {
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    /// Whether a prompt starts with the BOS.
    pub adds_bos: bool,
    /// Further ids that end a reply.
    pub other_ends: Vec<u32>,
}

pub struct Tokenizer {
    pub(super) inner: tokenizers::Tokenizer,
    special: SpecialIds,
    end_ids: Vec<u32>,
}

/// The state needed to turn a reply's next token into text.
#[derive(Default)]
pub struct ReplyStream {
    ids: Vec<u32>,
    prefix: String,
    prefix_index: usize,
}

impl ReplyStream {
    /// The text that the token `id` adds, as in [`Tokenizer::reply_decoder`].
    pub fn next_text(&mut self, tokenizer: &Tokenizer, id: u32) -> String {
        let Self { ids, prefix, prefix_index } = self;
        match step_decode_stream(&tokenizer.inner, vec![id], true, ids, prefix, prefix_index) {
            Ok(text) => text.unwrap_or_default(),
            // A stray byte has invalidated a character that was already shown, so the stream starts
            // again.
            Err(_) => {
                *self = Self::default();
                tokenizer.decode(&[id])
            }
        }
    }
}

impl Tokenizer {
    pub(super) fn wrap(inner: tokenizers::Tokenizer, special: SpecialIds) -> Self {
        let added = inner.get_added_vocabulary().get_vocab();
        let by_text = markers::end_ids(|text| added.get(text).copied());
        let end_ids: BTreeSet<u32> =
            by_text.iter().chain(&special.other_ends).chain(&special.eos).copied().collect();
        Self { inner, special, end_ids: end_ids.into_iter().collect() }
    }

    /// The ids of `text`, with no BOS added. Special tokens written in the text are recognized.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.inner.encode_fast(text, false);
        let encoding = encoding.map_err(|_| {
            anyhow!(
                "the vocabulary cannot spell some of the text; take unusual characters out of it"
            )
        })?;
        Ok(encoding.get_ids().to_vec())
    }

    /// Like [`Self::encode`], starting with exactly one BOS if the vocabulary wants it.
    pub fn encode_start(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = self.encode(text)?;
        if let Some(bos_id) = self.special.bos.filter(|_| self.special.adds_bos) {
            let written = ids.iter().take_while(|id| **id == bos_id).count();
            ids.splice(..written, [bos_id]);
        }
        Ok(ids)
    }

    /// The text of `ids`. Bytes that form no character become U+FFFD, and unknown ids are skipped.
    pub fn decode(&self, ids: &[u32]) -> String {
        self.inner.decode(ids, false).unwrap_or_default()
    }

    /// A function from each token of a reply to the text that it shows. A control token shows
    /// nothing, and a character shows only once its last byte has come.
    pub fn reply_decoder(&self) -> impl FnMut(u32) -> String {
        let mut stream = ReplyStream::default();
        move |id| stream.next_text(self, id)
    }

    /// The text of a control token that does not end a reply, such as the token that opens a tool
    /// call.
    pub fn marker(&self, id: u32) -> Option<&str> {
        let token = self.inner.get_added_vocabulary().get_added_tokens_decoder().get(&id)?;
        (token.special && !self.end_ids.contains(&id)).then_some(&token.content)
    }

    /// The bytes that each token adds to a reply. A control token has `None`.
    pub fn token_bytes(&self) -> Vec<Option<Vec<u8>>> {
        // Byte-level vocabularies write a printable byte as itself, and the others from U+0100 on.
        let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF);
        let moved = ('\u{100}'..).zip((0..=u8::MAX).filter(|byte| !is_printable(byte)));
        let byte_of: HashMap<char, u8> = moved.collect();
        let is_byte_level = matches!(self.inner.get_decoder(), Some(DecoderWrapper::ByteLevel(_)));
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        let bytes = |id: u32| {
            if let Some(token) = added.get(&id) {
                return (!token.special).then(|| token.content.clone().into_bytes());
            }
            let text = self.inner.id_to_token(id)?;
            if is_byte_level {
                return text
                    .chars()
                    .map(|letter| byte_of.get(&letter).copied().or(letter.try_into().ok()))
                    .collect();
            }
            let digits = text.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
            let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
            Some(byte.map_or(text.replace('\u{2581}', " ").into_bytes(), |byte| vec![byte]))
        };
        let size = self.inner.get_vocab(true).into_values().max().map_or(0, |last| last + 1);
        (0..size).map(bytes).collect()
    }

    /// The ids that end generation, which every engine masks.
    pub fn end_ids(&self) -> &[u32] {
        &self.end_ids
    }

    pub fn bos_text(&self) -> String {
        self.text_of(self.special.bos)
    }

    pub fn eos_text(&self) -> String {
        self.text_of(self.special.eos)
    }

    fn text_of(&self, id: Option<u32>) -> String {
        id.and_then(|id| self.inner.id_to_token(id)).unwrap_or_default()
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

    /// The merges of SentencePiece are derived from its scores, which tie for runs of spaces.
    #[test]
    #[ignore = "needs llama.cpp and its source; .ci/run provides them"]
    fn prose_code_and_long_runs_get_llama_cpps_ids() {
        let runs = (1..70)
            .flat_map(|length| [" ", "\n", "-", "a", "\t"].map(|unit| unit.repeat(length) + "x"));
        let text = [
            include_str!("../../prompts/essay.txt"),
            include_str!("limits.rs"),
            &runs.collect::<String>(),
        ]
        .concat();
        let folder = crate::testing::file_tree([("text", &text)]);
        for name in ["llama-spm", "gemma-4", "qwen2"] {
            let path = llama_cpp_data(&format!("ggml-vocab-{name}.gguf"));
            let mut command = std::process::Command::new("llama-tokenize");
            command.args(["--ids", "--no-bos", "--no-escape", "--log-disable", "-m"]).arg(&path);
            let output = command.arg("-f").arg(folder.path().join("text")).output().unwrap();
            let expected: Vec<u32> = serde_json::from_slice(&output.stdout).unwrap();
            let ids = Tokenizer::new(&Gguf::open(&path).unwrap().metadata)
                .unwrap()
                .encode(&text)
                .unwrap();
            let shared =
                ids.iter().zip(&expected).take_while(|(ours, theirs)| ours == theirs).count();
            assert!(ids == expected, "{name}: they part at token {shared} of {}", expected.len());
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
            let ids = STAND_IN.encode(&text).unwrap();
            // The crate holds back a last U+FFFD, which may be the start of a character.
            prop_assume!(!text.contains(char::REPLACEMENT_CHARACTER));
            let shown: String = ids.iter().copied().map(STAND_IN.reply_decoder()).collect();
            prop_assert_eq!(shown, text.replace("<|im_end|>", ""));
            prop_assert_eq!(STAND_IN.decode(&ids), text);
        }
    }
}
