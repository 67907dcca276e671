//! What the readings of Apple's systems mean. It makes no system call, so it is tested everywhere.

/// The cores of one `hw.perflevel`.
pub struct CoreTier {
    /// Older systems give none.
    pub name: Option<String>,
    pub cores: usize,
}

/// All but the efficiency cores, of tiers that come fastest first.
///
/// The second tier is not always those: an M5 Pro has "Super" and "Performance" cores.
pub fn performance_cores(tiers: &[CoreTier]) -> Option<usize> {
    let (fastest, rest) = tiers.split_first()?;
    let is_fast = |tier: &&CoreTier| tier.name.as_ref().is_some_and(|name| name != "Efficiency");
    Some(fastest.cores + rest.iter().filter(is_fast).map(|tier| tier.cores).sum::<usize>())
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
