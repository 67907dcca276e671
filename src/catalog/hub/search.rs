//! Finds the file that `hf:owner/repo:Q4_K_M` means.
//!
//! Only the whole list of a repository can say: what happens to be cached may be a variant.

use super::cache::{HubFile, cached_files, only_gguf};
use super::listing;
use super::repo::Repo;
use crate::gguf::shards;
use crate::support::monitor::Monitor;
use anyhow::{Result, anyhow, bail};
use std::collections::BTreeSet;

/// Parts of the names of files that are not models: importance matrices, projectors and drafters. The
/// case matters, for `MTP` in a name marks a whole model that includes its drafter.
const SIDECARS: [&str; 6] = ["imatrix", "mmproj", "mtp-", "dflash-", "eagle3-", "dspark-"];
/// Folders that hold only such files. A folder named `imatrix` is not one: it holds whole models.
const SIDECAR_FOLDERS: [&str; 6] = ["mmproj", "mtp", "dflash", "eagle3", "dspark", "draft"];
const SEPARATORS: [char; 3] = ['-', '.', '/'];
const TYPE_STARTS: [&str; 7] = ["q", "iq", "tq", "f", "bf", "mxfp", "nvfp"];

fn is_sidecar(file: &str) -> bool {
    let (folders, name) = file.rsplit_once('/').unwrap_or(("", file));
    let is_theirs =
        |folder: &str| SIDECAR_FOLDERS.iter().any(|kind| folder.eq_ignore_ascii_case(kind));
    SIDECARS.iter().any(|mark| name.contains(mark)) || folders.split('/').any(is_theirs)
}

/// Whether a file's name has `tag` as a whole word. An underscore may precede a type (`E2B_q4_0`),
/// but after a type it continues it (`Q4_0_4_4`).
fn has_tag(file: &str, tag: &str) -> bool {
    let file = file.to_lowercase();
    let tag = tag.to_lowercase();
    let is_type = TYPE_STARTS.iter().any(|start| tag.starts_with(start));
    !tag.is_empty()
        && file.match_indices(&tag).any(|(at, _)| {
            let before = &file[..at];
            let after = &file[at + tag.len()..];
            (before.is_empty() || before.ends_with(SEPARATORS) || is_type && before.ends_with('_'))
                && after.starts_with(SEPARATORS)
        })
}

/// The words of a name without a shard's numbers, and whether it had those.
fn words(file: &str) -> (BTreeSet<String>, bool) {
    let is_split = shards::siblings(file).is_some();
    let stem = if is_split { file.rsplitn(4, '-').last() } else { file.rsplitn(2, '.').last() };
    (stem.unwrap_or(file).split(SEPARATORS).map(str::to_lowercase).collect(), is_split)
}

/// The models that `tag` may mean. Where all others only add words to one name, as `UD-Q4_K_M`
/// does, or are its split form, it means that one.
fn tagged<'a>(files: &'a [String], tag: &str) -> Vec<&'a str> {
    let matches = files.iter().filter(|file| has_tag(file, tag) && !is_sidecar(file));
    let matches: Vec<_> = matches.map(String::as_str).collect();
    let is_plainer = |file: &str, other: &str| {
        let (own, is_split) = words(file);
        let (others, other_is_split) = words(other);
        own.is_subset(&others) && (own != others || !is_split && other_is_split)
    };
    let plain = matches
        .iter()
        .find(|file| matches.iter().all(|other| other == *file || is_plainer(file, other)));
    plain.map_or(matches.clone(), |file| vec![file])
}

fn choose(repo: &Repo, tag: &str, files: Vec<String>) -> Result<HubFile> {
    let files = only_gguf(files);
    let choice = choice_in(repo);
    match &tagged(&files, tag)[..] {
        [file] => HubFile::new(&repo.to_string(), file, None),
        [] if files.is_empty() => bail!("{repo} has no GGUF files; choose a repository that has"),
        [] => bail!(
            "{repo} has no file for {tag}. Choose one of these with {choice}: {}",
            files.join(", ")
        ),
        several => bail!(
            "{repo} has several files for {tag}. Choose one with {choice}: {}",
            several.join(", ")
        ),
    }
}

/// The one projector among a repository's `files`, in the first of the usual types that it has.
pub fn projector(repo: &Repo, files: Vec<String>) -> Result<HubFile> {
    const TYPES: [&str; 4] = ["f16", "bf16", "q8_0", "f32"];
    let mut files = only_gguf(files);
    files.retain(|file| file.to_lowercase().contains("mmproj"));
    if let Some(tag) = TYPES.iter().find(|tag| files.iter().any(|file| has_tag(file, tag))) {
        files.retain(|file| has_tag(file, tag));
    }
    match &files[..] {
        [file] => HubFile::new(&repo.to_string(), file, None),
        [] => bail!(
            "{repo} has no projector, which pictures need; choose a vision model, or give --projector"
        ),
        several => bail!(
            "{repo} has several projectors. Choose one with --projector hf:{}/FILE{}: {}",
            repo.name,
            repo.suffix(),
            several.join(", ")
        ),
    }
}

fn choice_in(repo: &Repo) -> String {
    format!("--model hf:{}/FILE{}", repo.name, repo.suffix())
}

/// What the tag meant when the hub was last asked.
pub fn as_last_listed(repo: &Repo, tag: &str) -> Option<HubFile> {
    choose(repo, tag, listing::remembered(repo)?).ok()
}

pub fn by_tag(repo: &Repo, tag: &str, monitor: &Monitor) -> Result<HubFile> {
    let files = listing::files_of(repo, monitor).map_err(|error| {
        match only_gguf(cached_files(repo).unwrap_or_default()).join(", ") {
            cached if cached.is_empty() => error,
            cached => {
                anyhow!("{error:#}. Or choose a cached file with {}: {cached}", choice_in(repo))
            }
        }
    })?;
    choose(repo, tag, files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(files: &str, tag: &str) -> String {
        let files = only_gguf(files.split(' ').map(|name| format!("{name}.gguf")).collect());
        tagged(&files, tag).join(" ").replace(".gguf", "")
    }

    #[test]
    fn the_projector_is_taken_in_16_bits_and_never_chosen_between_models() {
        let found = |files: &str| {
            let files = files.split(' ').map(|name| format!("{name}.gguf")).collect();
            projector(&Repo::parse("o/r").unwrap(), files).map(|file| file.file).ok()
        };
        assert_eq!(found("m-F16 mmproj-BF16 mmproj-F32 mmproj-F16").unwrap(), "mmproj-F16.gguf");
        assert_eq!(found("m-Q4_0 m.mmproj").unwrap(), "m.mmproj.gguf");
        assert_eq!((found("m-F16"), found("mmproj-1b-f16 mmproj-4b-f16")), (None, None));
    }

    #[test]
    fn a_tag_matches_a_whole_type_in_any_case() {
        let files = "m-Q4_K_M m-Q4_K m-BF16 m-E2B_q4_0-it m-Q4_0_4_4 m-IQ4_XS m.Q5_1";
        for (tag, file) in [
            ("q4_k_m", "m-Q4_K_M"),
            ("Q4_K", "m-Q4_K"),
            ("Q4_0", "m-E2B_q4_0-it"),
            ("Q5_1", "m.Q5_1"),
            ("F16", ""),
            ("Q4_XS", ""),
            ("K_M", ""),
            ("", ""),
        ] {
            assert_eq!(found(files, tag), file, "{tag}");
        }
    }

    #[test]
    fn a_tag_means_the_plain_model_and_never_chooses_between_models() {
        let split = "Q8_0/m-Q8_0-00001-of-00002";
        for (files, file) in [
            ("m-UD-Q8_0 m-Q8_0 m-QAD-Q8_0", "m-Q8_0"),
            ("m-UD-Q8_0", "m-UD-Q8_0"),
            ("mmproj-Q8_0 mtp-Q8_0 m-Q8_0.imatrix eagle3-m-Q8_0", ""),
            ("mmproj-Q8_0 m-MTP-Q8_0", "m-MTP-Q8_0"),
            ("MTP/m-Q8_0-MTP DFlash/m-Q8_0", ""),
            ("MTP/m-Q8_0-MTP imatrix/m-Q8_0", "imatrix/m-Q8_0"),
            (&format!("m-UD-Q8_0 {split} Q8_0/m-Q8_0-00002-of-00002"), split),
            (&format!("{split} m-Q8_0"), "m-Q8_0"),
            ("m-1b-Q8_0 m-7b-chat-Q8_0", "m-1b-Q8_0 m-7b-chat-Q8_0"),
        ] {
            assert_eq!(found(files, "Q8_0"), file, "{files}");
        }
        assert_eq!(found("m-UD-Q8_0 m-Q8_0", "UD-Q8_0"), "m-UD-Q8_0");
    }
}
