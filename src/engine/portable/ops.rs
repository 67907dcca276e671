//! Every candle operation that the portable path starts, with what Metal demands of it.
//!
//! The demands come from reading candle 0.11's Metal backend, and are checked on every device. So
//! the tests on a CPU find a call for which Metal has no kernel, which the type checker cannot.
//! Each function also counts its launches. Changing a shape or taking a view launches nothing.

use crate::engine::blueprint::Pairing;
use crate::engine::launches;
use anyhow::{Result, ensure};
use candle_core::quantized::{GgmlDType, QMatMul};
use candle_core::{DType, Module, Tensor};
use candle_nn::rotary_emb;

/// The head sizes for which the single-token f32 `sdpa` has a kernel that every Apple GPU runs.
///
/// candle's own check also allows 72 and 80. candle always asks for 1024 threads a group, which the
/// kernels for 256 and 512 may not get on an M1 or M2, and Metal then drops the dispatch silently.
pub const FUSED_HEAD_SIZES: [usize; 4] = [32, 64, 96, 128];
/// Metal's single-token K-type products read and write up to this many rows at once, with no bounds check.
pub const ROW_MULTIPLE: usize = 4;

fn demand(holds: bool, what: &str) -> Result<()> {
    ensure!(
        holds,
        "candle's Metal backend needs {what}; this is a fault in bench, so please report it"
    );
    Ok(())
}

/// One launch of a kernel that takes f32 in any layout.
fn launch(inputs: &[&Tensor]) -> Result<()> {
    launches::count(1);
    demand(inputs.iter().all(|input| input.dtype() == DType::F32), "f32 inputs")
}

fn launch_contiguous(inputs: &[&Tensor]) -> Result<()> {
    demand(inputs.iter().all(|input| input.is_contiguous()), "contiguous inputs")?;
    launch(inputs)
}

#[derive(Clone, Copy)]
pub enum Unary {
    Abs,
    Exp,
    Gelu,
    Log,
    Relu,
    Sigmoid,
    Silu,
    Tanh,
}

pub fn unary(kind: Unary, input: &Tensor) -> Result<Tensor> {
    launch(&[input])?;
    Ok(match kind {
        Unary::Abs => input.abs(),
        Unary::Exp => input.exp(),
        Unary::Gelu => input.gelu(),
        Unary::Log => input.log(),
        Unary::Relu => input.relu(),
        Unary::Sigmoid => candle_nn::ops::sigmoid(input),
        Unary::Silu => input.silu(),
        Unary::Tanh => input.tanh(),
    }?)
}

/// `input * factor + offset`
pub fn affine(input: &Tensor, factor: f32, offset: f32) -> Result<Tensor> {
    if (factor, offset) == (1.0, 0.0) {
        return Ok(input.clone());
    }
    launch(&[input])?;
    Ok(input.affine(factor.into(), offset.into())?)
}

pub fn add(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    launch(&[a, b])?;
    Ok(a.broadcast_add(b)?)
}

pub fn subtract(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    launch(&[a, b])?;
    Ok(a.broadcast_sub(b)?)
}

pub fn multiply(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    launch(&[a, b])?;
    Ok(a.broadcast_mul(b)?)
}

/// `ln(1 + exp(input))`, in a form that cannot overflow.
pub fn softplus(input: &Tensor) -> Result<Tensor> {
    let small = unary(Unary::Exp, &affine(&unary(Unary::Abs, input)?, -1.0, 0.0)?)?;
    add(&unary(Unary::Relu, input)?, &unary(Unary::Log, &affine(&small, 1.0, 1.0)?)?)
}

pub fn sum(input: &Tensor) -> Result<Tensor> {
    launch(&[input])?;
    Ok(input.sum_keepdim(0)?)
}

pub fn argmax(input: &Tensor) -> Result<Tensor> {
    launch(&[input])?;
    Ok(input.argmax_keepdim(0)?)
}

pub fn cast(input: &Tensor, to: DType) -> Result<Tensor> {
    use DType::{BF16, F16, F32, U32};
    launches::count(1);
    demand(
        matches!((input.dtype(), to), (U32 | F16 | BF16, F32) | (F32, F16 | BF16)),
        "another cast",
    )?;
    Ok(input.to_dtype(to)?)
}

pub fn contiguous(input: &Tensor) -> Result<Tensor> {
    if !input.is_contiguous() {
        launch(&[input])?;
    }
    Ok(input.contiguous()?)
}

/// Joins tensors, which takes one copy for each piece.
pub fn join(pieces: &[Tensor], dimension: usize) -> Result<Tensor> {
    if pieces.len() > 1 {
        pieces.iter().try_for_each(|piece| launch(&[piece]))?;
    }
    contiguous(&Tensor::cat(pieces, dimension)?)
}

/// Writes `[heads, tokens, size]` into a cache, in place.
pub fn store(cache: &Tensor, heads: &Tensor, slot: usize) -> Result<()> {
    launch_contiguous(&[cache, heads])?;
    Ok(cache.slice_set(heads, 1, slot)?)
}

pub fn rms_norm(input: &Tensor, weight: &Tensor, epsilon: f32) -> Result<Tensor> {
    launch_contiguous(&[input, weight])?;
    Ok(candle_nn::ops::rms_norm(input, weight, epsilon)?)
}

pub fn softmax(input: &Tensor) -> Result<Tensor> {
    launch_contiguous(&[input])?;
    Ok(candle_nn::ops::softmax_last_dim(input)?)
}

pub fn rope(pairing: Pairing, heads: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    launch_contiguous(&[heads, cos, sin])?;
    let rotate = if pairing == Pairing::Halves { rotary_emb::rope } else { rotary_emb::rope_i };
    Ok(rotate(&heads.unsqueeze(0)?, cos, sin)?.squeeze(0)?)
}

/// The steps between the matrices of a batch are free.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_dense = |matrix: &Tensor| match (matrix.dims(), matrix.stride()) {
        ([.., rows, columns], [.., down, across]) => {
            ((*across == 1 || *columns == 1) && (down == columns || *rows == 1))
                || (across == rows && (*down == 1 || *rows == 1))
        }
        _ => false,
    };
    launches::count(1);
    demand(is_dense(a) && is_dense(b), "matrices that are dense by rows or by columns")?;
    Ok(a.matmul(b)?)
}

pub fn quantized_product(matrix: &QMatMul, input: &Tensor) -> Result<Tensor> {
    launch_contiguous(&[input])?;
    demand(input.rank() == 2, "an input with two dimensions")?;
    // candle's Metal product for several tokens ignores where the input starts in its buffer.
    let is_offset = input.dim(0)? > 1 && input.layout().start_offset() > 0;
    demand(!is_offset, "several tokens to start their buffer")?;
    if let QMatMul::QTensor(weights) = matrix {
        // For these types, candle names single-token kernels that do not exist.
        let is_missing =
            matches!(weights.dtype(), GgmlDType::BF16 | GgmlDType::Q8_1 | GgmlDType::Q8K);
        demand(!is_missing, "another weight type")?;
        demand(weights.shape().dim(0)?.is_multiple_of(ROW_MULTIPLE), "padded rows")?;
    }
    Ok(matrix.forward(input)?)
}

/// Rows of a table, in the table's own type if it is not quantized.
pub fn look_up(table: &QMatMul, ids: &Tensor) -> Result<Tensor> {
    match table {
        QMatMul::Tensor(dense) => select_rows(dense, ids),
        quantized => launch_with_ids(ids).and_then(|()| Ok(quantized.embedding(ids)?)),
    }
}

pub fn select_rows(matrix: &Tensor, ids: &Tensor) -> Result<Tensor> {
    launch_with_ids(ids)?;
    demand(matrix.is_contiguous(), "contiguous inputs")?;
    Ok(matrix.index_select(ids, 0)?)
}

fn launch_with_ids(ids: &Tensor) -> Result<()> {
    launches::count(1);
    demand(ids.dtype() == DType::U32 && ids.is_contiguous(), "contiguous u32 ids")
}

/// One token's attention over all of `keys`, since this kernel ignores any mask.
/// Off Metal it is worked out the long way, so a test there checks our call and not candle's kernel.
pub fn fused_attention(
    queries: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    scale: f32,
) -> Result<Tensor> {
    let (heads, tokens, size) = queries.dims3()?;
    launch(&[queries, keys, values])?;
    demand(
        tokens == 1 && FUSED_HEAD_SIZES.contains(&size),
        "one token, and a head size that it knows",
    )?;
    let only_heads_apart = |cache: &Tensor| cache.stride()[1..] == [size, 1];
    demand(
        queries.is_contiguous() && only_heads_apart(keys) && only_heads_apart(values),
        "dense heads",
    )?;
    let mixed = if queries.device().is_metal() {
        let [queries, keys, values] = [queries, keys, values].map(|heads| heads.unsqueeze(0));
        candle_nn::ops::sdpa(&queries?, &keys?, &values?, None, false, scale, 1.0)?
    } else {
        let scores =
            (queries.reshape((keys.dim(0)?, (), size))?.matmul(&keys.t()?)? * f64::from(scale))?;
        candle_nn::ops::softmax_last_dim(&scores)?.matmul(values)?
    };
    Ok(mixed.reshape((heads, 1, size))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use candle_core::Device;

    #[test]
    fn what_a_cpu_allows_and_metal_does_not_is_refused() {
        let ones = |shape: &[usize]| Tensor::ones(shape, DType::F32, &Device::Cpu).unwrap();
        let with_gaps = ones(&[4, 8]).narrow(1, 0, 4).unwrap();
        assert!(with_gaps.matmul(&ones(&[4, 4])).is_ok());
        for refused in [
            matmul(&with_gaps, &ones(&[4, 4])),
            fused_attention(&ones(&[2, 1, 80]), &ones(&[1, 3, 80]), &ones(&[1, 3, 80]), 1.0),
            quantized_product(
                &QMatMul::Tensor(ones(&[4, 4])),
                &ones(&[3, 4]).narrow(0, 1, 2).unwrap(),
            ),
            unary(Unary::Silu, &ones(&[2]).to_dtype(DType::F64).unwrap()),
        ] {
            assert!(refused.unwrap_err().to_string().contains("Metal backend needs"));
        }
    }
}
