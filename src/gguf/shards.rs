//! A model that is split over files named `NAME-00001-of-00003.gguf`.

/// The names of all shards in order, or `None` if `name` is not a shard's.
pub fn siblings(name: &str) -> Option<Vec<String>> {
    let (start, end) = name.rsplit_once("-of-")?;
    let (stem, number) = start.rsplit_once('-')?;
    let (count, extension) = end.split_at_checked(5)?;
    let is_number =
        |digits: &str| digits.len() == 5 && digits.bytes().all(|digit| digit.is_ascii_digit());
    let last: usize =
        count.parse().ok().filter(|last| *last > 0 && is_number(number) && is_number(count))?;
    Some((1..=last).map(|number| format!("{stem}-{number:05}-of-{count}{extension}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_shards_name_gives_them_all() {
        assert_eq!(
            siblings("a-of-b-00002-of-00002.GGUF").unwrap(),
            ["a-of-b-00001-of-00002.GGUF", "a-of-b-00002-of-00002.GGUF"]
        );
        for name in [
            "m.gguf",
            "best-of-three.gguf",
            "m-1-of-2.gguf",
            "m-00001-of-00000.gguf",
            "m-00001-of-0000é",
        ] {
            assert_eq!(siblings(name), None);
        }
    }
}
