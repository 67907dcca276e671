//! Lists that keep their order.

use itertools::Itertools;
use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;

/// The first of each item, in order.
pub fn unique<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().unique().collect()
}

/// Groups in the order of their first items.
pub fn grouped<T, K: Clone + Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut groups = Vec::<(K, Vec<T>)>::new();
    let mut places = HashMap::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// Such as `a, b and 3 more`: the first `most` names with `separator` between them, and a count of the rest.
pub fn abridged<T: Display>(
    names: impl IntoIterator<Item = T>,
    most: usize,
    separator: &str,
) -> String {
    let mut names = names.into_iter();
    let named = names.by_ref().take(most).join(separator);
    match names.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// The items of lists with commas, each once. A path that exists is never split.
pub fn split_at_commas(lists: &[String]) -> Vec<String> {
    let items = lists.iter().flat_map(|list| match std::path::Path::new(list).exists() {
        true => vec![list.as_str()],
        false => list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
    });
    unique(items.map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_that_are_left_out_are_counted() {
        assert_eq!(abridged(1..=2, 2, ", "), "1, 2");
        assert_eq!(abridged(1..=5, 2, "; "), "1; 2 and 3 more");
    }
}
