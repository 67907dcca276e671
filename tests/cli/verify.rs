//! Fast but wrong is a failure.

use crate::sandbox::*;
use serde_json::json;

/// With these replacements in the tiny catalog.
fn deepened(edits: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    let edit = |catalog: String, (from, to): &(&str, &str)| catalog.replace(from, to);
    sandbox.write("tiny.toml", edits.iter().fold(sandbox.read("tiny.toml"), edit));
    sandbox
}

#[test]
fn a_gpu_with_wrong_logits_fails_before_timing_unless_that_is_skipped_and_marked() {
    let sandbox = Sandbox::new();
    let gpu = |fault: &str| {
        format!(
            "{TINY} -b metal -p 20:6 --worker 'python3 {ROOT}/tests/support/faulty_gpu.py {BENCH} {fault}'"
        )
    };
    let verified = |options: String| {
        column(
            &sandbox.bench(&format!("run {options} --quick --json")).exits(0).json(),
            "/verified",
        )
    };
    assert_eq!(verified(gpu("none")), [json!(true)]);
    for (fault, words) in [("overflow", "not finite"), ("scrambled", "logits are off by")] {
        sandbox
            .bench(&format!("run {} --quick", gpu(fault)))
            .exits(3)
            .says(words)
            .says("--no-verify");
        sandbox.bench(&format!("verify {}", gpu(fault))).exits(3).prints("FAILED");
        assert_eq!(verified(gpu(fault) + " --no-verify"), [json!(false)]);
    }
}

#[test]
fn verify_passes_our_engine_and_exposes_the_stock_models_faults() {
    // Gemma's faults are small in each layer, so it gets as many as the real model has.
    let sandbox = deepened(&[("block_count = 6", "block_count = 26")]);
    let arguments = "verify --catalog tiny.toml --synthetic -m tiny-llama-4bit,tiny-gemma3-4bit,tiny-qwen2-4bit -b cpu,candle-transformers:cpu -t 1 --json";
    let results = sandbox.bench(arguments).exits(3).json();
    assert_eq!(column(&results, "/passed"), [true, false, true, false, true, true]);
    assert!(number(&results["results"][1]["first_divergence"]["margin"]) > 0.0);
}

#[test]
fn deep_synthetic_recurrent_models_do_not_amplify_rounding_into_a_failure() {
    let key_heads = format!("{:?}", [0, 0, 2].repeat(8));
    let sandbox =
        deepened(&[("block_count = 4", "block_count = 24"), ("[0, 2, 0, 1]", &key_heads)]);
    let arguments = "verify --catalog tiny.toml --synthetic -m tiny-lfm2-q4km,tiny-qwen35-q4km -b cpu -t 1 -p 60:16 --json";
    let kl = column(&sandbox.bench(arguments).exits(0).json(), "/kl");
    assert!(kl.iter().all(|kl| number(kl) < 0.03), "{kl:?}");
}

#[test]
fn the_self_test_covers_every_architecture() {
    let report = Sandbox::new().bench("doctor --self-test --json").exits(0).json();
    let verdicts = report["self_test"].as_array().unwrap();
    for name in ["llama", "qwen2", "qwen3", "qwen35", "lfm2", "gemma3", "gemma4"] {
        let model = format!("tiny-{name}-q4km (synthetic)");
        assert!(verdicts.iter().any(|verdict| verdict["model"] == model), "{name}");
    }
}
