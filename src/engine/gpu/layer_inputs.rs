//! Inputs for each layer, made once from the embedding.

use super::interface::{Epilogue, Gpu, Grid, Input, Norm, Pass, Projection, arguments};
use super::loader::Loader;
use crate::engine::blueprint;
use crate::engine::profile::Step;
use anyhow::Result;

arguments!(MixLayerInputs for "mix_layer_inputs" { size: u32, layers: u32, epsilon: f32 });

pub struct LayerInputs<G: Gpu> {
    projection: Projection<G>,
    norm: Norm,
    size: usize,
}

impl<G: Gpu> LayerInputs<G> {
    pub fn load(plan: &blueprint::LayerInputs, loader: &mut Loader<G>) -> Result<Self> {
        Ok(Self {
            projection: loader.projection(&[(&plan.projection, Step::LayerInput)])?,
            norm: loader.norm(Some(&plan.norm))?,
            size: plan.size(),
        })
    }

    /// Computes the layer inputs. The rows from the table must already be in the scratch's
    /// `layer_inputs`.
    pub fn prepare(&self, pass: &mut Pass<G>) -> Result<()> {
        let scratch = pass.scratch;
        let layers = self.projection.rows() / self.size;
        let embedded = Input::plain(scratch.stream);
        G::multiply(&self.projection, embedded, Epilogue::Store, scratch.products, pass)?;
        pass.gpu.launch(
            Grid::of([layers, pass.tokens], 32),
            &[scratch.products, self.norm.weights],
            &[scratch.layer_inputs],
            &MixLayerInputs {
                size: self.size as u32,
                layers: layers as u32,
                epsilon: self.norm.epsilon,
            },
        )
    }
}
