//! `--image`, and pictures within conversations and examples.

use crate::sandbox::*;
use crate::server::mock;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

const LLAMA: &str = "-b llama.cpp:cpu --llama-server ./server -t 1 --output-tokens 3";

/// A picture of one colour.
pub fn png(side: u32, colour: [u8; 3]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, side, side);
    encoder.set_color(png::ColorType::Rgb);
    encoder
        .write_header()
        .unwrap()
        .write_image_data(&colour.repeat((side * side) as usize))
        .unwrap();
    file
}

/// A GGUF file that says only that it is a projector.
fn projector() -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let counts = [&3u32.to_le_bytes()[..], &0u64.to_le_bytes(), &1u64.to_le_bytes()].concat();
    let mut file =
        [b"GGUF", &counts[..], &text("general.architecture"), &8u32.to_le_bytes(), &text("clip")]
            .concat();
    file.resize(96, 0);
    file
}

fn with_pictures() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("server.py", include_str!("../support/fake_llama_server.py"));
    sandbox.write_program("server", "echo \"$@\" >>arguments; exec python3 server.py \"$@\"");
    sandbox.write("model", sandbox.unmarked_model());
    sandbox.write("mmproj.gguf", projector());
    sandbox.write("red.png", png(200, [220, 20, 20]));
    sandbox
}

#[test]
fn a_pictures_cost_is_split_charted_and_measured_again_from_its_result() {
    let sandbox = with_pictures();
    let run = format!(
        "run -m model --projector mmproj.gguf {LLAMA} --image 64x64,red.png --runs 2 --warmup 0"
    );
    let outcome = sandbox
        .bench(&format!("{run} --out r.json"))
        .exits(0)
        .prints("Encoding takes 60.0 ms, and prefill");
    assert!(outcome.stdout.lines().all(|line| line.chars().count() <= 80), "{}", outcome.stdout);
    let results = sandbox.json("r.json");
    assert_eq!(column(&results, "/prompt/name"), ["describe + 64x64", "describe + red.png"]);
    assert_eq!(column(&results, "/prompt/private"), [json!(null), json!(true)]);
    let case = &results["results"][0];
    let parts = number(&case["images"]["encode_ms"]["mean"])
        + number(&case["images"]["prefill_ms"]["mean"]);
    assert!(
        (parts - number(&case["ttft_ms"]["mean"])).abs() < 1e-6 && case["prefill_tps"].is_null()
    );
    assert!(
        number(&case["images"]["tokens"]["p50"]) >= 64.0 && case["projector"]["sha256"].is_string()
    );
    assert!(sandbox.read("arguments").contains("mmproj.gguf --no-mmproj-offload"));
    for (format, words) in
        [("html", "against the picture"), ("markdown", "200x200"), ("csv", "encode_ms_p50")]
    {
        sandbox.bench(&format!("report r.json --format {format}")).exits(0).prints(words);
    }
    sandbox.bench(&format!("{run} --out r.json --resume")).exits(0);
    sandbox.bench(&format!("{run} --out red.png")).exits(2);
    let lenient = "--llama-server ./server --threshold 1000000% --runs 3 --warmup 0";
    sandbox.bench(&format!("gate -m model --projector mmproj.gguf {LLAMA} --image 64x64 --baseline-threads 2 --threshold 1000000% --max-time 1ms")).prints("describe + 64x64");
    sandbox.bench(&format!("run --baseline r.json {lenient} --max-time 1ms --out 2.json"));
    assert_eq!(column(&sandbox.json("2.json"), "/workload"), column(&results, "/workload"));
    sandbox.write("red.png", png(200, [20, 20, 220]));
    sandbox
        .bench(&format!("run --baseline r.json {lenient}"))
        .exits(2)
        .says("text or picture differs");
}

#[test]
#[cfg(feature = "download")]
fn a_model_on_the_hub_brings_its_projector_and_is_not_fetched_without_one() {
    use crate::mock_hub::Hub;
    let sandbox = with_pictures();
    let model = sandbox.unmarked_model();
    let run = format!("run -m hf:owner/repo:Q4_0 {LLAMA} --image 64x64 --quick --json");
    let hub = Hub::start(&[("m-Q4_0.gguf", &model)]);
    finish(&mut hub.command(&sandbox, &run)).exits(2).says("has no projector");
    assert!(!hub.requests().iter().any(|request| request.is_for_body()));

    let hub = Hub::start(&[("m-Q4_0.gguf", &model), ("mmproj-F16.gguf", &projector())]);
    finish(&mut hub.command(&sandbox, "pull hf:owner/repo:Q4_0 --with-projector"))
        .exits(0)
        .prints("mmproj-F16.gguf");
    let offline = finish(hub.command(&sandbox, &run).env("HF_HUB_OFFLINE", "1"))
        .exits(0)
        .says("nothing to download");
    assert!(
        offline.json()["results"][0]["projector"]["origin"]
            .as_str()
            .unwrap()
            .contains("mmproj-F16.gguf")
    );
}

#[test]
fn a_server_never_has_the_picture_in_its_cache_and_one_that_ignores_it_fails() {
    let sandbox = with_pictures();
    let against = |fault: &str| {
        let (_server, url) = mock(fault);
        sandbox.bench(&format!(
            "run --url {url} -m mock --image red.png --output-tokens 4 --runs 3 --out r.json"
        ))
    };
    against("none")
        .exits(0)
        .prints("into 64 tokens")
        .prints("does not say how much of that is encoding");
    against("blind").exits(3).says("seems to ignore the picture");
    against("keeps_images").exits(3).says("took the picture from a cache");
    against("quotes_images").exits(3).says("base64,PICTURE");
    assert!(!sandbox.read("r.json").contains("iVBOR"));
}

#[test]
fn examples_and_conversations_hold_pictures_as_files_or_data_urls() {
    let sandbox = with_pictures();
    let (_server, url) = mock("stops");
    std::fs::create_dir(sandbox.path("data")).unwrap();
    sandbox.write("data/a.png", png(150, [0, 90, 0]));
    let data_url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png(130, [9, 9, 9])));
    let asking = |url: &str| json!({"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}]});
    let answer = json!({"role": "assistant", "content": "é é é é é é é"});
    let lines = [
        json!([asking("a.png"), answer]),
        json!([asking(&data_url), answer, asking("a.png"), answer]),
        json!({"question": "No picture?", "expected": "no"}),
    ];
    sandbox.write("data/set.jsonl", lines.map(|line| line.to_string()).join("\n"));
    sandbox.write("data/set.csv", "image,question,expected\na.png,What?,no\n");
    let run = |options: &str| {
        sandbox.bench(&format!("run --url {url} -m mock --runs 1 --keep-text --json {options}"))
    };

    let scored = run("--examples data/set.jsonl,data/set.csv").exits(0);
    assert!(!scored.stdout.contains("iVBOR"));
    let results = scored.json();
    assert_eq!(column(&results, "/accuracy/passed"), [2, 0]);
    assert_eq!(
        [0, 1, 2].map(|run| results["results"][0]["runs"][run]["image_tokens"].clone()),
        [json!(64), json!(128), json!(null)]
    );
    assert_eq!(results["results"][1]["runs"][0]["image_tokens"], 64);
    let turns = run("-p data/set.jsonl --visible").exits(0).json();
    assert_eq!(column(&turns, "/images/tokens/max"), [64.0, 128.0]);
    assert_eq!(column(&turns, "/workload/prompt/reuse"), [false, false]);
    sandbox.write(
        "data/set.jsonl",
        json!([asking("https://pictures.invalid/a.png"), answer]).to_string(),
    );
    run("--examples data/set.jsonl").exits(2).says("line 1").says("fetches nothing");
}

#[test]
fn what_cannot_take_a_picture_is_refused_with_the_remedy() {
    let sandbox = with_pictures();
    for (options, words) in [
        ("-b cpu --image 64x64".to_owned(), "built-in engine takes no pictures"),
        (format!("{LLAMA} --image 64x64"), "bench models images"),
        (format!("{LLAMA} --image 64x64 --projector model"), "is a model, not a projector"),
        (format!("{LLAMA} --projector mmproj.gguf"), "add --image"),
        (format!("{LLAMA} --prompt red.png"), "give it to --image"),
        (format!("{LLAMA} --image gone.jpg"), "no picture named"),
        (format!("{LLAMA} --image 9000x9000"), "over the limit"),
        (format!("{LLAMA} --image 64x64 --cold"), "leave out --cold"),
        (format!("{LLAMA} --image 64x64 --depth 8"), "leave out --raw and --depth"),
    ] {
        sandbox.bench(&format!("run -m model {options}")).exits(2).says(words);
    }
    sandbox.bench("models images").exits(0).prints("smolvlm-256m-8bit");
    let plan = sandbox
        .bench(&format!("run -m smolvlm-256m-8bit {LLAMA} --image 512x512 --dry-run --json"));
    assert_eq!(plan.exits(0).json()["cases"][0]["download_bytes"], 175_054_528 + 103_769_856);
}

#[test]
#[ignore = "needs SmolVLM, converted by llama.cpp's script; .ci/full provides it"]
fn heavy_smolvlm_names_the_colour_of_a_plain_picture() {
    let sandbox = with_pictures();
    let folder = std::env::var("SMOLVLM_FOLDER").unwrap();
    sandbox.write("ask.txt", "What colour is this picture? Answer in one word.");
    let files = format!("-m {folder}/model.gguf --projector {folder}/mmproj.gguf");
    let work =
        "--image red.png -p ask.txt --visible --output-tokens 12 --runs 1 --warmup 0 --keep-text";
    let results =
        sandbox.bench(&format!("run -b llama.cpp:cpu {files} {work} --json")).exits(0).json();
    let case = &results["results"][0];
    assert!(
        case["output"]["text"].as_str().unwrap().to_lowercase().contains("red"),
        "{}",
        case["output"]
    );
    assert!(
        number(&case["images"]["tokens"]["p50"]) > 1000.0
            && number(&case["images"]["encode_ms"]["p50"]) > 0.0
    );
}
