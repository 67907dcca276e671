//! Converts one tensor, a few rows at a time, so that memory does not grow with the model.

use super::form::Form;
use super::shards::StoredTensor;
use crate::gguf::{TensorInfo, TensorType};
use anyhow::{Result, anyhow, ensure};
use std::ops::Range;
use std::thread;

const PIECE_VALUES: usize = if cfg!(test) { 1 << 10 } else { 1 << 20 };
const MAX_THREADS: usize = 16;

pub struct TensorConverter<'a> {
    pub form: &'a Form,
    pub head_size: usize,
    pub stored: &'a StoredTensor,
    /// The stored values to take, which are whole rows.
    pub values: Range<usize>,
    pub wanted: &'a TensorInfo,
}

impl TensorConverter<'_> {
    /// Gives the data to `take`, in order.
    pub fn convert(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        // Whole heads, since rows change places within one.
        let step = PIECE_VALUES.next_multiple_of(self.row_values() * self.head_size);
        let starts: Vec<_> = self.values.clone().step_by(step).collect();
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        for batch in starts.chunks(threads) {
            thread::scope(|scope| {
                let pieces = batch.iter().map(|start| *start..self.values.end.min(start + step));
                let running: Vec<_> =
                    pieces.map(|piece| scope.spawn(move || self.convert_piece(piece))).collect();
                running.into_iter().try_for_each(|piece| {
                    take(&piece.join().map_err(|_| anyhow!("the quantizer crashed"))??)
                })
            })?;
        }
        Ok(())
    }

    /// A bias has one value for each row of its matrix.
    fn row_values(&self) -> usize {
        if self.wanted.dims.len() > 1 { self.wanted.dims[0] } else { 1 }
    }

    fn convert_piece(&self, piece: Range<usize>) -> Result<Vec<u8>> {
        let name = &self.wanted.name;
        let kind = self.wanted.kind;
        let mut values = self.stored.read(piece)?;
        // Every other type holds its values, or their scales, in 16 bits.
        let largest = if kind == TensorType::F32 { f32::MAX } else { half::f16::MAX.to_f32() };
        ensure!(
            values.iter().all(|value| value.abs() <= largest),
            "its tensor {} holds a value that is not finite or is too large, as after training that diverged; use an earlier checkpoint",
            self.form.stored_name(name)
        );
        if self.form.rotates_neighbours && (name.contains(".attn_q.") || name.contains(".attn_k."))
        {
            values = interleave_halves(&values, self.row_values(), self.head_size);
        }
        if let Some(heads) = self.form.value_heads.filter(|_| name.contains(".ssm_out.")) {
            let in_order = |row: &[f32]| {
                heads
                    .stored_order()
                    .flat_map(|head| &row[head * heads.size..][..heads.size])
                    .copied()
                    .collect::<Vec<_>>()
            };
            values = values.chunks(self.row_values()).flat_map(in_order).collect();
        }
        // A rate of decay is stored as the logarithm of its magnitude.
        if name.ends_with(".ssm_a") {
            values.iter_mut().for_each(|value| *value = -value.exp());
        }
        if self.form.stores_norms_minus_one
            && name.ends_with("norm.weight")
            && !name.contains(".ssm_norm.")
        {
            values.iter_mut().for_each(|value| *value += 1.0);
        }
        if let Some(scale) = self.form.query_scale.filter(|_| name.contains(".attn_q_norm.")) {
            values.iter_mut().for_each(|value| *value *= scale);
        }
        kind.quantize(values)
    }
}

/// Within each head, puts row `i + head_size / 2` straight after row `i`.
fn interleave_halves(values: &[f32], row_values: usize, head_size: usize) -> Vec<f32> {
    let mut interleaved = Vec::with_capacity(values.len());
    for head in values.chunks(row_values * head_size) {
        let (first, second) = head.split_at(head.len() / 2);
        for (row, partner) in first.chunks(row_values).zip(second.chunks(row_values)) {
            interleaved.extend_from_slice(row);
            interleaved.extend_from_slice(partner);
        }
    }
    interleaved
}
