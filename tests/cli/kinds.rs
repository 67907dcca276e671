//! Every kind of workload, through every command and transport. Each pair works, or is refused with a reason.

use crate::sandbox::*;
use ondevice_bench::study::Kind;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Run,
    Resume,
    Baseline,
    Compare,
    Gate,
    Limits,
    Report,
    History,
    InProcess,
    Via,
}

struct Row {
    options: &'static str,
    /// The steps that it is refused in, each with words of the reason.
    refusals: &'static [(Step, &'static str)],
}

/// Makes a test of each row. The `match` keeps a new kind from compiling until it has one.
macro_rules! table {
    ($($name:ident: $kind:pat => $row:expr;)+) => {
        fn row_name(kind: Kind) -> &'static str {
            match kind {
                $($kind => stringify!($name),)+
            }
        }

        $(#[test]
        fn $name() {
            go_through_every_step(stringify!($name), $row);
        })+
    };
}

table! {
    fixed: Kind::Fixed => Row { options: "--depth 8", refusals: &[] };
    visible: Kind::Visible => Row { options: "--visible", refusals: &[] };
    examples: Kind::Examples => Row { options: "--examples first.jsonl,set.jsonl", refusals: &[] };
    fresh_prompts: Kind::FreshPrompts => Row { options: "--fresh-prompts -p 30:6,set.jsonl,mixed --conversations 2", refusals: &[] };
    cold: Kind::Cold => Row { options: "--cold", refusals: &[(Step::InProcess, "a new worker process")] };
    sustained: Kind::Sustained { .. } => Row { options: "--duration 5ms", refusals: &[(Step::Gate, "without pause")] };
}

/// A real engine is timed, so no verdict may depend on its speed.
const LENIENT: &str = "--threshold 1000000%";
const FEW_RUNS: &str = "--catalog tiny.toml --runs 3 --warmup 0";

struct Trial {
    sandbox: Sandbox,
    row: Row,
}

impl Trial {
    /// `None` if the step is refused, as the row says.
    #[track_caller]
    fn step(&self, step: Step, arguments: &str, status: i32) -> Option<Outcome> {
        let outcome = self.sandbox.bench(arguments);
        match self.row.refusals.iter().find(|(refused, _)| *refused == step) {
            Some((_, reason)) => {
                outcome.exits(2).says(reason);
                None
            }
            None => Some(outcome.exits(status)),
        }
    }

    /// Fails unless the step measures the work of the first result again.
    #[track_caller]
    fn measures_again(&self, step: Step, arguments: &str, out: &str) {
        if self.step(step, &format!("{arguments} --out {out}"), 0).is_some() {
            let first = self.sandbox.json("kept/1.json");
            let again = self.sandbox.json(out);
            assert_eq!(column(&again, "/workload"), column(&first, "/workload"), "{arguments}");
            assert!(column(&again, "/status").iter().all(|status| status == "ok"), "{arguments}");
        }
    }
}

#[track_caller]
fn assert_judged(verdicts: &Value) {
    for case in verdicts["cases"].as_array().unwrap() {
        let metrics: Vec<_> =
            case["metrics"].as_array().unwrap().iter().map(|one| &one["metric"]).collect();
        assert_eq!(metrics, ["ttft_ms", "decode_tps", "peak_memory_bytes"], "{case}");
    }
}

fn go_through_every_step(name: &str, row: Row) {
    let trial = Trial { sandbox: Sandbox::new(), row };
    let sandbox = &trial.sandbox;
    let conversation = |question| json!({"question": question, "expected": "So."});
    sandbox.write("set.jsonl", format!("{}\n{}\n", conversation("Why?"), conversation("How so?")));
    std::fs::create_dir(sandbox.path("kept")).unwrap();
    sandbox.write("first.jsonl", sandbox.read("set.jsonl"));
    sandbox.write("unmarked", sandbox.unmarked_model());
    let cases = match name {
        "examples" | "fresh_prompts" => "-m unmarked",
        _ => "--synthetic -m tiny-llama-4bit -p 9:6,set.jsonl",
    };
    let work = format!("{cases} -b cpu -t 1 --output-tokens 6 {}", trial.row.options);
    let run = format!("run {FEW_RUNS} {work}");

    trial.step(Step::Run, &format!("{run} --keep-binary --out kept/1.json"), 0);
    let first = ondevice_bench::results::read(&sandbox.path("kept/1.json")).unwrap();
    assert!(first.results.iter().all(|case| row_name(case.workload.kind) == name));

    let mut cut_short = sandbox.json("kept/1.json");
    cut_short["results"][1]["status"] = json!("incomplete");
    cut_short["results"][1]["runs"].as_array_mut().unwrap().truncate(3);
    sandbox.write("resumed.json", cut_short.to_string());
    trial.measures_again(Step::Resume, &format!("{run} --resume"), "resumed.json");
    assert_eq!(sandbox.json("resumed.json")["results"][0], cut_short["results"][0]);

    trial.measures_again(
        Step::Baseline,
        &format!("run {FEW_RUNS} --baseline kept {LENIENT}"),
        "kept/2.json",
    );
    trial.measures_again(Step::InProcess, &format!("{run} --in-process"), "in-process.json");
    trial.measures_again(
        Step::Via,
        &format!("{run} --via env --via-program '{BENCH}'"),
        "via.json",
    );
    for (step, arguments) in [
        (Step::Compare, "compare kept/1.json kept/2.json".to_owned()),
        (Step::Gate, format!("gate {FEW_RUNS} --baseline kept/1.json --max-time 30s")),
    ] {
        trial
            .step(step, &format!("{arguments} {LENIENT} --json"), 0)
            .inspect(|verdicts| assert_judged(&verdicts.json()));
    }

    let met = "--max-ttft 1m --max-reply-time 1m --min-tps 0.01 --max-memory 9GB";
    let missed = "--max-ttft 0.0001ms";
    trial
        .step(Step::Limits, &format!("{run} {met} --out /dev/null"), 0)
        .map(|advice| advice.prints(", choose "));
    trial.step(Step::Limits, &format!("compare kept/1.json {met}"), 0);
    trial.step(Step::Limits, &format!("compare kept/1.json {missed}"), 1);
    trial.step(Step::Limits, "compare kept/1.json --max-reply-time 0.0001ms", 1);
    if let Some(advice) =
        trial.step(Step::Report, &format!("report kept/1.json {met} --format json"), 0)
    {
        assert_eq!(advice.json()["recommendations"].as_array().unwrap().len(), 1);
    }
    for format in ["text", "markdown", "html", "csv"] {
        trial
            .step(Step::Report, &format!("report kept --format {format}"), 0)
            .map(|report| report.prints("set.jsonl"));
    }
    for format in ["text", "html"] {
        trial
            .step(Step::History, &format!("report kept --history --format {format}"), 0)
            .map(|history| history.prints("set.jsonl"));
    }
}
