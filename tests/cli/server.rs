//! `--backend server`, against a mock with each fault that real ones have had.

use crate::sandbox::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

/// The mock, and its address. Several faults have commas between them.
pub fn mock(fault: &str) -> (Background, String) {
    let mut command = Command::new("python3");
    command.arg(format!("{ROOT}/tests/support/mock_server.py")).arg(fault);
    let mut server = Background(command.stdout(Stdio::piped()).spawn().unwrap());
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (server, format!("http://127.0.0.1:{port}/v1"))
}

fn against(fault: &str, key: &str, options: &str) -> Outcome {
    let sandbox = Sandbox::new();
    let (_server, url) = mock(fault);
    let arguments = format!("run -b server --url {url} -m mock --warmup 1 {options}");
    finish(sandbox.command(&arguments).env("BENCH_API_KEY", key).env_remove("OPENAI_API_KEY"))
}

#[test]
fn a_prompt_cache_is_defeated_and_the_servers_own_counts_are_recorded() {
    let outcome = against("none", "", "-p 512:8 --runs 5 --json").exits(0);
    let case = &outcome.json()["results"][0];
    // The mock sleeps a millisecond for each token that it has not cached.
    assert!(number(&case["ttft_ms"]["min"]) > 500.0);
    assert!(
        (505.0..520.0).contains(&number(&case["prompt"]["tokens"]))
            && case["prompt"]["requested_tokens"] == 512
    );
    assert!(
        case["peak_memory_bytes"].is_null()
            && case["load_ms"].is_null()
            && !outcome.stdout.contains("127.0.0.1")
    );
}

#[test]
fn each_fault_fails_the_case_by_name() {
    for (fault, words) in [
        ("stops", "7 tokens where 128"),
        ("cuts", "silently cuts the prompt to 100"),
        ("caches", "from a cache"),
        ("breaks", "mid-stream: out of memory"),
        ("no_usage", "gives no usage"),
    ] {
        against(fault, "", "-p 200:128 --runs 1").exits(3).says(words);
    }
}

#[test]
fn chunks_and_a_strict_server_work_and_the_table_says_what_was_not_kept() {
    against("chunks", "", "-p 40:24 --runs 1")
        .exits(0)
        .prints("chunks for tokens")
        .prints("timed over HTTP");
    against("strict", "", "-p 40:6 --runs 1").exits(0);
    against("stops", "", "-p 40:16 --runs 1 --visible").exits(0).prints("1 of 1");
}

#[test]
fn a_server_that_ignores_the_limit_is_timed_only_on_whole_replies() {
    against("no_limit", "", "-p 40:16 --runs 1 --visible").exits(0).prints("1 of 1");
    against("no_limit", "", "-p 40:4 --runs 1").exits(3).says("or --visible with enough");
    against("no_limit", "", "-p 40:1 --runs 1").exits(3).says("7 tokens where 1");
}

/// The cases of one run each.
fn cases(fault: &str, options: &str) -> Vec<Value> {
    let results = against(fault, "", &format!("--runs 1 --json {options}")).exits(0).json();
    results["results"].as_array().unwrap().clone()
}

fn mentions(list: &Value, words: &str) -> bool {
    list.as_array().unwrap().iter().any(|item| item.as_str().unwrap().contains(words))
}

#[test]
fn chunks_are_counted_by_the_server_as_it_goes_or_afterwards() {
    for (fault, words) in [("chunks,counts", "counted by the engine"), ("chunks", "tokenizing")] {
        let case = &cases(fault, "-p 40:23")[0];
        let counts = case["runs"][0]["tokens_so_far"].as_array().unwrap();
        // A busy machine may read several chunks at once.
        assert!(
            counts[0].as_u64().unwrap().is_multiple_of(4) && counts[counts.len() - 1] == 23,
            "{case}"
        );
        assert!(mentions(&case["backend"]["caveats"], words), "{case}");
    }
}

#[test]
fn a_count_that_is_one_off_and_a_connection_left_open_do_not_fail_the_case() {
    for fault in ["one_under", "one_over"] {
        for options in ["-p 40:6,40:1", "-p 40:6 --visible"] {
            assert!(
                cases(fault, options)
                    .iter()
                    .all(|case| mentions(&case["warnings"], "one token off"))
            );
        }
    }
    assert_eq!(cases("stays_open", "-p 40:4 --timeout 60s")[0]["status"], "ok");
}

#[test]
fn thinking_is_turned_off_or_named() {
    let thinks = |fault, options| mentions(&cases(fault, options)[0]["warnings"], "thought before");
    assert!(thinks("thinks", "-p 40:4"));
    assert!(!thinks("thinks_unless_told", "-p 40:4"));
    assert!(!thinks("thinks_unless_told,strict", "-p 40:4"));
    assert!(!thinks("thinks", "-p 40:4 --engine-option reasoning_effort=low"));
    // This one stops early unless `ignore_eos` is still sent.
    assert!(!thinks("no_effort", "-p 40:24"));
}

#[test]
fn the_fields_that_were_left_out_for_a_strict_server_are_named() {
    let caveats = |fault| cases(fault, "-p 40:4")[0]["backend"]["caveats"].clone();
    assert!(!mentions(&caveats("none"), "asked without"));
    assert!(mentions(&caveats("no_effort"), "asked without reasoning_effort after"));
    against("strict", "", "-p 40:4 --runs 1")
        .exits(0)
        .prints("cache_prompt, ignore_eos")
        .prints("chat_template_kwargs after a refusal");
}

#[test]
fn the_result_says_which_model_answered_and_whether_the_text_was_raw() {
    let honest = &cases("none", "-p 40:4 --raw")[0];
    assert!(honest["model"]["name"] == "mock" && honest["model"]["requested_name"].is_null());
    assert_eq!(honest["prompt"]["templated"], false);

    let sandbox = Sandbox::new();
    let (_server, url) = mock("other_model,wraps_raw");
    let command = format!("run --url {url} -m mock -p 40:4 --raw --runs 2 --warmup 0 --out r.json");
    sandbox.bench(&command).exits(0).says("answered with loaded.gguf where mock").says("not raw");
    let mut results = sandbox.json("r.json");
    results["results"][0]["status"] = json!("incomplete");
    results["results"][0]["runs"].as_array_mut().unwrap().pop();
    sandbox.write("r.json", results.to_string());
    let resumed = sandbox.bench(&format!("{command} --resume --json")).exits(0);
    let case = &resumed.json()["results"][0];
    assert!(case["model"]["name"] == "loaded.gguf" && case["model"]["requested_name"] == "mock");
    assert!(case["prompt"]["templated"] == true && case["runs"][1].is_object());
    assert_eq!(case["runs"][0], results["results"][0]["runs"][0]);
    assert!(!resumed.stdout.contains("/srv/ada"));
}

#[test]
fn an_engine_option_goes_into_the_request_and_is_not_reported_as_applied() {
    let case = &cases("wants_seed", "-p 40:4 --engine-option seed=7")[0];
    assert_eq!(case["backend"]["requested"]["engine_options"], json!({"seed": "7"}));
    assert!(case["backend"]["reported"]["engine_options"].is_null());
    assert!(mentions(&case["warnings"], "most ignore"));
    against("wants_seed", "", "-p 40:4 --engine-option seed=8")
        .exits(3)
        .says("check --engine-option");
    against("none", "", "-p 40:4 --engine-option max_tokens=9").exits(2).says("leave it out");
}

#[test]
fn later_turns_reuse_the_servers_cache_unless_told_not_to() {
    let [reused, afresh] =
        ["", "--no-reuse"].map(|flag| cases("none", &format!("-p turns --output-tokens 2 {flag}")));
    let count = |case: &Value, field: &str| number(&case["prompt"][field]);
    assert!(reused.len() == 5 && count(&reused[0], "depth") == 0.0);
    for turn in 1..5 {
        let depth = count(&reused[turn], "depth");
        assert!(
            count(&reused[turn - 1], "tokens") < depth && depth < count(&reused[turn], "tokens")
        );
        assert_eq!(number(&reused[turn]["runs"][0]["cached_tokens"]), depth);
        assert_eq!(count(&afresh[turn], "tokens"), count(&reused[turn], "tokens"));
        assert_eq!(count(&afresh[turn], "depth"), 0.0);
    }
}

#[test]
fn a_system_message_and_a_depth_come_on_top_of_the_prompt() {
    let prompt = |options| cases("none", &format!("-p 40:2 {options}"))[0]["prompt"].clone();
    let plain = number(&prompt("")["tokens"]);
    assert_eq!(number(&prompt("--system 'Be brief.'")["tokens"]), plain + 3.0);
    let deep = prompt("--depth 200");
    assert!((number(&deep["depth"]) - 200.0).abs() < 5.0, "{deep}");
    assert!((number(&deep["tokens"]) - plain - 200.0).abs() < 5.0, "{deep}");

    let forgetful = &cases("forgets", "-p 40:2 --depth 200")[0];
    assert!(mentions(&forgetful["backend"]["caveats"], "did not keep its cache"));
    let silent = &cases("hides_cache", "-p 40:2 --depth 200")[0];
    assert!(
        mentions(&silent["backend"]["caveats"], "does not say") && silent["prefill_tps"].is_null()
    );
    against("caches", "", "-p 40:2 --depth 200").exits(3).says("were held");
}

#[test]
fn the_key_comes_from_the_environment_and_goes_nowhere_else() {
    against("keyed", "right", "-p 40:4 --runs 1").exits(0);
    let refused = against("keyed", "sk-mistyped", "-p 40:4 --json").exits(3).says("BENCH_API_KEY");
    assert!(!(refused.stdout + &refused.stderr).contains("sk-mistyped"));
}

#[test]
fn openais_key_goes_to_no_other_server_and_a_refusal_says_so() {
    let with_openai_key = |fault| {
        let (_server, url) = mock(fault);
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(&format!("run --url {url} -m mock -p 40:4 --runs 1"));
        finish(command.env("OPENAI_API_KEY", "right").env_remove("BENCH_API_KEY"))
    };
    with_openai_key("refuses_keys").exits(0);
    with_openai_key("keyed").exits(3).says("in BENCH_API_KEY, since OPENAI_API_KEY goes only");
}

#[test]
fn a_redirect_is_not_followed_since_it_could_take_the_key_elsewhere() {
    against("redirects", "right", "-p 40:4").exits(3).says("HTTP 307").says("it redirects to");
}

#[test]
fn json_and_quoted_text_reach_the_server_whole_as_one_case() {
    let options = ["ids=[1,2]", r#"format={"a": "b, c=d", "e": 1}"#, r#"suffix="yes, no""#];
    let options = options.map(|option| format!("--engine-option '{option}'")).join(" ");
    let [case] = &cases("wants_json", &format!("-p 40:4 {options}"))[..] else { panic!("a sweep") };
    assert_eq!(case["backend"]["requested"]["engine_options"]["ids"], "[1,2]");
    against("none", "", "-p 40:4 --engine-option 'ids=[1,2'").exits(2).says("left open");
}

#[test]
fn a_turn_fails_if_the_server_drops_earlier_messages_to_fit_it() {
    let question = json!({"role": "user", "content": "And then?"});
    let answer = json!({"role": "assistant", "content": "It rained. ".repeat(45)});
    let talk = json!({"messages": [question, answer, question, answer, question]});
    for fault in ["drops_oldest", "drops_after_two"] {
        let (_server, url) = mock(fault);
        let sandbox = Sandbox::new();
        sandbox.write("talk.json", talk.to_string());
        let work = "-p talk.json --system Hush --output-tokens 2 --runs 1 --warmup 0 --json";
        let outcome = sandbox.bench(&format!("run --url {url} -m mock {work}"));
        let results = outcome.exits(3).says("silently drops earlier messages").json();
        assert_eq!(column(&results, "/status"), ["ok", "ok", "failed"], "{fault}");
    }
}

#[test]
fn only_a_server_whose_output_stays_the_same_passes_a_check_of_output() {
    let sandbox = Sandbox::new();
    for (fault, name) in
        [("echoes", "a"), ("echoes", "same"), ("none", "other"), ("erratic", "odd")]
    {
        let (_server, url) = mock(fault);
        let run = format!("run --url {url} -m mock -p 40:4 --runs 3 --warmup 0 --out {name}.json");
        sandbox.bench(&run).exits(0);
    }
    let compare = |name| {
        sandbox
            .bench(&format!("compare a.json {name}.json --fail-on-output-change --threshold 500%"))
    };
    let same = compare("same").stdout;
    assert!(!same.contains("output changed") && !same.contains("repeatable"), "{same}");
    compare("other").exits(1).prints("the output changed");
    compare("odd").exits(1).prints("no repeatable output");
}

#[test]
fn a_server_that_speculates_is_marked_in_every_view() {
    let sandbox = Sandbox::new();
    let (_server, url) = mock("drafts");
    let run = format!("run --url {url} -m mock -p 40:16 --runs 2 --out r.json");
    sandbox.bench(&run).exits(0).prints("server (speculating)").says("--fresh-prompts");
    assert_eq!(sandbox.json("r.json")["results"][0]["runs"][0]["drafts"]["accepted_tokens"], 8);
    for format in ["markdown", "html", "csv", "json", "github-action-benchmark"] {
        sandbox.bench(&format!("report r.json --format {format}")).exits(0).prints("speculating");
    }
    sandbox.bench(&format!("{run} --resume")).exits(0);
}

#[test]
fn a_server_that_speculates_in_silence_is_found_by_its_rate() {
    against("drafts_silently", "", "-p 40:16 --runs 1").exits(0).says("seems to speculate");
    let even = against("none", "", "-p 40:16 --runs 1").exits(0);
    assert!(!even.stderr.contains("speculat"), "{}", even.stderr);
}

#[test]
fn named_servers_take_turns_and_each_gets_only_its_own_key() {
    let (_open, open) = mock("refuses_keys");
    let (_keyed, keyed) = mock("keyed");
    let sandbox = Sandbox::new();
    let urls = format!("--url open={open} --url my-keyed={keyed}");
    let bench = |arguments: &str, variable: &str| {
        finish(sandbox.command(&format!("run {urls} {arguments}")).env(variable, "right"))
    };
    let run = "-m mock -p 40:8 --runs 2 --warmup 0 --out r.json";
    bench(run, "BENCH_API_KEY").exits(3).says("BENCH_API_KEY_MY_KEYED");
    bench(run, "BENCH_API_KEY_MY_KEYED").exits(0).prints("cases taking turns");
    let results = sandbox.json("r.json");
    assert_eq!(column(&results, "/backend/name"), ["server:open", "server:my-keyed"]);
    assert!(results["command"].to_string().contains("open=URL"));
    assert!(!sandbox.read("r.json").contains("127.0.0.1"));
    bench("--baseline r.json --dry-run", "UNUSED").exits(0).prints("server:my-keyed");
    sandbox.bench(&format!("run {run} --url {open} --url {keyed}")).exits(2).says("need a name");
}
