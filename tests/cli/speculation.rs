//! `--speculate`, and the fresh prompts that it is measured on.

use crate::sandbox::*;
use crate::server::mock;
use serde_json::{Value, json};
use std::collections::HashSet;

const SCRIPTED: &str = "-m model --worker 'python3 engine.py' -b cpu -t 1";

fn with_scripted_engine() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("engine.py", include_str!("../support/scripted_engine.py"));
    sandbox.write("model", sandbox.unmarked_model());
    sandbox
}

/// Each request's process and prompt.
fn requests(sandbox: &Sandbox) -> Vec<(Value, String)> {
    let parsed = |line: &str| {
        let request: Value = serde_json::from_str(line).unwrap();
        (request["pid"].clone(), request["text"].as_str().unwrap().to_owned())
    };
    sandbox.read("requests.jsonl").lines().map(parsed).collect()
}

#[test]
fn each_view_gives_the_gain_by_task_and_the_answer_comes_last() {
    let sandbox = with_scripted_engine();
    let run = format!("run {SCRIPTED} --speculate off,ngram --draft-tokens 2,4 --out r.json");
    let outcome = sandbox.bench(&run).exits(0).prints("first in mixed line 6, after 5 characters");
    assert!(outcome.stdout.lines().all(|line| line.chars().count() <= 80), "{}", outcome.stdout);
    let ending = outcome.stdout.rsplit("\n\n").next().unwrap().replace('\n', " ");
    assert!(
        ending.contains("leave speculation off, except by task: for editing, ngram drafting"),
        "{ending}"
    );
    let results = sandbox.json("r.json");
    assert_eq!(column(&results, "/backend/draft_tokens"), [Value::Null, json!(2), json!(4)]);
    assert_eq!(column(&results, "/drafting/acceptance"), [Value::Null, json!(0.05), json!(0.05)]);

    let trial = &sandbox.bench("report r.json --format json").exits(0).json()["speculation"][0];
    let speed_up = |task: &str| number(&trial["options"][0]["by_category"][task]["speed_up"]);
    assert!((speed_up("editing") - 2.0).abs() < 1e-6 && (speed_up("chat") - 0.8).abs() < 1e-6);
    assert_eq!(
        (&trial["advice"], &trial["options"][0]["changed_replies"]),
        (&json!("some_tasks"), &json!(1))
    );
    for (format, words) in
        [("html", "Speculation for"), ("markdown", "24/25"), ("csv", "draft_acceptance")]
    {
        sandbox.bench(&format!("report r.json --format {format}")).exits(0).prints(words);
    }
    sandbox
        .bench(
            "run --worker 'python3 engine.py' --baseline r.json --threshold 1000000% --out 2.json",
        )
        .exits(0);
    assert_eq!(
        column(&sandbox.json("2.json"), "/backend/requested"),
        column(&results, "/backend/requested")
    );
}

#[test]
fn no_worker_gets_a_prompt_twice_in_any_command() {
    let sandbox = with_scripted_engine();
    sandbox.write("ask.txt", "say:one two three:end");
    let example = |name: &str| json!({"question": format!("{name} say:a b:end"), "expected": "a b", "category": name});
    sandbox.write("set.jsonl", ["x", "y", "z"].map(|name| example(name).to_string()).join("\n"));
    for command in [
        "run --speculate off,ngram -p ask.txt --out 1.json",
        "run --speculate off,ngram --examples set.jsonl --system Hi --runs 2 --out 2.json",
        "gate --speculate ngram --baseline-speculate off --conversations 3 --threshold 1000000% --runs 7",
    ] {
        sandbox.write("requests.jsonl", "");
        sandbox.bench(&format!("{command} {SCRIPTED}")).exits(0);
        let all = requests(&sandbox);
        let warm_ups = all.iter().filter(|(_, prompt)| prompt.contains("three rivers")).count();
        assert_eq!(
            warm_ups,
            all.iter().map(|(pid, _)| pid).collect::<HashSet<_>>().len(),
            "{command}"
        );
        assert_eq!(all.iter().collect::<HashSet<_>>().len(), all.len(), "{command}");
    }
    assert_eq!(sandbox.json("1.json")["protocol"]["runs"], 6);
    assert_eq!(column(&sandbox.json("2.json"), "/accuracy/passed"), [3, 3]);
    assert_eq!(column(&sandbox.json("2.json"), "/runs/1/category"), ["y", "y"]);
}

#[test]
fn a_private_reply_that_changed_is_quoted_only_in_the_terminal() {
    let sandbox = with_scripted_engine();
    sandbox.write("ask.txt", "On bread, say:well Rumpelstiltskin:end");
    let run =
        format!("run {SCRIPTED} --speculate off,ngram -p ask.txt --out r.json --report r.html");
    sandbox.bench(&run).exits(0).prints("well Rumpelstiltskin");
    assert!(sandbox.read("r.html").contains("first in ask.txt"));
    assert!(!(sandbox.read("r.json") + &sandbox.read("r.html")).contains("Rumpel"));
}

#[test]
fn a_drafter_is_hashed_sent_and_recorded_without_its_folder() {
    let sandbox = with_scripted_engine();
    std::fs::create_dir(sandbox.path("Secret")).unwrap();
    sandbox.write("Secret/Small.gguf", sandbox.unmarked_model());
    let drafter = sandbox.path("Secret/Small.gguf");
    let speculate =
        format!("--speculate off,draft:{} --conversations 2 --runs 1", drafter.display());
    sandbox.bench(&format!("run {SCRIPTED} {speculate} --out r.json")).exits(0);
    let case = &sandbox.json("r.json")["results"][1];
    assert_eq!(
        (&case["backend"]["speculate"], &case["drafter"]["sha256"]),
        (&json!("draft:Small.gguf"), &case["model"]["sha256"])
    );
    assert!(!sandbox.read("r.json").contains("Secret"));
    sandbox.bench(&format!("run {SCRIPTED} {speculate} --out Secret/Small.gguf")).exits(2);

    sandbox.write("server.py", include_str!("../support/fake_llama_server.py"));
    sandbox.write_program("server", "echo \"$@\" >>arguments; exec python3 server.py \"$@\"");
    let remote =
        format!("-b llama.cpp:cpu --llama-server ./server --via env --via-program '{BENCH}'");
    sandbox
        .bench(&format!("run -m model {remote} {speculate} --output-tokens 3"))
        .exits(3)
        .says("did not start speculating");
    let sent = sandbox.read("arguments");
    let sent = sent.split("--spec-draft-model ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(
        !sent.contains("Secret") && std::fs::read(sent).unwrap() == sandbox.unmarked_model(),
        "{sent}"
    );
}

#[test]
fn what_cannot_speculate_is_refused_before_any_download() {
    let sandbox = with_scripted_engine();
    sandbox.write_program("server", "exit 1");
    let llama = "-b llama.cpp:cpu --llama-server ./server";
    for (options, words) in [
        ("-b cpu --speculate ngram".to_owned(), "only to llama.cpp, mlx and litert"),
        (format!("{llama} --speculate on"), "only to litert"),
        (format!("{llama} --draft-tokens 4"), "needs a --speculate"),
        (format!("{llama} --speculate ngram --synthetic"), "use the real model"),
        (format!("{llama} --speculate ngram --cold"), "time different work"),
        (format!("{llama} --speculate ngram --llama-route library"), "only its server speculates"),
        (format!("{llama} --speculate draft:qwen3-0.6b-4bit"), "151936 tokens and not 49152"),
        ("--url localhost:1 -m m --fresh-prompts --runs 2".to_owned(), "cannot restart a server"),
    ] {
        sandbox.bench(&format!("run {options}")).exits(2).says(words);
    }
    sandbox
        .bench(&format!("gate {llama} --baseline-speculate ngram"))
        .exits(2)
        .says("add --fresh-prompts");
    let plan = format!(
        "run {llama} -m smollm2-1.7b-4bit --speculate off,draft:smollm2-135m-4bit --dry-run --json"
    );
    let cases = sandbox.bench(&plan).exits(0).json()["cases"].take();
    assert!(number(&cases[1]["memory_bytes"]) > number(&cases[0]["memory_bytes"]) + 9e7);
    assert!(cases[1]["download"].as_str().unwrap().contains("135M"));
}

#[test]
fn a_drafting_server_is_held_against_the_plain_one_wherever_it_is_named() {
    let (_plain, plain) = mock("stops");
    let (_draft, draft) = mock("stops,drafts");
    let run = format!(
        "run -m mock --url draft={draft} --url plain={plain} -p mixed --conversations 4 --out r.json"
    );
    let sandbox = Sandbox::new();
    sandbox.bench(&run).exits(0).prints("may remember prompts");
    let trial = &sandbox.bench("report r.json --format json").exits(0).json()["speculation"][0];
    assert_eq!(
        (&trial["backend"], &trial["options"][0]["backend"]),
        (&json!("server:plain"), &json!("server:draft"))
    );
    assert_eq!(trial["options"][0]["overall"]["drafting"]["accepted_tokens"], 4 * 3);
}

#[test]
#[ignore = "downloads SmolLM2 and needs llama-server; .ci/run provides it"]
fn llama_cpp_keeps_the_protocol_when_it_speculates() {
    let sandbox = Sandbox::new();
    sandbox.write("ask.txt", "Copy: one two three four, one two three four, one two three four");
    let work = "-m smollm2-135m-8bit -b llama.cpp:cpu -t 1 -p ask.txt --output-tokens 16 --runs 1 --warmup 0";
    let run = format!("run {work} --speculate ngram,draft:smollm2-135m-8bit --json");
    let results = finish(&mut sandbox.online(&run)).exits(0).json();
    let accepted = column(&results, "/drafting/accepted_tokens");
    assert!(accepted.iter().all(|tokens| number(tokens) > 0.0), "{accepted:?}");
    // A model agrees with itself.
    assert!(number(&results["results"][1]["drafting"]["acceptance"]) > 0.8);
}
