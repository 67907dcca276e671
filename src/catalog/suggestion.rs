//! What to say about a `--model` that names nothing: the forms that would work.

use super::family::Family;
use super::model::Model;
use super::ollama;
use crate::support::text;
use itertools::Itertools;
use std::path::Path;

const HUB_HOSTS: [&str; 2] = ["huggingface.co/", "hf.co/"];
const OLLAMA_HOSTS: [&str; 2] = ["ollama.com/", "registry.ollama.ai/"];
/// The most letters by which a name may differ from a model's and still be taken for a typo.
const MAX_TYPO_EDITS: usize = 2;

/// The error message for a `--model` that is no catalog name, address or existing path.
/// `all` is every family in the catalog.
pub fn for_unknown_model(all: &[&Family], typed: &str, synthetic: bool) -> String {
    let typed = text::excerpt(typed.trim());
    if let Some(address) = address_for_url(&typed) {
        return format!("--model takes no URL; write {address}");
    }
    if typed.contains("://") {
        return "--model takes no URL; for a file on Hugging Face, write hf:owner/repo/file.gguf"
            .to_owned();
    }
    if let Some(address) = hub_address_for(&typed) {
        return format!(
            "the model {typed} does not exist here; check the path, or write hf:{address} if it is on Hugging Face"
        );
    }
    if typed.contains(std::path::is_separator) || typed.to_lowercase().ends_with(".gguf") {
        return format!(
            "the model file {typed} does not exist; check the path, or write hf:owner/repo/file.gguf for a file on Hugging Face"
        );
    }
    let from_catalog = catalog_advice(all, &typed.to_lowercase(), synthetic);
    if typed.contains(':') || ollama::find(&typed).is_ok() {
        return format!(
            "unknown model \"{typed}\"; for Ollama's model, write ollama:{typed}. For the catalog's, {from_catalog}"
        );
    }
    format!("unknown model \"{typed}\"; {from_catalog}")
}

/// The `hf:` or `ollama:` address for a page or a download link on either site.
fn address_for_url(typed: &str) -> Option<String> {
    let url = typed.split_once("://").map_or(typed, |(_, rest)| rest);
    let url = url.split(['?', '#']).next()?.trim_start_matches("www.").trim_end_matches('/');
    if let Some(name) = OLLAMA_HOSTS.iter().find_map(|host| url.strip_prefix(host)) {
        return Some(format!("ollama:{}", name.trim_start_matches("library/")));
    }
    let path = HUB_HOSTS.iter().find_map(|host| url.strip_prefix(host))?;
    Some(match &path.split('/').collect_vec()[..] {
        [owner, repo, "blob" | "resolve" | "tree", revision, file @ ..] => {
            let place = [owner, repo].into_iter().chain(file).join("/");
            match *revision {
                "main" => format!("hf:{place}"),
                _ => format!("hf:{place}@{revision}"),
            }
        }
        _ => format!("hf:{path}"),
    })
}

/// What should follow `hf:`, if `typed` looks more like a repository than a path on this machine.
fn hub_address_for(typed: &str) -> Option<&str> {
    let (first, rest) = typed.split_once('/')?;
    // Another prefix, such as `huggingface:`, is dropped.
    let owner = first.rsplit(':').next()?;
    let is_owner = owner.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && !Path::new(first).exists();
    let is_file_in_folder = !rest.contains('/') && rest.to_lowercase().ends_with(".gguf");
    (is_owner && !rest.is_empty() && !is_file_in_folder)
        .then(|| &typed[first.len() - owner.len()..])
}

/// The catalog's model that `typed` misspells, or else the models or families that are near it.
fn catalog_advice(all: &[&Family], typed: &str, synthetic: bool) -> String {
    let names_of = |family: &Family| Model::names_in(family, synthetic);
    // A different digit is a different size or quantization, and no typo.
    let digits = |name: &str| name.chars().filter(char::is_ascii_digit).collect::<String>();
    let misspelt = all
        .iter()
        .copied()
        .flat_map(names_of)
        .filter(|name| digits(name) == digits(typed))
        .map(|name| (strsim::damerau_levenshtein(&name, typed), name))
        .min();
    if let Some((..=MAX_TYPO_EDITS, name)) = misspelt.filter(|_| !ends_in_a_size(typed)) {
        return format!("did you mean {name}?");
    }
    let mut families = near_families(all, typed);
    families.retain(|family| !names_of(family).is_empty());
    match &families[..] {
        [] => "`bench models` lists the names".to_owned(),
        [family] => format!("choose one of {}", names_of(family).join(", ")),
        [first, ..] => format!(
            "the nearest families are {}, and `bench models {}` lists a family's models",
            families.iter().map(|family| &family.name).join(", "),
            first.name
        ),
    }
}

/// The families that pass the strictest test that any family passes.
fn near_families<'a>(all: &[&'a Family], typed: &str) -> Vec<&'a Family> {
    let whole = without_punctuation(typed);
    let (before_last_word, _) = typed.rsplit_once(['-', ':']).unwrap_or_default();
    let all_series = all.iter().copied().map(|family| series(&family.name));
    let nearest_series = text::nearest(series(typed), all_series);
    let tests: [&dyn Fn(&str) -> bool; 5] = [
        &|name| without_punctuation(name) == whole,
        &|name| series(name) == typed,
        &|name| !whole.is_empty() && without_punctuation(name).starts_with(&whole),
        &|name| {
            !ends_in_a_size(typed)
                && without_punctuation(name) == without_punctuation(before_last_word)
        },
        &|name| Some(series(name)) == nearest_series,
    ];
    let passing = |test: &dyn Fn(&str) -> bool| {
        all.iter().copied().filter(|family| test(&family.name)).collect_vec()
    };
    tests.into_iter().map(passing).find(|families| !families.is_empty()).unwrap_or_default()
}

/// Whether the last word is a count of parameters, such as `8b`, which is no misspelling of `8bit`.
fn ends_in_a_size(name: &str) -> bool {
    let (_, last_word) = name.rsplit_once(['-', ':']).unwrap_or_default();
    last_word.strip_suffix(['b', 'm']).is_some_and(|number| number.parse::<f64>().is_ok())
}

/// The first word of a name, such as `qwen3` in `qwen3-0.6b-4bit`.
fn series(name: &str) -> &str {
    name.split(['-', ':']).next().unwrap_or(name)
}

fn without_punctuation(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Catalog;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use std::sync::LazyLock;

    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| Catalog::load(&[]).unwrap());

    fn message_for(typed: &str, synthetic: bool) -> String {
        for_unknown_model(&CATALOG.families().collect_vec(), typed, synthetic)
    }

    #[track_caller]
    fn check_messages(cases: &[(&str, &str)]) {
        for (typed, words) in cases {
            let message = message_for(typed, false);
            assert!(message.contains(words), "{typed}: {message}");
        }
    }

    #[test]
    fn a_near_miss_gets_its_familys_models_and_a_typo_gets_one_name() {
        check_messages(&[
            ("smollm2-135m", "choose one of smollm2-135m-4bit, smollm2-135m-q4km, "),
            ("SmolLM2-135M-Q5_K_M", "choose one of smollm2-135m-4bit, "),
            ("smollm2-135m-3bit", "choose one of smollm2-135m-4bit, "),
            ("lfm2.5-8b", "choose one of lfm2.5-8b-a1b-"),
            (
                "qwen3",
                "families are qwen3-0.6b, qwen3-1.7b, qwen3-4b, and `bench models qwen3-0.6b`",
            ),
            ("qwen3-8b-4bit", "families are qwen3-0.6b, qwen3-1.7b, qwen3-4b, and"),
            ("lfm2.5-7b", "families are lfm2.5, lfm2.5-2.6b, "),
            ("lfm25-4bit", "did you mean lfm2.5-4bit?"),
            ("smolm2-135m-8bit", "did you mean smollm2-135m-8bit?"),
            ("zzz", "\"zzz\"; `bench models` lists the names"),
        ]);
    }

    #[test]
    fn only_models_that_can_be_had_are_offered() {
        assert!(!message_for("gemma3-1b", false).contains("6bit"));
        assert!(message_for("gemma3-1b", true).contains("gemma3-1b-6bit"));
    }

    #[test]
    fn a_name_from_elsewhere_gets_the_prefix_that_would_work() {
        check_messages(&[
            (
                "llama3.2:1b",
                "write ollama:llama3.2:1b. For the catalog's, choose one of llama3.2-1b-",
            ),
            ("Owner/Repo-360M", "write hf:Owner/Repo-360M if"),
            ("owner/repo:Q4_K_M", "write hf:owner/repo:Q4_K_M if"),
            ("huggingface:owner/repo/m.gguf", "write hf:owner/repo/m.gguf if"),
            ("hf.co/owner/repo:Q4_0", "write hf:owner/repo:Q4_0"),
            ("https://huggingface.co/o/r/resolve/v1/a/m.gguf?download=true", "hf:o/r/a/m.gguf@v1"),
            ("https://ollama.com/library/gemma3:1b", "write ollama:gemma3:1b"),
            ("https://other.example/m.gguf", "write hf:owner/repo/file.gguf"),
        ]);
        for path in ["./a/b", "/a/b", "models/m.gguf", "src/absent", "C:/a/b"] {
            check_messages(&[(path, "write hf:owner/repo/file.gguf for")]);
        }
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn any_name_gets_a_remedy(typed in "(hf.co/|qwen3|é)?[a-c0-9é/:. -]{0,9}") {
            prop_assert!(message_for(&typed, false).contains("; "));
        }
    }
}
