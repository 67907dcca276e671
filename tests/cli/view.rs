//! What a terminal shows. `UPDATE_EXPECT=1 cargo test --release view::` rewrites the snapshots.

use crate::report::study;
use crate::sandbox::*;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

const NAMES: [&str; 3] = [
    "my-organisation-assistant-instruct-distilled-2026-03-checkpoint-final-Q4_K_M",
    "my-organisation-assistant-instruct-distilled-2026-04-checkpoint-final-Q4_K_M",
    "通义千问-한국어-ассистент",
];

/// The made-up study with long and non-Latin names, cut to the cases that `keep` takes.
fn cases(keep: impl Fn(usize, &Value) -> bool) -> Value {
    let mut file = study("Laptop", NAMES.len());
    let all = file["results"].as_array().unwrap().iter().cloned().enumerate();
    let named = all.filter(|(index, case)| keep(index / 6, case)).map(|(index, mut case)| {
        (case["model"]["name"], case["warnings"]) = (json!(NAMES[index / 6]), json!([]));
        case
    });
    file["results"] = named.collect();
    file
}

fn furnished() -> Sandbox {
    let sandbox = Sandbox::new();
    let is_medium_on_cpu =
        |case: &Value| case["backend"]["name"] == "cpu" && case["prompt"]["name"] == "medium";
    sandbox
        .write("one.json", cases(|model, case| model == 2 && is_medium_on_cpu(case)).to_string());
    sandbox.write("cpu-gpu.json", cases(|model, _| model == 0).to_string());
    let mut models = cases(|_, case| is_medium_on_cpu(case));
    sandbox.write("models.json", models.to_string());
    (models["results"][1]["status"], models["results"][1]["error"]) =
        (json!("failed"), json!("out of memory"));
    sandbox.write("failed.json", models.to_string());
    let row = |name: &str| json!({"model_filename": format!("{name}.gguf"), "n_gen": 8, "samples_ns": [1000000 * name.len(), 1010000 * name.len()]});
    sandbox.write("llama.json", json!([NAMES[0], NAMES[2]].map(row)).to_string());
    NAMES.iter().for_each(|name| sandbox.write(&format!("{name}.gguf"), sandbox.unmarked_model()));
    sandbox
}

/// Standard output, once it is sure that it fits. A pipe is taken to have 80 columns.
#[track_caller]
fn shown(sandbox: &Sandbox, arguments: &str, columns: usize) -> String {
    let mut command = sandbox.command(arguments);
    command.envs((columns != 80).then(|| ("COLUMNS", columns.to_string())));
    let Outcome { stdout, stderr, .. } = finish(&mut command);
    assert!(
        !stdout.is_empty() && stdout.lines().all(|line| line.width() <= columns),
        "{arguments}\n{stdout}\n{stderr}"
    );
    stdout
}

#[test]
fn the_commands_whose_output_is_fixed_match_their_snapshots() {
    let sandbox = furnished();
    let commands = [
        "report one.json --format text",
        "report cpu-gpu.json --format text",
        "report models.json --format text --min-tps 30 --max-memory 1.5GB",
        "report failed.json --wide",
        "compare models.json failed.json",
        "import llama.json --out imported.json",
        "run --catalog tiny.toml --synthetic -m tiny-llama-4bit,tiny-qwen3-f16 -b cpu -t 1 --kernels portable --dry-run",
    ];
    for columns in [80, 120] {
        let all = commands.map(|arguments| {
            format!("$ bench {arguments}\n{}\n", shown(&sandbox, arguments, columns))
        });
        expect_test::expect_file![format!("{ROOT}/tests/data/views/{columns}.txt")]
            .assert_eq(&all.concat());
    }
}

#[test]
fn the_commands_that_measure_or_explain_fit_too() {
    let sandbox = furnished();
    let models = format!("-m {}.gguf -b cpu", NAMES.join(".gguf,"));
    let commands = [
        format!("run {models} -t 1,2 --kernels auto,portable -p 9:4,19:4 --runs 1 --warmup 0"),
        format!("run {models} -p 9:4 --runs 1 --warmup 0 --visible"),
        format!("gate {models} -p 9:4 --baseline {BENCH} --max-time 0s"),
        format!("verify {models} -p 9:4 --kernels auto,portable"),
        format!("quality {models} --reference {}.gguf --context 16 --chunks 1", NAMES[0]),
        format!("profile {models} -p 9:4"),
        format!("check-worker -m {}.gguf -b cpu", NAMES[0]),
    ];
    for columns in [80, 120] {
        for arguments in commands.iter().map(String::as_str).chain([
            "models",
            "doctor",
            "--help",
            "run --help",
            "gate -h",
            "report -h",
        ]) {
            shown(&sandbox, arguments, columns);
        }
    }
    let options = |help: &str| {
        shown(&sandbox, help, 80).lines().filter(|line| line.trim_start().starts_with('-')).count()
    };
    assert!(options("run -h") <= 13 && options("run --help") > 40);
}

#[test]
fn a_terminal_gets_the_view_in_colour_unless_no_color_is_set() {
    let sandbox = furnished();
    let in_terminal = |variable: &str| {
        let mut command = program(&format!(
            "python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' {BENCH} report failed.json"
        ));
        command
            .current_dir(sandbox.path(""))
            .env_remove("NO_COLOR")
            .env("TERM", "xterm")
            .env(variable, "1");
        finish(command.stdin(std::process::Stdio::null())).prints("decodes fastest").stdout
    };
    let coloured = in_terminal("CLICOLOR");
    assert!(
        coloured.contains("\x1b[31m\x1b[1mfailed") && coloured.matches("\x1b[32m").count() == 2,
        "{coloured}"
    );
    assert!(!in_terminal("NO_COLOR").contains('\x1b'));
    assert!(sandbox.bench("report failed.json").stdout.starts_with("# "));
}

#[test]
fn the_readme_opens_with_what_the_program_prints() {
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let view = shown(
        &Sandbox::new(),
        &format!("report {ROOT}/docs/examples/first-run.json --format text"),
        80,
    );
    assert!(readme.contains(&format!("\n{view}```")), "the README's sample should be:\n{view}");
}

#[test]
fn a_visible_reply_is_shown_even_if_it_is_not_saved() {
    let sandbox = Sandbox::new();
    sandbox.write("ask.txt", "What ails the patient?");
    let run = |options: &str| {
        let work = "-b cpu -p ask.txt --visible --output-tokens 6 --runs 1 --warmup 0 --out r.json";
        let view = shown(&sandbox, &format!("run {TINY} {work} {options}"), 80);
        let below = view.split_once("first reply begins\n").unwrap().1;
        below.lines().find(|line| line.starts_with("    ")).unwrap().to_owned()
    };
    let kept = run("--keep-text");
    assert!(
        !kept.contains("no text")
            && shown(&sandbox, "report r.json --format text", 80).contains(&kept)
    );
    assert_eq!(run(""), kept);
    let later = shown(&sandbox, "report r.json --format text", 80);
    assert!(later.contains("--keep-text") && !later.contains(&kept), "{later}");
}

#[test]
fn the_next_command_can_be_typed_as_it_is() {
    let sandbox = Sandbox::new();
    let said =
        sandbox.bench(&format!("run {TINY} -b cpu -p 9:4 --quick --out=-r.json")).exits(0).stderr;
    sandbox.bench(said.split_once("Next: bench ").unwrap().1.trim()).exits(0);
}

#[test]
fn the_wide_view_names_the_winner_in_the_words_of_the_answer() {
    let sandbox = Sandbox::new();
    let mut results = cases(|model, case| model == 2 && case["prompt"]["name"] == "medium");
    for case in results["results"].as_array_mut().unwrap() {
        case["runs"].as_array_mut().unwrap().truncate(3);
    }
    sandbox.write("r.json", results.to_string());
    let view = shown(&sandbox, "report r.json --wide", 80)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let counts = ["decodes fastest", "finishes first where", "cannot tell"]
        .map(|words| view.matches(words).count());
    assert_eq!(counts, [2, 2, 0], "{view}");
}
