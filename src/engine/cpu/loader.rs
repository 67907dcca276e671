//! Reads weights straight into their packed form, so that the file's layout is never held.

use super::kernels::{Format, Isa, Packed, Pages, Pool, StepReads};
use super::norm::Norm;
use super::projection::Projection;
use super::workspace::{Caches, Needs};
use crate::engine::blueprint::{
    Weight, {self},
};
use crate::engine::profile::Step;
use crate::engine::weights::{
    RopeTables, {self},
};
use crate::engine::{CacheLayout, Schedule};
use crate::gguf::{Gguf, TensorInfo, TensorReader};
use anyhow::{Context, Result};
use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

/// Read and repacked at a time, within one core's cache.
const READ_BYTES: usize = 128 << 10;

pub struct Loader<'a> {
    pub file: &'a Gguf,
    pub isa: Isa,
    pub pool: Pool,
    pub schedule: Schedule,
    pub layout: CacheLayout,
    pub caches: Caches,
    pub ropes: RopeTables<Arc<[Vec<f32>; 2]>>,
    /// All packed matrices, in the order of their use.
    packed: Vec<(TensorInfo, Packed)>,
    packed_bytes: usize,
    /// What each step of the projections reads, in the order of the weights.
    pub steps: Vec<StepReads>,
    pub needs: Needs,
}

impl<'a> Loader<'a> {
    pub fn new(
        file: &'a Gguf,
        isa: Isa,
        pool: Pool,
        schedule: Schedule,
        layout: CacheLayout,
    ) -> Self {
        let needs = Needs { tokens: layout.chunk_tokens(), ..Needs::default() };
        Self {
            file,
            isa,
            pool,
            schedule,
            layout,
            caches: Caches::new(),
            ropes: RopeTables::new(),
            packed: Vec::new(),
            packed_bytes: 0,
            steps: Vec::new(),
            needs,
        }
    }

    /// A matrix only gets its place here, and its bytes from [`Self::read_packed`].
    pub fn matrix(&mut self, weight: &Weight) -> Result<Packed> {
        let tensor = weights::locate(self.file, weight)?;
        let (columns, rows) = (tensor.dims[0], tensor.elements() / tensor.dims[0]);
        let format = Format::of(tensor.kind)
            .with_context(|| format!("the CPU has no kernel for {}", tensor.kind))?;
        let packed = Packed { isa: self.isa, format, rows, columns, offset: self.packed_bytes };
        self.needs.input_length = self.needs.input_length.max(columns);
        if !self.needs.formats.contains(&format) {
            self.needs.formats.push(format);
        }
        self.packed_bytes += packed.bytes();
        self.packed.push((tensor, packed));
        Ok(packed)
    }

    /// In one parallel step, so that threads seldom wait or fault on the same huge page.
    pub fn read_packed(&self) -> Result<Pages<u8>> {
        let mut weights = Pages::reserve(self.packed_bytes)?;
        let (mut rest, mut jobs) = (&mut weights[..], Vec::new());
        for (tensor, packed) in &self.packed {
            let matrix;
            (matrix, rest) = rest.split_at_mut(packed.bytes());
            let strips_at_once = READ_BYTES.div_ceil(packed.strip_bytes());
            let first_rows = (0..).step_by(strips_at_once * packed.isa.strip_rows());
            let parts = first_rows.zip(matrix.chunks_mut(strips_at_once * packed.strip_bytes()));
            jobs.extend(parts.map(|(first_row, strips)| (tensor, packed, first_row, strips)));
        }
        let (file, failure) = (self.file, OnceLock::new());
        self.pool.for_each(&mut jobs, |_, (tensor, packed, first_row, strips)| {
            let row_bytes = tensor.kind.bytes_for(packed.columns);
            if let Err(error) =
                read_strips(&file.reader(tensor), row_bytes, packed, *first_row, strips)
            {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(weights), Err)
    }

    /// Projections of one input, which run as one.
    pub fn projection(&mut self, linears: &[(&blueprint::Linear, Step)]) -> Result<Projection> {
        let mut projection = Projection::default();
        for (linear, step) in linears {
            let bias =
                linear.bias.as_ref().map(|bias| weights::floats(self.file, bias)).transpose()?;
            projection.push(self.matrix(&linear.weight)?, bias, *step);
        }
        self.needs.product_length = self.needs.product_length.max(projection.width());
        self.steps.extend(projection.reads(self.schedule, self.pool.threads()));
        Ok(projection)
    }

    pub fn optional_norm(&self, norm: &Option<blueprint::Norm>) -> Result<Option<Norm>> {
        norm.as_ref().map(|norm| self.norm(norm)).transpose()
    }

    pub fn norm(&self, norm: &blueprint::Norm) -> Result<Norm> {
        Ok(Norm { weights: weights::of_norm(self.file, norm)?, epsilon: norm.epsilon })
    }
}

/// Fills `strips` with the tensor's rows from `first_row` on.
fn read_strips(
    reader: &TensorReader,
    row_bytes: usize,
    packed: &Packed,
    first_row: usize,
    strips: &mut [u8],
) -> Result<()> {
    thread_local!(static SOURCE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let (strip_rows, strip_bytes) = (packed.isa.strip_rows(), packed.strip_bytes());
    let rows = packed.rows.saturating_sub(first_row).min(strips.len() / strip_bytes * strip_rows);
    SOURCE.with_borrow_mut(|source| {
        source.resize(source.len().max(rows * row_bytes), 0);
        let source = &mut source[..rows * row_bytes];
        reader.read(first_row * row_bytes, source)?;
        for (rows, strip) in
            source.chunks(strip_rows * row_bytes).zip(strips.chunks_exact_mut(strip_bytes))
        {
            packed.format.pack_strip(packed.isa, rows, row_bytes, strip);
        }
        Ok(())
    })
}
