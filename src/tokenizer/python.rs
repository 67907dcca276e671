//! Makes MiniJinja behave as Python's Jinja does, where chat templates can tell the two apart.

use minijinja::value::{Kwargs, Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind};
use std::fmt::Write;

pub fn imitate(environment: &mut Environment) {
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|out, _, value| Ok(out.write_str(&to_str(value)?)?));
    environment.add_filter("string", |value: &Value| to_str(value));
    environment.add_filter("tojson", to_json);
    for name in ["length", "count"] {
        environment.add_filter(name, |value: &Value| match value.is_undefined() {
            true => Ok(0),
            false => minijinja::filters::length(value),
        });
    }
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    // To Jinja, a sequence is anything that has a length and can be indexed.
    environment.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
    environment.add_test("number", |value: &Value| {
        matches!(value.kind(), ValueKind::Number | ValueKind::Bool)
    });
}

fn invalid(message: &'static str) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

/// How lists and maps are written: as JSON, or as Python prints them.
struct Notation {
    is_json: bool,
    only_ascii: bool,
    sorts_keys: bool,
    indent: Option<String>,
    between_items: String,
    after_key: String,
}

impl Notation {
    fn python() -> Self {
        Self {
            is_json: false,
            only_ascii: false,
            sorts_keys: false,
            indent: None,
            between_items: ", ".to_owned(),
            after_key: ": ".to_owned(),
        }
    }

    fn write(&self, out: &mut String, value: &Value, depth: usize) -> Result<(), Error> {
        /// A limit on nesting, since a namespace can contain itself.
        const MAX_DEPTH: usize = 100;
        match value.kind() {
            _ if depth > MAX_DEPTH => return Err(invalid("a value is nested too deeply")),
            ValueKind::String => self.write_text(out, value.as_str().unwrap_or_default())?,
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => {
                self.write_items(out, value, depth)?
            }
            ValueKind::None if self.is_json => out.push_str("null"),
            ValueKind::Bool if self.is_json => write!(out, "{}", value.is_true())?,
            ValueKind::Number => write!(out, "{value}")?,
            _ if self.is_json => return Err(invalid("a value has no form in JSON")),
            _ => write!(out, "{value}")?,
        }
        Ok(())
    }

    fn write_items(&self, out: &mut String, value: &Value, depth: usize) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<_> = value.try_iter()?.collect();
        if is_map && self.sorts_keys {
            items.sort();
        }
        let new_line = |out: &mut String, depth: usize| {
            if let Some(indent) = self.indent.as_ref().filter(|_| !items.is_empty()) {
                out.push('\n');
                out.push_str(&indent.repeat(depth));
            }
        };
        out.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                out.push_str(&self.between_items);
            }
            new_line(out, depth + 1);
            let is_bare_key = is_map && self.is_json && item.kind() != ValueKind::String;
            let quote = if is_bare_key { "\"" } else { "" };
            out.push_str(quote);
            self.write(out, item, depth + 1)?;
            out.push_str(quote);
            if is_map {
                out.push_str(&self.after_key);
                self.write(out, &value.get_item(item)?, depth + 1)?;
            }
        }
        new_line(out, depth);
        out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn write_text(&self, out: &mut String, text: &str) -> std::fmt::Result {
        let is_double = self.is_json || (text.contains('\'') && !text.contains('"'));
        let quote = if is_double { '"' } else { '\'' };
        out.push(quote);
        for character in text.chars() {
            match character {
                '\\' | '\n' | '\r' | '\t' => out.extend(character.escape_default()),
                _ if character == quote => out.extend(['\\', quote]),
                '\u{8}' if self.is_json => out.push_str("\\b"),
                '\u{c}' if self.is_json => out.push_str("\\f"),
                _ if !self.is_json && (character.is_control() || character == '\u{a0}') => {
                    write!(out, "\\x{:02x}", u32::from(character))?
                }
                _ if character < ' ' || (self.only_ascii && character > '~') => {
                    for unit in character.encode_utf16(&mut [0; 2]) {
                        write!(out, "\\u{unit:04x}")?;
                    }
                }
                _ => out.push(character),
            }
        }
        out.write_char(quote)
    }
}

/// Python's `str`.
fn to_str(value: &Value) -> Result<String, Error> {
    if let Some(text) = value.as_str() {
        return Ok(text.to_owned());
    }
    let mut text = String::new();
    Notation::python().write(&mut text, value, 0)?;
    Ok(text)
}

/// Python's `json.dumps`, which transformers puts in place of Jinja's filter. It escapes no HTML.
fn to_json(value: &Value, only_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    const MAX_INDENT: usize = 1000;
    let option = |name| options.get::<Option<Value>>(name);
    let indent = option("indent")?.map(|indent| match indent.as_usize() {
        Some(spaces) => " ".repeat(spaces.min(MAX_INDENT)),
        None => indent.to_string(),
    });
    let (between_items, after_key) = match option("separators")? {
        Some(pair) => {
            (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string())
        }
        None => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let notation = Notation {
        is_json: true,
        only_ascii: option("ensure_ascii")?.or(only_ascii).is_some_and(|flag| flag.is_true()),
        sorts_keys: option("sort_keys")?.is_some_and(|flag| flag.is_true()),
        indent,
        between_items,
        after_key,
    };
    options.assert_all_used()?;
    let mut text = String::new();
    notation.write(&mut text, value, 0)?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    fn render(source: &str, text: &str) -> String {
        let mut environment = Environment::new();
        imitate(&mut environment);
        environment.render_str(source, minijinja::context! { text }).unwrap()
    }

    #[test]
    fn values_are_written_and_tested_as_in_python() {
        for (expression, expected) in [
            ("text | tojson", r#""a<b & 'é'\n""#),
            ("text | tojson(ensure_ascii=True)", r#""a<b & '\u00e9'\n""#),
            ("{'b': [1, none], 'a': true} | tojson", r#"{"b": [1, null], "a": true}"#),
            (
                "{'b': 1.0, 'a': 2} | tojson(separators=(',', ':'), sort_keys=true)",
                r#"{"a":2,"b":1.0}"#,
            ),
            ("{1: [2], 'e': []} | tojson(indent=1)", "{\n \"1\": [\n  2\n ],\n \"e\": []\n}"),
            ("[text, 'x', none, {'k': false}]", r#"["a<b & 'é'\n", 'x', None, {'k': False}]"#),
            ("['x'] | string", "['x']"),
            ("missing | length", "0"),
            ("[none is iterable, text is sequence, {} is sequence]", "[False, True, True]"),
        ] {
            assert_eq!(render(&format!("{{{{ {expression} }}}}"), "a<b & 'é'\n"), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn json_reads_back_as_the_same_text(text in "(?s).{0,20}") {
            for source in ["{{ text | tojson }}", "{{ text | tojson(true) }}"] {
                prop_assert_eq!(&serde_json::from_str::<String>(&render(source, &text)).unwrap(), &text);
            }
        }
    }
}
