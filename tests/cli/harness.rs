//! The schedule and its guards, with a worker whose times are known.

use crate::sandbox::*;
use serde_json::json;
use std::io::Write;
use std::process::Stdio;

fn with_fake(settings: &str, options: &str) -> String {
    format!(
        "run {TINY} -b cpu --worker 'python3 fake.py log=log {settings}' --out r.json {options}"
    )
}

/// What follows `kind` in each line of the fake's log, with the process id first.
fn logged(sandbox: &Sandbox, kind: &str) -> Vec<(String, String)> {
    let events = sandbox.read("log");
    events
        .lines()
        .filter_map(|line| line.split_once(&format!(" {kind} ")))
        .map(|(pid, rest)| (pid.to_owned(), rest.to_owned()))
        .collect()
}

#[test]
fn each_shape_is_warmed_up_and_load_time_stands_apart() {
    let results = Sandbox::new()
        .bench(&with_fake("", "-p 128:5,512:5 --warmup 1 --runs 3 --json"))
        .exits(0)
        .json();
    assert_eq!(column(&results, "/ttft_ms/max"), [1.0; 2]);
    assert_eq!(column(&results, "/load_ms"), [3000.0; 2]);
}

#[test]
fn cases_take_turns_in_balanced_order_unless_told_not_to() {
    for (order, turns, groups) in
        [("interleaved", "1212212112", [0, 0]), ("sequential", "1111122222", [0, 1])]
    {
        let sandbox = Sandbox::new();
        let results = sandbox
            .bench(&with_fake(
                "",
                &format!("-p 9:2 -t 1,2 --warmup 1 --runs 4 --order {order} --json"),
            ))
            .exits(0)
            .json();
        assert_eq!(
            logged(&sandbox, "run").iter().map(|(_, run)| &run[2..]).collect::<String>(),
            turns
        );
        assert_eq!(results["protocol"]["order"], order);
        assert_eq!(column(&results, "/turn_group"), groups);
    }
}

#[test]
fn drift_warns_with_the_runs_in_order_and_pauses_are_not_counted() {
    let outcome = Sandbox::new()
        .bench(&with_fake("slowing=0.03", "-p 9:5 --cooldown 50ms --json"))
        .exits(0)
        .says("decode rate fell steadily");
    let runs = outcome.json()["results"][0]["runs"].as_array().unwrap().clone();
    for pair in runs.windows(2) {
        assert!(
            pair[0]["decode_tps"].as_f64() > pair[1]["decode_tps"].as_f64()
                && pair[1]["ttft_ms"] == 1.0
        );
        assert!(
            pair[1]["started_s"].as_f64().unwrap() - pair[0]["started_s"].as_f64().unwrap()
                >= 0.049
        );
    }
}

#[test]
fn the_locale_reaches_neither_the_output_nor_the_worker() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&with_fake("", "-p 9:5 --quick"));
    finish(command.env("LC_NUMERIC", "de_DE.UTF-8").env("LC_ALL", "de_DE.UTF-8"))
        .exits(0)
        .prints(" 2000 ")
        .says("LC_NUMERIC=C LC_ALL=None");
}

#[test]
fn a_faulty_case_is_recorded_without_numbers_and_the_rest_go_on() {
    for (fault, words) in [
        ("kill", "did not fit in memory"),
        ("hang", "timed out"),
        ("rubbish", "breaks the protocol"),
        ("nan", "not finite"),
        ("none", "gave 0 tokens where 128"),
        ("short", "gave 7 tokens where 128"),
        ("cache", "reused 3 prompt tokens"),
    ] {
        let sandbox = Sandbox::new();
        let timeout = if fault == "hang" { "5s" } else { "1m" };
        let arguments = with_fake(
            &format!("fault={fault} on=8 after=2 child=1"),
            &format!("-p 8:128,9:4 --quick --timeout {timeout} --json"),
        );
        let outcome = sandbox.bench(&arguments).exits(3).says(words);
        assert!(!outcome.stderr.contains('\x1b'));
        let results = outcome.json();
        assert_eq!(results, sandbox.json("r.json"));
        assert_eq!(column(&results, "/status"), ["failed", "ok"]);
        assert_eq!(column(&results, "/ttft_ms/max"), [json!(null), json!(1.0)], "{fault}");
        let error = results["results"][0]["error"].as_str().unwrap();
        assert!(
            error.contains(words)
                && (fault != "kill" || error.ends_with("last words in engine.py")),
            "{error}"
        );
        wait_until(|| {
            logged(&sandbox, "child")
                .iter()
                .all(|(worker, child)| !is_running(worker) && !is_running(child))
        });
    }
}

#[test]
fn a_silent_fallback_fails_the_case() {
    Sandbox::new()
        .bench(&with_fake("device=cpu", "-b metal -p 9:2 --quick"))
        .exits(3)
        .says("fell back to cpu where metal");
}

#[test]
fn a_small_worker_does_not_inherit_a_large_ones_peak() {
    let results = Sandbox::new()
        .bench(&with_fake("mib_per_thread=20", "-t 10,1 -p 9:2 --quick --json"))
        .exits(0)
        .says("lower --threads")
        .json();
    let peaks_mib: Vec<u64> = column(&results, "/peak_memory_bytes")
        .iter()
        .map(|bytes| bytes.as_u64().unwrap() >> 20)
        .collect();
    assert!(peaks_mib[0] >= 200 && (20..100).contains(&peaks_mib[1]), "{peaks_mib:?}");
}

#[test]
fn ctrl_c_and_even_a_kill_keep_what_was_measured() {
    for (name, status) in [("INT", Some(130)), ("KILL", None)] {
        let sandbox = Sandbox::new();
        let arguments = format!("run {TINY} -b cpu -t 1 -p 9:200 --runs 9999 --out r.json");
        let mut harness = sandbox
            .command(&arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let worker = worker_of(harness.id());
        wait_until(|| sandbox.path("r.json").exists());
        signal(name, harness.id());
        assert_eq!(harness.wait().unwrap().code(), status);
        let case = &sandbox.json("r.json")["results"][0];
        assert!(
            case["status"] == "incomplete"
                && case["error"].is_string()
                && case["decode_tps"]["p50"].as_f64() > Some(0.0)
        );
        wait_until(|| !is_running(&worker));
    }
}

#[test]
fn a_worker_that_stands_still_is_found_without_a_timeout() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&format!("run {TINY} -b cpu -t 1 -p 9:200 --runs 9999"));
    let harness = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let worker = worker_of(harness.id());
    signal("STOP", &worker);
    Outcome::from(harness.wait_with_output().unwrap()).exits(3).says("the worker hung");
    assert!(!is_running(&worker));
}

#[test]
fn a_busy_worker_exits_when_its_stdin_closes() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", sandbox.model());
    let mut worker =
        sandbox.command("worker").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let load = json!({"op": "load", "model": "m.gguf", "engine": "builtin", "device": "cpu", "threads": 1, "context": 200_000});
    writeln!(
        worker.stdin.take().unwrap(),
        "{load}\n{}",
        json!({"op": "run", "ids": [5], "count": 199_000})
    )
    .unwrap();
    wait_until(|| worker.try_wait().unwrap().is_some());
    assert!(
        !Outcome::from(worker.wait_with_output().unwrap()).exits(0).stdout.contains("token_ms")
    );
}
