//! The command line as a result file records it.

use itertools::Itertools;
use ondevice_bench::phone::Via;
use ondevice_bench::results;
use ondevice_bench::study::{Speculation, split_server_name};
use ondevice_bench::support::files;
use std::path::Path;

/// Flags that say where output goes or what it is called, and not what was measured.
const LEFT_OUT: [&str; 8] =
    ["--out", "-o", "--report", "--resume", "--json", "--wide", "--label", "--commit"];
/// Flags whose values may name a host or a user, each with what is recorded instead.
const PRIVATE: [(&str, &str); 2] = [("--worker", "COMMAND"), ("--via-program", "PATH")];

/// This process's arguments, without what would name a folder, a host or a user.
pub fn command_line(keeps_text: bool) -> Vec<String> {
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    shareable(arguments, keeps_text)
}

fn shareable(arguments: impl Iterator<Item = String>, keeps_text: bool) -> Vec<String> {
    let split_value = |word: String| match word.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => vec![flag.to_owned(), value.to_owned()],
        _ if word.starts_with('-')
            && word.len() > 2
            && word.as_bytes()[1].is_ascii_alphabetic() =>
        {
            vec![word[..2].to_owned(), word[2..].trim_start_matches('=').to_owned()]
        }
        _ => vec![word],
    };
    let short = |item: &str| match Path::new(item) {
        path if path.is_absolute() || path.exists() => files::name_of(path),
        _ => ondevice_bench::catalog::shareable_model_name(item),
    };
    let mut words: Vec<String> = Vec::new();
    for word in arguments {
        // A system message is any text, so it may look like a flag.
        let is_text = words.last().is_some_and(|last| last == "--system");
        words.extend(if is_text { vec![word] } else { split_value(word) });
    }
    let mut words = words.into_iter().peekable();
    let mut command = vec!["bench".to_owned()];
    while let Some(word) = words.next() {
        if LEFT_OUT.contains(&word.as_str()) {
            words.next_if(|value| !value.starts_with('-'));
        } else if let Some((_, stand_in)) = PRIVATE.iter().find(|(flag, _)| *flag == word) {
            words.next();
            command.extend([word, (*stand_in).to_owned()]);
        } else if word == "--url" {
            let typed = words.next().unwrap_or_default();
            let name = split_server_name(&typed).map(|(name, _)| format!("{name}="));
            command.extend([word, name.unwrap_or_default() + "URL"]);
        } else if word == "--via" {
            command.extend([
                word,
                Via::parse(&words.next().unwrap_or_default()).shareable().to_owned(),
            ]);
        } else if word == "--system" {
            let value = match words.next().unwrap_or_default() {
                path if Path::new(&path).exists() => short(&path),
                text if keeps_text => text,
                _ => "TEXT".to_owned(),
            };
            command.extend([word, value]);
        } else if ["--speculate", "--baseline-speculate"].contains(&word.as_str()) {
            let with_short_drafter = |item: &str| match Speculation::parse(item) {
                Ok(parsed) => {
                    Speculation { drafter: parsed.drafter.map(short).as_deref(), ..parsed }.text()
                }
                Err(_) => item.to_owned(),
            };
            let typed = words.next().unwrap_or_default();
            command.extend([word, typed.split(',').map(with_short_drafter).join(",")]);
        } else if ["--engine-option", "--baseline-engine-option"].contains(&word.as_str()) {
            command.extend([word, results::redact(&words.next().unwrap_or_default())]);
        } else if Path::new(&word).exists() {
            command.push(short(&word));
        } else {
            command.push(word.split(',').map(str::trim).map(short).join(","));
        }
    }
    command
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_recorded_command_names_no_folder_host_or_user() {
        let typed = "run -m/home/me/a.gguf,hf:o/r/b.gguf --json --url=http://mine:1 -o/home/me/r.json --resume --via me@pi --speculate off,draft:/home/me/d.gguf --system -secret";
        assert_eq!(
            super::shareable(typed.split(' ').map(str::to_owned), false).join(" "),
            "bench run -m a.gguf,hf:o/r/b.gguf --url URL --via COMMAND --speculate off,draft:d.gguf --system TEXT"
        );
    }
}
