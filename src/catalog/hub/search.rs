//! Finds the file that `hf:owner/repo:Q4_K_M` means.

use super::cache::{HubFile, cached_files, only_gguf};
use super::listing::list;
use crate::gguf::shards;
use anyhow::{Result, bail};

/// The files whose name holds `tag` as whole words. A split model counts once, by its first shard.
fn tagged(files: &[String], tag: &str) -> Vec<String> {
    let words = |text: &str| {
        text.to_lowercase().split(['-', '.', '/']).map(str::to_owned).collect::<Vec<_>>()
    };
    let wanted = words(tag);
    let matches = files.iter().filter(|file| {
        let words = words(file);
        words.windows(wanted.len()).any(|window| window == wanted)
            && !words.contains(&"mmproj".to_owned())
            && shards::siblings(file).is_none_or(|names| names[0] == **file)
    });
    let mut matches: Vec<_> = matches.cloned().collect();
    // Variants add a word to the plain name, as in `UD-Q4_K_M`.
    let fewest = matches.iter().map(|file| words(file).len()).min();
    matches.retain(|file| Some(words(file).len()) == fewest);
    matches.sort();
    matches.dedup();
    matches
}

/// The one cached file that has the tag, if there is just one.
pub fn cached_by_tag(repo: &str, tag: &str) -> Result<Option<HubFile>> {
    let folder = HubFile::new(repo, "any", None)?.repo_folder()?;
    match &tagged(&only_gguf(cached_files(&folder)), tag)[..] {
        [cached] => HubFile::new(repo, cached, None).map(Some),
        _ => Ok(None),
    }
}

/// Asks the hub for the file that has the tag.
pub fn by_tag(repo: &str, tag: &str) -> Result<HubFile> {
    let files = only_gguf(list(repo)?);
    match &tagged(&files, tag)[..] {
        [file] => HubFile::new(repo, file, None),
        [] if files.is_empty() => bail!("{repo} has no GGUF files; choose a repository that has"),
        [] => bail!(
            "{repo} has no file for {tag}. Choose one of these with --model hf:{repo}/FILE: {}",
            files.join(", ")
        ),
        several => bail!(
            "{repo} has several files for {tag}. Choose one with --model hf:{repo}/FILE: {}",
            several.join(", ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_matches_whole_words_in_any_case() {
        let files = [
            "m-Q4_K_M.gguf",
            "m-UD-Q4_K_M.gguf",
            "m-Q4_K.gguf",
            "m-BF16.gguf",
            "mmproj-F16.gguf",
            "Q8_0/m-Q8_0-00001-of-00002.gguf",
            "Q8_0/m-Q8_0-00002-of-00002.gguf",
        ]
        .map(str::to_owned);
        for (tag, found) in [
            ("q4_k_m", &files[..1]),
            ("UD-Q4_K_M", &files[1..2]),
            ("Q4_K", &files[2..3]),
            ("F16", &[]),
            ("Q8_0", &files[5..6]),
        ] {
            assert_eq!(tagged(&files, tag), found, "{tag}");
        }
    }
}
