//! The memory that a case needs, from counters that each leave something out.

use super::Case;
use crate::protocol::{DeviceName, EngineKind};

/// All the memory that a case needs, the GPU's included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TotalMemory {
    /// The memory that is known to be in use.
    pub bytes: u64,
    /// An upper bound on the memory in use. `None` if a GPU did not report its memory.
    pub most_bytes: Option<u64>,
}

impl Case {
    /// The peak memory of the process that did the work.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory_bytes_among(&[])
    }

    /// The larger of the footprint and the resident size, counting only the counters that `others`
    /// have too.
    ///
    /// On macOS the resident size leaves out Metal's buffers and the footprint leaves out mapped
    /// weights, so either alone would make some engine look a fraction of its size.
    pub fn memory_bytes_among(&self, others: &[&Self]) -> Option<u64> {
        let counters = |case: &Self| [case.peak_footprint_bytes, case.peak_memory_bytes];
        let measured = || others.iter().map(|case| counters(case)).filter(|all| *all != [None; 2]);
        let is_shared = |counter: &usize| measured().all(|theirs| theirs[*counter].is_some());
        (0..2).filter(is_shared).filter_map(|counter| counters(self)[counter]).max()
    }

    /// Whether so much memory is mapped from files that it must include the weights, and not only
    /// code.
    pub fn maps_its_weights(&self) -> bool {
        const MOST_CODE_BYTES: u64 = 50_000_000;
        let least = MOST_CODE_BYTES.max(self.model.bytes.unwrap_or(0) / 2);
        self.mapped_memory_bytes.is_some_and(|mapped| mapped > least)
    }

    /// The total that `--max-memory` and recommendations use.
    pub fn total_memory(&self) -> Option<TotalMemory> {
        let host = self.memory_bytes()?;
        let gpu = self.gpu_memory_bytes;
        let exactly = |bytes| Some(TotalMemory { bytes, most_bytes: Some(bytes) });
        let copies_its_weights = matches!(
            self.backend.engine,
            EngineKind::BuiltIn | EngineKind::CandleTransformers | EngineKind::Mlx
        );
        // Only Apple's systems report a footprint, and it includes the GPU's buffers.
        match (self.peak_footprint_bytes, gpu) {
            _ if self.backend.device == DeviceName::Cpu => exactly(host),
            (Some(_), _) if copies_its_weights => exactly(host.max(gpu.unwrap_or(0))),
            // Mapped weights show only in the resident size, and the two counters overlap by an unknown amount.
            (Some(footprint), _) => Some(TotalMemory {
                bytes: host.max(gpu.unwrap_or(0)),
                most_bytes: self
                    .peak_memory_bytes
                    .map(|resident| resident.saturating_add(footprint).max(gpu.unwrap_or(0))),
            }),
            (None, Some(gpu)) => exactly(host.saturating_add(gpu)),
            (None, None) => Some(TotalMemory { bytes: host, most_bytes: None }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_the_larger_of_the_counters_that_all_cases_have() {
        let case = |peak_memory_bytes, peak_footprint_bytes| Case {
            peak_memory_bytes,
            peak_footprint_bytes,
            ..Case::default()
        };
        let metal = case(Some(130), Some(1100));
        let mapped = case(Some(800), Some(150));
        let linux = case(Some(700), None);
        let imported = case(None, None);
        assert_eq!(
            [&metal, &mapped, &linux, &imported].map(Case::memory_bytes),
            [Some(1100), Some(800), Some(700), None]
        );
        assert_eq!(metal.memory_bytes_among(&[&mapped, &imported]), Some(1100));
        assert_eq!(metal.memory_bytes_among(&[&mapped, &linux]), Some(130));
    }
}
