//! A result says which settings were asked for and which ran, and never mixes two.

use crate::sandbox::*;
use serde_json::{Value, json};

fn with_worker(sandbox: &Sandbox, loaded: Value, options: &str) -> Outcome {
    sandbox.write_program("worker", &format!("exec python3 fake.py 'loaded={loaded}'"));
    sandbox
        .bench(&format!("run {TINY} -b cpu -t 1 -p 9:4 --worker ./worker --out r.json {options}"))
}

/// Makes `r.json` look as if it had been interrupted after two runs.
fn interrupt(sandbox: &Sandbox) {
    let mut results = sandbox.json("r.json");
    results["results"][0]["status"] = json!("incomplete");
    results["results"][0]["runs"].as_array_mut().unwrap().truncate(2);
    sandbox.write("r.json", results.to_string());
}

#[test]
fn a_worker_confirms_a_setting_or_earns_a_caveat_or_fails() {
    let sandbox = Sandbox::new();
    let options = "--kv-window 64 --kernels mine --quick";
    with_worker(&sandbox, json!({"threads": 1, "kernels": "mine"}), options)
        .exits(0)
        .prints("did not confirm --kv-window.");
    let backend = &sandbox.json("r.json")["results"][0]["backend"];
    assert_eq!(
        [&backend["requested"]["kv_window"], &backend["reported"]["kv_window"]],
        [&json!(64), &json!(null)]
    );
    with_worker(&sandbox, json!({"kv_window": 128}), options)
        .exits(3)
        .says("--kv-window 128 where 64");
    with_worker(&sandbox, json!({"kv_window": "auto"}), options)
        .exits(3)
        .says("`kv_window` must have the type");
}

#[test]
fn a_setting_that_no_backend_takes_is_never_silent() {
    let sandbox = Sandbox::new();
    sandbox
        .bench(&format!("run {TINY} -b candle-transformers --kernels portable"))
        .exits(2)
        .says("--kernels applies only");
    sandbox
        .bench(&format!(
            "run {TINY} -b metal -t 2 -p 9:4 --quick --no-verify --worker 'python3 fake.py'"
        ))
        .exits(0)
        .says("warning: --threads applies only");
}

#[test]
fn a_study_is_resumed_only_with_the_settings_that_it_asked_for() {
    let sandbox = Sandbox::new();
    let run = |options: &str| {
        sandbox.bench(&format!("run {TINY} -b cpu -t 1 -p 9:4 --quick --out r.json {options}"))
    };
    run("--kernels portable").exits(0);
    interrupt(&sandbox);
    run("--resume").exits(2).says("--kernels portable");
    run("--resume --kernels portable").exits(0);
    assert_eq!(column(&sandbox.json("r.json"), "/backend/kernels"), ["portable"]);
}

#[test]
fn a_resumed_case_fails_if_its_engine_now_runs_otherwise() {
    let sandbox = Sandbox::new();
    with_worker(&sandbox, json!({"kernels": "old"}), "--quick").exits(0);
    interrupt(&sandbox);
    with_worker(&sandbox, json!({"kernels": "new"}), "--quick --resume")
        .exits(3)
        .says("settings, version or device now differ");
    assert_eq!(column(&sandbox.json("r.json"), "/backend/kernels"), ["old"]);
}

#[test]
fn both_sides_of_a_gate_get_the_settings_and_each_row_names_them() {
    let sandbox = Sandbox::new();
    let worker = format!("'\"{BENCH}\" worker'");
    let gate = format!(
        "gate {TINY} -b cpu -t 1 -p 9:4 --baseline '{BENCH}' --worker {worker} --max-time 0s"
    );
    let comparison = sandbox
        .bench(&format!("{gate} --kernels portable --kv-window 64,128 --json --out r.json"))
        .json();
    let labels: Vec<_> = comparison["cases"]
        .as_array()
        .unwrap()
        .iter()
        .map(|case| case["label"].as_str().unwrap())
        .collect();
    assert!(
        labels[0].contains("(portable, window 64)") && labels[1].contains("(portable, window 128)"),
        "{labels:?}"
    );
    assert_eq!(sandbox.json("r.json")["protocol"]["runs"], 1);
}

#[test]
fn a_matrix_past_the_limit_is_refused_before_it_is_built() {
    Sandbox::new()
        .bench(&format!("run {TINY} -b cpu -p 9:4 -t 1-1024 --kv-window 5-9999"))
        .exits(2)
        .says("10234880 cases are over the limit");
}

#[test]
#[cfg(target_os = "linux")]
fn cores_are_pinned_recorded_and_swept() {
    let sandbox = Sandbox::new();
    let run = |options: &str| sandbox.bench(&format!("run {TINY} -b cpu -p 9:4 --quick {options}"));
    let all = run("--cores all --json").exits(0).json();
    let first = all["results"][0]["backend"]["pinned_cpus"].as_str().unwrap();
    let first = first.split(['-', ',']).next().unwrap();
    for place in ["", "--in-process"] {
        let results =
            run(&format!("--cores performance --cores {first} --json {place}")).exits(0).json();
        assert_eq!(column(&results, "/backend/cores"), ["performance", first]);
        assert_eq!(column(&results, "/backend/threads")[1], 1);
    }
    run(&format!("--cores all --cores {first}")).exits(0).prints("all cores");
    run("--cores 1023").exits(3).says("choose among");
    run("--cores fast").exits(2).says("performance, efficiency, all");

    let mut long = sandbox.command(&format!("run {TINY} -b cpu -t 3 --runs 9999 --cores {first}"));
    let harness = Background(long.stderr(std::process::Stdio::null()).spawn().unwrap());
    let threads = format!("/proc/{}/task", worker_of(harness.0.id()));
    wait_until(|| {
        let threads = std::fs::read_dir(&threads).unwrap().flatten();
        let statuses =
            threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("status")));
        statuses.filter(|status| status.contains(&format!("Cpus_allowed_list:\t{first}\n"))).count()
            >= 3
    });
}
