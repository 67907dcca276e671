//! Puts weights on the device, and then the scratch memory that all operations share.

use super::driver::{Address, Gpu, Kernel};
use super::projection::Projection;
use crate::engine::CacheLayout;
use crate::engine::blueprint::{self, Linear, Weight};
use crate::engine::profile::Step;
use crate::engine::weights::{self, RopeTables};
use crate::gguf::Gguf;
use anyhow::Result;
use half::f16;
use std::collections::BTreeMap;

/// With null weights, it does nothing.
#[derive(Clone, Copy, Default)]
pub struct Norm {
    pub weights: Address,
    pub epsilon: f32,
}

macro_rules! kernels {
    ($($name:ident)*) => {
        pub struct Kernels {
            $(pub $name: Kernel,)*
        }

        impl Kernels {
            fn of(gpu: &Gpu) -> Result<Self> {
                Ok(Self { $($name: gpu.kernel(stringify!($name))?,)* })
            }
        }
    };
}

kernels!(embed mix_layer_inputs add_update argmax gemv inputs_to_f16 weights_to_f16 apply_epilogue
    rotate_and_store softmax join_heads convolve delta_rule gate_heads);

/// The most that any operation asks of the scratch memory.
#[derive(Default)]
pub struct Needs {
    /// For each token.
    pub input_length: usize,
    pub product_length: usize,
    pub layer_input_length: usize,
    /// In all.
    pub weight_values: usize,
    pub score_values: usize,
    pub heads: usize,
    pub shared_bytes: usize,
}

/// Each has a row of f32 for each token, unless it says otherwise.
pub struct Scratch {
    /// The position, and then the ids.
    pub pass: Address,
    pub stream: Address,
    pub layer_inputs: Address,
    pub layer_input_length: usize,
    /// An operation's first projection, what it works out from that, and its last one's input.
    pub products: Address,
    pub partials: Address,
    pub hidden: Address,
    /// For cuBLAS: inputs or queries in f16 with a scale for each token, a stack in f16, and raw products.
    pub halves: Address,
    pub scales: Address,
    pub weight_halves: Address,
    pub raw: Address,
    /// Attention's scores, in f32, and as weights in f16.
    pub scores: Address,
    pub score_halves: Address,
    pub score_values: usize,
    /// A counter for each head.
    pub finished: Address,
}

pub struct Loader<'a> {
    pub file: &'a Gguf,
    pub gpu: &'a Gpu,
    pub layout: CacheLayout,
    pub ropes: RopeTables<[Address; 2]>,
    /// Keys and values, by the layer that fills them.
    pub caches: BTreeMap<usize, [Address; 2]>,
    pub needs: Needs,
}

impl<'a> Loader<'a> {
    pub fn new(file: &'a Gguf, gpu: &'a Gpu, layout: CacheLayout) -> Self {
        Self {
            file,
            gpu,
            layout,
            ropes: RopeTables::new(),
            caches: BTreeMap::new(),
            needs: Needs::default(),
        }
    }

    pub fn floats(&self, weight: Option<&Weight>) -> Result<Address> {
        weight.map_or(Ok(Address::default()), |weight| {
            self.gpu.upload(&weights::floats(self.file, weight)?)
        })
    }

    pub fn norm(&self, norm: Option<&blueprint::Norm>) -> Result<Norm> {
        Ok(Norm {
            weights: self.floats(norm.map(|norm| &norm.weight))?,
            epsilon: norm.map_or(0.0, |norm| norm.epsilon),
        })
    }

    /// A matrix that is looked up, or multiplied by one token at a time.
    pub fn table(&mut self, weight: &Weight) -> Result<Projection> {
        let table = Projection::load(
            &[(&Linear { weight: weight.clone(), bias: None }, Step::Output)],
            self,
        )?;
        self.needs.shared_bytes = self.needs.shared_bytes.max(table.shared_bytes());
        Ok(table)
    }

    /// Up to four projections of one input, which run as one.
    pub fn projection(&mut self, linears: &[(&Linear, Step)]) -> Result<Projection> {
        let projection = Projection::load(linears, self)?;
        let (needs, rows, columns) = (&mut self.needs, projection.rows(), projection.columns());
        needs.input_length = needs.input_length.max(columns);
        needs.product_length = needs.product_length.max(rows);
        needs.weight_values = needs.weight_values.max(rows * columns);
        needs.shared_bytes = needs.shared_bytes.max(projection.shared_bytes());
        Ok(projection)
    }

    pub fn finish(self, width: usize) -> Result<(Kernels, Scratch)> {
        let (gpu, needs, tokens) = (self.gpu, self.needs, self.layout.chunk_tokens());
        let kernels = Kernels::of(gpu)?;
        gpu.allow_shared_bytes(kernels.gemv, needs.shared_bytes)?;
        let rows_of = |length: usize| gpu.zeros::<f32>(tokens * length);
        let scratch = Scratch {
            pass: gpu.zeros::<u32>(1 + tokens)?,
            stream: rows_of(width)?,
            layer_inputs: rows_of(needs.layer_input_length)?,
            layer_input_length: needs.layer_input_length,
            products: rows_of(needs.product_length)?,
            partials: rows_of(needs.product_length)?,
            hidden: rows_of(needs.input_length)?,
            halves: gpu.zeros::<f16>(tokens * needs.input_length)?,
            scales: rows_of(1)?,
            weight_halves: gpu.zeros::<f16>(needs.weight_values)?,
            raw: rows_of(needs.product_length)?,
            scores: gpu.zeros::<f32>(needs.score_values)?,
            score_halves: gpu.zeros::<f16>(needs.score_values)?,
            score_values: needs.score_values,
            finished: gpu.zeros::<u32>(needs.heads)?,
        };
        Ok((kernels, scratch))
    }
}
