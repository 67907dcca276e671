//! Runs every command in the README, the manual and the help.
//!
//! Catalog names get tiny shapes and runs are cut short. `ssh`, `adb` and the server are stand-ins
//! on this machine. A command for a GPU or a Python runtime must be refused for that reason alone.

use crate::compare::VERSION_1;
use crate::sandbox::*;
use itertools::Itertools;
use std::path::Path;

const LLAMA_BENCH: &str = r#"{"model_filename": "m.gguf", "n_gen": 8, "samples_ns": [1000000]}"#;

fn pages() -> Vec<(std::path::PathBuf, String)> {
    let mut paths = files_under(&Path::new(ROOT).join("docs"));
    paths.retain(|path| path.extension().unwrap() == "md");
    paths.sort();
    paths.push(Path::new(ROOT).join("README.md"));
    paths.into_iter().map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn fenced(page: &str, language: &str) -> Vec<String> {
    let text = pages()
        .into_iter()
        .filter(|(path, _)| path.to_string_lossy().ends_with(page))
        .map(|(_, text)| text)
        .collect::<String>();
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|block| block.split("```").next().unwrap().to_owned())
        .collect()
}

/// The lines that a reader would type from a page, in the page's order.
fn typed_lines(page: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for block in page.replace("\\\n", "").split("```").skip(1).step_by(2) {
        match block.split_once('\n') {
            Some(("sh", text)) => lines.extend(text.lines().map(str::to_owned)),
            // Such a block also holds the output, so its commands start with a prompt.
            Some(("console", text)) => {
                let commands = text.lines().filter_map(|line| line.strip_prefix("$ "));
                lines.extend(commands.map(str::to_owned));
            }
            _ => {}
        }
    }
    lines
}

/// The arguments of each `bench` command in the manual and the help, without repeats.
fn documented_commands(sandbox: &Sandbox) -> Vec<String> {
    let in_manual = pages().into_iter().flat_map(|(_, text)| typed_lines(&text));
    let text = in_manual.chain(help_examples(sandbox)).join("\n");
    text.lines()
        .filter_map(|line| line.trim().strip_prefix("bench "))
        .map(|line| line.split(" #").next().unwrap().split(" > ").next().unwrap())
        .map(|arguments| arguments.split_whitespace().join(" "))
        .unique()
        .collect()
}

/// The examples of each command's help, of which each must have one.
fn help_examples(sandbox: &Sandbox) -> Vec<String> {
    let top = sandbox.bench("--help").exits(0).stdout;
    let listed = top
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with("   "));
    let names =
        listed.map(|line| line.split_whitespace().next().unwrap()).filter(|name| *name != "help");
    let example = |name| {
        finish(sandbox.command(&format!("{name} --help")).env("COLUMNS", "200"))
            .exits(0)
            .prints("Example")
            .stdout
            .split("\nExample")
            .last()
            .unwrap()
            .to_owned()
    };
    names.chain([""]).map(example).collect()
}

fn furnished() -> Sandbox {
    let sandbox = Sandbox::new();
    let tiny = sandbox.read("tiny.toml");
    let model = sandbox.model();
    let shape = tiny
        .split("\n[family.")
        .skip(1)
        .filter(|part| part.trim_start_matches('"').starts_with("tiny-llama"))
        .map(|part| format!("\n[family.{part}"))
        .collect::<String>();
    let families = [
        "lfm2.5",
        "qwen3-0.6b",
        "qwen3-1.7b",
        "llama3.2-1b",
        "gemma3-1b",
        "smollm2-135m",
        "smollm2-360m",
    ];
    sandbox.write(
        "shrunk.toml",
        families
            .map(|name| {
                shape
                    .replace("\"tiny-llama\"", "tiny-llama")
                    .replace("family.tiny-llama", &format!("family.\"{name}\""))
            })
            .concat(),
    );
    ["my.gguf", "old.gguf", "new.gguf"].iter().for_each(|name| sandbox.write(name, &model));
    ["a", "b", "r", "base", "new", "monday", "tuesday", "laptop", "phone"]
        .iter()
        .for_each(|name| sandbox.write(&format!("{name}.json"), VERSION_1));
    std::fs::create_dir(sandbox.path("results")).unwrap();
    ["results/a.json", "results/b.json"].iter().for_each(|name| sandbox.write(name, VERSION_1));
    sandbox.write("unmarked.gguf", sandbox.unmarked_model());
    crate::checkpoints::Checkpoint::new().save(&sandbox, "tuned");
    sandbox.write("llama.json", LLAMA_BENCH);
    sandbox.write("ask.txt", "Why is the sky blue?");
    sandbox.write(
        "wiki.txt",
        "The clock stands in a tower above the corn exchange, at the top of many steps.",
    );
    sandbox.write("chat.jsonl", &fenced("workloads.md", "jsonl")[0]);
    let examples = [fenced("choose-a-model.md", "jsonl"), fenced("accuracy.md", "jsonl")].concat();
    sandbox.write("tickets.jsonl", examples.concat().repeat(4));
    std::fs::create_dir_all(sandbox.path("docs/examples")).unwrap();
    for result in ["docs/examples/cpu-cuda.json", "docs/examples/engines.json"] {
        std::fs::copy(Path::new(ROOT).join(result), sandbox.path(result)).unwrap();
    }
    sandbox.write("photo.jpg", crate::images::png(40, [0; 3]));
    sandbox.write("system.txt", "Route each ticket.");
    sandbox.write("ticket.json", include_str!("../../examples/tickets/ticket.json"));
    sandbox.write("study.toml", &fenced("suites.md", "toml")[0]);
    sandbox.write("mine.toml", &fenced("models.md", "toml")[0]);
    sandbox.write("my_worker.py", format!("import os\nos.execv('{BENCH}', ['bench', 'worker'])"));
    std::fs::create_dir_all(sandbox.path("old/build")).unwrap();
    sandbox.write_program("old/bench", &format!("exec {BENCH} \"$@\""));
    for server in ["old/llama-server", "old/build/llama-server"] {
        sandbox.write_program(server, "exec llama-server \"$@\"");
    }
    crate::android::plug_in_phone(&sandbox);
    sandbox.write_program("release/ssh", &format!("exec {BENCH} worker"));
    sandbox
}

#[test]
#[ignore = "needs llama-server; .ci/run provides it"]
fn every_documented_command_runs() {
    let sandbox = furnished();
    let (_server, url) = crate::server::mock("none");
    let typed = documented_commands(&sandbox);
    assert!(typed.len() > 60);
    let for_real_weights =
        regex::Regex::new(r" --(model|baseline-model|min-accuracy|max-reply-time) \S+").unwrap();
    for line in &typed {
        let command = line.split(' ').next().unwrap();
        let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
        let mut arguments = line
            .replace("http://127.0.0.1:11434/v1", &url)
            .replace("--duration 10m", "--duration 1s")
            .replace(" --require-quiet", "")
            .replace(" --runs 6", "");
        let is_refused = (command == "setup" && !has(&["android"]))
            || has(&["mlx", "onnx", "litert", "executorch", "openvino"])
            || (has(&["metal"]) && !cfg!(target_os = "macos"));
        if has(&["--speculate", "--fresh-prompts", "--image", "=127.0.0.1"]) {
            // They need real weights or several servers, which the tests of those features have.
            finish(&mut sandbox.released(&format!("{arguments} --dry-run")))
                .exits(0)
                .prints("backend");
            continue;
        }
        if has(&["--examples"]) {
            // They refuse synthetic weights, and random ones get no answer right.
            arguments = for_real_weights.replace_all(&arguments, "").into_owned()
                + " --model unmarked.gguf --output-tokens 8";
            arguments += if command == "gate" {
                " --baseline-model unmarked.gguf --threshold 1000000%"
            } else {
                ""
            };
            println!("{arguments}");
            finish(&mut sandbox.released(&arguments)).exits(0).prints("right");
            continue;
        }
        if ["run", "gate", "verify", "profile", "pull", "check-worker"].contains(&command)
            && !is_refused
            && !has(&[".gguf", "--url", "./tuned"])
        {
            arguments += if has(&["--synthetic"]) {
                " --catalog shrunk.toml"
            } else {
                " --catalog shrunk.toml --synthetic"
            };
        }
        // The default prompts are long, and a baseline brings its own.
        let sets_lengths = has(&["--prompt", "--output-tokens", "--baseline ", "--quick"]);
        if ["run", "gate"].contains(&command) && !sets_lengths {
            arguments += " --prompt 32:8";
        }
        arguments += match command {
            "run" => " --runs 1 --warmup 0",
            "gate" => " --max-time 0s",
            "quality" if !has(&["--chunks"]) => " --chunks 1 --context 32",
            "setup" => " --python false",
            _ => "",
        };
        if command == "quality" {
            for name in [
                "./my.gguf",
                "smollm2-135m-4bit",
                "smollm2-135m-8bit",
                "smollm2-135m-q4km",
                "smollm2-135m-f16",
            ] {
                arguments = arguments.replace(name, "unmarked.gguf");
            }
        }
        if command == "run" && has(&["--baseline"]) {
            // A real engine is timed, so the verdict must not depend on its speed.
            arguments = arguments.replace("--threshold 20%", "--threshold 1000000%");
        }
        if command == "compare" {
            sandbox.write("base.json", VERSION_1);
        }
        if command == "report" && has(&["--backend llama.cpp"]) {
            let run = "run -m ./my.gguf -b cpu,llama.cpp:cpu -p 8:4 --runs 1 --warmup 0 -o r.json";
            finish(&mut sandbox.released(run)).exits(0);
        }
        println!("{arguments}");
        let outcome = finish(&mut sandbox.released(&arguments));
        match is_refused {
            true => assert!(
                ["Metal needs macOS", "set up", "no Python version", "a Mac with Xcode"]
                    .iter()
                    .any(|words| outcome.stderr.contains(words)),
                "{}",
                outcome.stderr
            ),
            // One pair is enough to see a gate work, and too few for a verdict.
            false if command == "gate" && !has(&["--dry-run"]) => {
                drop(outcome.exits(2).says("too few runs"))
            }
            false => drop(outcome.exits(0)),
        }
    }
}

#[test]
fn the_spreadsheet_in_the_guide_is_read_as_examples() {
    let sandbox = Sandbox::new();
    sandbox.write("unmarked.gguf", sandbox.unmarked_model());
    sandbox.write("tickets.csv", &fenced("choose-a-model.md", "csv")[0]);
    let run = "run -m unmarked.gguf -b cpu --examples tickets.csv --output-tokens 2 --json";
    assert_eq!(column(&sandbox.bench(run).exits(0).json(), "/accuracy/total"), [2]);
}

/// The anchors that GitHub gives the headings of a page.
fn anchors(page: &str) -> Vec<String> {
    let outside_code = page.split("```").step_by(2).flat_map(str::lines);
    let headings = outside_code.filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let mut words = heading.trim_start_matches('#').trim().to_lowercase();
        words.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
        words.replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let others = ["CHANGELOG.md", "benches/README.md", "benches/gate-trials.md"].map(|name| {
        let path = Path::new(ROOT).join(name);
        let text = std::fs::read_to_string(&path).unwrap();
        (path, text)
    });
    let mut broken = Vec::new();
    for (page, text) in pages().into_iter().chain(others) {
        let prose = text.split("```").step_by(2).collect::<String>();
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_anchor = || {
                let headings = anchors(&std::fs::read_to_string(&target).unwrap());
                headings.iter().any(|heading| heading == anchor)
            };
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{link} in {}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
