//! Which type llama.cpp's quantizer gives each tensor. "4-bit" files are always a mix.

use crate::engine::blueprint::Weight;
use crate::gguf::{TensorInfo, TensorType};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Variant {
    #[serde(rename = "4bit")]
    Q4_0,
    #[serde(rename = "q4km")]
    Q4KM,
    #[serde(rename = "6bit")]
    Q6K,
    #[serde(rename = "8bit")]
    Q8_0,
    #[serde(rename = "f16")]
    F16,
    #[serde(rename = "1bit")]
    Q1_0,
    #[serde(rename = "2bit")]
    Q2_0,
}

impl Variant {
    /// The variants that any weights can be quantized to. The others need a model that was trained for them.
    pub const USUAL: [Self; 5] = [Self::Q4_0, Self::Q4KM, Self::Q6K, Self::Q8_0, Self::F16];

    pub fn suffix(self) -> &'static str {
        match self {
            Self::Q4_0 => "4bit",
            Self::Q4KM => "q4km",
            Self::Q6K => "6bit",
            Self::Q8_0 => "8bit",
            Self::F16 => "f16",
            Self::Q1_0 => "1bit",
            Self::Q2_0 => "2bit",
        }
    }

    pub fn parse(typed: &str) -> Option<Self> {
        Self::USUAL.into_iter().find(|variant| variant.suffix().eq_ignore_ascii_case(typed))
    }

    /// llama.cpp's number for the recipe.
    pub fn file_type(self) -> usize {
        match self {
            Self::Q4_0 => 2,
            Self::Q4KM => 15,
            Self::Q6K => 18,
            Self::Q8_0 => 7,
            Self::F16 => 1,
            Self::Q1_0 => 40,
            Self::Q2_0 => 41,
        }
    }
}

pub struct Recipe {
    pub variant: Variant,
    pub importance_matrix: bool,
    pub bfloat: bool,
}

impl Recipe {
    pub fn assign_types(&self, weights: &[Weight]) -> Vec<TensorInfo> {
        let untied = weights.iter().any(|weight| weight.name == "output.weight");
        let output_name = if untied { "output.weight" } else { "token_embd.weight" };
        let tensor = |Weight { name, dims, .. }: &Weight| {
            // Where this tensor stands among those with the same endings, and how many they are.
            let place = |endings: &[&str]| {
                let peers: Vec<_> = weights
                    .iter()
                    .filter(|peer| endings.iter().any(|ending| peer.name.ends_with(ending)))
                    .collect();
                peers.iter().position(|peer| peer.name == *name).map(|index| (index, peers.len()))
            };
            let kind = if dims.len() == 1
                || dims[0] == 1
                || name.ends_with("ffn_gate_inp.weight")
                || name.ends_with("_norm.weight")
                || name.ends_with("conv.weight")
                || name.ends_with("conv1d.weight")
            {
                TensorType::F32
            } else if name == "per_layer_model_proj.weight" {
                TensorType::F16
            } else {
                fitting(
                    self.matrix_type(
                        name == output_name || (!untied && name == "per_layer_token_embd.weight"),
                        place(&["attn_v.weight", "attn_qkv.weight"]),
                        place(&["ffn_down.weight", "ffn_down_exps.weight"]),
                    ),
                    dims[0],
                )
            };
            TensorInfo { name: name.clone(), dims: dims.clone(), kind, offset: 0 }
        };
        weights.iter().map(tensor).collect()
    }

    fn matrix_type(
        &self,
        is_output: bool,
        value: Option<(usize, usize)>,
        down: Option<(usize, usize)>,
    ) -> TensorType {
        let early = |(index, count): (usize, usize)| index < count / 8;
        let boosted = |place @ (index, count)| {
            early(place) || index >= 7 * count / 8 || (index - count / 8) % 3 == 2
        };
        match self.variant {
            Variant::F16 if self.bfloat => TensorType::BF16,
            Variant::F16 => TensorType::F16,
            Variant::Q8_0 => TensorType::Q8_0,
            Variant::Q6K => TensorType::Q6_K,
            Variant::Q1_0 => TensorType::Q1_0,
            Variant::Q2_0 => TensorType::Q2_0,
            _ if is_output => TensorType::Q6_K,
            Variant::Q4_0 if self.importance_matrix && down.is_some_and(early) => TensorType::Q4_1,
            Variant::Q4_0 => TensorType::Q4_0,
            Variant::Q4KM if value.or(down).is_some_and(boosted) => TensorType::Q6_K,
            Variant::Q4KM => TensorType::Q4_K,
        }
    }
}

/// The type itself, or its stand-in where a row is not a whole number of blocks.
pub fn fitting(kind: TensorType, row_length: usize) -> TensorType {
    match kind {
        _ if row_length.is_multiple_of(kind.block_values) => kind,
        TensorType::Q4_K => fitting(TensorType::Q5_0, row_length),
        TensorType::Q6_K => fitting(TensorType::Q8_0, row_length),
        _ => TensorType::F16,
    }
}
