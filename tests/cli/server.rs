//! `--backend server`, against a mock with each fault that real ones have had.

use crate::sandbox::*;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

/// The mock, and its address.
pub fn mock(fault: &str) -> (Background, String) {
    let mut command = Command::new("python3");
    command.arg(format!("{ROOT}/tests/support/mock_server.py")).arg(fault);
    let mut server = Background(command.stdout(Stdio::piped()).spawn().unwrap());
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (server, format!("http://127.0.0.1:{port}/v1"))
}

fn against(fault: &str, key: &str, options: &str) -> Outcome {
    let (sandbox, (_server, url)) = (Sandbox::new(), mock(fault));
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
    against("chunks", "", "-p 40:16 --runs 1")
        .exits(0)
        .prints("chunks for tokens")
        .prints("timed over HTTP");
    against("strict", "", "-p 40:16 --runs 1").exits(0);
    against("stops", "", "-p 40:16 --runs 1 --visible").exits(0).prints("1 of 1");
}

#[test]
fn the_key_comes_from_the_environment_and_goes_nowhere_else() {
    against("keyed", "right", "-p 40:4 --runs 1").exits(0);
    let refused = against("keyed", "sk-mistyped", "-p 40:4 --json").exits(3).says("BENCH_API_KEY");
    assert!(!(refused.stdout + &refused.stderr).contains("sk-mistyped"));
}
