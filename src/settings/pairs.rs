//! `KEY=VALUE` lists, in which a comma inside brackets or double quotes is a part of its value.

use std::collections::BTreeMap;

const FORM: &str = "give KEY=VALUE, as in flash-attn=on or ubatch-size=128,512";
const UNCLOSED: &str = "a bracket or a double quote is left open, so it is not clear which commas separate values; close it, and put the whole option in single quotes";
const PROSE: &str = "its commas could separate values to sweep, or belong to one text; write one text as 'KEY=\"a text, with commas\"', or repeat the option for each value";

/// Reads `KEY=VALUE`, followed by further values of that key or by further pairs.
///
/// A key may be typed as a flag, with its dashes.
pub fn parse(list: &str) -> Result<Vec<(&str, String)>, &'static str> {
    let items = match split(list) {
        Some(items) => items,
        None if list.contains(',') => return Err(UNCLOSED),
        None => vec![list],
    };
    let mut pairs: Vec<(&str, &str)> = Vec::new();
    for item in items.into_iter().map(str::trim).filter(|item| !item.is_empty()) {
        let (key, value) = match (item.split_once('='), pairs.last()) {
            (Some((key, value)), _) if !is_enclosed(item) => {
                (key.trim().trim_start_matches('-'), value.trim())
            }
            (_, Some((_, before))) if is_prose(before) || is_prose(item) => return Err(PROSE),
            (_, Some((key, _))) => (*key, item),
            (_, None) => return Err(FORM),
        };
        let is_plain =
            |character: char| character.is_ascii_alphanumeric() || "-_.:".contains(character);
        if key.is_empty() || value.is_empty() || !key.chars().all(is_plain) {
            return Err(FORM);
        }
        pairs.push((key, value));
    }
    let plain = |value: &str| unquoted(value).unwrap_or_else(|| value.to_owned());
    Ok(pairs.into_iter().map(|(key, value)| (key, plain(value))).collect())
}

/// The pairs as a list that [`parse`] reads back.
pub fn text(pairs: &BTreeMap<String, String>) -> String {
    let typed = |(key, value): (&String, &String)| match needs_quotes(value) {
        true => format!("{key}={}", serde_json::json!(value)),
        false => format!("{key}={value}"),
    };
    pairs.iter().map(typed).collect::<Vec<_>>().join(", ")
}

/// Splits at each comma outside brackets and double quotes. `None` if a bracket or a quote is left
/// open.
fn split(list: &str) -> Option<Vec<&str>> {
    let mut depth = 0usize;
    let mut is_quoted = false;
    let mut is_escaped = false;
    let is_separator = |character: char| {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = is_quoted,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            _ => return character == ',' && depth == 0,
        }
        false
    };
    let items = list.split(is_separator).collect();
    (depth == 0 && !is_quoted).then_some(items)
}

fn is_enclosed(value: &str) -> bool {
    value.starts_with(['[', '{', '"'])
}

fn is_prose(value: &str) -> bool {
    !is_enclosed(value) && value.contains(char::is_whitespace)
}

/// Whether [`parse`] would change or split a value that is written without quotes.
fn needs_quotes(value: &str) -> bool {
    split(value).is_none_or(|items| items.len() > 1) || unquoted(value).is_some()
}

/// The text of a JSON string, if its quotes only keep it from being split.
///
/// Other quotes stay, since they tell a server that `"7"` is no number.
fn unquoted(value: &str) -> Option<String> {
    serde_json::from_str::<String>(value).ok().filter(|text| needs_quotes(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    fn values(list: &str) -> Vec<String> {
        parse(list).unwrap().into_iter().map(|(_, value)| value).collect()
    }

    #[test]
    fn only_a_comma_between_values_sweeps() {
        assert_eq!(values("ids=[1,2], [3]"), ["[1,2]", "[3]"]);
        assert_eq!(
            values(r#"a={"b": "],"},{"c":"d=e"},f=1"#),
            [r#"{"b": "],"}"#, r#"{"c":"d=e"}"#, "1"]
        );
        assert_eq!(values(r#"tensor-split="3,1","1,1""#), ["3,1", "1,1"]);
        assert_eq!(values(r#"tier="7","[1,2]""#), [r#""7""#, r#""[1,2]""#]);
        assert_eq!(values(r"ot=blk\.[0-9]{1,2}=CPU"), [r"blk\.[0-9]{1,2}=CPU"]);
        assert_eq!(values("start=[INST"), ["[INST"]);
    }

    #[test]
    fn a_list_that_could_mean_two_things_is_refused() {
        assert_eq!(parse("ids=[1,2"), Err(UNCLOSED));
        assert_eq!(parse(r#"a={"b:1,"c":2}"#), Err(UNCLOSED));
        assert_eq!(parse("suffix=Thanks, and goodbye"), Err(PROSE));
        assert_eq!(parse("suffix=Thank you, friend"), Err(PROSE));
    }

    fn any_json() -> impl Strategy<Value = Value> {
        const TEXT: &str = r#"[a ,="\\\[\]{}]{0,5}"#;
        let leaf = prop_oneof![any::<i8>().prop_map(Value::from), TEXT.prop_map(Value::from)];
        leaf.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::btree_map(TEXT, inner, 0..3).prop_map(|fields| json!(fields)),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_list_of_json_gives_each_value_whole(wanted in prop::collection::vec(any_json(), 1..4)) {
            let typed: Vec<_> = wanted.iter().map(Value::to_string).collect();
            let as_sent = |text: String| serde_json::from_str(&text).unwrap_or(json!(text));
            let sent: Vec<Value> = values(&format!("k={}", typed.join(","))).into_iter().map(as_sent).collect();
            prop_assert_eq!(sent, wanted);
        }

        #[test]
        fn any_pairs_are_read_back_from_their_text(
            pairs in prop::collection::btree_map("[a-c]", r#"[a1é,="\\\[\]{}]{1,8}"#, 1..4),
        ) {
            let list = text(&pairs);
            let read = parse(&list).unwrap().into_iter().map(|(key, value)| (key.to_owned(), value));
            prop_assert_eq!(read.collect::<BTreeMap<_, _>>(), pairs);
        }
    }
}
