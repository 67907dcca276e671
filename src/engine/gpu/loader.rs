//! Puts weights on a GPU, and then the scratch memory that all operations share.

use super::interface::{Address, Gpu, Norm, Part, Projection, Scratch};
use super::needs::Needs;
use crate::engine::blueprint::{
    Blueprint, Linear, Weight, {self},
};
use crate::engine::profile::Step;
use crate::engine::weights::{
    RopeTables, {self},
};
use crate::gguf::Gguf;
use anyhow::Result;
use std::collections::BTreeMap;

pub struct Loader<'a, G> {
    pub file: &'a Gguf,
    pub gpu: G,
    pub needs: Needs,
    pub ropes: RopeTables<[Address; 2]>,
    /// Keys and values, by the layer that fills them.
    pub caches: BTreeMap<usize, [Address; 2]>,
}

impl<'a, G: Gpu> Loader<'a, G> {
    pub fn new(file: &'a Gguf, gpu: G, needs: Needs) -> Self {
        Self { file, gpu, needs, ropes: RopeTables::new(), caches: BTreeMap::new() }
    }

    pub fn floats(&self, weight: &Weight) -> Result<Address> {
        self.gpu.upload(&weights::floats(self.file, weight)?)
    }

    pub fn norm(&self, norm: Option<&blueprint::Norm>) -> Result<Norm> {
        let Some(norm) = norm else { return Ok(Norm::default()) };
        let weights = self.gpu.upload(&weights::of_norm(self.file, norm)?)?;
        Ok(Norm { weights, epsilon: norm.epsilon })
    }

    /// Up to four projections of one input, which run as one.
    pub fn projection(&mut self, linears: &[(&Linear, Step)]) -> Result<Projection<G>> {
        let mut parts: Vec<Part> = Vec::new();
        for (linear, step) in linears {
            parts.push(Part {
                step: *step,
                bytes: weights::locate(self.file, &linear.weight)?.bytes(),
                first_row: parts.last().map_or(0, |last| last.first_row + last.rows),
                rows: linear.weight.dims[1],
            });
        }
        let linears: Vec<_> = linears.iter().map(|(linear, _)| *linear).collect();
        let matrices = self.gpu.load_matrices(self.file, &linears)?;
        Ok(Projection { matrices, parts })
    }

    pub fn scratch(&self, blueprint: &Blueprint) -> Result<Scratch> {
        let (gpu, tokens) = (&self.gpu, self.needs.layout.chunk_tokens());
        let rows_of = |length: usize| gpu.zeros::<f32>(tokens * length);
        let layer_input_length =
            blueprint.layer_inputs.as_ref().map_or(0, |inputs| inputs.table.dims[0]);
        let vocabulary = blueprint.vocabulary();
        Ok(Scratch {
            chunk: gpu.zeros::<u32>(1 + tokens)?,
            stream: rows_of(blueprint.width())?,
            layer_inputs: rows_of(layer_input_length)?,
            layer_input_length,
            products: rows_of(self.needs.most_rows())?,
            partials: rows_of(self.needs.most_rows())?,
            hidden: rows_of(self.needs.most_columns())?,
            logits: gpu.zeros::<f32>(vocabulary)?,
            is_masked: gpu.zeros::<u8>(vocabulary)?,
            vocabulary,
        })
    }
}
