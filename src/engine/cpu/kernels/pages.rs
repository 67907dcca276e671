//! Large zeroed buffers, on huge pages where the system has them.

use super::{CACHE_LINE_BYTES, Pool};
use anyhow::{Context, Result};
use bytemuck::Pod;
use memmap2::MmapMut;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The sole owner of a stretch of a mapping, which may hold other such stretches.
pub struct Pages<T> {
    values: *mut [T],
    map: Arc<MmapMut>,
}

// SAFETY: it owns its values as a `Box` would, and the mapping is never read or written as a whole.
unsafe impl<T: Send> Send for Pages<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Pages<T> {}

impl<T: Pod + Send> Pages<T> {
    /// Takes no memory until it is written.
    pub fn reserve(length: usize) -> Result<Self> {
        let bytes = length * size_of::<T>();
        let mut map = MmapMut::map_anon(bytes + HUGE_PAGE_BYTES).with_context(|| {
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
        Ok(Self { values: bytemuck::cast_slice_mut(&mut map[start..][..bytes]), map: map.into() })
    }

    /// Takes its memory now, so that no timed run pays for page faults.
    pub fn touched(pool: &Pool, length: usize) -> Result<Self> {
        let mut pages = Self::reserve(length)?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut pages);
        pool.for_each_chunk(bytes, HUGE_PAGE_BYTES, |_, page| {
            page.iter_mut().step_by(4096).for_each(|byte| *byte = std::hint::black_box(0))
        });
        Ok(pages)
    }

    /// `count` touched buffers of `length` values, which share huge pages that none would fill alone.
    pub fn several(pool: &Pool, count: usize, length: usize) -> Result<Vec<Self>> {
        let bytes = length * size_of::<T>();
        // One spare cache line keeps the buffers from sharing cache sets.
        let stride = bytes.next_multiple_of(CACHE_LINE_BYTES) + CACHE_LINE_BYTES;
        let mut whole = Pages::<u8>::touched(pool, count * stride)?;
        let map = Arc::clone(&whole.map);
        let own = |part: &mut [u8]| Self {
            values: bytemuck::cast_slice_mut(&mut part[..bytes]),
            map: Arc::clone(&map),
        };
        Ok(whole.chunks_exact_mut(stride).map(own).collect())
    }
}

impl<T> Deref for Pages<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `map` keeps the values mapped, and no other `Pages` that is alive holds them.
        unsafe { &*self.values }
    }
}

impl<T> DerefMut for Pages<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { &mut *self.values }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(40))]
        #[test]
        fn buffers_start_as_zeros_and_are_independent(count in 1..9usize, length in prop_oneof![0..40usize, 0..200_000usize]) {
            let mut buffers = Pages::<u32>::several(&Pool::new(2).unwrap(), count, length).unwrap();
            prop_assert_eq!(buffers.len(), count);
            for (mark, buffer) in (1..).zip(&mut buffers) {
                prop_assert!(**buffer == vec![0; length]);
                buffer.fill(mark);
            }
            // Each is dropped before the next is read.
            for (mark, buffer) in (1..).zip(buffers) {
                prop_assert!(*buffer == vec![mark; length]);
            }
        }
    }
}
