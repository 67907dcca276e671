//! What the files of Ollama's own converter say wrongly, or leave out, about their tokenizers.

use crate::gguf::{Metadata, Value};

/// A chat template for Gemma 3. Gemma has no system role, so a system message opens the user's
/// first turn.
const GEMMA3_TEMPLATE: &str = "\
{{ bos_token }}\
{% set has_system = messages[0].role == 'system' %}\
{% for message in messages[(1 if has_system else 0):] %}\
<start_of_turn>{{ 'model' if message.role == 'assistant' else message.role }}\n\
{{ messages[0].content ~ '\\n\\n' if has_system and loop.first else '' }}\
{{ message.content | trim }}<end_of_turn>\n\
{% endfor %}\
{{ '<start_of_turn>model\\n' if add_generation_prompt else '' }}";

fn text<'a>(metadata: &'a Metadata, key: &str) -> Option<&'a str> {
    metadata.0.get(key).and_then(Value::as_text)
}

/// Whether this is one of Ollama's Gemma 4 files, which wrongly call their vocabulary
/// SentencePiece.
pub fn is_mislabelled_gemma4(metadata: &Metadata) -> bool {
    text(metadata, "tokenizer.ggml.pre") == Some("gemma4")
}

/// The pre-tokenizer of a file that names none, where its family leaves no doubt.
pub fn missing_pre_tokenizer(metadata: &Metadata) -> Option<&'static str> {
    const LLAMA3_TOKENS: [(usize, &str); 2] =
        [(128_006, "<|start_header_id|>"), (128_009, "<|eot_id|>")];
    let token = |id: usize| metadata.0.get("tokenizer.ggml.tokens")?.as_list()?.get(id)?.as_text();
    if !matches!(text(metadata, "tokenizer.ggml.pre"), None | Some("" | "default")) {
        return None;
    }
    match text(metadata, "general.architecture")? {
        "lfm2" | "lfm2moe" => Some("lfm2"),
        "llama" if LLAMA3_TOKENS.iter().all(|(id, text)| token(*id) == Some(text)) => {
            Some("llama-bpe")
        }
        _ => None,
    }
}

/// The template for Ollama's Gemma 3 files, which hold none. A file from llama.cpp's converter that
/// holds none is a base model, and gets no template.
pub fn missing_template(metadata: &Metadata) -> Option<&'static str> {
    const ITS_OWN_KEYS: [&str; 5] = [
        "gemma3.mm.tokens_per_image",
        "gemma3.rope.global.freq_base",
        "gemma3.rope.local.freq_base",
        "tokenizer.ggml.add_padding_token",
        "tokenizer.ggml.add_unknown_token",
    ];
    let has = |key: &str| metadata.0.contains_key(key);
    let is_its_own =
        ITS_OWN_KEYS.into_iter().any(has) || !has("gemma3.attention.layer_norm_rms_epsilon");
    (text(metadata, "general.architecture") == Some("gemma3") && is_its_own)
        .then_some(GEMMA3_TEMPLATE)
}
