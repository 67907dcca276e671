//! The kernels' source, cut into libraries so that each is compiled for one format or head size.

use super::variants::{ProductKernel, TENSOR_GEMM_TOKENS};
use crate::engine::gpu::Needs;
use crate::gguf::TensorType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Library {
    General,
    /// The plain kernels of one format.
    Products {
        tensor_type_id: u32,
    },
    /// One variant's kernel in a library of its own, so that a failure to compile costs only that
    /// kernel's variants.
    Variant {
        tensor_type_id: u32,
        kernel: ProductKernel,
    },
    Attention {
        head_size: usize,
    },
}

impl Library {
    pub fn for_model(needs: &Needs) -> Vec<Self> {
        let products =
            needs.tensor_types.iter().map(|kind| Self::Products { tensor_type_id: kind.id });
        let attention =
            needs.head_sizes().into_iter().map(|head_size| Self::Attention { head_size });
        [Self::General].into_iter().chain(products).chain(attention).collect()
    }

    pub fn with_product(kind: TensorType, kernel: ProductKernel) -> Self {
        match kernel {
            ProductKernel::PLAIN_GEMV | ProductKernel::Gemm => {
                Self::Products { tensor_type_id: kind.id }
            }
            _ => Self::Variant { tensor_type_id: kind.id, kernel },
        }
    }

    pub fn source(self) -> String {
        let common = include_str!("kernels/common.metal");
        match self {
            Self::General => [
                common,
                include_str!("kernels/recurrent.metal"),
                include_str!("kernels/experts.metal"),
                include_str!("kernels/stream.metal"),
            ]
            .concat(),
            Self::Products { tensor_type_id } => {
                let plain = [ProductKernel::PLAIN_GEMV, ProductKernel::Gemm].map(source_of);
                [common, &products_source(tensor_type_id), &plain.concat()].concat()
            }
            Self::Variant { tensor_type_id, kernel } => {
                [common, &products_source(tensor_type_id), &source_of(kernel)].concat()
            }
            Self::Attention { head_size } => format!(
                "{common}#define HEAD_SIZE {head_size}\n{}",
                include_str!("kernels/attention.metal")
            ),
        }
    }

    pub fn kernels(self) -> Vec<&'static str> {
        match self {
            Self::General => vec![
                "convolve",
                "delta_rule",
                "gate_heads",
                "selective_scan",
                "norm_groups",
                "choose_experts",
                "spread_rows",
                "mix_experts",
                "mix_layer_inputs",
                "add_update",
                "apply_gate",
                "apply_norm",
                "argmax_of_spans",
                "argmax_of_candidates",
                "read_memory",
            ],
            Self::Products { .. } => vec!["gemv", "gemv_chosen", "gemm", "embed"],
            Self::Variant { kernel, .. } => vec![kernel.name()],
            Self::Attention { .. } => {
                vec!["attend_decode", "join_splits", "store_keys_values", "attend_prefill"]
            }
        }
    }
}

fn products_source(tensor_type_id: u32) -> String {
    let formats = include_str!("kernels/formats.metal");
    let products = include_str!("kernels/products.metal");
    format!("#define FORMAT {tensor_type_id}\n{formats}{products}")
}

fn source_of(kernel: ProductKernel) -> String {
    let with_tiles = |tokens: usize, own: &str| {
        format!("#define TILE_TOKENS {tokens}\n{}{own}", include_str!("kernels/tiles.metal"))
    };
    match kernel {
        ProductKernel::Gemv { rows } => {
            format!("#define GEMV_ROWS {rows}\n{}", include_str!("kernels/gemv.metal"))
        }
        ProductKernel::Gemm => include_str!("kernels/gemm.metal").to_owned(),
        ProductKernel::DirectGemm { tokens } => {
            with_tiles(tokens, include_str!("kernels/gemm_direct.metal"))
        }
        ProductKernel::TensorGemm => {
            with_tiles(TENSOR_GEMM_TOKENS, include_str!("kernels/gemm_tensor.metal"))
        }
    }
}
