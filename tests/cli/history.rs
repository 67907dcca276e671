//! `bench report --history`

use crate::sandbox::*;
use serde_json::{Value, json};

fn measured(sandbox: &Sandbox, worker: &str, options: &str) -> Value {
    let worker = format!("--worker 'python3 fake.py resident_mb=9 {worker}'");
    let line = format!("run {TINY} {worker} -b cpu -t 1 --runs 3 --json --out /dev/null {options}");
    sandbox.bench(&line).exits(0).json()
}

/// Saves a result as if measured on these days of January. The files' names are in the opposite order.
fn save(sandbox: &Sandbox, days: std::ops::Range<usize>, results: &Value) {
    std::fs::create_dir_all(sandbox.path("kept")).unwrap();
    for day in days {
        let mut results = results.clone();
        results["started_at"] = json!(format!("2026-01-{day:02}T00:00:00Z"));
        results["commit"] = json!(format!("aaa{day:04}"));
        results["label"] = json!(format!("day <{day}>"));
        sandbox.write(&format!("kept/{}.json", 99 - day), results.to_string());
    }
}

/// The terminal's view, as one line.
fn text(sandbox: &Sandbox) -> String {
    let view = sandbox.bench("report kept --history --format text").exits(0).stdout;
    assert!(view.lines().all(|line| line.chars().count() <= 80), "{view}");
    view.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_history_names_its_step_and_its_drift() {
    let sandbox = Sandbox::new();
    let usual = measured(&sandbox, "", "-p 9:5");
    save(&sandbox, 1..2, &usual);
    sandbox.bench("report kept --history").exits(2).says("two result files or more");
    save(&sandbox, 2..4, &usual);
    assert!(text(&sandbox).contains("cannot tell whether TTFT ms or decode tok/s"));
    save(&sandbox, 4..6, &usual);
    assert!(text(&sandbox).contains("no drift and no step"));
    let slower = measured(&sandbox, "gap_ms=0.625", "-p 9:5");
    save(&sandbox, 6..7, &slower);
    assert!(text(&sandbox).contains("moved by -20.0% in the last result"));

    save(&sandbox, 7..10, &slower);
    let finding = "decode tok/s has drifted by -20.0% in all, which is worse; it stepped by -20.0% at aaa0006, day &lt;6&gt;";
    let page = sandbox.bench("report kept --history").exits(0).prints(finding).stdout;
    assert!(!page.contains("TTFT ms has"), "{page}");
    assert!(text(&sandbox).contains("stepped by -20.0% at aaa0006, day <6>"));
    sandbox.bench("report kept --history --out h.html --charts charts").exits(0);
    assert!(
        sandbox.read("h.html").contains(finding)
            && sandbox.read("charts/history-2.svg").contains("-20.0%")
    );
    sandbox.bench("report kept --history --format csv").exits(2).says("Markdown or HTML");
    sandbox.bench("report kept --out kept/98.json").exits(2).says("would be lost");
}

#[test]
fn a_changed_setup_or_prompt_is_named_and_does_not_reassure() {
    for (options, words) in [
        (
            "-p 9:5 --kernels portable",
            "the setup changed at aaa0005: kernels from avx2 to portable. With it, decode tok/s went from 2000 to 500.",
        ),
        (
            "-p 19:5",
            "the prompt changed at aaa0005: the prompt differs (\"9:5\" against \"19:5\").",
        ),
    ] {
        let sandbox = Sandbox::new();
        save(&sandbox, 1..5, &measured(&sandbox, "kernels=avx2", "-p 9:5"));
        save(&sandbox, 5..8, &measured(&sandbox, "kernels=portable gap_ms=2", options));
        let view = text(&sandbox);
        assert!(view.contains(words) && view.contains("cannot tell"), "{view}");
        assert!(!view.contains("no step") && !view.contains("stepped"), "{view}");
    }
}

#[test]
fn every_kind_of_work_has_a_history_of_its_own() {
    let sandbox = Sandbox::new();
    let kinds = ["", "--visible", "--cold", "--duration 100ms"];
    let run = |kind: &&str| {
        sandbox
            .bench(&format!(
                "run {TINY} -b cpu -t 1 -p 9:8 --warmup 0 {kind} --json --out /dev/null"
            ))
            .exits(0)
            .json()
    };
    for (number, results) in kinds.iter().map(run).enumerate() {
        save(&sandbox, 1 + 5 * number..6 + 5 * number, &results);
    }
    let view = text(&sandbox);
    assert!(view.contains("History of 4 cases") && view.contains("9:8, visible reply"), "{view}");
    assert_eq!(
        ["TTFT ms 5", "decode tok/s 5"].map(|row| view.matches(row).count()),
        [4; 2],
        "{view}"
    );
}
