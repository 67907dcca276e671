//! One test as it was written, whatever the format.

use crate::support::text::excerpt;
use anyhow::{Result, anyhow, ensure};
use std::collections::BTreeMap;

const MAX_TESTS: usize = 50_000;

#[derive(Default)]
pub struct Row {
    /// The line where the test starts, counted from 1.
    pub line: usize,
    /// The test's values, under the names that llama-bench's JSON gives them.
    pub fields: BTreeMap<String, String>,
    pub samples_ns: Option<Vec<f64>>,
    /// Whether the row is from a Markdown table, which has a column only for a setting that was
    /// given.
    pub is_markdown: bool,
}

/// What a file holds, before any of it is checked.
#[derive(Default)]
pub struct Found {
    pub rows: Vec<Row>,
    /// The line of each test that could not be read, and why, worded to follow "the test".
    pub faults: Vec<(usize, String)>,
}

impl Found {
    pub fn add(&mut self, line: usize, row: Result<Row>) -> Result<()> {
        match row {
            Ok(row) => self.rows.push(Row { line, ..row }),
            Err(cause) => self.faults.push((line, cause.to_string())),
        }
        ensure!(
            self.rows.len() + self.faults.len() <= MAX_TESTS,
            "it is over the limit of {MAX_TESTS} tests; import it in parts"
        );
        Ok(())
    }
}

/// Parses a boolean as JSON, CSV or a spreadsheet writes it.
pub fn switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "1.0" | "true" | "on" => Some(true),
        "0" | "0.0" | "false" | "off" => Some(false),
        _ => None,
    }
}

/// Parses a number with a decimal point or a decimal comma. `1,234` is ambiguous, and gives `None`.
pub fn decimal(text: &str) -> Option<f64> {
    let text = match text.split_once(',') {
        Some((_, decimals)) if decimals.len() == 3 => return None,
        Some((_, rest)) if rest.contains('.') => text.replace(',', ""),
        _ => text.replace(',', "."),
    };
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Parses a whole number with a thousands separator, as in `763,097,088` or `1.024`.
pub fn grouped_number(text: &str) -> Option<f64> {
    const MARKS: [char; 7] = [',', '.', ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}'];
    let mark = text.chars().find(|mark| MARKS.contains(mark))?;
    let groups: Vec<&str> = text.split(mark).collect();
    let is_grouped =
        (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    groups.concat().parse::<u64>().ok().filter(|_| is_grouped).map(|number| number as f64)
}

impl Row {
    /// `None` if the field is missing or empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(|text| text.trim()).filter(|text| !text.is_empty())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name).and_then(switch) == Some(true)
    }

    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        let read = |text| decimal(text).ok_or_else(|| self.wrong(name, "a plain number"));
        self.text(name).map(read).transpose()
    }

    /// A count of bytes or parameters. It has no decimals, so any punctuation in it is a thousands
    /// separator.
    pub fn amount(&self, name: &str) -> Result<Option<f64>> {
        let read = |text| {
            let amount = grouped_number(text).or(decimal(text));
            amount.filter(|amount| amount.fract() == 0.0).ok_or_else(|| self.wrong(name, "a count"))
        };
        self.text(name).map(read).transpose()
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        let is_count = |number: f64| number.fract() == 0.0 && (0.0..1e9).contains(&number);
        match self.number(name)? {
            Some(number) if !is_count(number) => Err(self.wrong(name, "a count")),
            number => Ok(number.map(|number| number as usize)),
        }
    }

    pub fn wrong(&self, name: &str, wanted: &str) -> anyhow::Error {
        let text = excerpt(self.text(name).unwrap_or_default());
        anyhow!("has \"{text}\" for {name}, which is not {wanted}")
    }
}
