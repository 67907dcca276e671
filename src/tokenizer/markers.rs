//! Tokens that llama.cpp knows by their text, whatever type and role a file gives them.

/// Each ends a reply in some family, whichever id the file names as its EOS.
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

/// A marker for filling in the middle of a file.
pub struct FillMarker {
    /// As in the key `tokenizer.ggml.ROLE_token_id`, which wins over the texts.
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
    // llama.cpp also takes `<reponame>`. SmolLM2 has that, and masking it would part new results
    // from released ones, and from transformers.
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
        // In Gemma 4 it closes HTML's strike-through.
        "</s>" => !has("<|tool_response>"),
        // Where replies have channels, it ends only one of those.
        "<|end|>" => {
            !((has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>")))
        }
        _ => true,
    };
    END_TEXTS.iter().filter(ends).filter_map(|text| id_of(text)).collect()
}
