//! How a checkpoint names and stores its tensors, where that differs from GGUF.

use crate::gguf::TensorInfo;
use std::ops::Range;

/// Pairs of GGUF's name for a tensor and the checkpoint's. A name without `.weight` or `.bias` covers both.
pub type Names = &'static [(&'static str, &'static str)];

const LLAMA_NAMES: Names = &[
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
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
    /// The tensor names that differ from Llama's.
    pub names: Names,
    /// Checkpoints rotate value `i` of a head with value `i + size / 2`. Some of GGUF's
    /// architectures rotate neighbours, and need the rows of queries and keys in that order.
    pub rotates_neighbours: bool,
    /// Whether the checkpoint stores each norm's weights minus one.
    pub stores_norms_minus_one: bool,
    /// A factor on the attention scores, for which GGUF has no key. The queries' norm takes it.
    pub query_scale: Option<f32>,
    /// The tensors that no checkpoint stores, such as [`ROPE_DIVISORS`], with their values.
    pub computed: Vec<(&'static str, Vec<f32>)>,
    /// A feed-forward's gate and up are the two halves of one stored matrix.
    pub joins_gate_and_up: bool,
    pub value_heads: Option<ValueHeads>,
    /// Prefixes of the stored tensors that transformers does not use either.
    pub unused: Vec<String>,
}

/// The heads of a delta net. A checkpoint keeps the value heads of one key head together, and GGUF
/// takes one from each key head in turn.
#[derive(Clone, Copy)]
pub struct ValueHeads {
    pub keys: usize,
    pub values: usize,
    pub size: usize,
}

impl ValueHeads {
    /// The stored place of each of GGUF's value heads.
    pub fn stored_order(self) -> impl Iterator<Item = usize> {
        (0..self.values)
            .map(move |head| head % self.keys * (self.values / self.keys) + head / self.keys)
    }

    /// How many rows of a tensor each value head has, after any rows of queries and keys.
    fn rows_each(self, part: &str) -> Option<usize> {
        match part {
            "attn_qkv.weight" | "attn_gate.weight" | "ssm_conv1d.weight" => Some(self.size),
            "ssm_alpha.weight" | "ssm_beta.weight" | "ssm_a" | "ssm_dt.bias" => Some(1),
            _ => None,
        }
    }
}

/// Neighbouring rows of a stored tensor. One or more make up each of GGUF's tensors.
pub struct Source {
    pub name: String,
    /// The shape that the whole stored tensor must have, row length first.
    pub dims: Vec<usize>,
    pub values: Range<usize>,
}

/// Where a tensor's layer is in a checkpoint, and the rest of its name.
fn place_and_part(name: &str) -> (String, &str) {
    match name.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) {
        Some((layer, part)) => (format!("layers.{layer}."), part),
        None => (String::new(), name),
    }
}

impl Form {
    pub fn llama() -> Self {
        Self { rotates_neighbours: true, ..Self::default() }
    }

    /// The checkpoint's name for one of GGUF's tensors, without the prefix of the whole model.
    pub fn stored_name(&self, name: &str) -> String {
        let (place, part) = place_and_part(name);
        let renamed = |wanted: &str| {
            let mut names = self.names.iter().chain(LLAMA_NAMES);
            names.find(|(ours, _)| *ours == wanted).map(|(_, theirs)| *theirs)
        };
        let (stem, ending) = part.rsplit_once('.').unwrap_or((part, ""));
        match renamed(part) {
            Some(whole) => format!("{place}{whole}"),
            None => format!("{place}{}.{ending}", renamed(stem).unwrap_or(stem)),
        }
    }

    pub fn computed(&self, name: &str) -> Option<&[f32]> {
        self.computed.iter().find(|(known, _)| *known == name).map(|(_, values)| &values[..])
    }

    /// Where the values of one of GGUF's tensors lie, in their order.
    pub fn sources(&self, tensor: &TensorInfo) -> Vec<Source> {
        let name = self.stored_name(&tensor.name);
        let count = tensor.elements();
        let of =
            |dims: &[usize], values| Source { name: name.clone(), dims: dims.to_vec(), values };
        let part = place_and_part(&tensor.name).1;
        if let Some(heads) = self.value_heads
            && let Some(rows) = heads.rows_each(part)
        {
            let each = rows * if tensor.dims.len() > 1 { tensor.dims[0] } else { 1 };
            let first = count - heads.values * each;
            let in_order =
                heads.stored_order().map(|head| first + head * each..first + (head + 1) * each);
            return std::iter::once(0..first)
                .chain(in_order)
                .map(|values| of(&tensor.dims, values))
                .collect();
        }
        match (part, &tensor.dims[..]) {
            ("ffn_gate.weight" | "ffn_up.weight", &[columns, rows]) if self.joins_gate_and_up => {
                let start = if part == "ffn_gate.weight" { 0 } else { count };
                vec![of(&[columns, 2 * rows], start..start + count)]
            }
            // Each expert is stored by itself, with its number in place of the star.
            (_, &[columns, rows, experts]) => {
                let of_expert = |expert: usize| Source {
                    name: name.replace('*', &expert.to_string()),
                    ..of(&[columns, rows], 0..columns * rows)
                };
                (0..experts).map(of_expert).collect()
            }
            ("ssm_norm.weight", _) => vec![of(&[count], 0..count)],
            (_, dims) => vec![of(dims, 0..count)],
        }
    }
}
