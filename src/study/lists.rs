//! Options that take comma lists or repeat.

use crate::support::lists::unique;
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::path::Path;

const MAX_THREADS: usize = 1024;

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

pub fn threads(values: &[String], default: usize) -> Result<Vec<usize>> {
    let mut counts = Vec::new();
    for item in split("--threads", values, &default.to_string())? {
        let (first, last) =
            item.split_once('-').or(item.split_once("..")).unwrap_or((&item, &item));
        let count =
            |text: &str| text.trim().parse().ok().filter(|count| (1..=MAX_THREADS).contains(count));
        let (first, last) = count(first).zip(count(last)).filter(|(first, last)| first <= last).with_context(|| {
            format!("--threads {item} is not valid; give counts from 1 to {MAX_THREADS}, such as 1,2,4 or 1-6")
        })?;
        counts.extend(first..=last);
    }
    Ok(unique(counts))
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
    fn thread_lists_take_ranges_and_drop_repeats() {
        assert_eq!(threads(&["4, 1-3".into(), "2,8,".into()], 9).unwrap(), [4, 1, 2, 3, 8]);
        assert_eq!(threads(&[], 9).unwrap(), [9]);
        for bad in ["0", "3-1", "two", "1-99999999999", ",", "-1"] {
            assert!(
                threads(&[bad.into()], 9).unwrap_err().to_string().contains("--threads"),
                "{bad}"
            );
        }
    }

    #[test]
    fn a_file_with_a_comma_in_its_name_stays_whole() {
        let folder = crate::testing::file_tree([("a, b.txt", "")]);
        let path = [folder.path().join("a, b.txt").display().to_string()];
        assert_eq!(split("--prompt", &path, "").unwrap(), path);
    }
}
