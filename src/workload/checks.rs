//! What makes an answer right: an expected message, or assertions with promptfoo's names and meanings.

use super::fields::{Fields, Unused, as_text};
use super::schema::Schema;
use crate::protocol::{Call, Message};
use crate::support::text;
use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use serde_json::Value;

const SUPPORTED: [&str; 9] = [
    "equals",
    "contains",
    "icontains",
    "contains-any",
    "contains-all",
    "icontains-any",
    "icontains-all",
    "regex",
    "is-json",
];
const NEED_A_SCRIPT: [&str; 6] = ["javascript", "python", "ruby", "webhook", "fn", "eval"];
const NEED_A_JUDGE: [&str; 15] = [
    "llm-rubric",
    "grade",
    "g-eval",
    "similar",
    "factuality",
    "model-graded-closedqa",
    "model-graded-factuality",
    "answer-relevance",
    "context-faithfulness",
    "context-recall",
    "context-relevance",
    "classifier",
    "moderation",
    "select-best",
    "pi",
];
const OTHERS: [&str; 8] = [
    "starts-with",
    "contains-json",
    "levenshtein",
    "is-sql",
    "is-xml",
    "latency",
    "cost",
    "rouge-n",
];

/// A reply without its reasoning.
pub struct Answered<'a> {
    pub text: &'a str,
    pub calls: &'a [Call],
    /// Whether a schema made the reply JSON, in which a text has quotes around it.
    pub has_schema: bool,
}

pub struct Check {
    /// What a result calls it: `text`, `json`, `call`, or an assertion's type.
    pub kind: String,
    /// The expected answer, as text to show.
    pub wanted: String,
    test: Test,
    is_negated: bool,
}

enum Test {
    TrimmedText(String),
    /// The reply's JSON has these fields with these values, and perhaps more.
    Fields(Value),
    Calls(Vec<Call>),
    ExactText(String),
    ExactJson(Value),
    Contains {
        parts: Vec<String>,
        needs_all: bool,
        ignores_case: bool,
    },
    Regex(Box<fancy_regex::Regex>),
    IsJson(Option<Box<Schema>>),
}

/// Whether promptfoo has a check of this name, whether or not we do.
pub fn is_promptfoo_name(name: &str) -> bool {
    let plain = name.trim_start_matches("not-").split('(').next().unwrap_or_default();
    [&SUPPORTED[..], &NEED_A_SCRIPT, &NEED_A_JUDGE, &OTHERS].concat().contains(&plain)
}

impl Check {
    /// A check that the reply matches this message: its tool calls if it has any, or else its text.
    pub fn expecting(message: &Message) -> Self {
        let text = message.content.trim();
        let calls: Vec<Call> =
            message.tool_calls.iter().map(|call| call.function.clone()).collect();
        let (kind, wanted, test) = match serde_json::from_str(text) {
            _ if !calls.is_empty() => ("call", calls_in_words(&calls), Test::Calls(calls)),
            Ok(json @ (Value::Object(_) | Value::Array(_))) => {
                ("json", json.to_string(), Test::Fields(json))
            }
            _ => ("text", text.to_owned(), Test::TrimmedText(text.to_owned())),
        };
        Self { kind: kind.to_owned(), wanted, test, is_negated: false }
    }

    /// Reads one item of an example's `assert` list.
    pub fn asserting(json: Value, unused: &mut Unused) -> Result<Self> {
        const FORM: &str = r#"write it as {"type": "contains", "value": "refund"}"#;
        let mut fields =
            Fields::of(json).with_context(|| format!("a check is not a JSON object; {FORM}"))?;
        let kind = fields
            .take_text(&["type"])
            .with_context(|| format!("a check has no \"type\"; {FORM}"))?;
        let (name, is_negated) =
            kind.strip_prefix("not-").map_or((kind.as_str(), false), |name| (name, true));
        check_is_supported(name)?;
        let value = fields.take(&["value"]);
        ensure!(
            fields.take(&["transform"]).is_none(),
            "the \"transform\" of the check {kind} needs a script, which bench does not run; leave it out"
        );
        ensure!(
            !value.as_ref().and_then(Value::as_str).is_some_and(|text| text.starts_with("file://")),
            "the check {kind} takes its value from a file; write the value in the line itself"
        );
        unused.add_rest(&fields);
        let wanted = format!("{kind} {}", value.clone().map(as_text).unwrap_or_default())
            .trim_end()
            .to_owned();
        let test = Test::of(name, value).with_context(|| format!("the check {kind}"))?;
        Ok(Self { kind, wanted, test, is_negated })
    }

    /// Whether it expects a text that `schema` allows neither as it is nor as a JSON string.
    pub fn contradicts(&self, schema: &Schema) -> bool {
        let Test::TrimmedText(wanted) = &self.test else { return false };
        !schema.allows(wanted) && !schema.allows(&Value::from(wanted.as_str()).to_string())
    }

    pub fn passes(&self, answer: &Answered) -> bool {
        self.test.holds(answer).is_some_and(|holds| holds != self.is_negated)
    }
}

fn check_is_supported(name: &str) -> Result<()> {
    let shown = text::excerpt(name);
    let supported = SUPPORTED.join(", ");
    let lack = match name.split('(').next().unwrap_or_default() {
        _ if SUPPORTED.contains(&name) => return Ok(()),
        name if NEED_A_SCRIPT.contains(&name) => "needs a script, which bench does not run",
        name if NEED_A_JUDGE.contains(&name) => {
            "needs a model as its judge, which bench does not have"
        }
        _ => "is not one of bench's",
    };
    bail!("the check \"{shown}\" {lack}; use {supported}, or one of those after not-")
}

pub fn calls_in_words(calls: &[Call]) -> String {
    calls.iter().map(Call::to_string).join(" ")
}

impl Test {
    fn of(name: &str, value: Option<Value>) -> Result<Self> {
        if name == "is-json" {
            let parsed = |json| match json {
                Value::String(text) => serde_json::from_str(&text)
                    .context("its schema is not JSON; write it as an object"),
                json => Ok(json),
            };
            let schema = value.map(|json| Schema::new(parsed(json)?).map(Box::new));
            return schema.transpose().map(Self::IsJson);
        }
        let value = value
            .filter(|value| name == "equals" || value != "")
            .context("it has no \"value\"; add one")?;
        let is_list = name.ends_with("-any") || name.ends_with("-all");
        let needs_all = !name.ends_with("-any");
        let parts = match (name, value) {
            ("equals", json @ (Value::Object(_) | Value::Array(_))) => {
                return Ok(Self::ExactJson(json));
            }
            ("equals", value) => return Ok(Self::ExactText(as_text(value))),
            ("regex", Value::String(pattern)) => {
                let regex = fancy_regex::Regex::new(&pattern).map_err(|error| {
                    anyhow!(
                        "its pattern is not valid ({}); mend it",
                        text::excerpt(&error.to_string())
                    )
                })?;
                return Ok(Self::Regex(Box::new(regex)));
            }
            (_, Value::Array(items)) if is_list && !items.is_empty() => {
                items.into_iter().map(as_text).collect()
            }
            (_, Value::String(list)) if is_list => comma_separated(&list),
            (_, value @ (Value::String(_) | Value::Number(_))) if name != "regex" => {
                vec![as_text(value)]
            }
            _ => bail!(
                "its \"value\" is of the wrong kind; give {}",
                if is_list { "a list of texts" } else { "a text" }
            ),
        };
        Ok(Self::Contains { parts, needs_all, ignores_case: name.starts_with('i') })
    }

    /// Whether the answer passes. `None` if a regular expression gave up, which fails the check and
    /// its `not-` form alike.
    fn holds(&self, Answered { text, calls, has_schema }: &Answered) -> Option<bool> {
        let json = || serde_json::from_str::<Value>(text).ok();
        Some(match self {
            Self::TrimmedText(wanted) => {
                let unquoted = json().filter(|_| *has_schema);
                text.trim() == wanted || unquoted.is_some_and(|given| given == wanted.as_str())
            }
            Self::Fields(wanted) => {
                json().is_some_and(|given| json_matches(wanted, &given, ExtraFields::Allowed))
            }
            Self::Calls(wanted) => are_same_calls(wanted, calls),
            Self::ExactText(wanted) => text == wanted,
            Self::ExactJson(wanted) => {
                json().is_some_and(|given| json_matches(wanted, &given, ExtraFields::Wrong))
            }
            Self::Contains { parts, needs_all, ignores_case } => {
                let folded =
                    |text: &str| if *ignores_case { text.to_lowercase() } else { text.to_owned() };
                let text = folded(text);
                let found = parts.iter().filter(|part| text.contains(&folded(part))).count();
                if *needs_all { found == parts.len() } else { found > 0 }
            }
            Self::Regex(regex) => regex.is_match(text).ok()?,
            Self::IsJson(None) => json().is_some(),
            Self::IsJson(Some(schema)) => schema.allows(text),
        })
    }
}

/// Splits a list at its commas. An item in quotes may hold a comma.
fn comma_separated(list: &str) -> Vec<String> {
    let list = list.replace(", \"", ",\"");
    let rows = csv::ReaderBuilder::new()
        .has_headers(false)
        .trim(csv::Trim::All)
        .from_reader(list.as_bytes());
    let rows: Vec<_> = rows.into_records().flatten().collect();
    rows.iter().flatten().filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum ExtraFields {
    Allowed,
    Wrong,
}

/// Compares two JSON values. The order of fields does not matter, and 1 equals 1.0.
fn json_matches(wanted: &Value, given: &Value, extra: ExtraFields) -> bool {
    match (wanted, given) {
        (Value::Object(wanted), Value::Object(given)) => {
            (extra == ExtraFields::Allowed || wanted.len() == given.len())
                && wanted.iter().all(|(name, wanted)| {
                    given.get(name).is_some_and(|given| json_matches(wanted, given, extra))
                })
        }
        (Value::Array(wanted), Value::Array(given)) => {
            wanted.len() == given.len()
                && wanted
                    .iter()
                    .zip(given)
                    .all(|(wanted, given)| json_matches(wanted, given, extra))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        _ => wanted == given,
    }
}

/// Whether both lists have the same calls, in any order.
fn are_same_calls(wanted: &[Call], given: &[Call]) -> bool {
    let count = |among: &[Call], call: &Call| {
        let is_same = |other: &&Call| {
            other.name == call.name
                && json_matches(&call.arguments, &other.arguments, ExtraFields::Wrong)
        };
        among.iter().filter(is_same).count()
    };
    wanted.len() == given.len()
        && wanted.iter().all(|call| count(wanted, call) == count(given, call))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::ToolCall;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use serde_json::json;

    fn passes(check: &Check, text: &str) -> bool {
        check.passes(&Answered { text, calls: &[], has_schema: false })
    }

    fn asserting(kind: &str, value: &Value) -> Result<Check> {
        Check::asserting(json!({"type": kind, "value": value}), &mut Unused::default())
    }

    #[test]
    fn an_expected_message_is_held_against_the_reply_by_its_kind() {
        for (expected, kind, right, wrong) in [
            ("billing\n", "text", "  billing\n", "Billing"),
            ("7", "text", "7", "7.0"),
            (
                r#"{"a": 1, "b": {"c": [true]}}"#,
                "json",
                r#"{"b": {"c": [true], "d": 0}, "a": 1.0, "e": 2}"#,
                r#"{"a": "1", "b": {"c": [true]}}"#,
            ),
            (r#"{"a": null}"#, "json", r#"{"a": null}"#, "{}"),
            ("[1, 2]", "json", "[1,2]", "[1, 2, 3]"),
            ("[9007199254740993]", "json", "[9007199254740993]", "[9007199254740992]"),
            (r#"{"a": 1}"#, "json", r#"{"a": 1}"#, "```json\n{\"a\": 1}\n```"),
        ] {
            let check = Check::expecting(&Message::new("assistant", expected));
            assert!(
                check.kind == kind && passes(&check, right) && !passes(&check, wrong),
                "{expected}"
            );
        }
    }

    #[test]
    fn calls_must_have_the_same_names_and_arguments_in_any_order() {
        let [a, b] =
            [json!({"x": 1, "y": "z"}), json!({})].map(|arguments| Call::new("f", &arguments));
        let tool_calls =
            [&a, &b].map(|call| ToolCall { id: String::new(), function: call.clone() }).into();
        let check = Check::expecting(&Message { tool_calls, ..Message::default() });
        let passes =
            |calls: &[Call]| check.passes(&Answered { text: "", calls, has_schema: false });
        assert!(passes(&[b.clone(), Call::new("f", &json!(r#"{"y": "z", "x": 1.0}"#))]));
        assert!(!passes(&[a.clone(), a.clone()]) && !passes(std::slice::from_ref(&a)));
        assert!(
            !passes(&[a.clone(), Call::new("g", &json!({}))])
                && !passes(&[a, Call::new("f", &json!({"more": 1}))])
        );
    }

    #[test]
    fn each_assertion_and_its_negation_mean_what_promptfoo_says() {
        for (kind, value, right, wrong) in [
            ("equals", json!("yes"), "yes", "yes "),
            ("equals", json!(7), "7", "8"),
            ("equals", json!({"a": 1}), "{ \"a\": 1 }", r#"{"a": 1, "b": 2}"#),
            ("contains", json!("Refund"), "A Refund.", "a refund"),
            ("icontains", json!("ÉTÉ"), "en été", "en hiver"),
            ("contains-any", json!(["a", 7]), "7", "b"),
            ("contains-any", json!("x, \"y, z\""), "y, z", "y z"),
            ("contains-all", json!("a,b"), "b a", "a"),
            ("icontains-all", json!(["A", "b"]), "B a", "B"),
            ("regex", json!(r"(?<!no )\d{3}$"), "is 123", "no 123"),
            ("is-json", Value::Null, " [1] ", "```json\n[1]\n```"),
            ("is-json", json!({"required": ["a"]}), r#"{"a": 1}"#, "{}"),
        ] {
            let [plain, negated] =
                [kind, &format!("not-{kind}")].map(|kind| asserting(kind, &value).unwrap());
            let outcomes = [
                passes(&plain, right),
                passes(&plain, wrong),
                passes(&negated, right),
                passes(&negated, wrong),
            ];
            assert_eq!(outcomes, [true, false, false, true], "{kind} {value}");
        }
    }

    #[test]
    fn what_cannot_be_checked_is_refused_by_name() {
        for (kind, value, words) in [
            ("javascript", json!("true"), "\"javascript\" needs a script"),
            ("not-llm-rubric", json!("rude"), "\"llm-rubric\" needs a model"),
            ("levenshtein", json!("a"), "\"levenshtein\" is not one"),
            ("equals", json!("file://a.txt"), "from a file"),
            ("contains", json!(""), "no \"value\""),
            ("contains", json!(["a"]), "wrong kind"),
            ("regex", json!("("), "not valid"),
        ] {
            assert!(
                format!("{:#}", asserting(kind, &value).err().unwrap()).contains(words),
                "{kind}"
            );
        }
    }

    proptest! {
        #![proptest_config(seeded(100))]
        #[test]
        fn any_text_is_its_own_right_answer(text in "\\PC{0,12}|\\{\"\\w\": [0-9]\\}") {
            prop_assert!(passes(&Check::expecting(&Message::new("assistant", &text)), &format!("{text}\n")), "{text}");
        }
    }
}
