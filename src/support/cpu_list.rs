//! Sets of logical cores, written as Linux and `taskset` write them: `0-3,8`.

use itertools::Itertools;
use std::collections::BTreeSet;

pub type Cpus = BTreeSet<usize>;

/// Linux's `cpu_set_t` has room for no more.
pub const MAX_CPUS: usize = 1024;

pub fn parse(text: &str) -> Option<Cpus> {
    let mut cpus = Cpus::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: usize = first.trim().parse().ok()?;
        let last: usize = last.trim().parse().ok()?;
        if first > last || last >= MAX_CPUS {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus)
}

pub fn text(cpus: &Cpus) -> String {
    let cpus: Vec<_> = cpus.iter().collect();
    let mut ranges = cpus.chunk_by(|a, b| **a + 1 == **b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]
        #[test]
        fn a_set_is_read_back_as_it_was_written(cpus in prop::collection::btree_set(0..12usize, 1..9)) {
            prop_assert_eq!(parse(&text(&cpus)), Some(cpus));
        }
    }
}
