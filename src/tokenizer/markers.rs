//! Tokens that llama.cpp knows by their text, whatever type and role a file gives them.

/// The tokens that end a reply in some model family, whichever id the file names as its EOS.
const END_TEXTS: [&str; 24] = [
    "</s>",
    "<EOT>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|call|>",
    "<|calls|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|end|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|eot|>",
    "<|flush|>",
    "<|ifm|im_end|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "[EOS]",
    "[EOT]",
    "[e~[",
    "_<EOT>",
];

/// A marker for fill-in-the-middle prompts.
pub struct FillMarker {
    /// The ROLE in the key `tokenizer.ggml.ROLE_token_id`. An id under that key takes precedence
    /// over `texts`.
    pub role: &'static str,
    pub texts: &'static [&'static str],
    pub ends_reply: bool,
}

pub const FILL_MARKERS: [FillMarker; 6] = [
    FillMarker {
        role: "fim_pre",
        texts: &["<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<PRE>", "▁<PRE>"],
        ends_reply: false,
    },
    FillMarker {
        role: "fim_suf",
        texts: &["<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<SUF>", "▁<SUF>"],
        ends_reply: false,
    },
    FillMarker {
        role: "fim_mid",
        texts: &["<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<MID>", "▁<MID>"],
        ends_reply: false,
    },
    FillMarker {
        role: "fim_pad",
        texts: &["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"],
        ends_reply: true,
    },
    // llama.cpp also takes `<reponame>`. SmolLM2 has that token, and masking it would make new
    // results differ from released results, and from transformers.
    FillMarker {
        role: "fim_rep",
        texts: &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>"],
        ends_reply: true,
    },
    FillMarker { role: "fim_sep", texts: &["<|file_sep|>"], ends_reply: true },
];

/// The ids that end a reply because of their text.
pub fn end_ids(id_of: impl Fn(&str) -> Option<u32>) -> Vec<u32> {
    let has = |text| id_of(text).is_some();
    let ends = |text: &&&str| match **text {
        // In Gemma 4, this token is only HTML's closing tag for strike-through.
        "</s>" => !has("<|tool_response>"),
        // Where replies have channels, this token ends only one channel.
        "<|end|>" => {
            !((has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>")))
        }
        _ => true,
    };
    END_TEXTS.iter().filter(ends).filter_map(|text| id_of(text)).collect()
}
