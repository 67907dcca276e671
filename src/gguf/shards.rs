//! A model that is split over files named `NAME-00001-of-00003.gguf`.

use super::{Gguf, Keys, Value};
use crate::support::files;
use anyhow::{Context, Result, ensure};

/// The names of all shards, in order, if `name` is that of one.
pub fn siblings(name: &str) -> Option<Vec<String>> {
    let (start, end) = name.rsplit_once("-of-")?;
    let ((stem, number), (count, extension)) = (start.rsplit_once('-')?, end.split_at_checked(5)?);
    let is_number =
        |digits: &str| digits.len() == 5 && digits.bytes().all(|digit| digit.is_ascii_digit());
    let last: usize =
        count.parse().ok().filter(|last| *last > 0 && is_number(number) && is_number(count))?;
    Some((1..=last).map(|number| format!("{stem}-{number:05}-of-{count}{extension}")).collect())
}

/// The whole model that `opened` is a shard of, which may be itself.
pub fn complete(opened: Gguf, keys: Keys) -> Result<Gguf> {
    let count_of = |shard: &Gguf, key| shard.metadata.optional(key, Value::as_count);
    let Some(count @ 2..) = count_of(&opened, "split.count")? else { return Ok(opened) };
    let (path, name) = (&opened.paths[0], files::name_of(&opened.paths[0]));
    let names = siblings(&name).filter(|names| names.len() == count).with_context(|| {
        format!("{name} is one of {count} shards, and its name does not lead to the others; name them as in NAME-00001-of-{count:05}.gguf")
    })?;
    let open = |(number, name): (usize, &String)| {
        let path = path.with_file_name(name);
        ensure!(path.exists(), "the shard {name} is missing; put all {count} shards in one folder");
        let shard = Gguf::open_one(&path, keys)?;
        ensure!(
            count_of(&shard, "split.no")? == Some(number)
                && count_of(&shard, "split.count")? == Some(count),
            "{name} is not shard {} of this model; download it again",
            number + 1
        );
        Ok(shard)
    };
    let mut whole = open((0, &names[0]))?;
    for shard in names.iter().enumerate().skip(1).map(open) {
        let shard = shard?;
        whole.bytes += shard.bytes;
        whole.paths.extend(shard.paths);
        whole.holders.extend(shard.holders);
        whole.tensors.extend(shard.tensors);
    }
    ensure!(
        count_of(&whole, "split.tensors.count")?.is_none_or(|count| count == whole.tensors.len()),
        "the shards of {name} do not add up to one model; download them again"
    );
    Ok(whole)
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
