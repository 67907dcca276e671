//! What a model asks of a GPU, worked out before anything is compiled or allocated.

use crate::engine::CacheLayout;
use crate::engine::blueprint::{Blueprint, Heads};
use crate::gguf::{Gguf, TensorType};
use anyhow::Result;

/// Kernels read the cache in whole tiles of at most this many slots.
const CACHE_TILE_SLOTS: usize = 64;

pub fn padded_slots(layout: CacheLayout) -> usize {
    layout.slots.next_multiple_of(CACHE_TILE_SLOTS)
}

pub struct Needs {
    pub layout: CacheLayout,
    #[cfg_attr(not(metal), allow(dead_code, reason = "only Metal's argmax needs it"))]
    pub vocabulary: usize,
    /// The types of the model's matrices, each once.
    pub tensor_types: Vec<TensorType>,
    /// The heads of each attention layer.
    pub heads: Vec<Heads>,
    /// The rows and columns of each projection but the output layer.
    pub shapes: Vec<(usize, usize)>,
    /// The most experts that a token uses in one layer.
    pub experts_used: usize,
}

impl Needs {
    pub fn of(file: &Gguf, blueprint: &Blueprint, layout: CacheLayout) -> Result<Self> {
        let types = blueprint.matrices().map(|matrix| Ok(file.tensor(&matrix.name)?.kind));
        let types = types.collect::<Result<Vec<_>>>()?;
        let shapes = blueprint.projections().map(|linears| {
            let rows = linears.iter().map(|(linear, _)| linear.weight.dims[1]).sum();
            (rows, linears[0].0.weight.dims[0])
        });
        Ok(Self {
            layout,
            vocabulary: blueprint.vocabulary(),
            tensor_types: TensorType::LOADABLE
                .into_iter()
                .filter(|kind| types.contains(kind))
                .collect(),
            heads: blueprint.attentions().map(|plan| plan.heads).collect(),
            shapes: shapes.collect(),
            experts_used: blueprint.mixtures().map(|experts| experts.used).max().unwrap_or(0),
        })
    }

    /// The distinct head sizes.
    pub fn head_sizes(&self) -> std::collections::BTreeSet<usize> {
        self.heads.iter().map(|heads| heads.size).collect()
    }

    pub fn most_rows(&self) -> usize {
        self.shapes.iter().map(|(rows, _)| *rows).max().unwrap_or(0)
    }

    pub fn most_columns(&self) -> usize {
        self.shapes.iter().map(|(_, columns)| *columns).max().unwrap_or(0)
    }
}
