//! Conversations, depth and cold starts.

use crate::sandbox::*;
use serde_json::{Value, json};

const ONCE: &str = "-b cpu --output-tokens 6 --runs 2 --warmup 0";

/// One line of a file: a conversation with this many user turns.
pub fn conversation(turns: usize, words: &str) -> String {
    let turn = |number| {
        [("user", format!("{words} {number}?")), ("assistant", format!("It is {number}."))]
            .map(|(role, content)| json!({"role": role, "content": content}))
    };
    json!({"messages": (1..=turns).flat_map(turn).collect::<Vec<_>>()}).to_string() + "\n"
}

fn furnished() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("chat.jsonl", conversation(3, "What is"));
    sandbox
}

fn run(sandbox: &Sandbox, options: &str) -> Value {
    sandbox.bench(&format!("run {ONCE} --json {options}")).exits(0).json()
}

fn numbers(results: &Value, pointer: &str) -> Vec<f64> {
    column(results, pointer).iter().map(number).collect()
}

/// A tiny model whose template opens each new reply with a mark that it later leaves out.
fn write_rewriting_model(sandbox: &Sandbox, family: &str) {
    let pulled =
        sandbox.bench(&format!("pull --catalog tiny.toml --synthetic -m tiny-{family}-4bit"));
    let mut model = std::fs::read(pulled.exits(0).stdout.trim()).unwrap();
    let old = b"assistant\n{% endif";
    let new = b"assistant?{% endif";
    let at = model.windows(old.len()).position(|bytes| bytes == old).unwrap();
    model[at..at + old.len()].copy_from_slice(new);
    sandbox.write(&format!("{family}.gguf"), model);
}

#[test]
fn each_architecture_reuses_all_up_to_the_last_reply_and_gives_the_same_one_without() {
    let sandbox = furnished();
    let models = ["llama", "qwen2", "qwen3", "qwen35", "lfm2", "gemma3", "gemma4"];
    let models = models.map(|name| format!("tiny-{name}-4bit")).join(",");
    let study = format!("--catalog tiny.toml --synthetic -m {models} -p chat.jsonl");
    let [reusing, afresh] =
        ["", "--no-reuse"].map(|flag| run(&sandbox, &format!("{study} {flag}")));
    for pointer in ["/prompt/ids", "/prompt/turn", "/output/ids"] {
        assert_eq!(column(&reusing, pointer), column(&afresh, pointer));
    }
    assert!(numbers(&afresh, "/prompt/depth").iter().all(|depth| *depth == 0.0));
    for turns in reusing["results"].as_array().unwrap().chunks(3) {
        assert_eq!(
            (&turns[0]["prompt"]["depth"], &turns[2]["prompt"]["turn"]),
            (&json!(0), &json!(3))
        );
        for pair in turns.windows(2) {
            let prompt = &pair[1]["prompt"];
            let run = &pair[1]["runs"][1];
            let depth = number(&prompt["depth"]);
            let tokens = number(&prompt["tokens"]);
            assert!(number(&pair[0]["prompt"]["tokens"]) < depth && depth < tokens, "{prompt}");
            let timed_tokens = number(&run["prefill_tps"]) * number(&run["ttft_ms"]) / 1e3;
            assert_eq!(timed_tokens.round(), tokens - depth);
            assert!(!pair[1]["warnings"].to_string().contains("differs between runs"));
        }
    }
}

#[test]
fn only_what_can_be_wound_back_is_reused_when_a_template_rewrites_a_turn() {
    let sandbox = furnished();
    ["llama", "lfm2"].iter().for_each(|family| write_rewriting_model(&sandbox, family));
    let results = run(&sandbox, "-m llama.gguf,lfm2.gguf -p chat.jsonl");
    let depths = numbers(&results, "/prompt/depth");
    let tokens = numbers(&results, "/prompt/tokens");
    assert!((tokens[0] - 3.0..tokens[0]).contains(&depths[1]), "{depths:?} {tokens:?}");
    assert_eq!(depths[3..], [0.0; 3]);
    let caveats = column(&results, "/backend/caveats");
    assert!(caveats[1] == json!([]) && caveats[4].to_string().contains("cannot rewind"));
}

#[test]
fn an_engine_that_cannot_keep_its_cache_says_so_and_one_that_keeps_too_much_fails() {
    let sandbox = furnished();
    let results =
        run(&sandbox, &format!("{TINY} -b candle-transformers:cpu -p chat.jsonl --depth 20"));
    let depths = numbers(&results, "/prompt/depth");
    let caveats = column(&results, "/backend/caveats");
    assert!(depths[0] == 20.0 && depths[1] > 20.0 && depths[3..] == [0.0; 3], "{depths:?}");
    assert!(caveats[3].to_string().contains("cannot keep its cache"));
    sandbox
        .bench(&format!(
            "run {TINY} {ONCE} -p 9:4 -d 2 --worker 'python3 fake.py can=reuse fault=cache'"
        ))
        .exits(3)
        .says("reused 3 prompt tokens where only 2 were held");
}

#[test]
fn a_data_set_is_sampled_by_its_seed_and_pooled_by_turn() {
    let sandbox = Sandbox::new();
    let lines = (0..300).map(|line| conversation(1 + line % 2, &"Say ".repeat(1 + line % 7)));
    sandbox.write("set.jsonl", lines.collect::<String>());
    let results = run(&sandbox, &format!("{TINY} -p set.jsonl --out r.json"));
    let pools = column(&results, "/prompt/pool/conversations");
    let [first, second] = [0, 1].map(|turn| pools[turn].as_array().unwrap());
    assert!(
        first.len() == 8
            && first.iter().filter(|line| number(line) % 2.0 == 0.0).count() == second.len()
    );
    let runs = results["results"][0]["runs"].as_array().unwrap();
    assert!(runs.iter().map(|run| &run["conversation"]).eq(first.iter().chain(first)));
    sandbox.bench("report r.json --format text").prints("8 of the 300 conversations (seed 0)");

    let other = run(&sandbox, &format!("{TINY} -p set.jsonl --seed 1 --out other.json"));
    assert_ne!(column(&other, "/prompt/pool/conversations"), pools);
    sandbox
        .bench("compare r.json other.json")
        .exits(2)
        .prints("the sample of conversations differs");
}

#[test]
fn what_cannot_be_measured_is_refused_with_its_remedy() {
    let sandbox = furnished();
    sandbox.write("bad.jsonl", conversation(1, "Hi") + "{\"messages\": [}\n");
    for (options, words) in [
        ("-p bad.jsonl", "bad.jsonl: line 2: it is not JSON"),
        ("-p chat.jsonl --raw", "leave out --raw"),
        ("--no-reuse", "applies only to conversations"),
        ("--system missing.txt", "looks like a file"),
        ("--depth 1,x", "whole number"),
        ("--depth 4096", "the context of tiny-llama-4bit is 4096"),
        ("--depth 8 --cold", "cannot be used with --depth"),
        ("--cold --visible", "cannot be used with --cold"),
    ] {
        sandbox.bench(&format!("run {TINY} {options}")).exits(2).says(words);
    }
}

#[test]
fn json_without_messages_is_still_one_text_and_a_system_file_is_an_input() {
    let sandbox = Sandbox::new();
    sandbox.write("data.json", r#"{"price": 3}"#);
    sandbox.write("rules.txt", "\u{feff}Be brief.\r\n");
    let study = format!("{TINY} -p data.json");
    let [from_file, typed] = ["rules.txt", "'Be brief.'"]
        .map(|system| run(&sandbox, &format!("{study} --system {system}")));
    assert_eq!(column(&from_file, "/prompt/ids"), column(&typed, "/prompt/ids"));
    assert!(typed["warnings"].to_string().contains("taken as one text"));
    sandbox.bench(&format!("run {study} --system rules.txt --out rules.txt")).exits(2);
    assert!(sandbox.read("rules.txt").contains("Be brief."));
}

#[test]
fn a_depth_is_off_the_clock_and_the_same_prompt_follows_it() {
    let results = run(&furnished(), &format!("{TINY} -p 20:4 --depth 0,700"));
    assert_eq!(column(&results, "/prompt/name"), ["20:4", "20:4 at depth 700"]);
    assert_eq!(column(&results, "/prompt/depth"), [0, 700]);
    let ids = column(&results, "/prompt/ids");
    assert_eq!(ids[1].as_array().unwrap()[700..], ids[0].as_array().unwrap()[..]);
}

#[test]
fn each_cold_run_has_a_new_process_and_its_parts_add_up() {
    let sandbox = Sandbox::new();
    let results =
        run(&sandbox, &format!("{TINY} -p 9:4 --cold --worker 'python3 fake.py log=log.txt'"));
    let log = sandbox.read("log.txt");
    let pids: Vec<_> = log.lines().map(|line| line.split(' ').next()).collect();
    assert!(pids.len() == 4 && pids[0] == pids[1] && pids[1] != pids[2], "{log}");
    let case = &results["results"][0];
    let run = &results["results"][0]["runs"][1];
    let parts = ["launch_ms", "load_ms", "first_prefill_ms"].map(|part| number(&run["cold"][part]));
    assert!((parts.iter().sum::<f64>() - number(&run["ttft_ms"])).abs() < 1e-6);
    // The made-up worker takes 6 ms for its first prompt, and 1 ms after that.
    assert!(parts[2] >= 6.0 && case["cold"]["warm_ttft_ms"]["p50"] == 1.0, "{run}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_stays_in_memory_is_called_warm_and_is_never_compared_with_a_cold_one() {
    // The system's temporary folder may itself be in memory.
    let sandbox = Sandbox::new();
    let on_disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = on_disk.path().join("m.gguf");
    std::fs::write(&path, sandbox.model()).unwrap();
    let study = format!("-m '{}' -p 9:4 --cold", path.display());
    let cold = run(&sandbox, &format!("{study} --out cold.json"));
    let case = &cold["results"][0];
    // Some file systems drop nothing, and then the result must say that.
    assert_eq!(
        case["cold"]["file_was_warm"],
        number(&case["runs"][0]["cold"]["cached_share"]) > 0.01
    );

    // SAFETY: the file is this test's own, and does not change.
    let in_use = unsafe { memmap2::Mmap::map(&std::fs::File::open(&path).unwrap()).unwrap() };
    assert!(in_use.iter().map(|byte| u64::from(*byte)).sum::<u64>() > 0);
    sandbox
        .bench(&format!("run {ONCE} {study} --out warm.json"))
        .exits(0)
        .says("count as warm")
        .prints("warm file");

    let mut dropped = sandbox.json("warm.json");
    dropped["results"][0]["cold"]["file_was_warm"] = json!(false);
    sandbox.write("cold.json", dropped.to_string());
    sandbox.bench("compare cold.json warm.json").exits(2).prints("warm file");
}

#[test]
fn gate_and_compare_judge_turns_depths_and_cold_starts_each_against_its_like() {
    let sandbox = furnished();
    sandbox.write_program("fast", "exec python3 fake.py can=reuse gap_ms=0.5");
    let slow = "--worker 'python3 fake.py can=reuse gap_ms=5'";
    let studies = ["-p chat.jsonl", "-p 9:6 --depth 30", "-p 9:6 --cold"];
    for (number, study) in studies.into_iter().enumerate() {
        let study = format!("{TINY} -b cpu --output-tokens 6 {study}");
        let verdicts = sandbox.bench(&format!("gate {study} --baseline ./fast {slow} --json"));
        assert!(verdicts.exits(1).stdout.contains("regression"));
        let stored = format!("run {study} --runs 6 --warmup 1");
        sandbox.bench(&format!("{stored} --worker ./fast --out {number}.json")).exits(0);
        sandbox.bench(&format!("{stored} {slow} --out slow.json")).exits(0);
        let verdicts = sandbox.bench(&format!("compare {number}.json slow.json --json"));
        assert!(
            verdicts.status != Some(0) && verdicts.stdout.contains("decode_tps"),
            "{}",
            verdicts.stdout
        );
    }
    run(&sandbox, &format!("{TINY} -p 9:6 --worker ./fast --out warm.json"));
    assert!(!sandbox.bench("compare 2.json warm.json --json").stdout.contains("decode_tps"));
}

#[test]
fn a_report_has_a_section_for_each_and_a_baseline_repeats_them() {
    let sandbox = furnished();
    let studies = ["-p chat.jsonl", "-p chat.jsonl --no-reuse", "-p 9:6 -d 0,30", "-p 9:6 --cold"];
    for (number, study) in studies.into_iter().enumerate() {
        let first = run(&sandbox, &format!("{TINY} {study} --out {number}.json"));
        let again = format!(
            "run --catalog tiny.toml --output-tokens 6 --quick --max-time 0s --json --baseline {number}.json"
        );
        assert_eq!(
            column(&sandbox.bench(&again).json(), "/prompt/name"),
            column(&first, "/prompt/name")
        );
    }
    let report = sandbox.bench("report 0.json 1.json 2.json 3.json").exits(0);
    assert!(!report.stdout.contains("## Longer prompts"));
    report
        .prints("without reuse, later turns take")
        .prints("gave the same reply with reuse and without")
        .prints("Decode rate against depth")
        .prints("a cold start takes");
    let csv = sandbox.bench("report 2.json --format csv").exits(0).stdout;
    assert!(
        csv.contains(",emulated,peak_footprint_bytes,depth,") && csv.contains(",30,30,"),
        "{csv}"
    );
}

#[test]
fn engine_options_are_swept_by_key_recorded_without_paths_and_guarded_in_suites() {
    let sandbox = Sandbox::new();
    let worker = "--worker 'python3 fake.py can=options'";
    let options =
        "--engine-option a=1,2 --engine-option b=x --engine-option b=/home/somebody/y.bin";
    let results = run(&sandbox, &format!("{TINY} -p 9:4 {worker} {options}"));
    let expected = [("1", "x"), ("1", "y.bin"), ("2", "x"), ("2", "y.bin")];
    for form in ["requested", "reported"] {
        let recorded = column(&results, &format!("/backend/{form}/engine_options"));
        assert_eq!(recorded, expected.map(|(a, b)| json!({"a": a, "b": b})));
    }
    assert!(!results.to_string().contains("somebody"));

    let refused = |options: &str| sandbox.bench(&format!("run {TINY} {options}")).exits(2);
    refused("--engine-option a=1").says("--engine-option applies only to llama.cpp");
    refused(&format!("{worker} --engine-option mlx:a=1")).says("is for no engine of this study");
    for option in ["log-file=1", "flash-attn=./on"] {
        sandbox.write("suite.toml", format!("engine-option = [\"batch-size=8\", \"{option}\"]"));
        refused(&format!("{worker} --suite suite.toml")).says("could name a file or a program");
    }
    sandbox.write("suite.toml", "engine-option = \"batch-size=8,16\"");
    assert_eq!(
        column(&run(&sandbox, &format!("{TINY} -p 9:4 {worker} --suite suite.toml")), "/status"),
        ["ok", "ok"]
    );
}

#[test]
#[ignore = "downloads SmolLM2; .ci/run includes it"]
fn smollm2_replies_the_same_with_and_without_reuse() {
    let [reusing, afresh] = ["", "--no-reuse"].map(|flag| {
        let arguments =
            format!("run -b cpu -p turns --output-tokens 32 --runs 1 --warmup 0 --json {flag}");
        finish(&mut Sandbox::new().online(&arguments)).exits(0).json()
    });
    assert_eq!(column(&reusing, "/output/ids"), column(&afresh, "/output/ids"));
    let depths = numbers(&reusing, "/prompt/depth");
    let tokens = numbers(&reusing, "/prompt/tokens");
    assert!(depths[4] > 0.9 * tokens[4], "{depths:?} of {tokens:?}");
}

#[test]
fn the_schedule_is_swept_on_the_cpu_and_leaves_the_tokens_as_they_are() {
    let sandbox = Sandbox::new();
    let run = format!("run {TINY} -b cpu -t 2 -p 9:6 --runs 1 --json -o /dev/null --engine-option");
    let results = sandbox.bench(&format!("{run} schedule=together,serial")).exits(0).json();
    assert_eq!(
        column(&results, "/backend/reported/engine_options/schedule"),
        ["together", "serial"]
    );
    let replies = column(&results, "/output/ids");
    assert!(replies[0].is_array() && replies[0] == replies[1], "{replies:?}");
    sandbox.bench(&format!("{run} schedule=fast")).exits(2).says("give together or serial");
    sandbox
        .bench(&format!("{run} schedule=serial --kernels portable"))
        .exits(2)
        .says("only the tuned");
    sandbox
        .bench(&format!("{run} schedule=serial --engine-option a=1"))
        .exits(2)
        .says("a is for no engine");
}
