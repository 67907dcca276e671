//! Options that take comma lists or repeat.

use crate::support::lists::unique;
use anyhow::{Result, ensure};
use std::collections::HashMap;
use std::path::Path;

/// Every item once, in order. The path of a file that exists is never split at its commas.
pub fn split(flag: &str, values: &[String], default: &str) -> Result<Vec<String>> {
    let default = [default.to_owned()];
    let values = if values.is_empty() { &default[..] } else { values };
    let items = values.iter().flat_map(|value| match Path::new(value).is_file() {
        true => vec![value.as_str()],
        false => value.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
    });
    let items = unique(items.map(str::to_owned));
    ensure!(!items.is_empty(), "{flag} is empty; give it a value or leave it out");
    Ok(items)
}

/// Files of one name from different folders become `name`, `name #2`, and so on.
pub fn number_repeats<'a>(names: impl Iterator<Item = &'a mut String>) {
    let mut seen = HashMap::new();
    for name in names {
        let count = *seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if count > 1 {
            *name = format!("{name} #{count}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_a_comma_in_its_name_stays_whole() {
        let folder = crate::testing::file_tree([("a, b.txt", "")]);
        let path = [folder.path().join("a, b.txt").display().to_string()];
        assert_eq!(split("--prompt", &path, "").unwrap(), path);
    }
}
