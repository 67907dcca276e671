//! Text that comes from people or goes to them.

use super::units;
use anyhow::{Context, Result, anyhow, ensure};
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::LazyLock;

pub const NOT_UNICODE: &str =
    "it is not UTF-8 or UTF-16 text; save it as UTF-8, which a spreadsheet calls CSV UTF-8";

/// Reads UTF-8, or UTF-16 with a byte order mark, and makes its line ends LF.
pub fn read(path: &Path, limit_bytes: u64) -> Result<String> {
    read_stream(open(path, limit_bytes)?, &path.display(), limit_bytes)
}

/// Like [`read`], a part at a time. Line ends stay as they are, and the reader must check that the bytes are UTF-8.
///
/// Its first buffer holds the file's whole start, so that a reader can see the form before it takes any of it.
pub fn stream(path: &Path, limit_bytes: u64) -> Result<impl BufRead + use<>> {
    const START_BYTES: u64 = 1 << 16;
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let decoder = decoder.utf8_passthru(true).strip_bom(true);
    let mut rest = decoder.build(open(path, limit_bytes)?);
    let mut start = Vec::new();
    rest.by_ref().take(START_BYTES).read_to_end(&mut start)?;
    Ok(Cursor::new(start).chain(BufReader::new(rest)))
}

fn open(path: &Path, limit_bytes: u64) -> Result<File> {
    let name = path.display();
    let file = File::open(path).with_context(|| format!("cannot open {name}; check the path"))?;
    ensure!(file.metadata()?.len() <= limit_bytes, too_large(&name, limit_bytes));
    Ok(file)
}

fn too_large(name: &dyn Display, limit_bytes: u64) -> String {
    format!("{name} is over the limit of {}; use a smaller file", units::bytes(limit_bytes))
}

/// Like [`read`], for what is open already.
pub fn read_stream(stream: impl Read, name: &dyn Display, limit_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    // A pipe has no length, so the limit also applies while reading.
    stream
        .take(limit_bytes + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {name}; give the path of a text file"))?;
    ensure!(bytes.len() as u64 <= limit_bytes, too_large(name, limit_bytes));
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !had_errors && !text.contains('\0'),
        "{name} is not UTF-8 or UTF-16 text; give a plain text file, or if it is one, save it as UTF-8"
    );
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Python writes `Infinity` and `NaN` into JSON, which has neither. This makes them null.
pub fn without_python_floats(json: &str) -> Cow<'_, str> {
    static TEXT_OR_FLOAT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("(?:[^"\\]|\\.)*")|-?Infinity|NaN"#).expect("the pattern is sound")
    });
    TEXT_OR_FLOAT.replace_all(json, |found: &Captures| {
        found.get(1).map_or("null", |text| text.as_str()).to_owned()
    })
}

/// Parses TOML. An error gives the line and column without quoting the line, which may be megabytes long.
pub fn parse_toml<T: DeserializeOwned>(source: &str) -> Result<T> {
    toml::from_str(source).map_err(|error| {
        let Some(before) = error.span().and_then(|span| source.get(..span.start)) else {
            return anyhow!("{}", error.message());
        };
        let line = before.split('\n').count();
        let column = before.chars().rev().take_while(|character| *character != '\n').count() + 1;
        anyhow!("line {line}, column {column}: {}", shortened(error.message(), 600))
    })
}

/// Escapes what could drive a terminal or reorder its text. Line feeds stay.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (character.is_control() && character != '\n') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Like [`printable`], for a table cell or a name.
pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

/// The start of a text that may be of any length, for a message.
pub fn excerpt(text: &str) -> String {
    shortened(text, 200)
}

/// The first line that reports an error, from the place that it names. A compiler may put warnings before it.
pub fn first_error_line(log: &str) -> Option<String> {
    log.lines().find_map(|line| {
        let (before, _) = line.split_once("error:")?;
        let start = before.trim_end().rfind(' ').map_or(0, |space| space + 1);
        Some(excerpt(line[start..].trim()))
    })
}

fn shortened(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The candidate that `typed` most likely meant, if any is close.
pub fn nearest<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = excerpt(typed).to_lowercase();
    let likeness = |candidate: &str| {
        let completes = if candidate.starts_with(&typed) { 0.7 } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&typed, candidate).max(completes)
    };
    candidates
        .into_iter()
        .map(|candidate| (likeness(candidate.as_ref()), candidate))
        .filter(|(score, _)| *score >= 0.5)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        read(file.path(), 64)
    }

    #[test]
    fn a_compilers_error_is_found_behind_its_prefixes_and_warnings() {
        let error = "program_source:9:3: error: no matching é";
        let warning = format!("program_source:1:1: warning: {}", "unused ".repeat(50));
        for log in [
            format!("Error while loading library: {error}"),
            format!("{warning}\n{error}\nx: error: y"),
        ] {
            assert_eq!(first_error_line(&log).as_deref(), Some(error));
        }
        assert_eq!(first_error_line(&warning), None);
    }

    #[test]
    fn editors_encodings_give_the_same_text() {
        let utf16: Vec<u8> = "\u{feff}é\r\nb ".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in ["é\nb ".as_bytes(), "\u{feff}é\r\nb ".as_bytes(), "é\rb ".as_bytes(), &utf16]
        {
            assert_eq!(read_bytes(bytes).unwrap(), "é\nb ");
        }
    }

    #[test]
    fn other_bytes_are_refused() {
        assert!(read_bytes(b"caf\xe9").unwrap_err().to_string().contains("save it as UTF-8"));
        assert!(read_bytes(&[b'a'; 65]).unwrap_err().to_string().contains("limit"));
    }

    #[test]
    fn a_toml_error_gives_its_place_and_stays_short() {
        let source = format!("a = 1\nb = ?{}", "x".repeat(100_000));
        let message = parse_toml::<toml::Table>(&source).unwrap_err().to_string();
        assert!(message.starts_with("line 2, column 5: ") && message.len() < 1000, "{message}");
    }

    #[test]
    fn escape_codes_are_shown_and_not_obeyed() {
        assert_eq!(one_line("a\x1b[2J\nb"), "a\\u{1b}[2J\\nb");
    }
}
