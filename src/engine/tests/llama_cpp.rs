//! Each architecture against llama.cpp on the same file.

use super::*;
use crate::catalog::Family;
use crate::testing::{synthetic_model, tiny_family};
use blueprint::{Activation, Operation, Pairing, Rope, Temperature};
use serde_json::json;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// The error is under 0.005 when all is right, and over 0.04 with any planted fault.
const TOLERANCE: f32 = 0.015;
/// The last ones lie beyond Gemma's window, and all but the first go in as decode steps.
const LENGTHS: std::ops::Range<usize> = 595..600;

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// llama.cpp's 40 likeliest tokens after each prefix, with their log-probabilities.
fn reference(model: &std::path::Path, ids: &[u32]) -> Vec<Vec<(usize, f32)>> {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = Command::new("llama-server");
    command.arg("-m").arg(model).args([
        "--host",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "-c",
        "1024",
        "-np",
        "1",
        "-t",
        "1",
        "-fa",
        "off",
    ]);
    let _server = Server(
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("llama-server is on PATH"),
    );
    let is_ready = |_| {
        std::thread::sleep(Duration::from_millis(100));
        ureq::get(&format!("http://127.0.0.1:{port}/health")).call().is_ok()
    };
    assert!((0..600).any(is_ready), "llama-server did not load the model");

    let likeliest = |length: usize| {
        // The bias keeps it from picking half a character, for which it reports nothing.
        let request = json!({"prompt": ids[..length], "n_predict": 1, "n_probs": 40, "temperature": 0, "logit_bias": [[500, 100]]});
        let reply: serde_json::Value = ureq::post(&format!("http://127.0.0.1:{port}/completion"))
            .send_json(request)
            .unwrap()
            .into_json()
            .unwrap();
        let tokens =
            reply["completion_probabilities"][0]["top_logprobs"].as_array().unwrap().iter();
        tokens
            .map(|token| {
                (token["id"].as_u64().unwrap() as usize, token["logprob"].as_f64().unwrap() as f32)
            })
            .collect()
    };
    LENGTHS.map(likeliest).collect()
}

fn error(
    file: &Gguf,
    blueprint: &Blueprint,
    kernels: Kernels,
    ids: &[u32],
    reference: &[Vec<(usize, f32)>],
) -> f32 {
    let mut engine = BuiltInEngine::load(
        file,
        blueprint,
        &ComputeDevice::CPU,
        kernels,
        CacheLayout::new(CONTEXT, None),
    )
    .unwrap();
    let step = |(length, likeliest): (usize, &Vec<(usize, f32)>)| {
        engine.feed(&ids[engine.position..length]).unwrap();
        let logits = engine.logits().unwrap();
        let log_sum = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
        let (ours, theirs): (Vec<_>, Vec<_>) =
            likeliest.iter().map(|(id, logprob)| (logits[*id] - log_sum, *logprob)).unzip();
        distance(&ours, &theirs)
    };
    LENGTHS.zip(reference).map(step).sum::<f32>() / reference.len() as f32
}

fn check(architecture: &str, faults: &[fn(&mut Blueprint)]) {
    check_family(&tiny_family(architecture), faults);
}

fn check_family(family: &Family, faults: &[fn(&mut Blueprint)]) {
    let ids = prompt(LENGTHS.end, 0);
    let architecture = &family.name;
    // For K types llama.cpp rounds activations 256 at a time, which alone gives errors of 0.2.
    for (variant, tolerance, faults) in
        [(Variant::F16, TOLERANCE, faults), (Variant::Q4KM, 0.3, &[])]
    {
        let (path, file) = synthetic_model(family, variant, |_| {});
        let reference = reference(path.path(), &ids);
        let blueprint = arch::check(&file).unwrap();
        for kernels in Kernels::available(DeviceKind::Cpu) {
            let error = error(&file, &blueprint, kernels, &ids, &reference);
            println!("{architecture} {variant:?} {kernels:?}: {error}");
            assert!(error < tolerance);
        }
        for (number, fault) in faults.iter().enumerate() {
            let mut faulty = blueprint.clone();
            fault(&mut faulty);
            let error = error(&file, &faulty, Kernels::Portable, &ids, &reference);
            println!("{architecture} with planted fault {number}: {error}");
            assert!(error > tolerance);
        }
    }
}

macro_rules! fault {
    ($kind:ident, |$plan:ident| $change:expr) => {
        |blueprint| {
            for block in &mut blueprint.blocks {
                if let Operation::$kind($plan) = &mut block.operation {
                    $change;
                }
            }
        }
    };
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn llama_agrees() {
    check("llama", &[fault!(Attention, |plan| plan.rope.divisors = None)]);
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn qwen2_agrees() {
    check(
        "qwen2",
        &[fault!(Attention, |plan| plan.keys_values.as_mut().unwrap().value.bias = None)],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn qwen3_agrees() {
    check("qwen3", &[fault!(Attention, |plan| plan.query_norm = None)]);
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn lfm2_agrees() {
    check("lfm2", &[fault!(Attention, |plan| plan.rope.pairing = Pairing::Interleaved)]);
}

#[test]
#[ignore = "needs a llama-server of 0.8 or later; .ci/full provides it"]
fn heavy_newer_llama_cpp_agrees_on_lfm3() {
    check(
        "lfm3",
        &[
            fault!(Attention, |plan| plan.head_gates = None),
            fault!(Attention, |plan| plan.window = plan.window.map(|window| window + 1)),
            fault!(Attention, |plan| plan.rope.divisors = None),
            |blueprint| blueprint.blocks[0].after = None,
        ],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn gemma3_agrees() {
    check(
        "gemma3",
        &[
            fault!(FeedForward, |plan| plan.activation = Activation::Silu),
            fault!(Attention, |plan| plan.window = None),
            fault!(Attention, |plan| plan.window = plan.window.map(|window| window + 1)),
            fault!(Attention, |plan| plan.rope.linear_scale = 1.0),
        ],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn qwen35_agrees() {
    check(
        "qwen35",
        &[
            fault!(Attention, |plan| plan.rope.pairing = Pairing::Interleaved),
            fault!(DeltaNet, |plan| std::mem::swap(&mut plan.alpha, &mut plan.beta)),
        ],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn gemma4_agrees() {
    check(
        "gemma4",
        &[
            fault!(Attention, |plan| plan.window = None),
            fault!(Attention, |plan| plan.rope.divisors = None),
            fault!(LayerInput, |plan| plan.layer = 0),
        ],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn smollm3_agrees() {
    let rotates_everywhere: fn(&mut Blueprint) =
        fault!(Attention, |plan| plan.rope = Rope::unscaled(Pairing::Interleaved, 64, 5e6));
    check("smollm3", &[rotates_everywhere]);
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn granite_agrees() {
    check(
        "granite",
        &[
            fault!(Attention, |plan| plan.scale = 0.125),
            |blueprint| blueprint.embedding_scale = 3.0,
            |blueprint| blueprint.output_norm.gain = 0.26,
        ],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn mistral3_agrees() {
    check(
        "mistral3",
        &[
            fault!(Attention, |plan| plan.temperature = Temperature::NONE),
            fault!(Attention, |plan| plan.rope.ramp = None),
            fault!(Attention, |plan| plan.rope.magnitude = 1.0),
        ],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn yarn_agrees_in_another_architecture() {
    let mut family = tiny_family("qwen3");
    family.metadata.extend([
        ("rope.scaling.type".to_owned(), "yarn".into()),
        ("rope.scaling.factor".to_owned(), Value::Float(4.0)),
        ("rope.scaling.original_context_length".to_owned(), Value::Int(1024)),
    ]);
    check_family(&family, &[fault!(Attention, |plan| plan.rope.magnitude = 1.0)]);
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn phi3_agrees() {
    check(
        "phi3",
        &[
            fault!(Attention, |plan| plan.rope.long_divisors = None),
            fault!(Attention, |plan| plan.rope.magnitude = 1.0),
            fault!(FeedForward, |plan| std::mem::swap(&mut plan.gate, &mut plan.up)),
        ],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn lfm2moe_agrees() {
    check(
        "lfm2moe",
        &[fault!(Experts, |plan| plan.used = 2), fault!(Experts, |plan| plan.each.swap(0, 1))],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn granitehybrid_agrees() {
    check(
        "granitehybrid",
        &[
            fault!(Attention, |plan| plan.rope = Rope::unscaled(Pairing::Interleaved, 64, 1e4)),
            fault!(StateSpace, |plan| plan.step_biases = plan.skips.clone()),
            fault!(StateSpace, |plan| plan.skips = plan.step_biases.clone()),
        ],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn nemotron_h_agrees() {
    check(
        "nemotron_h",
        &[
            fault!(Attention, |plan| plan.rope = Rope::unscaled(Pairing::Interleaved, 64, 1e4)),
            fault!(StateSpace, |plan| plan.step_biases = plan.skips.clone()),
            fault!(SquaredRelu, |plan| plan.up.weight.name = plan.down.weight.name.clone()),
        ],
    );
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn the_types_that_no_usual_variant_has_agree() {
    check_types(&[TensorType::IQ4_NL, TensorType::IQ4_XS, TensorType::Q2_K, TensorType::Q3_K]);
}

#[test]
#[ignore = "needs a llama-server of 0.8 or later; .ci/full provides it"]
fn heavy_newer_llama_cpp_agrees_on_q1_0_and_q2_0() {
    check_types(&[TensorType::Q1_0, TensorType::Q2_0]);
}

fn check_types(kinds: &[TensorType]) {
    let ids = prompt(LENGTHS.end, 0);
    for &kind in kinds {
        // For blocks of 256, llama.cpp rounds activations 256 at a time.
        let tolerance = if kind.block_values == 256 { 0.3 } else { 0.15 };
        let (path, file) = tiny_model("llama", Variant::F16, |tensor| {
            if tensor.dims.len() == 2 {
                tensor.kind = kind;
            }
        });
        let reference = reference(path.path(), &ids);
        let blueprint = arch::check(&file).unwrap();
        for kernels in Kernels::available(DeviceKind::Cpu) {
            let error = error(&file, &blueprint, kernels, &ids, &reference);
            assert!(error < tolerance, "{kind} with {kernels:?}: {error}");
        }
    }
}
