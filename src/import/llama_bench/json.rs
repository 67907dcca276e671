//! Finds the tests that are JSON objects, whatever text surrounds them.

use super::row::{Found, Row};
use anyhow::{Context, Result, anyhow};
use regex::Regex;
use serde_json::{Map, Value};
use std::sync::LazyLock;

/// The most objects that may be nested in a test. llama-bench nests none, but a script may have
/// added some. The bound keeps parsing linear.
const MOST_INNER_OBJECTS: usize = 8;
const TEST_FIELDS: [&str; 5] =
    ["build_commit", "model_filename", "n_prompt", "n_gen", "samples_ns"];

type Object = Map<String, Value>;

/// Adds the JSON tests in `source` to `found`. Returns the remaining text, in which every line
/// keeps its line number.
pub fn take_tests(source: &str, found: &mut Found) -> Result<String> {
    let starts = object_starts(source);
    let start_of = |place: usize| starts.get(place).copied().unwrap_or(source.len());
    let mut rest = String::new();
    let mut done = 0;
    let mut line = 1;
    for (place, start) in starts.iter().copied().enumerate() {
        let own = &source[start..start_of(place + 1)];
        if start < done || !names_test_field(own) {
            continue;
        }
        let (row, length) =
            match first_object(&source[start..start_of(place + 1 + MOST_INNER_OBJECTS)]) {
                Ok((object, length)) => (row_of(object), length),
                Err(_) => without_log_lines(own),
            };
        let before = &source[done..start];
        let taken = &source[start..start + length];
        let [lines_before, lines_taken] = [before, taken].map(|text| text.matches('\n').count());
        found.add(line + lines_before, row)?;
        rest.push_str(before);
        rest.push_str(&"\n".repeat(lines_taken));
        done = start + length;
        line = line + lines_before + lines_taken;
    }
    Ok(rest + &source[done..])
}

/// Where a test may begin: at a brace that opens its line, or at one with a test's field after it on its line.
///
/// Any other brace belongs to a log, and may be in the middle of a test.
fn object_starts(source: &str) -> Vec<usize> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)^[ \t,\[\]}]*(\{)|\{[ \t]*"[^{\n]*"#).expect("a fixed pattern")
    });
    let start = |found: regex::Captures| match found.get(1) {
        Some(brace) => Some(brace.start()),
        None => {
            found.get(0).filter(|text| names_test_field(text.as_str())).map(|text| text.start())
        }
    };
    START.captures_iter(source).filter_map(start).collect()
}

fn names_test_field(text: &str) -> bool {
    text.split('"').any(|word| TEST_FIELDS.contains(&word))
}

/// The object that `text` starts with, and its length.
fn first_object(text: &str) -> Result<(Object, usize)> {
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<Object>();
    let object = objects.next().context("is empty")?.map_err(|error| {
        let cause = if error.is_eof() { "is cut short" } else { "is not valid JSON" };
        anyhow!(cause)
    })?;
    Ok((object, objects.byte_offset()))
}

/// Reads an object that has a field on each line, and other output between them.
///
/// If the object cannot be read, only the lines before the first line of other output are consumed.
fn without_log_lines(text: &str) -> (Result<Row>, usize) {
    let is_own = |line: &&str| line.trim_start().starts_with(['{', '"', '}']);
    let lines = || text.split_inclusive('\n');
    match first_object(&lines().filter(is_own).collect::<String>()) {
        Ok((object, mut own_bytes)) => {
            let mut length = 0;
            for line in lines() {
                let taken = if is_own(&line) { line.len().min(own_bytes) } else { line.len() };
                own_bytes -= if is_own(&line) { taken } else { 0 };
                length += taken;
                if own_bytes == 0 {
                    break;
                }
            }
            (row_of(object), length)
        }
        Err(cause) => (Err(cause), lines().take_while(is_own).map(str::len).sum()),
    }
}

fn row_of(object: Object) -> Result<Row> {
    let mut row = Row::default();
    for (name, value) in object {
        let text = match value {
            _ if name == "samples_ns" => {
                let samples = serde_json::from_value(value);
                row.samples_ns = samples.context("has samples_ns that are not numbers")?;
                continue;
            }
            Value::String(text) => text,
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            Value::Null | Value::Array(_) | Value::Object(_) => continue,
        };
        row.fields.insert(name, text);
    }
    Ok(row)
}
