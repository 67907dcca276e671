//! Each mistake gets its cause and its remedy, and costs no earlier result.

use crate::sandbox::*;

#[track_caller]
fn refused(sandbox: &Sandbox, arguments: &str, words: [&str; 2]) {
    sandbox.write("r.json", "earlier");
    let outcome = sandbox
        .bench(&format!("run {arguments} --out r.json"))
        .exits(2)
        .says(words[0])
        .says(words[1]);
    assert_eq!((outcome.stdout.as_str(), sandbox.read("r.json").as_str()), ("", "earlier"));
}

fn replaced(bytes: &[u8], after: &[u8], skip: usize, with: &[u8]) -> Vec<u8> {
    let at =
        bytes.windows(after.len()).position(|window| window == after).unwrap() + after.len() + skip;
    [&bytes[..at], with, &bytes[at + with.len()..]].concat()
}

#[test]
fn options_that_cannot_work() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.txt", "");
    sandbox.write("bad.toml", "[family.x]\nlicense = 1");
    for (arguments, words) in [
        ("-m lfm2.5-4bt", ["unknown model", "did you mean lfm2.5-4bit?"]),
        ("-m ./absent.gguf", ["does not exist", "check the path"]),
        ("-m .", ["has no config.json", ".gguf"]),
        ("-m hf:owner", ["names no file", "hf:owner/repo/file.gguf"]),
        ("-m HF:owner", ["names no file", "hf:owner/repo/file.gguf"]),
        ("-m hf:owner/repo/../../x.gguf", ["does not name a file", "hf:owner/repo/file.gguf"]),
        ("-m lfm2.5-4bit", ["HF_HUB_OFFLINE", "--synthetic"]),
        ("-m smollm2-135m", ["unknown model", "choose one of smollm2-135m-4bit, "]),
        ("-m owner/repo", ["does not exist", "write hf:owner/repo if"]),
        ("lfm2.5-4bit", ["unexpected argument", "write --model lfm2.5-4bit"]),
        ("-b metl", ["unknown backend", "did you mean metal?"]),
        ("-p shrot", ["not a known name", "did you mean short?"]),
        ("-p 'Hi, how are you'", ["\"Hi, how are you\" looks like the text", "in a file"]),
        ("-p 'Note: be brief'", ["looks like the text", "in a file"]),
        ("-p 'short, my ask.txt'", ["\"my ask.txt\" is not a known name", "no such file"]),
        ("-p 0:5", ["is not P:N", "512:128"]),
        ("-p empty.txt", ["is empty", "write a prompt"]),
        ("-p 8000:200", ["context of smollm2-135m-4bit is 8192", "shorter prompt"]),
        ("-p long --context 1000", ["needs 1202 positions", "raise it"]),
        ("-t 0", ["--threads", "from 1 to 1024"]),
        ("--runs 0", ["--runs", "from 1 to"]),
        ("--kernels sse1", ["\"sse1\" cannot run", "portable"]),
        ("--catalog bad.toml", ["line 2", "licence"]),
    ] {
        refused(&sandbox, arguments, words);
    }
    assert!(files_under(&sandbox.path("hf")).is_empty());
}

#[test]
#[cfg(not(metal))]
fn a_missing_backend_fails_before_any_download_and_names_those_that_work() {
    let sandbox = Sandbox::new();
    refused(&sandbox, "-m lfm2.5-4bit -b cpu,metal", ["Metal needs macOS", "These work here: cpu"]);
    assert!(!sandbox.path("results").exists() && !sandbox.path("hf").exists());
}

#[test]
fn files_that_are_no_usable_model() {
    let sandbox = Sandbox::new();
    let model = sandbox.model();
    for (contents, words) in [
        (model[..model.len() - 100].to_vec(), ["cut short", "download"]),
        (model[..900].to_vec(), ["cut short", "download"]),
        (Vec::new(), ["is empty", "download"]),
        (b"\n<!DOCTYPE html><html>".to_vec(), ["web page", "raw file"]),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0".to_vec(),
            ["Git LFS pointer", "git lfs pull"],
        ),
        (
            replaced(&model, b"general.architecture", 12, b"mamba"),
            ["architecture \"mamba\"", "--backend llama.cpp"],
        ),
        (
            replaced(&model, b"blk.1.ffn_up.weight", 20, &[16]),
            ["type IQ2_XXS of tensor blk.1.ffn_up.weight", "--backend llama.cpp"],
        ),
        (
            replaced(&model, b"blk.1.ffn_up.weight", 20, &[200]),
            ["blk.1.ffn_up.weight has the unknown type 200", "Q4_0"],
        ),
        (replaced(&model, b"GGUF", 4, &[0xff; 7]), ["tensors, over the limit", "again"]),
        (replaced(&model, b"llama.block_count", 4, &[0xff; 4]), ["llama.block_count", "again"]),
        (
            replaced(&model, b"tokenizer.ggml.pre", 12, b"gpt-9"),
            ["pre-tokenizer \"gpt-9\"", "llama-bpe"],
        ),
    ] {
        sandbox.write("m.gguf", contents);
        refused(&sandbox, "-m m.gguf -b cpu", words);
    }
}

#[test]
fn a_file_without_a_template_gets_the_bare_text() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", replaced(&sandbox.model(), b"tokenizer.chat_", 0, b"x"));
    let results = sandbox.bench("run -m m.gguf -b cpu -p 47:2 --quick --json").exits(0).json();
    assert_eq!(column(&results, "/prompt/templated"), [false]);
}

#[test]
fn the_context_can_be_filled_but_not_passed() {
    let sandbox = Sandbox::new();
    refused(&sandbox, &format!("{TINY} -p 4000:200"), ["is 4096", "shorter prompt"]);
    let results = sandbox
        .bench(&format!("run {TINY} -b cpu -p 3968:128 --runs 1 --warmup 0 --json"))
        .exits(0)
        .json();
    assert_eq!(column(&results, "/backend/context"), [4096]);
}

#[test]
fn an_unwritable_or_harmful_out_is_found_before_any_work() {
    let sandbox = Sandbox::new();
    sandbox.write("ask.txt", "mine");
    for (out, words) in [
        ("absent/r.json", "folder that exists"),
        (".", "is a folder"),
        ("tiny.toml/r.json", "cannot write"),
        ("ask.txt", "also an input"),
    ] {
        sandbox
            .bench(&format!("run {TINY} -p ask.txt --out {out}"))
            .exits(2)
            .says(words)
            .says("--out");
    }
    assert!(sandbox.read("ask.txt") == "mine" && !sandbox.path("cache").exists());
}

#[test]
fn a_damaged_cached_model_is_made_again() {
    let sandbox = Sandbox::new();
    let model = sandbox.model();
    std::fs::write(sandbox.bench(&format!("pull {TINY}")).stdout.trim(), &model[..5000]).unwrap();
    assert!(sandbox.model() == model);
}

/// The outcome, if the process stayed under 200 MB.
fn in_little_memory(sandbox: &Sandbox, arguments: &str) -> Outcome {
    let watch = "import resource as r, subprocess, sys; status = subprocess.call(sys.argv[1:]); \
                 peak = r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == \"darwin\" else 1024); \
                 sys.exit(status if peak < 200e6 else 99)";
    finish(
        program(&format!("python3 -c '{watch}' {BENCH} {arguments}")).current_dir(sandbox.path("")),
    )
}

#[test]
fn a_strangers_template_cannot_loop_swell_or_read_files() {
    let sandbox = Sandbox::new();
    let model = sandbox.model();
    let start = b"{% for message";
    let at = model.windows(start.len()).position(|window| window == start).unwrap();
    let length = usize::from(model[at - 8]);
    for template in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set n = namespace(s='ab') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{{ 'a' * 9999999999 }}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% include 'tiny.toml' %}",
    ] {
        sandbox.write(
            "m.gguf",
            [&model[..at], format!("{template:length$}").as_bytes(), &model[at + length..]]
                .concat(),
        );
        in_little_memory(&sandbox, "run -m m.gguf -b cpu")
            .exits(2)
            .says("chat template")
            .says("--raw");
    }
}

#[test]
fn files_past_their_limits_are_refused_unread() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", sandbox.model());
    let header = [
        &b"GGUF\x03\0\0\0"[..],
        &0u64.to_le_bytes(),
        &1u64.to_le_bytes(),
        &900_000_000u64.to_le_bytes(),
    ]
    .concat();
    sandbox.write("huge", header);
    std::fs::File::options()
        .write(true)
        .open(sandbox.path("huge"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    for arguments in [
        "run -m huge",
        "run -m m.gguf -p huge",
        "run --catalog huge",
        "run --suite huge",
        "report huge",
        "import huge",
    ] {
        in_little_memory(&sandbox, arguments).exits(2).says("limit");
    }
    sandbox.write("book.txt", "word ".repeat(399_000));
    in_little_memory(&sandbox, "run -m m.gguf -p book.txt").exits(2).says("limit").says("4096");
}

#[test]
fn a_dry_run_warns_of_lines_that_are_taken_as_one_text() {
    let sandbox = Sandbox::new();
    sandbox.write("plain.jsonl", "{\"q\": \"a\"}\n{\"q\": \"b\"}\n");
    for command in ["run", "gate --baseline-threads 1"] {
        let arguments = format!("{command} {TINY} -b cpu -p plain.jsonl --dry-run");
        sandbox.bench(&arguments).exits(0).says("all of it is taken as one text");
    }
}

#[test]
#[ignore = "needs Python 3.11; .ci/run includes it"]
fn an_option_that_an_engine_refuses_stops_the_study_while_it_is_planned() {
    let sandbox = Sandbox::new();
    sandbox.write("llama.py", include_str!("../support/fake_llama_server.py"));
    sandbox.write_program("llama-server", "exec python3 llama.py \"$@\"");
    sandbox.write("m.litertlm", "");
    let llama = "-b llama.cpp:cpu --llama-server ./llama-server";
    let litert = "-m m.litertlm -b litert:cpu --python python3";
    for (engine, option, words) in [
        ("-b cpu", "schedule=fast", ["no schedule", "together or serial"]),
        (llama, "backend-samplng=on", ["has no option", "did you mean backend-sampling?"]),
        (llama, "ctx-size=64", ["cannot be given", "use --context"]),
        (litert, "unheard-of=1", ["litert has no option", "weight-cache"]),
        (litert, "weight-cache=2", ["cannot be \"2\"", "one of on, off"]),
    ] {
        for flag in ["", "--dry-run"] {
            refused(&sandbox, &format!("{engine} --engine-option {option} {flag}"), words);
        }
    }
    sandbox.bench(&format!("run {litert} --engine-option weight-cache=off --dry-run")).exits(0);
    assert!(!sandbox.path("cache").exists());
}
