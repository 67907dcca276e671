//! Puts weights on a GPU, and then the scratch memory that all operations share.

use super::interface::{Address, Gpu, Norm, Part, Projection, Routing, Scratch};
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
    /// The caches of keys and values, by the index of the layer that fills them.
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
        let matrices = self.gpu.load_matrices(self.file, &without_steps(linears))?;
        Ok(Projection { matrices, parts: self.parts(linears)? })
    }

    /// The same projection of each expert.
    pub fn experts(&mut self, each: &[Vec<(&Linear, Step)>]) -> Result<Vec<Projection<G>>> {
        let linears: Vec<_> = each.iter().map(|linears| without_steps(linears)).collect();
        let all = self.gpu.load_experts(self.file, &linears)?;
        let parts = self.parts(&each[0])?;
        Ok(all.into_iter().map(|matrices| Projection { matrices, parts: parts.clone() }).collect())
    }

    fn parts(&self, linears: &[(&Linear, Step)]) -> Result<Vec<Part>> {
        let mut parts: Vec<Part> = Vec::new();
        for (linear, step) in linears {
            parts.push(Part {
                step: *step,
                bytes: weights::locate(self.file, &linear.weight)?.bytes(),
                first_row: parts.last().map_or(0, |last| last.first_row + last.rows),
                rows: linear.weight.dims[1],
            });
        }
        Ok(parts)
    }

    pub fn scratch(&self, blueprint: &Blueprint) -> Result<Scratch> {
        let gpu = &self.gpu;
        let tokens = self.needs.layout.chunk_tokens();
        let rows_of = |length: usize| gpu.zeros::<f32>(tokens * length);
        let layer_input_length =
            blueprint.layer_inputs.as_ref().map_or(0, |inputs| inputs.table.dims[0]);
        let vocabulary = blueprint.vocabulary();
        let used = self.needs.experts_used;
        Ok(Scratch {
            chunk: gpu.zeros::<u32>(1 + tokens)?,
            stream: rows_of(blueprint.width())?,
            layer_inputs: rows_of(layer_input_length)?,
            layer_input_length,
            products: rows_of(self.needs.most_rows())?,
            partials: rows_of(self.needs.most_rows())?,
            hidden: gpu.zeros::<f32>(tokens.max(used) * self.needs.most_columns())?,
            routing: Routing {
                experts: rows_of(used)?,
                scores: rows_of(used)?,
                places: rows_of(used)?,
                rows: rows_of(used * blueprint.width())?,
            },
            logits: gpu.zeros::<f32>(vocabulary)?,
            is_masked: gpu.zeros::<u8>(vocabulary)?,
            vocabulary,
        })
    }
}

fn without_steps<'a>(linears: &[(&'a Linear, Step)]) -> Vec<&'a Linear> {
    linears.iter().map(|(linear, _)| *linear).collect()
}
