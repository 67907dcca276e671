//! `--backend metal`, in a build with the emulator.

use crate::real_models::reference;
use crate::sandbox::*;
use serde_json::json;

const BRIEF: &str = "-b metal -p 9:3 --runs 1 --warmup 0";

/// Runs `bench` with a compiler that passes the kernels' source through a shell `filter` first.
fn with_compiler(filter: &str, arguments: &str) -> Outcome {
    let (sandbox, path) = (Sandbox::new(), std::env::var("PATH").unwrap());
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
        ("sed s/simd_sum.squares/no_such_function.squares/", "do not compile"),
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
fn heavy_smollm2_gives_the_ids_of_transformers() {
    let (sandbox, case) = (Sandbox::new(), &reference()["cases"][0]);
    sandbox.write("ask.txt", case["prompt"].as_str().unwrap());
    let arguments = "run --model smollm2-135m-f16 --backend metal --kernels fused --prompt ask.txt --keep-text --output-tokens 6 --warmup 0 --runs 1 --json";
    let results = finish(&mut sandbox.online(arguments)).exits(0).json();
    assert_eq!(
        column(&results, "/output/ids"),
        [json!(case["greedy_ids"].as_array().unwrap()[..6])]
    );
}

#[test]
#[ignore = "takes minutes; .ci/full includes it"]
fn heavy_the_self_test_checks_and_times_both_paths_in_80_columns() {
    let outcome = Sandbox::new()
        .bench("doctor --self-test")
        .exits(0)
        .prints("metal (fused, emulated)")
        .prints("speed-up")
        .prints("of limit");
    let (_, self_test) = outcome.stdout.split_once("Every architecture").unwrap();
    assert!(self_test.lines().all(|line| line.chars().count() <= 80), "{self_test}");
}
