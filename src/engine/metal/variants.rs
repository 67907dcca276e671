//! The ways in which Metal can run a product. Which is fastest differs from chip to chip.

use crate::engine::gpu::{Grid, Phase, Variant};
use crate::gguf::TensorType;

/// With more tokens than this, a tile of simdgroup matrices beats a row at a time.
pub const MOST_GEMV_TOKENS: usize = 8;
/// The tile sizes in the kernels' sources.
const GEMV_SIMDGROUPS: usize = 2;
const TILE_ROWS: usize = 64;
const TILE_DEPTH: usize = 32;
const TILE_THREADS: usize = 128;
const GEMM_TOKENS: usize = 32;
pub const TENSOR_GEMM_TOKENS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProductKernel {
    /// A matrix-vector product, with `rows` rows for each simdgroup.
    Gemv {
        rows: usize,
    },
    Gemm,
    /// A matrix product with `tokens` tokens in a tile.
    DirectGemm {
        tokens: usize,
    },
    TensorGemm,
}

#[derive(Clone, Copy, Debug)]
pub struct Method {
    pub kernel: ProductKernel,
    /// Whether a separate kernel applies the norm first. That costs a dispatch, and spares each
    /// simdgroup from reading the norm's weights.
    pub has_norm_apart: bool,
}

const fn gemv(name: &'static str, rows: usize, has_norm_apart: bool) -> Variant<Method> {
    let method = Method { kernel: ProductKernel::Gemv { rows }, has_norm_apart };
    Variant { name, phase: Phase::Decode, method }
}

const fn gemm(name: &'static str, kernel: ProductKernel) -> Variant<Method> {
    Variant { name, phase: Phase::Prefill, method: Method { kernel, has_norm_apart: true } }
}

pub const VARIANTS: &[Variant<Method>] = &[
    gemv("rows2", 2, false),
    gemv("rows8", 8, false),
    gemv("rows2-norm-apart", 2, true),
    gemv("rows4-norm-apart", 4, true),
    gemv("rows8-norm-apart", 8, true),
    gemm("direct32", ProductKernel::DirectGemm { tokens: 32 }),
    gemm("direct64", ProductKernel::DirectGemm { tokens: 64 }),
    gemm("tensor-ops", ProductKernel::TensorGemm),
];

pub fn phase_of(tokens: usize) -> Phase {
    if tokens <= MOST_GEMV_TOKENS { Phase::Decode } else { Phase::Prefill }
}

impl Method {
    pub fn plain(phase: Phase) -> Self {
        let kernel = match phase {
            Phase::Decode => ProductKernel::PLAIN_GEMV,
            Phase::Prefill => ProductKernel::Gemm,
        };
        Self { kernel, has_norm_apart: false }
    }
}

impl ProductKernel {
    pub const PLAIN_GEMV: Self = Self::Gemv { rows: 4 };

    pub fn name(self) -> &'static str {
        match self {
            Self::Gemv { .. } => "gemv",
            Self::Gemm => "gemm",
            Self::DirectGemm { .. } => "gemm_direct",
            Self::TensorGemm => "gemm_tensor",
        }
    }

    pub fn grid(self, kind: TensorType, rows: usize, tokens: usize) -> Grid {
        let is_wide = [TensorType::F32, TensorType::BF16].contains(&kind);
        let weight_bytes = if is_wide { 4 } else { 2 };
        let inputs_and_weights =
            |tile_tokens| TILE_DEPTH * (tile_tokens * size_of::<f32>() + TILE_ROWS * weight_bytes);
        let (tile_tokens, operand_bytes) = match self {
            Self::Gemv { rows: each } => {
                let groups = [rows.div_ceil(GEMV_SIMDGROUPS * each), tokens];
                return Grid::of(groups, GEMV_SIMDGROUPS * 32);
            }
            Self::Gemm => (GEMM_TOKENS, inputs_and_weights(GEMM_TOKENS)),
            Self::DirectGemm { tokens } => (tokens, inputs_and_weights(tokens)),
            // The tile needs no extra room for operands, since no format's weights take more than
            // the results do.
            Self::TensorGemm => (TENSOR_GEMM_TOKENS, 0),
        };
        let result_bytes = tile_tokens * TILE_ROWS * size_of::<f32>();
        Grid::of([tokens.div_ceil(tile_tokens), rows.div_ceil(TILE_ROWS)], TILE_THREADS)
            .with_shared_bytes(operand_bytes.max(result_bytes))
    }
}
