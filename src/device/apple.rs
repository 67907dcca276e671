//! Interprets the readings of Apple's systems. It makes no system call, so it is tested on every
//! system.

/// The cores of one `hw.perflevel`.
pub struct CoreTier {
    /// The tier's name. Older systems give none.
    pub name: Option<String>,
    pub cores: usize,
}

/// The number of cores that are not efficiency cores. `tiers` has the fastest tier first.
///
/// The second tier is not always the efficiency cores: an M5 Pro has "Super" and "Performance"
/// cores.
pub fn performance_cores(tiers: &[CoreTier]) -> Option<usize> {
    let (fastest, rest) = tiers.split_first()?;
    let is_fast = |tier: &&CoreTier| tier.name.as_ref().is_some_and(|name| name != "Efficiency");
    Some(fastest.cores + rest.iter().filter(is_fast).map(|tier| tier.cores).sum::<usize>())
}

/// The memory that new processes could take without swapping.
///
/// `used_bytes` is Activity Monitor's figure: programs' own pages, wired pages and the compressor.
/// `pageable_bytes` is the free, active and inactive pages, so programs' own pages are in both.
#[cfg(any(target_os = "macos", test))]
pub fn available_memory_bytes(total_bytes: u64, used_bytes: u64, pageable_bytes: u64) -> u64 {
    let unused_bytes = total_bytes.saturating_sub(used_bytes);
    // The system compresses programs' pages before it swaps. We assume that this halves their size.
    unused_bytes + pageable_bytes.saturating_sub(unused_bytes) / 2
}

/// Converts an IOReport count to joules. The unit differs from channel to channel.
#[cfg(any(target_os = "macos", test))]
pub fn joules(count: i64, unit: &str) -> Option<f64> {
    let per_joule = match unit.trim() {
        "mJ" => 1e3,
        "uJ" => 1e6,
        "nJ" => 1e9,
        _ => return None,
    };
    (count >= 0).then(|| count as f64 / per_joule)
}

/// Whether the output of `pmset -g ps` says that the Mac runs on battery.
#[cfg(any(target_os = "macos", test))]
pub fn is_on_battery(report: &str) -> bool {
    report.contains("'Battery Power'")
}

/// The battery's state, from the output of `pmset -g ps`.
#[cfg(any(target_os = "macos", test))]
pub fn battery(report: &str) -> Option<crate::protocol::Battery> {
    let line = report.lines().find(|line| line.contains("InternalBattery"))?;
    let percent = line.split_once('%')?.0.split_whitespace().last()?.parse::<u8>().ok()?;
    Some(crate::protocol::Battery { percent: percent.into(), plugged_in: !is_on_battery(report) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_needs_a_known_unit() {
        let counts = [(2500, "mJ"), (2_500_000, "uJ"), (2_500_000_000, "nJ  ")];
        assert_eq!(counts.map(|(count, unit)| joules(count, unit)), [Some(2.5); 3]);
        assert_eq!([joules(5, "ticks"), joules(i64::MIN, "nJ")], [None; 2]);
    }

    #[test]
    fn a_mac_that_drains_on_a_weak_charger_is_still_plugged_in() {
        let read = |source: &str, supply: &str| {
            let report = format!(
                "Now drawing from '{source}'\n -{supply} (id=7)\t41%; discharging; 2:05 remaining present: true\n"
            );
            battery(&report).map(|battery| (battery.percent, battery.plugged_in))
        };
        assert_eq!(read("Battery Power", "InternalBattery-0"), Some((41.0, false)));
        assert_eq!(read("AC Power", "InternalBattery-0"), Some((41.0, true)));
        assert_eq!(read("UPS Power", "Back-UPS"), None);
    }

    #[test]
    fn every_tier_counts_but_that_of_efficiency_cores() {
        let count = |tiers: &[(Option<&str>, usize)]| {
            let tier = |&(name, cores): &(Option<&str>, usize)| CoreTier {
                name: name.map(str::to_owned),
                cores,
            };
            performance_cores(&tiers.iter().map(tier).collect::<Vec<_>>())
        };
        assert_eq!(count(&[(Some("Performance"), 4), (Some("Efficiency"), 6)]), Some(4));
        assert_eq!(count(&[(Some("Super"), 6), (Some("Performance"), 12)]), Some(18));
        assert_eq!(count(&[(None, 8), (None, 2)]), Some(8));
        assert_eq!(count(&[]), None);
    }

    #[test]
    fn free_memory_is_what_is_unused_and_half_of_what_can_be_compressed() {
        let available_mb = |wired_or_compressed: u64, programs: u64, free_or_cached: u64| {
            available_memory_bytes(8000, wired_or_compressed + programs, programs + free_or_cached)
        };
        assert_eq!(available_mb(1000, 2000, 5000), 6000);
        assert_eq!(available_mb(6000, 1600, 400), 1200);
        assert_eq!(available_memory_bytes(8000, 8100, 0), 0);
    }
}
