//! How much a process can still map. Without extended addressing, an iOS app may run out of
//! addresses before it reaches its memory limit.

const PRECISION_BYTES: u64 = 16 << 20;

/// The largest unused range of addresses, up to `most_bytes`.
pub fn largest_hole_bytes(most_bytes: u64) -> u64 {
    largest_that(can_reserve, most_bytes)
}

fn largest_that(fits: impl Fn(u64) -> bool, most_bytes: u64) -> u64 {
    if fits(most_bytes) {
        return most_bytes;
    }
    let mut fitting = 0;
    let mut too_large = most_bytes;
    while too_large - fitting > PRECISION_BYTES {
        let middle = fitting.midpoint(too_large);
        if fits(middle) { fitting = middle } else { too_large = middle }
    }
    fitting
}

/// Whether `bytes` of addresses can be reserved. The test takes no memory, since the range can be
/// neither read nor written.
fn can_reserve(bytes: u64) -> bool {
    let Ok(bytes) = usize::try_from(bytes) else { return false };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: the system chooses unused addresses, and only those are given back.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, bytes) == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_cut_to_the_largest_hole() {
        let hole = 5_400_000_000;
        let found = largest_that(|bytes| bytes <= hole, 6_100_000_000);
        assert!((hole - PRECISION_BYTES..=hole).contains(&found), "{found}");
        assert_eq!(largest_hole_bytes(100_000_000), 100_000_000);
        assert!(!can_reserve(1 << 62));
    }
}
