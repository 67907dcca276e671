//! Large zeroed buffers, on huge pages where the system has them.

use super::parallel;
use anyhow::{Context, Result};
use memmap2::MmapMut;
use std::ops::{Deref, DerefMut};

const HUGE_PAGE_BYTES: usize = 2 << 20;

pub struct Pages {
    map: MmapMut,
    start: usize,
    bytes: usize,
}

impl Pages {
    /// Takes no memory until it is written.
    pub fn reserve(bytes: usize) -> Result<Self> {
        let map = MmapMut::map_anon(bytes + HUGE_PAGE_BYTES).with_context(|| {
            format!("{bytes} bytes did not fit in memory; try a smaller model or --context")
        })?;
        let start = map.as_ptr().align_offset(HUGE_PAGE_BYTES);
        // Only whole huge pages, so that the last one wastes nothing. Without them all still works.
        #[cfg(any(target_os = "linux", target_os = "android"))]
        map.advise_range(
            memmap2::Advice::HugePage,
            start,
            bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
        )
        .ok();
        Ok(Self { map, start, bytes })
    }

    /// Takes its memory now, so that no timed run pays for page faults.
    pub fn touched(bytes: usize) -> Result<Self> {
        let mut pages = Self::reserve(bytes)?;
        parallel::for_each_chunk(&mut pages, HUGE_PAGE_BYTES, |_, page| {
            page.iter_mut().step_by(4096).for_each(|byte| *byte = std::hint::black_box(0))
        });
        Ok(pages)
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[self.start..][..self.bytes]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.start..][..self.bytes]
    }
}
