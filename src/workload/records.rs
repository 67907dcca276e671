//! The records of a JSON or JSON Lines file, read one at a time, and the sample of them that a study takes.

use crate::support::{hash, text, units};
use anyhow::{Context, Result, anyhow, ensure};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

pub const MAX_FILE_BYTES: u64 = 100_000_000;
/// Parsed, a record can take thirty times its size.
const MAX_RECORD_BYTES: u64 = 8_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    /// One record a line.
    Lines,
    /// One record, or a list of them.
    Document,
}

pub struct Record {
    /// Its line, its row, or its place in a list, counted from 1.
    pub number: usize,
    /// The number in words for an error message, such as "line 3".
    pub place: String,
    pub json: Value,
}

/// Takes each record in turn. An error ends the reading.
pub type Sink<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

/// Gives `json` to `sink`, and names its place in any error.
pub fn give_to_sink(noun: &str, number: usize, json: Result<Value>, sink: Sink) -> Result<()> {
    let place = format!("{noun} {number}");
    json.and_then(|json| sink(Record { number, place: place.clone(), json })).context(place)
}

impl FileKind {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "jsonl" | "ndjson" => Some(Self::Lines),
            "json" => Some(Self::Document),
            _ => None,
        }
    }

    pub fn read(self, mut source: impl BufRead, sink: Sink) -> Result<()> {
        // No record of JSON Lines is a bracket alone, so such a file is one indented document.
        let first_line = source.fill_buf()?.split(|byte| b"\r\n".contains(byte)).next();
        let is_indented = first_line.is_some_and(|line| matches!(line.trim_ascii(), b"[" | b"{"));
        match self {
            Self::Lines if !is_indented => read_lines(source, sink),
            _ => read_document(source, sink),
        }
    }
}

fn too_large() -> String {
    format!(
        "it is over the limit of {} for one conversation; shorten it",
        units::bytes(MAX_RECORD_BYTES)
    )
}

pub fn parse_line(line: &str) -> Result<Value> {
    ensure!(line.len() as u64 <= MAX_RECORD_BYTES, too_large());
    // Files that were joined keep their byte order marks.
    serde_json::from_str(line.trim_start_matches('\u{feff}')).map_err(|error| {
        anyhow!(
            r#"it is not JSON, from column {}; write each conversation on one line, as {{"messages": [{{"role": "user", "content": "Hi"}}]}}"#,
            error.column()
        )
    })
}

fn read_lines(source: impl BufRead, sink: Sink) -> Result<()> {
    let mut number = 0;
    for bytes in source.split(b'\n') {
        let lines = String::from_utf8(bytes?)
            .map_err(|_| anyhow!("line {}: {}", number + 1, text::NOT_UNICODE))?;
        for line in lines.trim_end_matches('\r').split('\r') {
            number += 1;
            if !line.trim().is_empty() {
                give_to_sink("line", number, parse_line(line), sink)?;
            }
        }
    }
    Ok(())
}

/// A reader that fails once it has read more than `MAX_RECORD_BYTES` since `bytes` was last set to 0.
struct LimitedReader<'a, R> {
    source: R,
    bytes: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.bytes.get() > MAX_RECORD_BYTES {
            return Err(std::io::Error::other(too_large()));
        }
        self.source.read(buffer).inspect(|count| self.bytes.set(self.bytes.get() + *count as u64))
    }
}

/// Walks one top-level value: a record, a list of records, or a list of messages, which is one record.
struct RecordVisitor<'a>(&'a mut dyn FnMut(Value) -> bool);

impl RecordVisitor<'_> {
    fn give<E: serde::de::Error>(&mut self, json: Value) -> Result<(), E> {
        if self.0(json) { Ok(()) } else { Err(E::custom("stopped")) }
    }
}

impl<'de> Visitor<'de> for RecordVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a conversation, or a list of them")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, map: A) -> Result<(), A::Error> {
        self.give(Value::deserialize(MapAccessDeserializer::new(map))?)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let mut messages = Vec::new();
        while let Some(item) = items.next_element::<Value>()? {
            match item.get("role").is_some() || !messages.is_empty() {
                true => messages.push(item),
                false => self.give(item)?,
            }
        }
        if messages.is_empty() { Ok(()) } else { self.give(messages.into()) }
    }
}

fn read_document(source: impl Read, sink: Sink) -> Result<()> {
    let bytes = Cell::new(0);
    let mut number = 0;
    let mut refusal = None;
    let mut take = |json| {
        bytes.set(0);
        number += 1;
        refusal = give_to_sink("conversation", number, Ok(json), sink).err();
        refusal.is_none()
    };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(LimitedReader {
        source,
        bytes: &bytes,
    }));
    // JSON Lines is often saved under the ending .json.
    let mut outcome = Ok(());
    while outcome.is_ok() && parser.end().is_err() {
        outcome = parser.deserialize_any(RecordVisitor(&mut take));
    }
    outcome.map_err(|error| match refusal {
        Some(refusal) => refusal,
        None if error.is_io() => {
            anyhow!("conversation {}: {}", number + 1, std::io::Error::from(error))
        }
        None => anyhow!("it is not JSON ({error}); mend it, and save it as UTF-8"),
    })
}

/// Draws a sample of at most `count` items from a stream, without keeping the others in memory.
///
/// They are drawn by hash and not by a generator, so that a seed means the same in every release.
pub struct Sampler<T> {
    count: usize,
    seed: u64,
    kept: BTreeMap<String, (usize, T)>,
    pub seen: usize,
}

impl<T> Sampler<T> {
    pub fn new(count: usize, seed: u64) -> Self {
        Self { count, seed, kept: BTreeMap::new(), seen: 0 }
    }

    pub fn add(&mut self, number: usize, item: T) {
        self.seen += 1;
        self.kept
            .insert(hash::sha256(format!("{} {number}", self.seed).as_bytes()), (number, item));
        if self.kept.len() > self.count {
            self.kept.pop_last();
        }
    }

    /// The sample's seed, or `None` if every item was kept.
    pub fn seed(&self) -> Option<u64> {
        (self.seen > self.count).then_some(self.seed)
    }

    /// The sampled items, in the file's order.
    pub fn into_items(self) -> Vec<T> {
        BTreeMap::from_iter(self.kept.into_values()).into_values().collect()
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn records(kind: FileKind, source: &str) -> Result<Vec<Record>> {
        let mut all = Vec::new();
        kind.read(source.as_bytes(), &mut |record| {
            all.push(record);
            Ok(())
        })?;
        Ok(all)
    }

    #[test]
    fn a_file_is_read_whatever_its_ending_and_line_ends() {
        for (kind, source, places) in [
            (FileKind::Lines, "{}\r\n\r\n\u{feff}{}", ["line 1", "line 3"]),
            (FileKind::Lines, "{}\r\r{}\r", ["line 1", "line 3"]),
            (FileKind::Lines, "[\r\n {},\r\n {}\r\n]", ["conversation 1", "conversation 2"]),
            (FileKind::Document, "{}\n{}\n", ["conversation 1", "conversation 2"]),
        ] {
            let found: Vec<_> =
                records(kind, source).unwrap().into_iter().map(|record| record.place).collect();
            assert_eq!(found, places, "{source:?}");
        }
    }

    #[test]
    fn the_limit_is_on_each_record_and_not_on_the_file() {
        let record = |bytes: usize| format!("{{\"a\": \"{}\"}}", "x".repeat(bytes));
        let many = format!("[{}]", vec![record(3_000_000); 4].join(","));
        assert_eq!(records(FileKind::Document, &many).unwrap().len(), 4);
        for kind in [FileKind::Lines, FileKind::Document] {
            let error = records(kind, &format!("{{}}\n{}", record(9_000_000))).err().unwrap();
            assert!(format!("{error:#}").contains(" 2: it is over the limit"), "{error:#}");
        }
    }

    #[test]
    fn a_seed_draws_the_same_sample_in_every_release() {
        let drawn = |seed| {
            let mut sampler = Sampler::new(3, seed);
            (1..=300).for_each(|number| sampler.add(number, number));
            sampler.into_items()
        };
        // From Python's hashlib.
        assert_eq!([drawn(0), drawn(1)], [[61, 111, 296], [1, 47, 133]]);
    }
}
