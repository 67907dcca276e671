//! How a checkpoint names and stores its tensors, where that differs from GGUF.

/// GGUF's name for a tensor, then the checkpoint's.
pub type Names = &'static [(&'static str, &'static str)];

const LLAMA_NAMES: Names = &[
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

pub const OUTPUT: &str = "output.weight";
pub const ROPE_DIVISORS: &str = "rope_freqs.weight";

#[derive(Clone, Default)]
pub struct Form {
    /// The names that are not Llama's.
    pub names: Names,
    /// Checkpoints rotate value `i` of a head with value `i + size / 2`. Some of GGUF's
    /// architectures rotate neighbours, and need the rows of queries and keys in that order.
    pub rotates_neighbours: bool,
    /// The checkpoint stores each norm's weights less one.
    pub norms_lack_one: bool,
    /// A factor on the attention scores, for which GGUF has no key. The queries' norm takes it.
    pub query_scale: Option<f32>,
    /// The values of [`ROPE_DIVISORS`], which no checkpoint stores.
    pub rope_divisors: Option<Vec<f32>>,
}

impl Form {
    pub fn llama() -> Self {
        Self { rotates_neighbours: true, ..Self::default() }
    }

    /// The checkpoint's name for one of GGUF's tensors, without the prefix of the whole model.
    pub fn stored_name(&self, name: &str) -> String {
        let (stem, ending) = name.rsplit_once('.').unwrap_or((name, ""));
        if stem == "output" {
            return format!("lm_head.{ending}");
        }
        let (place, part) = match stem.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) {
            Some((layer, part)) => (format!("layers.{layer}."), part),
            None => (String::new(), stem),
        };
        let renamed = self.names.iter().chain(LLAMA_NAMES).find(|(ours, _)| *ours == part);
        format!("{place}{}.{ending}", renamed.map_or(part, |(_, theirs)| theirs))
    }
}
