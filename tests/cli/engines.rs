//! The other engines, for real.

use crate::real_models::gives_reference_ids;
use crate::sandbox::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

#[test]
fn a_missing_runtime_names_the_one_command_that_installs_it() {
    let sandbox = Sandbox::new();
    for engine in ["mlx", "onnx", "litert", "executorch", "openvino"] {
        sandbox
            .bench(&format!("run -b {engine}:cpu"))
            .exits(2)
            .says(&format!("`bench setup {engine}`"));
    }
    sandbox.bench("run -b llama.cpp:cpu --llama-server nowhere").exits(2).says("not a program");
    sandbox.bench("run -b cpu --kv-type q8_0").exits(2).says("only to llama.cpp");
    sandbox.bench("doctor").exits(0).prints("bench setup mlx").prints("GB/s");
    assert!(files_under(&sandbox.path("cache")).is_empty());
}

#[test]
fn a_llama_server_that_crashes_or_hangs_is_one_failed_case_and_leaves_nothing() {
    for (act, words) in
        [("echo no such tensor; exit 1", "no such tensor"), ("echo rubbish; wait", "timed out")]
    {
        let sandbox = Sandbox::new();
        sandbox.write_program(
            "server",
            &format!("[ $# = 1 ] && exit\nsleep 300 &\necho $$ $! >pids\n{act}"),
        );
        let arguments = format!(
            "run {TINY} -b llama.cpp:cpu,cpu --llama-server ./server -p 9:2 --quick --timeout 8s --json"
        );
        assert_eq!(
            column(&sandbox.bench(&arguments).exits(3).says(words).json(), "/status"),
            ["failed", "ok"]
        );
        wait_until(|| !sandbox.read("pids").split_whitespace().any(is_running));
    }
}

#[test]
fn the_conformance_check_passes_our_worker_and_fails_a_careless_one() {
    let sandbox = Sandbox::new();
    assert!(
        !sandbox.bench(&format!("check-worker {TINY} -b cpu")).exits(0).stdout.contains("skipped")
    );
    sandbox
        .bench(&format!("check-worker {TINY} -b cpu --worker 'python3 fake.py'"))
        .exits(3)
        .prints("picked the masked token");
}

fn online(arguments: &str) -> Outcome {
    finish(&mut Sandbox::new().online(arguments))
}

/// The protocol, the reference's ids, and a 4-bit case beside the built-in engine's, which it returns.
fn keeps_the_protocol(backend: &str, has_reference_ids: bool) -> Value {
    online(&format!("check-worker -b {backend} -p 4:3")).exits(0);
    if has_reference_ids {
        gives_reference_ids(&format!("-b {backend}"));
    }
    let results =
        online(&format!("run -b cpu,{backend} -p 8:4 --runs 1 --warmup 0 --json")).exits(0).json();
    let ours = &results["results"][0];
    let theirs = &results["results"][1];
    assert_eq!(ours["prompt"], theirs["prompt"]);
    assert!(
        (4.0..6.5).contains(&number(&theirs["model"]["bits_per_weight"]))
            && number(&theirs["peak_memory_bytes"]) > 9e7
    );
    assert!(theirs["backend"]["engine_version"].is_string());
    theirs.clone()
}

/// `bench` fails a case whose reply ends and is not valid, so each must also end.
fn keeps_to_a_schema(backend: &str) {
    let folder = format!("{ROOT}/examples/tickets");
    let run = format!(
        "run -b {backend} --examples {folder}/tickets.jsonl --conversations 3 --json-schema {folder}/ticket.json --json"
    );
    let results = online(&run).exits(0).json();
    let accuracy = &results["results"][0]["accuracy"];
    assert!(accuracy["total"] == 3 && accuracy["cut_off"] == 0, "{accuracy}");
}

/// A depth is reused with `option` applied, an unknown option is refused, and a cold start has its parts.
fn takes_every_workload(backend: &str, option: &str) {
    let work = format!("run -b {backend} -p 8:2 --warmup 0 --json");
    let deep =
        online(&format!("{work} --runs 2 --depth 12 --engine-option {option}")).exits(0).json();
    let (key, value) = option.split_once('=').unwrap();
    assert_eq!(column(&deep, "/prompt/depth"), [12]);
    assert_eq!(column(&deep, "/backend/reported/engine_options"), [json!({ key: value })]);
    online(&format!("{work} --runs 1 --engine-option unheard-of=1")).exits(2).says(key);
    let cold = online(&format!("{work} --runs 1 --cold")).exits(0).json();
    assert!(number(&cold["results"][0]["runs"][0]["cold"]["load_ms"]) > 0.0);
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn llama_cpp_keeps_the_protocol() {
    let case = keeps_the_protocol("llama.cpp:cpu", true);
    assert!(
        case["backend"]["cpu_features"].is_array() && case["backend"]["llama_route"] == "library"
    );
    let by_server = keeps_the_protocol("llama.cpp:cpu --llama-route server", true);
    assert_eq!(case["output"]["ids"], by_server["output"]["ids"]);
    let sandbox = Sandbox::new();
    let work = format!("{TINY} -b llama.cpp:cpu -t 1 -p 20:12");
    let results =
        sandbox.bench(&format!("run {work} --kv-type f16,q8_0 --quick --json")).exits(0).json();
    assert_eq!(column(&results, "/backend/kv_type"), ["f16", "q8_0"]);
    // One pair shows that both servers ran, and no verdict hangs on a real clock.
    let gate = format!("gate {work} --baseline-llama-server llama-server --max-time 0s");
    sandbox.bench(&gate).exits(2).prints("decode tok/s has too few runs");
    sandbox.bench(&format!("verify {work}")).exits(0).prints("passed");
    sandbox
        .bench(&format!("run {TINY} -b llama.cpp:vulkan --quick"))
        .exits(3)
        .says("fall back to the CPU");
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn a_real_llama_server_can_be_the_server() {
    let model = online("pull smollm2-135m-4bit").exits(0).stdout;
    let (_server, port) = Background::listening(|port| {
        program(&format!(
            "llama-server -m {} --host 127.0.0.1 --port {port} -c 512 -t 1",
            model.trim()
        ))
    });
    wait_until(|| ureq::get(&format!("http://127.0.0.1:{port}/health")).call().is_ok());
    can_be_the_server(&port, "any");
}

#[test]
#[ignore = "installs MLX; .ci/full includes it"]
fn heavy_mlx_keeps_the_protocol() {
    online("setup mlx").exits(0);
    keeps_the_protocol("mlx:cpu", true);
    keeps_to_a_schema("mlx:cpu");
    takes_every_workload("mlx:cpu", "prefill-step-size=4");
}

#[test]
#[ignore = "installs 6 GB; .ci/full includes it"]
fn heavy_onnx_keeps_the_protocol() {
    online("setup onnx --converter").exits(0);
    assert!(
        number(
            &keeps_the_protocol("onnx:cpu", true)["backend"]["providers"]["CPUExecutionProvider"]
        ) > 100.0
    );
    takes_every_workload("onnx:cpu", "chunk-size=4");
    keeps_to_a_schema("onnx:cpu");
    online("run -b onnx:cuda --quick").exits(3);
    online("run -b onnx:webgpu --quick").exits(3).says("needs the package onnxruntime-ep-webgpu");
}

#[test]
#[ignore = "installs 8 GB; .ci/full includes it"]
fn heavy_litert_keeps_the_protocol() {
    online("setup litert --converter").exits(0);
    assert!(
        keeps_the_protocol("litert:cpu", false)["backend"]["caveats"]
            .to_string()
            .contains("text only")
    );
    takes_every_workload("litert:cpu", "weight-cache=off");
    online("run -b litert:cpu -p 2040:16 --quick").exits(3).says("this bundle holds 2048 tokens");
    online("run -b litert:npu --quick").exits(3).says("dispatch-lib-dir=FOLDER");
}

/// Its logits are near the built-in engine's, and the converted model runs as the user's own too.
fn verifies_and_takes_a_path(backend: &str) {
    online(&format!("verify -b {backend} -p 16:8")).exits(0).prints("passed");
    let path = online(&format!("pull smollm2-135m-4bit -b {backend}")).exits(0).stdout;
    let work = format!("run -b {backend} -m {} -p 40:8 --visible --quick --json", path.trim());
    assert_eq!(column(&online(&work).exits(0).json(), "/model/weights"), ["file"]);
}

#[test]
#[ignore = "installs 6 GB; .ci/full includes it"]
fn heavy_executorch_keeps_the_protocol() {
    online("setup executorch").exits(0);
    keeps_the_protocol("executorch:cpu", true);
    keeps_to_a_schema("executorch:cpu");
    verifies_and_takes_a_path("executorch:cpu");
    let work = "run -b executorch:cpu -p 8:2 -t 1 --warmup 0 --json";
    let deep = online(&format!("{work} --runs 2 --depth 12")).exits(0).json();
    assert_eq!(column(&deep, "/prompt/depth"), [12]);
    assert_eq!(column(&deep, "/backend/reported/threads"), [1]);
    let cold = online(&format!("{work} --runs 1 --cold")).exits(0).json();
    assert!(number(&cold["results"][0]["runs"][0]["cold"]["load_ms"]) > 0.0);
    online("run -b executorch -p 2040:16 --quick").exits(3).says("this program holds 2048 tokens");
}

#[test]
#[ignore = "installs 6 GB; .ci/full includes it"]
fn heavy_openvino_keeps_the_protocol() {
    online("setup openvino --converter").exits(0);
    keeps_the_protocol("openvino:cpu", false);
    keeps_to_a_schema("openvino:cpu");
    // By default it rounds the cache, and on some CPUs the activations too.
    let exact = "--engine-option kv-cache-precision=f32 --engine-option inference-precision=f32";
    gives_reference_ids(&format!("-b openvino:cpu {exact}"));
    verifies_and_takes_a_path("openvino:cpu");
    online("check-worker -b openvino -p 8:3 --engine-option attention-backend=sdpa").exits(0);
    takes_every_workload("openvino:cpu", "attention-backend=sdpa");
    // With the pipeline's own prefix cache, the timed run would skip nearly all of its prompt.
    let repeated = online("run -b openvino -p 1024:8 --warmup 1 --runs 1 --json").exits(0).json();
    let case = &repeated["results"][0];
    assert!(number(&case["ttft_ms"]["p50"]) * number(&case["decode_tps"]["p50"]) > 10e3);
    online("run -b openvino:npu --quick").exits(3).says("finds no NPU");
}

/// Such a server cannot be kept from stopping, so the reply is short.
fn can_be_the_server(port: &str, model: &str) {
    let results = online(&format!(
        "run --url 127.0.0.1:{port} -m {model} -p 60:4 --runs 2 --warmup 0 --json"
    ))
    .exits(0)
    .json();
    assert!((57.0..63.0).contains(&number(&results["results"][0]["prompt"]["tokens"])));
    assert!(number(&results["results"][0]["decode_tps"]["p50"]) > 0.0);
}

#[test]
#[ignore = "installs MLX, and is slow on a CPU; .ci/full includes it"]
fn heavy_mlx_lm_server_can_be_the_server() {
    online("setup mlx").exits(0);
    let model =
        std::path::PathBuf::from(online("pull smollm2-135m-4bit -b mlx").exits(0).stdout.trim());
    let environments =
        std::fs::read_dir(model.ancestors().nth(2).unwrap().join("environments")).unwrap();
    let server = environments
        .map(|folder| folder.unwrap().path().join("bin/mlx_lm.server"))
        .find(|path| path.exists())
        .unwrap();
    let (_server, port) = Background::listening(|port| {
        program(&format!(
            "env HF_HUB_OFFLINE=1 {} --model {} --host 127.0.0.1 --port {port}",
            server.display(),
            model.display()
        ))
    });
    can_be_the_server(&port, "default_model");
}

#[test]
#[ignore = "needs Ollama; .ci/full provides it"]
fn heavy_ollama_can_be_the_server_and_its_store_holds_models() {
    let sandbox = Sandbox::new();
    let ollama = |port: &str, arguments: &str| {
        let mut command = program(&format!("ollama {arguments}"));
        command
            .current_dir(sandbox.path(""))
            .env("HOME", sandbox.path(""))
            .env("OLLAMA_HOST", format!("127.0.0.1:{port}"));
        command.envs([
            ("OLLAMA_NO_CLOUD", "1"),
            ("OLLAMA_KEEP_ALIVE", "5s"),
            ("OLLAMA_CONTEXT_LENGTH", "256"),
        ]);
        command
    };
    let (_server, port) = Background::listening(|port| ollama(port, "serve"));
    sandbox
        .write("Modelfile", format!("FROM {}", online("pull smollm2-135m-4bit").exits(0).stdout));
    finish(&mut ollama(&port, "create smol")).exits(0);
    can_be_the_server(&port, "smol");
    online(&format!("run --url 127.0.0.1:{port} -m smol -p 600:4 --quick"))
        .exits(3)
        .says("silently cuts");
    finish(&mut ollama(&port, "stop smol")).exits(0);
    let blob = files_under(&sandbox.path(".ollama/models/blobs"))
        .into_iter()
        .max_by_key(|path| path.metadata().unwrap().len())
        .unwrap();
    online(&format!("run -m {} -b cpu --quick", blob.display())).exits(0);
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn llama_cpp_confirms_its_settings_on_a_tiny_model() {
    let sandbox = Sandbox::new();
    sandbox.bench(&format!("check-worker {TINY} -b llama.cpp:cpu")).exits(0);
    let results = sandbox
        .bench(&format!("run {TINY} -b llama.cpp:cpu -t 1 --kv-type q8_0 -p 9:4 --quick --json"))
        .exits(0)
        .json();
    let backend = &results["results"][0]["backend"];
    assert!(
        backend["requested"] == backend["reported"] && backend["kv_type"] == "q8_0",
        "{backend}"
    );
}

/// The answers of a llama.cpp worker to `requests` after its load, and llama-server's log.
fn llama_cpp_answers(family: &str, options: Value, requests: &[Value]) -> (Vec<Value>, String) {
    let sandbox = Sandbox::new();
    // With fewer bits, rounding that follows the batch tips near ties.
    let model = sandbox.bench(&format!("pull --catalog tiny.toml --synthetic {family}-f16"));
    let load = json!({
        "op": "load", "model": model.exits(0).stdout.trim(), "engine": "llama.cpp", "device": "cpu",
        "context": 1024, "threads": 1, "engine_options": options,
    });
    let log = std::fs::File::create(sandbox.path("log")).unwrap();
    let mut command = sandbox.command("worker");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
    let mut worker = Background(command.spawn().unwrap());
    let mut lines = BufReader::new(worker.0.stdout.take().unwrap()).lines();
    let mut ask = |request: &Value| {
        writeln!(worker.0.stdin.as_ref().unwrap(), "{request}").unwrap();
        let answer: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        assert!(answer["error"].is_null(), "{family}: {answer}");
        answer
    };
    ask(&load);
    let answers = requests.iter().map(ask).collect();
    assert!(files_under(&sandbox.path("cache/llama.cpp")).is_empty());
    worker.0.wait().unwrap();
    (answers, sandbox.read("log"))
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn llama_cpp_reuses_what_each_kind_of_cache_can_keep_and_computes_a_depth_once() {
    let held: Vec<u32> = (300..400).collect();
    let hold = |shared| json!({"op": "hold", "ids": held, "shared": shared});
    let run = |shared, reuse| {
        // After these, every choice leads by 0.3 or more, so no rounding tips it.
        let ids = [&held[..shared], &[7, 8, 97]].concat();
        json!({"op": "run", "ids": ids, "count": 4, "reuse": reuse})
    };
    let turns = |shared| {
        [hold(shared), run(shared, true), hold(shared), run(shared, true), run(shared, false)]
    };
    for (family, options, kept_of_90) in [
        ("tiny-llama", json!({}), 90..=90),
        ("tiny-lfm2", json!({}), 0..=0),
        ("tiny-lfm2", json!({"ctx-checkpoints": "8"}), 1..=90),
        ("tiny-qwen35", json!({}), 0..=0),
        ("tiny-gemma3", json!({}), 0..=90),
        ("tiny-gemma3", json!({"swa-full": "on"}), 90..=90),
    ] {
        let (answers, log) = llama_cpp_answers(family, options, &[turns(100), turns(90)].concat());
        for (answers, kept) in answers.chunks(5).zip([100..=100, kept_of_90]) {
            let [_, first, _, again, afresh] = answers else { panic!("{family}: {answers:?}") };
            let cached = [first, again, afresh].map(|run| number(&run["cached_tokens"]) as usize);
            assert!(kept.contains(&cached[0]), "{family}: {cached:?}");
            assert_eq!(cached[1..], [cached[0], 0], "{family}");
            assert_eq!([&first["ids"], &again["ids"]], [&afresh["ids"]; 2], "{family}");
        }
        let prefills = log.lines().filter(|line| line.contains("prompt eval time"));
        assert_eq!(prefills.filter(|line| line.contains(" 100 tokens")).count(), 1, "{family}");
    }
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn llama_cpp_applies_its_own_options_or_says_why_not() {
    let sandbox = Sandbox::new();
    let run = |options: &str| {
        sandbox.bench(&format!("run {TINY} -b llama.cpp:cpu -t 1 -p 9:2 --quick --json {options}"))
    };
    let swept = run("--engine-option flash-attn=on,off --engine-option repack=off").exits(0).json();
    assert_eq!(
        column(&swept, "/backend/reported/engine_options"),
        ["on", "off"].map(|value| json!({"flash-attn": value, "repack": "off"}))
    );
    let mixed = run("--engine-option cache-type-k=q8_0").exits(0).json();
    assert_eq!(column(&mixed, "/backend/kv_type"), [Value::Null]);
    for (option, words) in [
        ("poll=many", "cannot take --poll many"),
        ("batch-size=99999", "would lower batch-size"),
        ("batch-size=64 --engine-option ubatch-size=128", "would lower ubatch-size"),
        ("flash-atn=on", "did you mean flash-attn?"),
        ("ctx-size=64", "use --context"),
        ("model-draft=a.gguf", "cannot be given"),
        ("api-key=secret", "cannot be given"),
        ("cache-type-k=q8_0 --kv-type f16", "leave out either"),
    ] {
        for command in ["", "--dry-run", "--dry-run --llama-route server"] {
            let refused = run(&format!("{command} --engine-option {option}")).exits(2).says(words);
            assert_eq!(refused.stdout, "");
        }
    }
    let cold = run("--cold").exits(0).json();
    assert!(number(&cold["results"][0]["runs"][0]["cold"]["load_ms"]) > 0.0);
}

#[test]
fn llama_server_is_not_shown_the_users_own_settings() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path(".config/llama.cpp")).unwrap();
    sandbox.write(".config/llama.cpp/config.ini", "api-key = secret");
    sandbox.write_program(
        "server",
        "echo \"found: [$(cat \"${XDG_CONFIG_HOME:-$HOME/.config}/llama.cpp/config.ini\" 2>/dev/null)$LLAMA_API_KEY]\"; exit 1",
    );
    let mut run =
        sandbox.command(&format!("run {TINY} -b llama.cpp --llama-server ./server --quick"));
    run.env("HOME", sandbox.path("")).env_remove("XDG_CONFIG_HOME").env("LLAMA_API_KEY", "secret");
    finish(&mut run).exits(3).says("found: []");
}

#[test]
fn setup_refuses_an_old_python_before_it_installs_anything() {
    let sandbox = Sandbox::new();
    sandbox.write_program("python", "echo 3 10");
    sandbox.bench("setup litert mlx --python ./python").exits(2).says("mlx needs Python 3.11");
    assert!(files_under(&sandbox.path("cache")).is_empty());
}

#[test]
fn a_form_is_chosen_for_its_device_and_marked_if_it_is_gated() {
    let sandbox = Sandbox::new();
    let planned = |backends: &str| {
        let options = format!("-m lfm2.5-4bit -b {backends} --python python3 --dry-run --json");
        let plan = sandbox.bench(&format!("run {options}")).exits(0).stdout;
        ["_int4.litertlm", "_int4_gpu.litertlm"].map(|file| plan.contains(file))
    };
    assert_eq!(
        ["litert:cpu", "litert:gpu", "litert:cpu,litert:gpu"].map(planned),
        [[true, false], [false, true], [true, true]]
    );
    let listing = sandbox.bench("models --json").exits(0).json();
    let gated = |name: &str| {
        let mut models = listing["models"].as_array().unwrap().iter();
        models.find(|model| model["name"] == name).unwrap()["gated"].clone()
    };
    assert_eq!(["gemma3-1b-4bit", "lfm2.5-4bit"].map(gated), [json!(["litert"]), json!([])]);
    sandbox.bench("models --all").exits(0).prints("litert*").prints("HF_TOKEN");
}

#[test]
fn the_example_on_the_librarys_worker_loop_keeps_the_protocol_and_is_no_bench() {
    let sandbox = Sandbox::new();
    let example = std::path::Path::new(BENCH).with_file_name("examples/candle_worker");
    assert!(
        example.exists(),
        "`cargo test` builds the example, and `cargo test --test cli` does not"
    );
    let work = "--catalog tiny.toml --synthetic --model tiny-llama-f16 -t 1";
    let worker = format!("{work} -b cpu --worker {}", example.display());
    sandbox.bench(&format!("check-worker {worker}")).exits(0);
    let first_case = |options: &str| {
        sandbox.bench(&format!("run {options} -p 9:5 --quick --json")).exits(0).json()["results"][0]
            .clone()
    };
    let theirs = first_case(&worker);
    let ours = first_case(&format!("{work} -b candle-transformers:cpu"));
    assert_eq!(theirs["output"]["ids"], ours["output"]["ids"]);
    assert!(
        theirs["backend"]["caveats"] == serde_json::json!([])
            && number(&theirs["peak_memory_bytes"]) > 1e6
    );

    sandbox.write("hello", r#"{"op": "hello", "protocol": 1}"#);
    let hello = finish(
        std::process::Command::new(example)
            .stdin(std::fs::File::open(sandbox.path("hello")).unwrap()),
    );
    assert!(hello.json()["protocol"] == 1 && !hello.stdout.contains("binary_sha256"));
}
