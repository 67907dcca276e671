//! The main job, on tiny synthetic models.

use crate::sandbox::*;
use serde_json::{Value, json};

#[test]
fn the_default_protocol_fills_every_field_of_the_design() {
    let sandbox = Sandbox::new();
    let outcome = sandbox
        .bench(&format!("run {TINY} --backend cpu --threads 1"))
        .exits(0)
        .says("3 cases; nothing to download; about")
        .says("left");
    outcome
        .prints("tiny-llama-4bit (synthetic)")
        .prints("and gives its first token after")
        .says("Saved results/");

    let [path] = &files_under(&sandbox.path("results"))[..] else { panic!("one result file") };
    let text = std::fs::read_to_string(path).unwrap();
    assert!(!text.contains(sandbox.path("").to_str().unwrap()) && !text.contains(ROOT));
    let results: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        (&results["schema_version"], &results["protocol"]["warmup"], &results["protocol"]["runs"]),
        (&json!(1), &json!(2), &json!(10))
    );
    assert_eq!(results["tool"]["binary_sha256"].as_str().unwrap().len(), 64);
    assert!(
        results["device"]["memory_bytes"].as_u64() > Some(0) && results["device"]["os"].is_string()
    );
    assert_eq!(column(&results, "/prompt/name"), ["short", "medium", "long"]);

    for (case, (tokens_in, tokens_out)) in
        results["results"].as_array().unwrap().iter().zip([(47, 128), (279, 256), (690, 512)])
    {
        assert_eq!(
            (&case["status"], &case["model"]["weights"], &case["backend"]["context"]),
            (&json!("ok"), &json!("synthetic"), &json!(2048))
        );
        let length = |pointer| case.pointer(pointer).unwrap().as_array().unwrap().len();
        assert_eq!(
            ["/prompt/ids", "/output/ids", "/runs", "/runs/9/token_ms"].map(length),
            [tokens_in, tokens_out, 10, tokens_out]
        );
        let number = |pointer: &str| {
            case.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("{pointer}"))
        };
        let span_ms =
            number(&format!("/runs/0/token_ms/{}", tokens_out - 1)) - number("/runs/0/ttft_ms");
        assert!(
            (number("/runs/0/decode_tps") * span_ms / 1e3 - (tokens_out - 1) as f64).abs() < 1e-6
        );
        for pointer in [
            "/load_ms",
            "/peak_memory_bytes",
            "/ttft_ms/p90",
            "/prefill_tps/p50",
            "/decode_tps/p10",
            "/token_gap_ms/p99",
            "/model/bits_per_weight",
        ] {
            assert!(number(pointer) > 0.0, "{pointer}");
        }
        assert!(
            ["/model/sha256", "/output/sha256"].iter().all(|pointer| case
                .pointer(pointer)
                .unwrap()
                .as_str()
                .unwrap()
                .len()
                == 64)
        );
        assert!(case["gpu_memory_bytes"].is_null() && case.get("error").is_none());
    }
}

#[test]
fn lists_form_a_matrix_in_the_order_asked_for_and_threads_do_not_change_tokens() {
    let arguments = format!(
        "run {TINY} -m tiny-lfm2-q4km -b cpu -t 2-3 -t 1 -p 300:4,9:1 --runs 1 --warmup 0 --json"
    );
    let results = Sandbox::new().bench(&arguments).exits(0).json();
    assert_eq!(column(&results, "/backend/threads")[..6], [2, 2, 3, 3, 1, 1]);
    assert_eq!(column(&results, "/model/name")[5..7], ["tiny-llama-4bit", "tiny-lfm2-q4km"]);
    assert!(column(&results, "/decode_tps")[1].is_null());
    for outputs in column(&results, "/output/ids").chunks(6) {
        assert!(outputs[0] == outputs[2] && outputs[0] == outputs[4]);
    }
}

#[test]
fn the_stock_models_run_every_architecture_and_name_their_faults() {
    let models = ["llama", "qwen2", "qwen3", "lfm2", "gemma3"]
        .map(|name| format!("tiny-{name}-8bit"))
        .join(",");
    let arguments = format!(
        "run --catalog tiny.toml --synthetic -m {models} -b candle-transformers:cpu -p 20:4,9:4 --runs 2 --warmup 0 --json"
    );
    let outcome = Sandbox::new()
        .bench(&arguments)
        .exits(0)
        .says("ignores this model's rope_freqs")
        .says("uses SiLU")
        .says("in f16");
    assert!(!outcome.stderr.contains("differs between runs"));
    assert_eq!(column(&outcome.json(), "/backend/engine"), ["candle-transformers"; 10]);
}

#[test]
fn a_copied_synthetic_file_keeps_its_mark_and_a_prompt_file_is_used_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("my model", sandbox.model());
    sandbox.write("ask.txt", "\u{feff}Why?\r\n");
    let run = |more: &str| {
        sandbox
            .bench(&format!(
                "run -m './my model' -b cpu -p ask.txt --output-tokens 3 --quick --json {more}"
            ))
            .exits(0)
            .json()["results"][0]
            .clone()
    };
    let templated = run("");
    let raw = run("--raw --keep-text");
    assert_eq!(
        (&raw["model"]["name"], &raw["model"]["weights"], &raw["prompt"]["output_tokens"]),
        (&json!("my model"), &json!("synthetic"), &json!(3))
    );
    assert_eq!(raw["prompt"]["ids"].as_array().unwrap().last().unwrap(), 3 + u32::from(b'\n'));
    assert!(templated["prompt"]["tokens"].as_u64() > raw["prompt"]["tokens"].as_u64());
    assert_eq!(files_under(&sandbox.path("results")).len(), 2);
}

#[test]
fn models_lists_sizes_licences_and_what_is_cached() {
    let sandbox = Sandbox::new();
    let listed = sandbox
        .bench("models --all")
        .exits(0)
        .prints("lfm2.5-4bit")
        .prints("696 MB")
        .prints("Apache-2.0");
    assert!(!listed.stdout.contains("gemma3-1b-6bit"));
    let cached = || {
        let listing =
            sandbox.bench("models --catalog tiny.toml --synthetic --json").exits(0).json();
        listing["models"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|model| model["cached"] == true)
            .map(|model| model["name"].clone())
            .collect::<Vec<_>>()
    };
    assert!(cached().is_empty());
    let first = sandbox.model();
    assert_eq!(cached(), ["tiny-llama-4bit"]);
    assert!(first == Sandbox::new().model(), "synthetic weights are seeded");
}

#[test]
fn profile_shows_each_operation_of_both_phases() {
    let sandbox = Sandbox::new();
    let arguments = "profile --catalog tiny.toml --synthetic -m tiny-lfm2-4bit -b cpu -p 30:4 --kernels auto,portable";
    sandbox.bench(arguments).exits(0).prints("(synthetic)").prints("GB/s").prints("100.0%");
    for profile in
        column(&sandbox.bench(&format!("{arguments} --json")).exits(0).json(), "/profile")
    {
        for name in [
            "attn_q",
            "attn_k",
            "attn_v",
            "attn_output",
            "ffn_gate",
            "ffn_up",
            "ffn_down",
            "attention",
            "convolution",
            "norms",
            "output",
        ] {
            let is_timed = |phase: &str| {
                profile[phase]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|step| step["name"] == name && step["ms"].as_f64() > Some(0.0))
            };
            assert!(is_timed("prefill") && is_timed("decode"), "{name}");
        }
        let query = profile["decode"]
            .as_array()
            .unwrap()
            .iter()
            .find(|step| step["name"] == "attn_q")
            .unwrap();
        assert_eq!(query["bytes"], 3 * 2 * (256 * 256 / 32 * 18), "three steps through two layers");
    }
}

#[test]
fn a_build_warns_only_if_it_is_less_optimized_than_a_release() {
    let outcome = Sandbox::new().bench(&format!("run {TINY} -b cpu -p 2:2 --quick")).exits(0);
    assert_eq!(outcome.stderr.contains("debug build"), cfg!(debug_assertions));
    let is_release_at_another_level = env!("BENCH_OPT_LEVEL") != "3" && !cfg!(debug_assertions);
    assert_eq!(outcome.stderr.contains("compiled at opt-level"), is_release_at_another_level);
}

#[test]
#[ignore = "needs llama.cpp; .ci/run provides it"]
fn a_split_model_loads_from_any_shard_and_a_missing_one_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("sha256-0a1b", sandbox.model());
    finish(
        program("llama-gguf-split --split-max-tensors 8 sha256-0a1b m")
            .current_dir(sandbox.path("")),
    )
    .exits(0);
    let arguments = "run -m sha256-0a1b,m-00001-of-00003.gguf,m-00003-of-00003.gguf -b cpu,llama.cpp:cpu -t 1 -p 9:4 --runs 1 --warmup 0 --json";
    let outputs = column(&sandbox.bench(arguments).exits(0).json(), "/output/ids");
    assert!(outputs[..2] == outputs[2..4] && outputs[..2] == outputs[4..]);
    std::fs::remove_file(sandbox.path("m-00002-of-00003.gguf")).unwrap();
    sandbox.bench(arguments).exits(2).says("m-00002-of-00003.gguf");
}

#[test]
fn the_catalog_is_filtered_by_words() {
    let sandbox = Sandbox::new();
    let names = |words: &str| {
        let document = sandbox.bench(&format!("models --json {words}")).exits(0).json();
        let models = document["models"].as_array().unwrap().iter();
        models.map(|model| model["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(names("SmolLM2-135M 8bit"), ["smollm2-135m-8bit"]);
    assert_eq!(names("smollm2-135m apache onnx"), ["smollm2-135m-4bit", "smollm2-135m-f16"]);
    assert!(!names("llama").iter().any(|name| name.starts_with("qwen")));
    sandbox.bench("models zzz").exits(2).says("`bench models` lists the families");
}

#[test]
fn the_catalog_is_listed_by_family_unless_all_is_asked_for() {
    let sandbox = Sandbox::new();
    let families = sandbox.bench("models").exits(0).prints("gemma3-1b 4bit q4km 8bit f16 720 MB");
    let models = sandbox.bench("models --all").exits(0).prints("gemma3-1b-8bit");
    assert!(2 * families.stdout.lines().count() < models.stdout.lines().count());
    assert!(families.stdout.lines().all(|line| line.chars().count() <= 80));
    assert!(!families.stdout.contains("Cached"));

    sandbox.model();
    sandbox.bench("models --catalog tiny.toml --synthetic").prints("Cached: tiny-llama-4bit");
}
