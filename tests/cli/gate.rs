//! The live gate. Verdicts are tested on workers whose times are known, never on a real clock.

use crate::sandbox::*;
use serde_json::Value;
use std::os::unix::fs::PermissionsExt;

fn gate(sandbox: &Sandbox, base: &str, new: &str, options: &str) -> Outcome {
    sandbox.write("old", format!("#!/bin/sh\nexec python3 fake.py log=log {base}\n"));
    std::fs::set_permissions(sandbox.path("old"), PermissionsExt::from_mode(0o755)).unwrap();
    sandbox.bench(&format!("gate {TINY} -b cpu -p 9:8 --baseline old --worker 'python3 fake.py {new}' --memory-threshold 50% {options}"))
}

fn verdicts(comparison: &Value) -> Vec<&str> {
    comparison["cases"][0]["metrics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|metric| metric["verdict"].as_str().unwrap())
        .collect()
}

#[test]
fn a_slower_decode_fails_and_each_pair_has_workers_of_its_own() {
    let sandbox = Sandbox::new();
    let comparison = gate(&sandbox, "", "gap_ms=0.625", "--json --out r.json").exits(1).json();
    assert_eq!(verdicts(&comparison), ["no_change", "regression", "no_change"]);
    let decode = &comparison["cases"][0]["metrics"][1];
    assert!((decode["change"].as_f64().unwrap() + 0.2).abs() < 1e-9);
    let workers: std::collections::HashSet<_> = sandbox
        .read("log")
        .lines()
        .map(|line| line.split(' ').next().unwrap().to_owned())
        .collect();
    let metrics = comparison["cases"][0]["metrics"].as_array().unwrap();
    let pairs = metrics.iter().map(|metric| metric["samples"].as_u64().unwrap()).max();
    assert_eq!(pairs, Some(workers.len() as u64));
    assert_eq!(column(&sandbox.json("r.json"), "/decode_tps/p50"), [1600.0]);
}

#[test]
fn a_changed_output_is_reported_and_fails_only_on_request() {
    let sandbox = Sandbox::new();
    gate(&sandbox, "", "first_id=301 gap_ms=0.25", "--format markdown")
        .exits(0)
        .prints("| improvement |")
        .prints("output changed, from token 0");
    gate(&sandbox, "", "first_id=301", "--fail-on-output-change --max-time 0s")
        .exits(1)
        .prints("FAIL: the output changed");
}

#[test]
fn too_few_pairs_never_pass() {
    let sandbox = Sandbox::new();
    gate(&sandbox, "", "", "--max-time 0s").exits(2).says("too few runs").says("--max-time");
    gate(&sandbox, "", "", "--max-time 0s --min-tps 2100")
        .exits(1)
        .prints("2000, which misses --min-tps");
}

#[test]
fn twice_as_slow_is_decided_by_the_fourth_pair_and_gpu_memory_is_judged() {
    let comparison = gate(
        &Sandbox::new(),
        "resident_mb=9 gpu_mb=100",
        "resident_mb=9 gpu_mb=200 gap_ms=1",
        "--json",
    )
    .exits(1)
    .json();
    assert_eq!(verdicts(&comparison), ["no_change", "regression", "no_change", "regression"]);
    assert!(number(&comparison["cases"][0]["metrics"][1]["samples"]) <= 4.0);
}

#[test]
fn an_interrupted_gate_is_incomplete() {
    let sandbox = Sandbox::new();
    sandbox.write_program("old", "exec python3 fake.py log=log fault=hang");
    let mut command =
        sandbox.command(&format!("gate {TINY} -b cpu -p 9:8 --baseline old --out r.json"));
    let mut harness = Background(
        command
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_until(|| sandbox.read("log").contains("hanging"));
    signal("TERM", harness.0.id());
    assert_eq!(harness.0.wait().unwrap().code(), Some(130));
    assert_eq!(column(&sandbox.json("r.json"), "/status"), ["incomplete"]);
}

#[test]
fn a_side_that_fails_never_passes() {
    let sandbox = Sandbox::new();
    gate(&sandbox, "", "fault=none", "").exits(3).says("the new side: the engine gave 0 tokens");
    gate(&sandbox, "fault=kill", "", "").exits(3).says("the baseline: the worker was killed");
}

#[test]
fn mistakes_are_explained() {
    let sandbox = Sandbox::new();
    sandbox.bench("gate a.json b.json").exits(2).says("bench compare");
    sandbox.bench("gate --baseline a.json").exits(2).says("bench compare");
    sandbox.bench("gate").exits(2).says("--baseline PROGRAM");
    sandbox.bench("gate --baseline false").exits(2).says("does not act as a bench");
    sandbox.bench("gate --baseline old --threshold 0.05").exits(2).says("5% or 0.05%");
}

#[test]
fn a_baseline_for_an_engine_that_no_case_uses_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.bench("gate -b cpu --baseline-python old").exits(2).says("needs --backend mlx");
    sandbox
        .bench("gate -b cpu --baseline-llama-server old")
        .exits(2)
        .says("needs --backend llama.cpp");
}

#[test]
fn a_suite_can_be_gated_and_listed() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", "order = 'sequential'\nruns = 14");
    assert_eq!(
        gate(&sandbox, "", "", "--suite s.toml --json").exits(0).json()["cases"][0]["metrics"][1]["samples"],
        14
    );
    let listing =
        sandbox.bench("gate --baseline old --suite phone-models --dry-run --json").exits(0).json();
    assert_eq!(listing["cases"].as_array().unwrap().len(), 18);
    sandbox.write("s.toml", "duration = '1m'");
    gate(&sandbox, "", "", "--suite s.toml").exits(2).says("s.toml").says("--duration");
}

#[test]
fn no_input_can_be_the_output() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", "runs = 1");
    for input in ["tiny.toml", "s.toml", "old"] {
        gate(&sandbox, "", "", &format!("--suite s.toml --out {input}"))
            .exits(2)
            .says("also an input");
    }
}

#[test]
fn decoding_in_turns_gives_the_tokens_of_a_whole_run() {
    let sandbox = Sandbox::new();
    let whole =
        sandbox.bench(&format!("run {TINY} -b cpu -t 1 -p 9:11 --quick --json")).exits(0).json();
    sandbox.bench(&format!("gate {TINY} -b cpu -t 1 -p 9:11 --baseline '{BENCH}' --max-time 0s --fail-on-output-change --out r.json")).exits(2).says("too few runs");
    assert_eq!(column(&sandbox.json("r.json"), "/output"), column(&whole, "/output"));
}

#[test]
fn two_model_files_can_be_the_sides() {
    let arguments = format!(
        "gate {TINY} -b cpu -t 1 -p 9:11 --baseline-model tiny-qwen3-f16 --max-time 0s --json"
    );
    assert!(Sandbox::new().bench(&arguments).json()["cases"][0]["output_changed_at"].is_number());
}

#[test]
fn an_emulated_side_is_refused() {
    let sandbox = Sandbox::new();
    for (base, new, sides) in [
        ("emulated=cpu", "", "the baseline"),
        ("", "emulated=cpu", "the new side"),
        ("emulated=cpu", "emulated=cpu", "both sides"),
    ] {
        let comparison = gate(&sandbox, base, new, "--json --out r.json")
            .exits(2)
            .says(&format!("{sides} ran on an emulated device"))
            .says("measure on the real device")
            .json();
        assert!(comparison["outcome"] == "not_comparable" && verdicts(&comparison).is_empty());
        assert_eq!(column(&sandbox.json("r.json"), "/status"), ["failed"]);
    }
}

#[test]
fn memory_is_gated_on_the_footprint_where_both_sides_have_one() {
    let sandbox = Sandbox::new();
    let new = "resident_mb=100 footprint_mb=900";
    let grown = gate(&sandbox, "resident_mb=100 footprint_mb=500", new, "--json --out r.json")
        .exits(1)
        .json();
    assert_eq!(verdicts(&grown), ["no_change", "no_change", "regression"]);
    assert_eq!(column(&sandbox.json("r.json"), "/peak_footprint_bytes"), [900_000_000]);
    gate(&sandbox, "resident_mb=100", new, "")
        .exits(0)
        .prints("PASS")
        .prints("judged by resident size");
}

#[test]
fn sides_that_report_other_settings_are_not_judged_unless_that_is_the_change() {
    let sandbox = Sandbox::new();
    let base = "kernels=portable";
    let new = "kernels=avx2";
    gate(&sandbox, base, new, "").exits(2).says("other kernels (\"portable\" against \"avx2\")");
    gate(&sandbox, base, new, "--across kernels").exits(0);
    gate(&sandbox, "", new, "--kernels avx2")
        .exits(0)
        .prints("the baseline: the worker did not confirm --kernels");
}

#[test]
fn a_stored_result_that_kept_its_binary_can_be_the_live_baseline() {
    let sandbox = Sandbox::new();
    let work = format!("{TINY} -b cpu -t 1 -p 9:4");
    let gate = || sandbox.bench(&format!("gate {work} --baseline base.json --max-time 0s --json"));
    sandbox.bench(&format!("run {work} --quick --out base.json")).exits(0);
    gate().exits(2).says("--keep-binary");
    sandbox.bench(&format!("run {work} --quick --out base.json --keep-binary")).exits(0);
    assert_eq!(verdicts(&gate().json()).len(), 3);
}

#[test]
fn a_debug_worker_is_not_judged_on_either_side_live_or_stored() {
    let sandbox = Sandbox::new();
    sandbox.write_program("debug", "exec python3 fake.py debug=1");
    sandbox.write_program("release", "exec python3 fake.py");
    let work = format!("{TINY} -b cpu -t 1 -p 9:4");
    for sides in ["--baseline debug --worker ./release", "--baseline release --worker ./debug"] {
        sandbox.bench(&format!("gate {work} {sides}")).exits(2).says("debug build");
    }
    for kind in ["", "--cold"] {
        sandbox
            .bench(&format!("run {work} {kind} --quick --worker ./debug --out r.json"))
            .exits(0)
            .says("debug build");
        for command in
            ["compare r.json r.json", "compare r.json --min-tps 1", "report r.json --min-tps 1"]
        {
            sandbox.bench(command).exits(2).says("debug build");
        }
    }
}

#[test]
fn a_setting_is_judged_against_the_baselines_value_of_it() {
    let sandbox = Sandbox::new();
    let gate = |options: &str| {
        let worker = "--worker 'python3 fake.py resident_mb=9 parallel=1 can=options'";
        sandbox.bench(&format!("gate {TINY} -p 9:4 {worker} {options}"))
    };
    gate("-b cpu --threads 1 --baseline-threads 2").exits(1).prints("-50.0%");
    gate("-b cpu --threads 2 --baseline-threads 1").exits(0).prints("+100");
    gate("-b cpu -t 1 --engine-option a=1,b=2 --baseline-engine-option a=0").exits(0);
    gate("-b cpu --threads 1,2 --baseline-threads 1").exits(2).says("equally many");
    gate("-b metal --baseline-threads 1").exits(2).says("--threads applies only to");
}

#[test]
fn a_stored_baseline_gives_its_cases_too() {
    let sandbox = Sandbox::new();
    sandbox
        .bench(&format!("run {TINY} -b cpu -t 1 -p 9:4 --quick --keep-binary -o r.json"))
        .exits(0);
    let listed = sandbox
        .bench("gate --catalog tiny.toml --baseline r.json --dry-run --json")
        .exits(0)
        .json();
    let [case] = &listed["cases"].as_array().unwrap()[..] else { panic!("{listed}") };
    assert!(case["prompt"] == "9:4" && case["backend"] == "cpu ×1", "{case}");
}
