//! `--backend metal`, in a build with the emulator.

use crate::real_models::reference;
use crate::sandbox::*;
use serde_json::json;

const TUNED: &str = "-b metal -p 9:3 --runs 1 --warmup 0";
const BRIEF: &str = "-b metal -p 9:3 --runs 1 --warmup 0 --tuning plain";

/// Runs `bench` with a compiler that passes the kernels' source through a shell `filter` first.
fn with_compiler(filter: &str, arguments: &str) -> Outcome {
    let sandbox = Sandbox::new();
    let path = std::env::var("PATH").unwrap();
    sandbox.write_program("clang-19", &format!("{filter} | PATH='{path}' clang-19 \"$@\""));
    finish(sandbox.command(arguments).env("PATH", format!("{}:{path}", sandbox.path("").display())))
}

#[test]
fn auto_takes_the_fused_kernels_once_checked_and_the_result_says_emulated() {
    let sandbox = Sandbox::new();
    sandbox.bench(&format!("run {TINY} {BRIEF} --out r.json")).exits(0).prints("emulated");
    let case = &sandbox.json("r.json")["results"][0];
    let backend = &case["backend"];
    assert_eq!(
        [&backend["kernels"], &backend["emulated"], &case["verified"]],
        [&json!("fused"), &json!(true), &json!(true)]
    );
    sandbox.bench("compare r.json r.json").exits(2).says("emulated");
}

#[test]
fn a_model_is_tuned_once_and_a_baseline_keeps_its_variants() {
    let sandbox = Sandbox::new();
    let variants_in = |file: &str| column(&sandbox.json(file), "/backend/kernel_variants");
    sandbox.bench(&format!("run {TINY} {TUNED} --out a.json")).exits(0).says("tuning metal for");
    assert_eq!(variants_in("a.json"), ["plain"]);

    // The emulator's times choose nothing, so the cache is given a winner.
    let cached = sandbox.bench("cache --json").exits(0).json();
    let is_tuning = |item: &&serde_json::Value| item["kind"] == "tuning";
    let path = cached["items"].as_array().unwrap().iter().find(is_tuning).unwrap()["path"]
        .as_str()
        .unwrap();
    let edited = std::fs::read_to_string(path).unwrap().replacen("plain", "q4_0:rows8", 1);
    std::fs::write(path, edited).unwrap();
    let again = sandbox.bench(&format!("run {TINY} {TUNED} --out b.json")).exits(0);
    assert!(!again.stderr.contains("tuning"), "{}", again.stderr);
    assert_eq!(variants_in("b.json"), ["q4_0:rows8"]);

    sandbox.bench("run --catalog tiny.toml --runs 1 --baseline a.json --out c.json").exits(2);
    assert_eq!(variants_in("c.json"), ["plain"]);
}

#[test]
fn a_wrong_variant_is_left_out_by_name_and_fails_the_case_that_asks_for_it() {
    let filter = "sed 's/factor . norm.index. . input.index./-&/'";
    let results = with_compiler(filter, &format!("run {TINY} {TUNED} --json")).exits(0).json();
    let warnings = results["results"][0]["warnings"].to_string();
    assert!(
        warnings.contains("q4_0:rows8-norm-apart") && warnings.contains("differ"),
        "{warnings}"
    );
    assert_eq!(column(&results, "/backend/kernels"), ["fused"]);
    with_compiler(filter, &format!("run {TINY} {TUNED} --tuning rows8-norm-apart"))
        .exits(3)
        .says("logits are off by");
}

#[test]
fn variants_are_swept_by_name_and_an_unknown_one_lists_the_others() {
    let sandbox = Sandbox::new();
    let sweep = format!("run {TINY} {TUNED} --tuning plain,q4_0:rows2+Q4_0:direct32 --json");
    let results = sandbox.bench(&sweep).exits(0).json();
    assert_eq!(column(&results, "/backend/kernel_variants"), ["plain", "q4_0:rows2+q4_0:direct32"]);
    sandbox.bench(&format!("run {TINY} {TUNED} --tuning rows3")).exits(3).says("tensor-ops");
}

#[test]
fn in_one_process_each_model_has_its_own_gpu_memory_or_says_why_it_has_none() {
    let run = |options: &str| {
        let work = format!("run --catalog tiny.toml --synthetic {BRIEF} --no-verify --in-process");
        Sandbox::new().bench(&format!("{work} {options} --json")).exits(0).json()
    };
    let alone = column(&run("-m tiny-llama-4bit"), "/gpu_memory_bytes");
    let together = run("-m tiny-llama-f16,tiny-llama-4bit");
    let bytes = column(&together, "/gpu_memory_bytes");
    assert!(bytes[1] == alone[0] && number(&bytes[0]) > number(&bytes[1]), "{bytes:?}");

    let portable = &run("-m tiny-llama-4bit --kernels portable")["results"][0];
    assert!(portable["gpu_memory_bytes"].is_null());
    assert!(portable["backend"]["caveats"].to_string().contains("GPU memory is not measured"));
}

#[test]
fn a_bare_run_never_takes_the_emulator() {
    let results =
        Sandbox::new().bench(&format!("run {TINY} -p 9:3 --quick --json")).exits(0).json();
    assert_eq!(column(&results, "/backend/device"), ["cpu"]);
}

#[test]
fn kernels_that_do_not_compile_or_compute_wrongly_give_way_unless_they_were_asked_for() {
    for (filter, cause) in [
        ("sed s/simd_sum.squares/no_such_function.squares/", "no_such_function"),
        ("sed 's/value += .to;/value -= *to;/'", "logits are off by"),
    ] {
        let results = with_compiler(filter, &format!("run {TINY} {BRIEF} --json")).exits(0).json();
        assert_eq!(column(&results, "/backend/kernels"), ["portable"]);
        assert!(results["results"][0]["warnings"].to_string().contains(cause), "{results}");
        with_compiler(filter, &format!("run {TINY} {BRIEF} --kernels fused")).exits(3).says(cause);
    }
}

#[test]
fn a_model_that_the_kernels_do_not_cover_runs_on_the_portable_path_and_says_why() {
    let sandbox = Sandbox::new();
    sandbox.write("tiny.toml", sandbox.read("tiny.toml").replace(" = 64", " = 48"));
    sandbox.bench(&format!("run {TINY} {BRIEF}")).exits(0).says("heads of size 48");
    sandbox
        .bench(&format!("run {TINY} {BRIEF} --kernels fused"))
        .exits(3)
        .says("try --kernels portable");
}

#[test]
#[ignore = "downloads SmolLM2 and takes minutes; .ci/full includes it"]
fn heavy_smollm2_gives_the_ids_of_transformers_with_each_variant() {
    let sandbox = Sandbox::new();
    let case = &reference()["cases"][0];
    sandbox.write("ask.txt", case["prompt"].as_str().unwrap());
    let variants = [
        "plain",
        "rows2+direct32",
        "rows8+direct64",
        "rows2-norm-apart+tensor-ops",
        "rows4-norm-apart",
        "rows8-norm-apart",
    ];
    let arguments = format!(
        "run --model smollm2-135m-f16 --backend metal --kernels fused --tuning {} --no-verify --prompt ask.txt --keep-text --output-tokens 6 --warmup 0 --runs 1 --json",
        variants.join(",")
    );
    let results = finish(&mut sandbox.online(&arguments)).exits(0).json();
    let expected = json!(case["greedy_ids"].as_array().unwrap()[..6]);
    assert_eq!(column(&results, "/output/ids"), vec![expected; variants.len()]);
}

#[test]
#[ignore = "takes minutes; .ci/full includes it"]
fn heavy_the_self_test_checks_and_times_both_paths_in_80_columns() {
    let outcome = Sandbox::new()
        .bench("doctor --self-test")
        .exits(0)
        .prints("metal (fused, emulated, tuning plain)")
        .prints("(portable, emulated)")
        .prints("q4_0:tensor-ops")
        .prints("speed-up")
        .prints("of limit");
    let (_, self_test) = outcome.stdout.split_once("Every architecture").unwrap();
    assert!(self_test.lines().all(|line| line.chars().count() <= 80), "{self_test}");
}
