//! Prompts as tasks, with a stand-in tokenizer and with real templates.

use super::*;
use crate::gguf::Gguf;
use crate::testing::{llama_cpp_data, seeded, stand_in_metadata};
use crate::workload::{CHAT_TASKS, LONG, NAMED, Prompts, WorkloadOptions};
use proptest::prelude::*;
use std::sync::LazyLock;

static TOOLS: LazyLock<(Tokenizer, ChatTemplate)> = LazyLock::new(|| {
    let metadata = stand_in_metadata(3000);
    let tokenizer = Tokenizer::new(&metadata).unwrap();
    let template = ChatTemplate::of(&metadata, &tokenizer).unwrap().unwrap();
    (tokenizer, template)
});

fn specs(typed: &str, options: WorkloadOptions) -> Vec<PromptSpec> {
    Prompts::parse(&[typed.to_owned()], &options).unwrap().specs
}

fn spec(typed: &str) -> PromptSpec {
    specs(typed, WorkloadOptions::default()).remove(0)
}

/// The second turn of the built-in conversation.
fn second_turn(template: &str) -> Result<Task> {
    let template = ChatTemplate::new(template, "", "")?;
    Ok(specs("turns", WorkloadOptions::default())[1].fit(&TOOLS.0, Some(&template))?.1.remove(0))
}

fn fitted(typed: &str) -> (Prompt, String) {
    let prompt = spec(typed).fit(&TOOLS.0, Some(&TOOLS.1)).unwrap().0;
    let text = TOOLS.0.decode(&prompt.ids);
    (prompt, text)
}

#[test]
fn named_prompts_have_their_lengths_with_the_template_included() {
    for (name, lengths) in [("short", (47, 128)), ("Medium", (279, 256)), ("long", (690, 512))] {
        let (prompt, text) = fitted(name);
        assert_eq!((prompt.ids.len(), prompt.output_tokens), lengths);
        assert!(
            text.starts_with("<|im_start|>user\n")
                && text.ends_with("<|im_end|>\n<|im_start|>assistant\n")
        );
    }
}

#[test]
fn a_length_too_short_for_the_template_goes_without() {
    let (prompt, text) = fitted("5:1");
    assert!(prompt.templated == Some(false) && LONG.starts_with(&text));
}

#[test]
fn a_visible_prompt_keeps_a_template_that_does_not_fit() {
    let options = WorkloadOptions { kinds: vec![Kind::Visible], ..WorkloadOptions::default() };
    let prompt = specs("5:1", options)[0].fit(&TOOLS.0, Some(&TOOLS.1)).unwrap().0;
    assert!(prompt.templated == Some(true) && TOOLS.0.decode(&prompt.ids).ends_with("assistant\n"));
}

#[test]
fn a_schema_waits_for_reasoning_whoever_opens_it() {
    let folder = crate::testing::file_tree([("s.json", r#"{"type": "object"}"#)]);
    let switched = "{% if not enable_thinking %}<think></think>{% endif %}";
    for (ending, thinking, is_open, warning) in [
        (switched, false, false, None),
        (switched, true, true, None),
        ("<think>\n", false, true, Some(ALWAYS_THINKS)),
        ("<think>\n", true, true, None),
        ("", true, false, Some(CANNOT_THINK)),
    ] {
        let json_schema = Some(folder.path().join("s.json"));
        let options =
            WorkloadOptions { json_schema, thinking: vec![thinking], ..WorkloadOptions::default() };
        let template =
            ChatTemplate::new(&format!("{{{{ messages[0].content }}}}:{ending}"), "", "").unwrap();
        let task = specs("30:9", options)[0].fit(&TOOLS.0, Some(&template)).unwrap().1.remove(0);
        let prompt = task.request.text.unwrap();
        assert_eq!(
            [task.opens_reasoning, prompt.trim_end().ends_with("<think>")],
            [is_open; 2],
            "{prompt}"
        );
        assert_eq!(
            (task.request.schema_after.as_deref(), task.warning),
            (is_open.then_some("</think>"), warning)
        );
    }
}

#[test]
#[ignore = "needs llama.cpp's source; .ci/run provides it"]
fn real_templates_take_tools_and_write_calls_that_we_read_back() {
    let function = serde_json::json!({"name": "tide", "description": "Finds high water.", "parameters": {"type": "object", "properties": {"port": {"type": "string", "description": "Where."}, "days": {"type": "integer", "description": "How far ahead."}}, "required": ["port"]}});
    let call = serde_json::json!({"name": "tide", "arguments": {"port": "Hull", "days": 2}});
    let line = serde_json::json!({"system": "Be brief.", "tools": [function], "expected": "At noon.", "messages": [
        {"role": "user", "content": "When is the tide?"}, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "noon"},
    ]});
    let folder = crate::testing::file_tree([("set.jsonl", line.to_string())]);
    let options = WorkloadOptions { kinds: vec![Kind::Examples], ..WorkloadOptions::default() };
    let spec = specs(&folder.path().join("set.jsonl").to_string_lossy(), options).remove(0);
    for name in [
        "Qwen-Qwen3-0.6B",
        "Qwen3.5-4B",
        "meta-llama-Llama-3.2-3B-Instruct",
        "google-gemma-4-31B-it",
        "mistralai-Ministral-3-14B-Reasoning-2512",
    ] {
        let source =
            std::fs::read_to_string(llama_cpp_data(&format!("templates/{name}.jinja"))).unwrap();
        let task = spec
            .fit(&TOOLS.0, Some(&ChatTemplate::new(&source, "", "").unwrap()))
            .expect(name)
            .1
            .remove(0);
        let held = TOOLS.0.decode(&task.held_ids);
        let prompt = task.request.text.unwrap();
        assert!(
            held.contains("Finds high water.")
                && held.contains("Be brief.")
                && !held.contains("the tide?"),
            "{name}: {held}"
        );
        let calls = crate::workload::calls::find(
            prompt.split("the tide?").nth(1).unwrap(),
            spec.texts()[0].tools,
        );
        assert_eq!(serde_json::json!(calls), serde_json::json!([call]), "{name}: {prompt}");
    }
}

#[test]
fn chat_is_three_tasks_at_each_of_two_exact_lengths() {
    let specs = specs("Chat", WorkloadOptions::default());
    for (spec, tokens) in specs.iter().zip([256, 2048]) {
        let tasks = spec.fit(&TOOLS.0, Some(&TOOLS.1)).unwrap().1;
        assert_eq!(tasks.len(), 3);
        for (Task { request, .. }, (_, closing)) in tasks.iter().zip(CHAT_TASKS) {
            assert!(
                request.visible
                    && request.ids.len() == tokens
                    && request.text.as_ref().unwrap().contains(closing)
            );
        }
    }
}

#[test]
fn a_turn_shares_all_up_to_the_end_of_the_last_reply_unless_the_template_rewrites_it() {
    let each = "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant:";
    let appending = second_turn(each).unwrap();
    let held = TOOLS.0.decode(&appending.held_ids);
    assert!(held.ends_with("in the brightest corner at most."), "{held}");
    assert_eq!(appending.shared_tokens(), appending.held_ids.len());

    let rewriting = second_turn(&format!("{each}<|endoftext|>")).unwrap();
    let shared = TOOLS.0.decode(&rewriting.request.ids[..rewriting.shared_tokens()]);
    assert!(shared.ends_with("to eat?<|im_end|><|im_start|>assistant:"), "{shared}");
    assert!(rewriting.held_ids.len() > appending.held_ids.len());
}

#[test]
fn a_role_or_a_text_that_the_template_drops_is_an_error() {
    for (body, role) in [
        ("{% if m.role != 'system' %}{{ m.content }}{% endif %}", "system"),
        ("{% if m.role != 'assistant' %}{{ m.content }}{% endif %}", "assistant"),
        ("{{ m.content[:300] }}", "assistant"),
    ] {
        let error = second_turn(&format!("{{% for m in messages %}}{body}{{% endfor %}}"));
        let error = format!("{:#}", error.err().unwrap());
        assert!(error.contains(&format!("drops the {role} message")), "{error}");
    }
}

#[test]
fn a_system_message_and_a_depth_come_on_top_of_the_same_prompt() {
    let (plain, plain_text) = fitted("short");
    let options =
        WorkloadOptions { system: Some("Be brief.".to_owned()), ..WorkloadOptions::default() };
    let prompt = specs("short", options)[0].fit(&TOOLS.0, Some(&TOOLS.1)).unwrap().0;
    let text = TOOLS.0.decode(&prompt.ids);
    assert_eq!(text, format!("<|im_start|>system\nBe brief.<|im_end|>\n{plain_text}"));

    let options = WorkloadOptions { depths: vec![5000], ..WorkloadOptions::default() };
    let (prompt, tasks) = specs("short", options)[0].fit(&TOOLS.0, Some(&TOOLS.1)).unwrap();
    assert!(prompt.ids[5000..] == plain.ids && tasks[0].shared_tokens() == 5000);
}

#[test]
fn a_file_is_used_whole() {
    let folder = crate::testing::file_tree([("ask.txt", "\u{feff} two\r\nlines \r\n")]);
    let spec = spec(folder.path().join("ask.txt").to_str().unwrap());
    let prompt = spec.fit(&TOOLS.0, None).unwrap().0;
    assert_eq!(
        (prompt.name.as_str(), TOOLS.0.decode(&prompt.ids).as_str()),
        ("ask.txt", " two\nlines \n")
    );
}

#[test]
fn a_long_file_is_refused_early_only_if_it_cannot_fit() {
    let text = "naïve café ".repeat(20_000);
    let folder = crate::testing::file_tree([("long.txt", text.as_str())]);
    let spec = spec(folder.path().join("long.txt").to_str().unwrap());
    let tokens = TOOLS.0.encode(&text).unwrap().len();
    assert!(spec.surely_exceeds(tokens / 2, &TOOLS.0).unwrap());
    assert!(!spec.surely_exceeds(tokens, &TOOLS.0).unwrap());
}

#[test]
#[ignore = "needs llama.cpp's source; .ci/run provides it"]
fn real_vocabularies_need_no_repeated_prose() {
    for name in ["qwen2", "llama-bpe", "llama-spm", "gpt-2"] {
        let tokenizer = Tokenizer::new(
            &Gguf::open(&llama_cpp_data(&format!("ggml-vocab-{name}.gguf"))).unwrap().metadata,
        )
        .unwrap();
        assert!(
            NAMED
                .iter()
                .all(|(_, prose, tokens, _)| tokenizer.encode(prose).unwrap().len() >= *tokens),
            "{name}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(25))]
    #[test]
    fn any_length_is_met_exactly(tokens in prop_oneof![1..30usize, 1..9000usize]) {
        prop_assert_eq!(fitted(&format!("{tokens}:1")).0.ids.len(), tokens);
    }
}
