//! Real weights, and the catalog's models at their real sizes.

use crate::sandbox::*;
use serde_json::{Value, json};
use std::process::Command;

pub fn reference() -> Value {
    serde_json::from_str(include_str!("../data/smollm2-reference.json")).unwrap()
}

/// Runs the reference prompts with `options`, and requires the reference's ids, in and out.
pub fn gives_reference_ids(options: &str) {
    let options = format!("-m smollm2-135m-f16 {options}");
    gives_reference_ids_as(&Sandbox::new(), &options, Sandbox::online);
}

/// Likewise, where `options` name the model and `command` chooses the caches.
pub fn gives_reference_ids_as(
    sandbox: &Sandbox,
    options: &str,
    command: fn(&Sandbox, &str) -> Command,
) {
    let reference = reference();
    let cases = reference["cases"].as_array().unwrap();
    for (number, case) in cases.iter().enumerate() {
        sandbox.write(&format!("{number}.txt"), case["prompt"].as_str().unwrap());
    }
    let arguments = format!(
        "run -p 0.txt,1.txt,2.txt --keep-text --output-tokens 24 --runs 1 --warmup 0 --json {options}"
    );
    let results = finish(&mut command(sandbox, &arguments)).exits(0).json();
    for (result, case) in results["results"].as_array().unwrap().iter().zip(cases.iter().cycle()) {
        assert_eq!(
            (&result["prompt"]["ids"], &result["prompt"]["masked_ids"]),
            (&case["prompt_ids"], &reference["masked_ids"])
        );
        assert_eq!(
            (&result["output"]["ids"], &result["output"]["text"]),
            (&case["greedy_ids"], &case["greedy_text"]),
            "{}",
            result["backend"]
        );
    }
}

#[test]
#[ignore = "downloads SmolLM2; .ci/run includes it"]
fn smollm2_gives_the_ids_of_transformers() {
    gives_reference_ids("-b cpu --kernels auto,portable");
}

#[test]
#[ignore = "downloads SmolLM2 and needs llama.cpp; .ci/run provides it"]
fn llama_cpp_loads_the_converted_model() {
    let path = finish(&mut Sandbox::new().online("pull smollm2-135m-4bit")).exits(0).stdout;
    let report = finish(Command::new("llama-bench").args([
        "-m",
        path.trim(),
        "-p",
        "4",
        "-n",
        "0",
        "-r",
        "1",
        "-o",
        "json",
    ]))
    .exits(0)
    .json();
    assert_eq!(
        (report[0]["model_n_params"].as_u64(), report[0]["model_size"].as_u64()),
        (Some(134_515_008), Some(89_941_248))
    );
}

#[test]
#[ignore = "writes 15 GB, one model at a time; .ci/full includes it"]
fn heavy_every_family_runs_with_synthetic_weights() {
    let listing = Sandbox::new().bench("models --synthetic --json").exits(0).json();
    let names =
        listing["models"].as_array().unwrap().iter().map(|model| model["name"].as_str().unwrap());
    let names: Vec<_> = names.filter(|name| name.ends_with("-4bit")).collect();
    assert!(names.len() >= 14);
    for name in names {
        let work = if name == "lfm2.5-4bit" { "--quick" } else { "-p 4:3 --runs 1 --warmup 0" };
        let results = Sandbox::new()
            .bench(&format!("run -m {name} --synthetic {work} --json"))
            .exits(0)
            .json();
        assert_eq!(column(&results, "/model/weights"), ["synthetic"]);
    }
}

#[test]
#[ignore = "downloads SmolLM2; .ci/run includes it"]
fn the_chat_example_gives_the_replies_of_a_visible_run() {
    let sandbox = Sandbox::new();
    let path = finish(&mut sandbox.online("pull smollm2-135m-4bit")).exits(0).stdout;
    let visible_reply = |messages: &[(&str, &str)]| {
        let messages = messages.iter().map(|(role, text)| json!({"role": role, "content": text}));
        sandbox.write("chat.jsonl", json!({"messages": Vec::from_iter(messages)}).to_string());
        let work = "run -m smollm2-135m-4bit -b cpu -p chat.jsonl --visible --keep-text --output-tokens 512 --runs 1 --warmup 0 --json";
        let results = finish(&mut sandbox.online(work)).exits(0).json();
        let output = column(&results, "/output").pop().unwrap();
        (output["text"].as_str().unwrap().to_owned(), output["ids"].as_array().unwrap().len())
    };
    let first = "What is the capital of France?";
    let second = "And of Spain?";
    let (first_text, first_tokens) = visible_reply(&[("user", first)]);
    let (second_text, second_tokens) =
        visible_reply(&[("user", first), ("assistant", &first_text), ("user", second)]);
    assert!(first_text.contains("Paris") && second_text.contains("Madrid"), "{second_text}");

    sandbox.write("typed", format!("{first}\n{second}\n\n{first}\n"));
    let mut chat = Command::new(std::path::Path::new(BENCH).with_file_name("examples/chat"));
    chat.args([path.trim(), "cpu"]).stdin(std::fs::File::open(sandbox.path("typed")).unwrap());
    let outcome = finish(&mut chat).exits(0);
    assert_eq!(outcome.stdout, format!("{first_text}\n{second_text}\n{first_text}\n"));
    outcome.says(&format!("[{first_tokens} tokens")).says(&format!("[{second_tokens} tokens"));
    assert!(include_str!("../../examples/chat.rs").lines().count() < 80);
}
