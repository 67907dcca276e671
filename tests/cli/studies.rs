//! Suites, sustained runs, visible replies and quality.

use crate::sandbox::*;
use serde_json::json;
use std::process::Stdio;

#[test]
fn a_suite_holds_a_study_and_the_command_line_wins() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("study")).unwrap();
    sandbox.write("study/ask.txt", "Hello");
    sandbox.write("study/s.toml", "\u{feff}format = 1\r\ncatalog = '../tiny.toml'\r\nsynthetic = true\r\nModel = 'TINY-lfm2-4bit'\r\nprompt = ['9:2', 'ask.txt']\r\noutput_tokens = 3\r\nruns = 7\r\nthreads = 1\r\n");
    let results = sandbox.bench("run --suite study/s.toml -b cpu --runs 2 --json").exits(0).json();
    assert_eq!(
        (column(&results, "/prompt/output_tokens"), &results["protocol"]["runs"]),
        (vec![json!(2), json!(3)], &json!(2))
    );
    for (line, words) in [
        ("worker = 'x'", "may not set worker"),
        ("rnus = 1", "did you mean runs?"),
        ("runs = 0", "--runs"),
        ("format = 2", "newer bench"),
    ] {
        sandbox.write("bad.toml", line);
        sandbox.bench("run --suite bad.toml").exits(2).says("bad.toml").says(words);
    }
}

#[test]
fn each_named_suite_lists_its_cases_without_fetching() {
    let sandbox = Sandbox::new();
    for (suite, cases) in
        [("phone-models", 18), ("CPU-vs-GPU -b cpu", 5), ("threads", 18), ("replies", 4)]
    {
        let listing =
            sandbox.bench(&format!("run --dry-run --json --suite {suite}")).exits(0).json();
        assert_eq!(listing["cases"].as_array().unwrap().len(), cases);
        assert!(
            listing["cases"][0]["download"].is_string()
                && number(&listing["cases"][0]["memory_bytes"]) > 1e8
        );
    }
    assert!(files_under(&sandbox.path("cache")).is_empty() && !sandbox.path("results").exists());
}

#[test]
fn resume_keeps_every_run_and_measures_only_the_rest() {
    let sandbox = Sandbox::new();
    let arguments = format!(
        "run {TINY} -b cpu -t 1 -p 9:3,9:4 --order sequential --runs 6 --cooldown 200ms --out r.json"
    );
    let mut harness =
        Background(sandbox.command(&arguments).stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| {
        sandbox.path("r.json").exists()
            && sandbox.json("r.json")["results"][1]["runs"][1].is_object()
    });
    harness.0.kill().unwrap();
    harness.0.wait().unwrap();
    let before = sandbox.json("r.json");
    sandbox.bench(&format!("{arguments} --resume --context 99")).exits(2).says("other cases");
    let after = sandbox.bench(&format!("{arguments} --resume --json")).exits(0).json();
    assert_eq!(
        (&after["results"][0], &after["results"][1]["runs"][1]),
        (&before["results"][0], &before["results"][1]["runs"][1])
    );
    assert!(
        after["results"][1]["status"] == "ok"
            && after["results"][1]["runs"].as_array().unwrap().len() == 6
    );
}

#[test]
fn a_model_that_will_not_fit_is_recorded_and_never_loaded() {
    let sandbox = Sandbox::new();
    // Its cache alone would take a terabyte.
    let shape = "block_count = 64\nembedding_length = 32\nfeed_forward_length = 32\ncontext_length = 1048576\n'attention.head_count' = 32\n'attention.head_count_kv' = 32\n'attention.key_length' = 128\n'attention.layer_norm_rms_epsilon' = 1e-5";
    sandbox.write("vast.toml", format!("[family.vast]\narchitecture = 'llama'\nvocabulary = 1000\n[family.vast.metadata]\n{shape}"));
    let case =
        "--catalog vast.toml --synthetic -m vast-4bit -b cpu -p 9:2 --context 1048576 --json";
    assert_eq!(
        column(
            &sandbox.bench(&format!("run {case}")).exits(3).says("would not fit").json(),
            "/load_ms"
        ),
        [json!(null)]
    );
    let gate = format!("gate --baseline-model vast-8bit {case}");
    sandbox.bench(&gate).exits(3).says("both sides at once").says("needs about 2199");
    for one_side_at_a_time in ["--cold", "--visible"] {
        sandbox.bench(&format!("{gate} {one_side_at_a_time}")).exits(3).says("needs about 1099");
    }
}

#[test]
fn a_sustained_run_lasts_its_time_and_finds_the_fall() {
    let arguments = format!(
        "run {TINY} -b cpu --worker 'python3 fake.py slow_after=8' -p 9:5 --duration 2s --runs 30 --json"
    );
    let sandbox = Sandbox::new();
    let results = sandbox.bench(&arguments).exits(0).json();
    sandbox.bench("report results").exits(0).prints("once settled (down from a peak of 2000)");
    let sustained = &results["results"][0]["sustained"];
    assert!(
        number(&sustained["duration_s"]) >= 2.0 && sustained["throttled_at_s"].is_number(),
        "{sustained}"
    );
    assert_eq!(
        (number(&sustained["peak_tps"]), number(&sustained["settled_tps"])),
        (2000.0, 1000.0)
    );
}

#[test]
fn pauses_go_only_where_they_are_asked_for() {
    let arguments = format!(
        "run {TINY} -b cpu --worker 'python3 fake.py' -p 9:2,9:3 --warmup 0 --runs 2 --cooldown 3s --cooldown-between round --json"
    );
    let results = Sandbox::new().bench(&arguments).exits(0).json();
    let start =
        |case: usize, run: usize| number(&results["results"][case]["runs"][run]["started_s"]);
    assert!(start(1, 1) - start(1, 0) >= 3.0 && start(0, 1) - start(1, 1) < 3.0);
}

#[test]
fn chat_pools_three_tasks_and_has_no_fixed_length_figures() {
    let results = Sandbox::new()
        .bench(&format!(
            "run {TINY} -b cpu -t 1 -p chat --output-tokens 20 --runs 2 --warmup 0 --json"
        ))
        .exits(0)
        .json();
    assert_eq!(column(&results, "/prompt/tokens"), [256, 2048]);
    let case = &results["results"][0];
    assert!(
        case["decode_tps"].is_null()
            && case["ttft_ms"].is_null()
            && case["visible"]["visible_tps"]["p50"].is_number()
    );
    let reply = |run: usize| &case["runs"][run]["reply"];
    assert!(
        reply(0)["task"] != reply(1)["task"]
            && reply(2)["sha256"] == reply(5)["sha256"]
            && reply(6).is_null()
    );
}

#[test]
fn a_rotating_cache_keeps_memory_flat() {
    // 24 KB of cache a token, so that the gap is far wider than an allocator's whims.
    let sandbox = Sandbox::new();
    let deeper = sandbox
        .read("tiny.toml")
        .replace("qwen3.metadata]\nblock_count = 2", "qwen3.metadata]\nblock_count = 12")
        .replace(
            "kv\" = 2\n\"attention.key_length\" = 128",
            "kv\" = 4\n\"attention.key_length\" = 128",
        );
    sandbox.write("tiny.toml", deeper);
    let peak = |options: &str| {
        let arguments = format!(
            "run --catalog tiny.toml --synthetic -m tiny-qwen3-4bit -b cpu -t 1 --runs 1 --warmup 0 --json {options}"
        );
        number(&sandbox.bench(&arguments).exits(0).json()["results"][0]["peak_memory_bytes"])
    };
    let short = peak("-p 700:2 --kv-window 64");
    let long = peak("-p 2400:2 --kv-window 64");
    let whole = peak("-p 2400:2");
    assert!(whole - short > 30e6 && long - short < 0.5 * (whole - short), "{short} {long} {whole}");
}

#[test]
fn quality_refuses_synthetic_weights_even_in_a_copy() {
    let sandbox = Sandbox::new();
    sandbox.write("copy.gguf", sandbox.model());
    for model in [TINY, "-m copy.gguf"] {
        sandbox.bench(&format!("quality {model}")).exits(2).says("synthetic weights are random");
    }
}

#[test]
#[ignore = "needs llama.cpp, and takes minutes; .ci/full provides it"]
fn heavy_perplexity_is_that_of_llama_perplexity() {
    let sandbox = Sandbox::new();
    let results = finish(&mut sandbox.online("quality -b cpu -m smollm2-135m-4bit,smollm2-135m-8bit --reference smollm2-135m-f16 --chunks 2 --json")).exits(0).json();
    let found = |model: usize, name: &str| number(&results["quality"][model][name]["mean"]);
    assert!(
        found(1, "kl") > 10.0 * found(2, "kl")
            && found(1, "top1_agreement") < found(2, "top1_agreement")
    );
    let model = finish(&mut sandbox.online("pull smollm2-135m-8bit")).exits(0).stdout;
    let theirs = finish(&mut program(&format!(
        "llama-perplexity -m {} -f {ROOT}/prompts/essay.txt -c 512 --chunks 2",
        model.trim()
    )))
    .exits(0);
    let theirs: f64 = (theirs.stdout + &theirs.stderr)
        .split("PPL = ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!((found(2, "perplexity") / theirs - 1.0).abs() < 0.01, "{theirs}");

    let by_library = "quality -b llama.cpp:cpu -m smollm2-135m-8bit --chunks 2 --json";
    let by_library = finish(&mut sandbox.online(by_library)).exits(0).json();
    let perplexity = number(&by_library["quality"][0]["perplexity"]["mean"]);
    assert!((perplexity / theirs - 1.0).abs() < 0.005, "{perplexity} against {theirs}");
}

#[test]
fn reference_runs_are_apart_from_the_figures_and_an_engine_that_cannot_pause_is_told_so() {
    let sandbox = Sandbox::new();
    let run = format!("run {TINY} -b cpu -t 1 -p 9:6 --quick --reference-workload");
    sandbox.bench(&format!("{run} --out r.json")).exits(0);
    let case = &sandbox.json("r.json")["results"][0];
    assert_eq!(
        [&case["runs"], &case["reference"]["workers"]].map(|list| list.as_array().unwrap().len()),
        [3, 6]
    );
    assert!(number(&case["reference"]["workers"][2]["decode"]) > 0.0);
    sandbox.bench("compare r.json r.json").exits(0).prints("at the baseline's machine speed");
    sandbox
        .bench(&format!("{run} --worker 'python3 fake.py'"))
        .exits(0)
        .says("cannot pause between tokens");
}
