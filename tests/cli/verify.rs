//! Fast but wrong is a failure.

use crate::sandbox::*;
use serde_json::json;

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
    let arguments = "verify --catalog tiny.toml --synthetic -m tiny-llama-4bit,tiny-gemma3-4bit,tiny-qwen2-4bit -b cpu,candle-transformers:cpu -t 1 --json";
    let results = Sandbox::new().bench(arguments).exits(3).json();
    let (passed, kl) = (column(&results, "/passed"), column(&results, "/kl"));
    assert_eq!([0, 1, 2, 4, 5].map(|case| passed[case] == true), [true, false, true, true, true]);
    assert!(number(&results["results"][1]["first_divergence"]["margin"]) > 0.0);
    // Two layers are too few for Gemma's faults to pass the tolerance, but they stand far above rounding.
    assert!(number(&kl[3]) > 50.0 * number(&kl[2]), "{kl:?}");
}

#[test]
fn the_self_test_covers_every_architecture() {
    let outcome = Sandbox::new().bench("doctor --self-test").exits(0);
    for name in ["llama", "qwen2", "qwen3", "qwen35", "lfm2", "gemma3", "gemma4"] {
        assert!(outcome.stdout.contains(&format!("tiny-{name}-q4km (synthetic)")), "{name}");
    }
}
