//! Finds the calls of tools in a reply, in the form that each family of models writes them.

use crate::protocol::Call;
use regex::Regex;
use serde_json::{Map, Value};
use std::sync::LazyLock;

/// Gemma 4 has one token for both ends of a string.
const QUOTES: [&str; 3] = ["<|\"|>", "\"", "'"];
const MAX_DEPTH: usize = 32;

/// The tool calls in `reply`, whose control tokens are written out. `tools` give the arguments'
/// types where the format does not.
pub fn find(reply: &str, tools: &[Value]) -> Vec<Call> {
    let forms: [&dyn Fn() -> Vec<Call>; 3] =
        [&|| in_tags(reply, tools), &|| after_names(reply), &|| as_json(reply)];
    forms.into_iter().map(|form| form()).find(|calls| !calls.is_empty()).unwrap_or_default()
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern")
}

/// Qwen3.5: `<function=NAME><parameter=KEY>VALUE</parameter></function>`.
fn in_tags(reply: &str, tools: &[Value]) -> Vec<Call> {
    static FUNCTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?s)<function=([^>]+)>(.*?)</function>"));
    static PARAMETER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?s)<parameter=([^>]+)>\n?(.*?)\n?</parameter>"));
    let call = |found: regex::Captures| {
        let tool = tools.iter().map(|tool| &tool["function"]).find(|tool| tool["name"] == found[1]);
        let argument = |found: regex::Captures| {
            let is_text = tool.is_some_and(|tool| {
                tool["parameters"]["properties"][&found[1]]["type"] == "string"
            });
            let mut literal = Literal(&found[2]);
            let value = literal.value(0).filter(|_| !is_text && literal.0.trim().is_empty());
            (found[1].to_owned(), value.unwrap_or(found[2].into()))
        };
        Call {
            name: found[1].to_owned(),
            arguments: PARAMETER.captures_iter(&found[2]).map(argument).collect(),
        }
    };
    FUNCTION.captures_iter(reply).map(call).collect()
}

/// Mistral's `[TOOL_CALLS]NAME[ARGS]{…}`, Gemma's `call:NAME{…}`, and the Python of LFM and Llama, `[NAME(KEY=…), …]`.
fn after_names(reply: &str) -> Vec<Call> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"\[TOOL_CALLS\]([\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]\s*\{|call:([\w.-]+)\{|(?:\[|^,)\s*([\w.-]+)\(",
        )
    });
    let mut rest = Literal(reply);
    let mut calls = Vec::new();
    while let Some(found) = START.captures(rest.0) {
        let (start, [name]) = found.extract();
        rest.0 = &rest.0[found.get_match().end()..];
        let arguments = rest.fields(if start.ends_with('(') { ")" } else { "}" }, 0);
        calls.extend(arguments.map(|arguments| Call { name: name.to_owned(), arguments }));
    }
    calls
}

/// Most families: JSON with a name, and its arguments or parameters, inside tags or not.
fn as_json(reply: &str) -> Vec<Call> {
    let mut rest = reply;
    let mut calls = Vec::new();
    while let Some(start) = rest.find('{') {
        let mut values = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        let call = values.next().and_then(Result::ok).and_then(|json| {
            Some(Call::new(
                json["name"].as_str()?,
                json.get("arguments").or(json.get("parameters"))?,
            ))
        });
        rest = &rest[start + if call.is_some() { values.byte_offset() } else { 1 }..];
        calls.extend(call);
    }
    calls
}

/// A parser for values as JSON, Python or Gemma writes them. It holds the text that is still unread.
struct Literal<'a>(&'a str);

impl Literal<'_> {
    fn skip(&mut self, mark: &str) -> bool {
        self.0.trim_start().strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }

    fn word(&mut self) -> &str {
        let text = self.0.trim_start();
        let word;
        (word, self.0) = text.split_at(
            text.find(|next: char| !next.is_alphanumeric() && !"_.+-".contains(next))
                .unwrap_or(text.len()),
        );
        word
    }

    fn string(&mut self) -> Option<String> {
        let quote = QUOTES.into_iter().find(|quote| self.skip(quote))?;
        if quote == QUOTES[0] {
            let (text, rest) = self.0.split_once(quote)?;
            self.0 = rest;
            return Some(text.to_owned());
        }
        // Made into JSON's form, so that its parser reads the escapes.
        let mut json = String::from('"');
        let mut characters = self.0.chars();
        while !characters.as_str().starts_with(quote) {
            match characters.next()? {
                '\\' => match characters.next()? {
                    '\'' => json.push('\''),
                    escaped => json.extend(['\\', escaped]),
                },
                plain @ ('"' | '\n' | '\t' | '\r') => json.extend(plain.escape_default()),
                plain => json.push(plain),
            }
        }
        self.0 = &characters.as_str()[quote.len()..];
        serde_json::from_str(&(json + "\"")).ok()
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        if QUOTES.iter().any(|quote| self.0.trim_start().starts_with(quote)) {
            return self.string().map(Value::from);
        }
        if self.skip("{") {
            return self.fields("}", depth + 1);
        }
        if self.skip("[") {
            let mut items = Vec::new();
            while !self.skip("]") {
                items.push(self.value(depth + 1)?);
                self.skip(",");
            }
            return Some(items.into());
        }
        match self.word() {
            "None" => Some(Value::Null),
            word => serde_json::from_str(&word.to_lowercase()).ok(),
        }
    }

    /// Reads pairs of a name and a value, up to `end`.
    fn fields(&mut self, end: &str, depth: usize) -> Option<Value> {
        let mut fields = Map::new();
        while !self.skip(end) {
            let name = self.string().unwrap_or_else(|| self.word().to_owned());
            (self.skip("=") || self.skip(":")).then_some(())?;
            fields.insert(name, self.value(depth)?);
            self.skip(",");
        }
        Some(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn each_familys_form_gives_the_same_calls() {
        let tools = [
            json!({"function": {"name": "tide", "parameters": {"properties": {"port": {"type": "string"}}}}}),
        ];
        let wanted = [
            Call::new("tide", &json!({"port": "12", "days": [1, 2.5], "low": true})),
            Call::new("now", &json!({})),
        ];
        let arguments = wanted[0].arguments.to_string();
        for reply in [
            format!("Let me see. <tool_call>\n{{\"name\": \"tide\", \"arguments\": {arguments}}}\n</tool_call><tool_call>{{\"name\": \"now\", \"arguments\": {{}}}}</tool_call>"),
            format!("[{{\"name\": \"tide\", \"parameters\": {arguments}}}, {{\"function\": {{\"name\": \"now\", \"arguments\": \"{{}}\"}}}}]"),
            format!("[TOOL_CALLS]tide[ARGS]{arguments}[TOOL_CALLS]now[ARGS]{{}}"),
            "<|tool_call_start|>[tide(port='12', days=[1, 2.5], low=True), now()]<|tool_call_end|>".to_owned(),
            "<|tool_call>call:tide{days:[1,2.5],low:true,port:<|\"|>12<|\"|>}<tool_call|><|tool_call>call:now{}<tool_call|>".to_owned(),
            "<tool_call>\n<function=tide>\n<parameter=port>\n12\n</parameter>\n<parameter=days>\n[1, 2.5]\n</parameter>\n<parameter=low>\nTrue\n</parameter>\n</function>\n</tool_call><function=now>\n</function>".to_owned(),
        ] {
            assert_eq!(find(&reply, &tools), wanted, "{reply}");
        }
    }

    #[test]
    fn prose_and_plain_json_hold_no_call() {
        for reply in [r#"{"name": "Ada", "age": 36}"#, "Call f(x) [see(this)] {now}", "[f(a=1"] {
            assert_eq!(find(reply, &[]), [], "{reply}");
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]
        #[test]
        fn any_string_survives_as_an_argument(text in "\\PC{0,8}[\"'\\\\\n]{0,2}") {
            let wanted = [Call::new("f", &json!({"a": text}))];
            prop_assert_eq!(find(&format!("[f(a={})]", json!(text)), &[]), wanted);
        }

        #[test]
        fn no_reply_makes_it_panic(reply in r#"(\[f\(|call:f\{|[\[\]{}(),=:'"\\é1 ]|a){0,24}"#) {
            prop_assert!(find(&reply, &[]).iter().all(|call| call.name == "f" || reply.contains(&call.name)));
        }
    }
}
