//! The memory of a worker that shares its process with the harness, other workers and perhaps an app.
//!
//! Only one worker works at a time, so whatever memory the process gains or loses during a request
//! is that worker's.

use crate::protocol::Memory;

#[derive(Default)]
pub struct SampledMemory {
    resident: Share,
    footprint: Share,
}

/// A worker's share of one memory counter of the process.
#[derive(Default)]
struct Share {
    process_bytes: Option<u64>,
    held_bytes: i64,
    peak_bytes: i64,
}

impl SampledMemory {
    /// Ignores all change since the last sample, since this worker did not cause it.
    pub fn skip_to(&mut self, now: Memory) {
        self.resident.process_bytes = now.peak_memory_bytes;
        self.footprint.process_bytes = now.peak_footprint_bytes;
    }

    pub fn add_sample(&mut self, now: Memory) {
        self.resident.add_sample(now.peak_memory_bytes);
        self.footprint.add_sample(now.peak_footprint_bytes);
    }

    /// Returns the peak since the last call, and starts a new peak.
    pub fn take_peak(&mut self) -> Memory {
        Memory {
            peak_memory_bytes: self.resident.take_peak(),
            peak_footprint_bytes: self.footprint.take_peak(),
            ..Memory::default()
        }
    }
}

impl Share {
    fn add_sample(&mut self, now_bytes: Option<u64>) {
        if let Some((now_bytes, before_bytes)) = now_bytes.zip(self.process_bytes) {
            self.held_bytes += now_bytes as i64 - before_bytes as i64;
            self.peak_bytes = self.peak_bytes.max(self.held_bytes);
        }
        self.process_bytes = now_bytes;
    }

    fn take_peak(&mut self) -> Option<u64> {
        let peak_bytes = std::mem::replace(&mut self.peak_bytes, self.held_bytes);
        (peak_bytes > 0).then_some(peak_bytes as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_changes_during_its_own_requests_counts() {
        let at = |bytes| Memory { peak_memory_bytes: Some(bytes), ..Memory::default() };
        let mut memory = SampledMemory::default();
        let mut peak_of_request = |start, samples: &[u64]| {
            memory.skip_to(at(start));
            samples.iter().for_each(|bytes| memory.add_sample(at(*bytes)));
            let peak = memory.take_peak();
            assert_eq!(peak.peak_footprint_bytes, None);
            peak.peak_memory_bytes
        };
        assert_eq!(peak_of_request(1000, &[1000]), None);
        assert_eq!(peak_of_request(1000, &[1050, 1300, 1200]), Some(300));
        // Another model has been loaded meanwhile.
        assert_eq!(peak_of_request(5000, &[5020, 5000]), Some(220));
    }
}
