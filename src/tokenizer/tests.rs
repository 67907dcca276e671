//! Tokenizers as files hold them, against llama.cpp and transformers.

use super::splitting::SPLITTINGS;
use super::to_gguf::{PROBE, words_of_probe};
use super::{ChatTemplate, TokenKind, Tokenizer, TokenizerFiles, Vocabulary};
use crate::gguf::{Gguf, Metadata, TensorInfo, TensorType, Value};
use crate::protocol::Message;
use crate::testing::{file_tree, llama_cpp_data, stand_in_metadata};
use anyhow::Result;
use serde_json::{Value as Json, json};
use std::collections::HashSet;
use std::process::Command;
use tempfile::NamedTempFile;

/// The stand-in vocabulary of 300 tokens, then these as normal ones.
fn with_normal_tokens(texts: &[&str]) -> Metadata {
    let mut metadata = stand_in_metadata(300);
    let mut vocabulary = Vocabulary::read(&metadata).unwrap();
    texts.iter().for_each(|text| vocabulary.push(*text, TokenKind::Normal));
    vocabulary.store(&mut metadata);
    metadata
}

fn published(name: &str) -> Metadata {
    Gguf::open(&llama_cpp_data(&format!("ggml-vocab-{name}.gguf"))).unwrap().metadata
}

fn written(metadata: &Metadata, tensors: &[TensorInfo]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    crate::gguf::write(&mut file, metadata, tensors, |tensor| Ok(vec![0; tensor.bytes()])).unwrap();
    file
}

/// Saves a tokenizer as transformers would, lets `change` alter it, and converts it back.
fn converted(original: &Tokenizer, change: impl FnOnce(&mut Json)) -> Result<Metadata> {
    let mut definition = serde_json::to_value(&original.inner).unwrap();
    change(&mut definition);
    let folder = file_tree([("tokenizer.json", definition.to_string())]);
    let mut metadata = Metadata::default();
    let size = original.inner.get_vocab_size(true) + 10;
    TokenizerFiles::in_folder(folder.path())?.store(&mut metadata, size, None)?;
    Ok(metadata)
}

#[test]
fn an_end_marker_typed_as_normal_is_one_token_and_ends_a_reply() {
    let markers = ["<end_of_turn>", "<|fim_prefix|>", "<|fim_pad|>", "<|file_sep|>", "<gap>"];
    let mut metadata = with_normal_tokens(&markers);
    metadata.set("tokenizer.ggml.fim_rep_token_id", 304);
    let tokenizer = Tokenizer::new(&metadata).unwrap();
    assert_eq!(tokenizer.encode(&markers[..4].concat()).unwrap(), [300, 301, 302, 303]);
    assert_eq!(tokenizer.end_ids(), [0, 2, 300, 302, 303, 304]);
}

#[test]
fn gemma4s_closing_tag_of_html_ends_nothing() {
    let ends = |texts| Tokenizer::new(&with_normal_tokens(texts)).unwrap().end_ids().to_vec();
    assert_eq!(ends(&["</s>"]), [0, 2, 300]);
    assert_eq!(ends(&["</s>", "<|tool_response>"]), [0, 2, 301]);
}

#[test]
fn a_token_past_the_embedding_is_never_given() {
    let name = "token_embd.weight".to_owned();
    let embedding = TensorInfo { name, dims: vec![2, 300], kind: TensorType::F32, offset: 0 };
    let file = written(&with_normal_tokens(&["<end_of_turn>"]), &[embedding]);
    let tokenizer = Tokenizer::of_file(&Gguf::open(file.path()).unwrap()).unwrap();
    assert!(tokenizer.encode("<end_of_turn>").unwrap().iter().all(|id| *id < 300));
    assert_eq!(tokenizer.end_ids(), [0, 2]);
}

#[test]
fn ollamas_gemma3_gets_its_template_and_a_base_model_none() {
    let mut metadata = stand_in_metadata(300);
    metadata.0.remove("tokenizer.chat_template");
    metadata.set("general.architecture", "gemma3");
    metadata.set("gemma3.attention.layer_norm_rms_epsilon", Value::Float(1e-6));
    let tokenizer = Tokenizer::new(&metadata).unwrap();
    assert!(ChatTemplate::of(&metadata, &tokenizer).unwrap().is_none());
    metadata.set("tokenizer.ggml.add_padding_token", Value::Bool(false));
    let messages = [("system", "S"), ("user", "a "), ("assistant", "b"), ("user", "c")];
    let text = (ChatTemplate::of(&metadata, &tokenizer).unwrap().unwrap())
        .render(&messages.map(|(role, content)| Message::new(role, content)));
    assert_eq!(
        text.unwrap().replace("<start_of_turn>", "[").replace("<end_of_turn>", "]"),
        "<|im_start|>[user\nS\n\na]\n[model\nb]\n[user\nc]\n[model\n"
    );
}

#[test]
#[ignore = "needs llama.cpp's source; .ci/run provides it"]
fn ollamas_labels_give_the_ids_of_the_right_ones() {
    for (name, architecture, model, pre) in [
        ("llama-bpe", "llama", "gpt2", "default"),
        ("llama-bpe", "lfm2", "gpt2", "default"),
        ("gemma-4", "gemma4", "llama", "gemma4"),
    ] {
        let mut metadata = published(name);
        let ids =
            |metadata: &Metadata| Tokenizer::new(metadata).unwrap().encode_start(PROBE).unwrap();
        let expected = ids(&metadata);
        metadata.set("general.architecture", architecture);
        metadata.set("tokenizer.ggml.model", model);
        metadata.set("tokenizer.ggml.pre", pre);
        assert_eq!(ids(&metadata), expected, "{architecture}");
    }
}

#[test]
fn a_llama_of_another_vocabulary_gets_no_pre_tokenizer_by_guess() {
    let mut metadata = stand_in_metadata(300);
    metadata.set("general.architecture", "llama");
    metadata.set("tokenizer.ggml.pre", "default");
    assert!(Tokenizer::new(&metadata).err().unwrap().to_string().contains("pre-tokenizer"));
}

/// llama.cpp ships no vocabulary for these, so Llama 3's stands in under each name.
/// `minicpm5` is newer than the build that the checks install.
#[test]
#[ignore = "needs llama.cpp and its source; .ci/run provides them"]
fn newer_pre_tokenizers_give_llama_cpps_ids() {
    let cases = std::fs::read_to_string(llama_cpp_data("ggml-vocab-llama-bpe.gguf.inp")).unwrap();
    let text = [PROBE, &cases, include_str!("limits.rs")].concat();
    let folder = file_tree([("text", &text)]);
    let mut metadata = published("llama-bpe");
    let mut outcomes = HashSet::new();
    for name in ["smaug-bpe", "dbrx", "tekken", "gpt-4o", "granite-docling"] {
        metadata.set("tokenizer.ggml.pre", name);
        let file = written(&metadata, &[]);
        let mut command = Command::new("llama-tokenize");
        command.args(["--ids", "--no-escape", "--log-disable", "-m"]).arg(file.path());
        let output = command.arg("-f").arg(folder.path().join("text")).output().unwrap();
        let expected: Vec<u32> = serde_json::from_slice(&output.stdout).expect(name);
        let tokenizer = Tokenizer::new(&metadata).unwrap();
        let ids = tokenizer.encode_start(&text).unwrap();
        let shared = ids.iter().zip(&expected).take_while(|(ours, theirs)| ours == theirs).count();
        let near = || tokenizer.decode(&ids[shared.saturating_sub(3)..ids.len().min(shared + 5)]);
        assert!(ids == expected, "{name}: they part at token {shared}, in {:?}", near());
        outcomes.insert(ids);
    }
    assert_eq!(outcomes.len(), 4, "only the first two are the same");
}

#[test]
fn the_converter_tells_every_splitting_from_the_others() {
    let mut metadata = stand_in_metadata(600);
    for splitting in SPLITTINGS {
        assert!(words_of_probe(&splitting.pre_tokenizer().unwrap()).unwrap().len() > 20);
        metadata.set("tokenizer.ggml.pre", splitting.names[0]);
        let stored = converted(&Tokenizer::new(&metadata).unwrap(), |_| ()).unwrap();
        assert_eq!(stored.0["tokenizer.ggml.pre"], splitting.names[0].into());
    }
}

#[test]
fn a_step_of_a_tokenizer_is_kept_or_refused() {
    let original = Tokenizer::new(&stand_in_metadata(600)).unwrap();
    let with = |key: &str, step: Json| converted(&original, |whole| whole[key] = step);
    let composing = Tokenizer::new(&with("normalizer", json!({ "type": "NFC" })).unwrap()).unwrap();
    assert_eq!(composing.encode("e\u{301}").unwrap(), original.encode("é").unwrap());
    for (key, kind, words) in [
        ("normalizer", "Lowercase", "would give other tokens"),
        ("normalizer", "NFKC", "would give other tokens"),
        ("pre_tokenizer", "Whitespace", "unknown way"),
    ] {
        let message = with(key, json!({ "type": kind })).unwrap_err().to_string();
        assert!(message.contains(words), "{kind}: {message}");
    }
}

/// Gemma 4's vocabulary and merges are Gemma 3's.
#[test]
#[ignore = "needs llama.cpp's source; .ci/run provides it"]
fn real_vocabularies_give_the_same_ids_after_conversion() {
    for name in ["llama-spm", "gemma-4", "qwen2"] {
        let original = Tokenizer::new(&published(name)).unwrap();
        let stored = Tokenizer::new(&converted(&original, |_| ()).unwrap()).unwrap();
        let cases = std::fs::read_to_string(llama_cpp_data("ggml-vocab-qwen2.gguf.inp")).unwrap();
        let prose = [include_str!("../../prompts/essay.txt"), include_str!("limits.rs")];
        for text in cases.split("\n__ggml_vocab_test__\n").chain(prose) {
            assert!(
                stored.encode(text).unwrap() == original.encode(text).unwrap(),
                "{name}: {text:?}"
            );
        }
    }
}

#[test]
fn a_template_that_drops_plain_text_is_refused() {
    let source = "{% for part in messages[0].content %}{{ part.text }}{% endfor %}";
    let rendered =
        ChatTemplate::new(source, "", "").unwrap().render_whole(&[Message::new("user", "Hi")]);
    assert!(rendered.unwrap_err().to_string().contains("drops the user message; pass --raw"));
}

#[test]
#[ignore = "needs transformers and llama.cpp's source; .ci/full provides them"]
fn heavy_transformers_renders_every_published_template_alike() {
    #[derive(serde::Deserialize)]
    struct Case {
        path: std::path::PathBuf,
        messages: Vec<Message>,
        /// `None` where the template fails.
        text: Option<String>,
    }
    let python = std::env::var_os("TRANSFORMERS_PYTHON").expect("TRANSFORMERS_PYTHON is set");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/render_templates.py");
    let output =
        Command::new(python).arg(script).arg(llama_cpp_data("templates")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let cases: Vec<Case> = serde_json::from_slice(&output.stdout).unwrap();
    let rendered = cases.iter().filter(|case| case.text.is_some()).count();
    println!("{} cases, of which transformers renders {rendered}", cases.len());
    assert!(rendered > 200);
    let difference = |Case { path, messages, text }: &Case| {
        let source = std::fs::read_to_string(path).unwrap();
        let ours = ChatTemplate::new(&source, "<s>", "</s>").unwrap().render(messages);
        (ours.as_ref().ok() != text.as_ref())
            .then(|| format!("{}\n  ours:   {ours:?}\n  theirs: {text:?}", path.display()))
    };
    let differences: Vec<_> = cases.iter().filter_map(difference).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
