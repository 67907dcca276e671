//! Which slots of the cache each token of a chunk attends to.

use crate::engine::CacheLayout;
use anyhow::Result;
use candle_core::{Device, Tensor};
use std::ops::Range;

/// The slots that a chunk looks at, and a mask unless there is one token and it sees them all.
#[derive(Clone)]
pub struct View {
    pub slots: Range<usize>,
    pub mask: Option<Tensor>,
}

/// One chunk's views, by window, shared among layers.
#[derive(Default)]
pub struct Views(Vec<(Option<usize>, View)>);

impl Views {
    pub fn get(
        &mut self,
        layout: CacheLayout,
        positions: Range<usize>,
        window: Option<usize>,
        device: &Device,
    ) -> Result<View> {
        if let Some((_, view)) = self.0.iter().find(|(known, _)| *known == window) {
            return Ok(view.clone());
        }
        let slots = layout.hull(positions.clone(), window);
        let tokens = positions.len();
        let mut mask = None;
        if tokens > 1
            || layout.visible(positions.start, window).iter().map(Range::len).sum::<usize>()
                < slots.len()
        {
            let mut penalties = vec![f32::NEG_INFINITY; tokens * slots.len()];
            for (position, row) in positions.zip(penalties.chunks_exact_mut(slots.len())) {
                for range in
                    layout.visible(position, window).into_iter().filter(|range| !range.is_empty())
                {
                    row[range.start - slots.start..range.end - slots.start].fill(0.0);
                }
            }
            mask = Some(Tensor::from_vec(penalties, (tokens, slots.len()), device)?);
        }
        let view = View { slots, mask };
        self.0.push((window, view.clone()));
        Ok(view)
    }
}
