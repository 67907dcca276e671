//! Examples in a CSV file, as a spreadsheet saves it.

use super::conversation::{ANSWERS, QUESTIONS};
use super::records::{Sink, give_to_sink};
use crate::support::text;
use anyhow::{Context, Result, anyhow, ensure};
use csv::{ByteRecord, ReaderBuilder, StringRecord};
use serde_json::{Map, Value, json};
use std::cmp::Reverse;
use std::io::{BufRead, Read};
use std::path::Path;

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
/// Headings of the input, beyond those that JSON records have too.
const OTHER_QUESTIONS: [&str; 4] = ["text", "user", "message", "request"];
const OTHER_ANSWERS: [&str; 4] = ["expected_answer", "expected_output", "category", "class"];
/// promptfoo's heading for a column of checks, which a number may follow.
const CHECKS: &str = "__expected";
const REMEDY: &str = "name the columns input and expected in the first row";
/// The headings are among this many rows, which leaves room for a title above them.
const TOP_ROWS: usize = 10;

pub fn is_spreadsheet(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    ["csv", "tsv", "tab", "txt"].iter().any(|known| ending.eq_ignore_ascii_case(known))
}

fn rows<R: Read>(source: R, separator: u8) -> impl Iterator<Item = csv::Result<ByteRecord>> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true);
    reader.from_reader(source).into_byte_records()
}

fn filled_cells(row: &ByteRecord) -> usize {
    row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

/// The separator, and the number of rows above the headings. Those are the first row that names
/// both columns, or else the first with several cells. Excel may name the separator in a line of its own.
fn find_headings(source: &mut impl BufRead) -> Result<(u8, usize)> {
    let mut separators = SEPARATORS.to_vec();
    if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = *source.fill_buf()? {
        source.consume(6);
        separators = vec![named];
    }
    let start = source.fill_buf()?;
    let top_rows = separators.iter().flat_map(|separator| {
        let top = rows(start, *separator).take(TOP_ROWS).flatten();
        top.enumerate().map(move |(above, row)| (*separator, above, row))
    });
    let best = top_rows.filter(|(.., row)| filled_cells(row) > 1).min_by_key(|(_, above, row)| {
        let is_named = names_both_columns(&StringRecord::from_byte_record_lossy(row.clone()));
        (!is_named, *above, Reverse(filled_cells(row)))
    });
    Ok(best.map_or((separators[0], 0), |(separator, above, _)| (separator, above)))
}

fn plain_names(headings: &StringRecord) -> Vec<String> {
    headings.iter().map(|name| name.trim().to_lowercase().replace([' ', '-'], "_")).collect()
}

/// The indexes of the columns for the input, the expected answer and the first check, where their
/// headings are known.
fn known_columns(names: &[String]) -> [Option<usize>; 3] {
    let find = |known: &[&[&str]]| {
        known.concat().iter().find_map(|known| names.iter().position(|name| name == known))
    };
    [
        find(&[&["input"], &QUESTIONS, &OTHER_QUESTIONS]),
        find(&[&ANSWERS, &OTHER_ANSWERS]),
        names.iter().position(|name| name.starts_with(CHECKS)),
    ]
}

fn names_both_columns(row: &StringRecord) -> bool {
    let [question, answer, checks] = known_columns(&plain_names(row));
    question.is_some() && answer.or(checks).is_some()
}

/// The field that each column gives, and a warning if that is a guess.
fn columns(headings: &StringRecord) -> Result<(Vec<String>, Option<String>)> {
    let mut names = plain_names(headings);
    let [question, answer, checks] = known_columns(&names);
    let is_free = |place: &usize| {
        let name = names[*place].as_str();
        ![question, answer].contains(&Some(*place))
            && !name.starts_with(CHECKS)
            && !["", "id", "system", "image"].contains(&name)
    };
    let mut free = (0..names.len()).filter(is_free);
    let is_guess = question.is_none() && answer.or(checks).is_none();
    let question = question.or_else(|| free.next());
    let answer = answer.or_else(|| free.next().filter(|_| checks.is_none()));
    let is_settled = names_both_columns(headings) || free.next().is_none();
    let question = question
        .filter(|_| is_settled && answer.or(checks).is_some())
        .with_context(|| format!("its headings do not say which column is the input, and which the expected answer; {REMEDY}"))?;
    // An instruction and an input belong together, as in Alpaca's form.
    if names[question] != "input" {
        names[question] = "question".to_owned();
    }
    answer.inspect(|answer| names[*answer] = "expected".to_owned());
    let warning = format!(
        "the headings are unknown, so the input is taken to come before the expected answer; if that is wrong, {REMEDY}"
    );
    Ok((names, is_guess.then_some(warning)))
}

/// A cell such as `icontains: refund` names its check. Any other is the text to equal.
fn check_in(cell: &str) -> Value {
    let (name, value) = cell.split_once(':').unwrap_or((cell, ""));
    match super::checks::is_promptfoo_name(name.trim()) {
        true if value.trim().is_empty() => json!({"type": name.trim()}),
        true => json!({"type": name.trim(), "value": value.trim()}),
        false => json!({"type": "equals", "value": cell}),
    }
}

fn record(names: &[String], row: &StringRecord) -> Result<Value> {
    ensure!(
        row.iter().skip(names.len()).all(|cell| cell.trim().is_empty()),
        "it has more cells than there are headings; put quotes around a cell that holds the separator"
    );
    let mut fields = Map::new();
    let mut checks = Vec::new();
    for (place, (name, cell)) in
        names.iter().zip(row).enumerate().filter(|(_, (_, cell))| !cell.trim().is_empty())
    {
        let cell = cell.replace("\r\n", "\n").replace('\r', "\n");
        if name.starts_with(CHECKS) {
            checks.push(check_in(&cell));
        } else if name.is_empty() || fields.contains_key(name) {
            fields.insert(format!("column {}", place + 1), cell.into());
        } else {
            fields.insert(name.clone(), cell.into());
        }
    }
    ensure!(
        QUESTIONS.iter().any(|name| fields.contains_key(*name)),
        "its input is empty; fill it in, or delete the row"
    );
    fields.insert("assert".to_owned(), checks.into());
    Ok(fields.into())
}

/// Gives each row to `sink`, numbered as a spreadsheet shows it. Returns a warning if the headings
/// had to be guessed,
/// or have rows above them.
pub fn read(mut source: impl BufRead, sink: Sink) -> Result<Option<String>> {
    let (separator, above) = find_headings(&mut source)?;
    let mut headings = None;
    let mut has_title = false;
    for (number, row) in (1..).zip(rows(source, separator)) {
        let row = StringRecord::from_byte_record(row?)
            .map_err(|_| anyhow!("row {number}: {}", text::NOT_UNICODE))?;
        match &headings {
            _ if filled_cells(row.as_byte_record()) == 0 => {}
            None if number <= above => has_title = true,
            None => headings = Some(columns(&row)?),
            Some((names, _)) => give_to_sink("row", number, record(names, &row), sink)?,
        }
    }
    let title = format!("row {} has the headings, so what is above it is left out", above + 1);
    let warnings =
        has_title.then_some(title).into_iter().chain(headings.and_then(|(_, guess)| guess));
    Ok(warnings.reduce(|title, guess| format!("{title}; {guess}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(source: &str) -> Result<(Vec<(usize, Value)>, bool)> {
        let mut all = Vec::new();
        let warning = read(source.as_bytes(), &mut |record| {
            all.push((record.number, record.json));
            Ok(())
        })?;
        Ok((all, warning.is_some()))
    }

    #[test]
    fn each_way_to_save_a_sheet_gives_the_same_example() {
        for (source, is_guess) in [
            ("Question,Answer\n\"a, \"\"b\"\"\nc\",yes\n", false),
            ("sep=;\r\nText;Expected answer;;\r\n\"a, \"\"b\"\"\r\nc\";yes;;\r\n;;;\r\n", false),
            ("label\tticket\ryes\t\"a, \"\"b\"\"\rc\"", false),
            ("ticket;team\n\"a, \"\"b\"\"\nc\";yes", true),
        ] {
            let example = json!({"question": "a, \"b\"\nc", "expected": "yes", "assert": []});
            assert_eq!(records(source).unwrap(), (vec![(2, example)], is_guess), "{source:?}");
        }
    }

    #[test]
    fn a_title_above_the_headings_is_left_out_with_a_warning() {
        let example = json!({"question": "a, b", "expected": "yes", "assert": []});
        for source in [
            "Tickets, March\nExported;today\ntext;expected\na, b;yes",
            "Tickets;\n;\nticket;team\na, b;yes",
        ] {
            assert_eq!(records(source).unwrap(), (vec![(4, example.clone())], true), "{source:?}");
        }
    }

    #[test]
    fn a_column_of_checks_is_read_as_promptfoo_writes_it() {
        let (all, _) = records(
            "input,__expected1,__expected2,__expected3\nhi,not-icontains: no,is-json,note: this",
        )
        .unwrap();
        let checks = json!([{"type": "not-icontains", "value": "no"}, {"type": "is-json"}, {"type": "equals", "value": "note: this"}]);
        assert_eq!(all[0].1["assert"], checks);
    }

    #[test]
    fn a_sheet_that_is_unclear_is_refused() {
        for (source, words) in [
            ("a,b,c\n1,2,3", "do not say which column"),
            ("input\nhi", "do not say which column"),
            ("input,expected\nhi, there,yes", "row 2: it has more cells"),
            ("input,expected\n,yes", "row 2: its input is empty"),
        ] {
            assert!(format!("{:#}", records(source).unwrap_err()).contains(words), "{source}");
        }
    }
}
