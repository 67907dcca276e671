//! `run --baseline`, and the history of a folder of results.

use crate::sandbox::*;
use serde_json::json;

fn run(sandbox: &Sandbox, worker: &str, options: &str) -> Outcome {
    sandbox.bench(&format!(
        "run --catalog tiny.toml --worker 'python3 fake.py resident_mb=9 {worker}' {options}"
    ))
}

/// Saves a result as if measured on this day of January.
fn save(sandbox: &Sandbox, name: &str, day: usize, worker: &str) {
    let work = format!(
        "--synthetic -m tiny-llama-4bit -b cpu -t 1 -p 9:5 --runs 3 --json --out /dev/null --label 'day <{day}>'"
    );
    let mut results = run(sandbox, worker, &work).exits(0).json();
    results["started_at"] = json!(format!("2026-01-{day:02}T00:00:00Z"));
    sandbox.write(name, without_probes(results));
}

#[test]
fn a_run_repeats_its_baselines_cases_and_ends_with_the_verdict() {
    let sandbox = Sandbox::new();
    save(&sandbox, "base.json", 1, "");
    let same = run(&sandbox, "", "--baseline base.json --quick --out new.json").exits(0);
    assert!(
        same.stdout.contains("first token") && same.stdout.ends_with("its threshold.\n"),
        "{}",
        same.stdout
    );
    assert_eq!(column(&sandbox.json("new.json"), "/prompt/name"), ["9:5"]);

    let slower = |options| {
        run(&sandbox, "gap_ms=1", &format!("--baseline base.json --quick {options}")).exits(1)
    };
    assert_eq!(slower("--format json").json()["outcome"], "regression");
    assert_eq!(slower("--json").says("FAIL: 1 regression").json()["results"][0]["status"], "ok");

    run(&sandbox, "", "--baseline base.json --out base.json").exits(2).says("would be lost");
    run(&sandbox, "", "--threshold 5%").exits(2).says("need --baseline");
    sandbox.bench("run --baseline base.json").exits(2).says("cannot repeat the baseline's cases");
}

#[test]
fn a_run_goes_on_while_the_verdict_is_open_and_there_is_time() {
    let sandbox = Sandbox::new();
    save(&sandbox, "base.json", 1, "");
    let runs = |options: &str, status| {
        let results = run(&sandbox, "", &format!("--baseline base.json --runs 1 --json {options}"))
            .exits(status)
            .json();
        results["results"][0]["runs"].as_array().unwrap().len()
    };
    assert_eq!([runs("", 0), runs("--max-time 0s", 2)], [2, 1]);
}

#[test]
fn a_folder_gives_its_newest_results_from_this_device() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("kept")).unwrap();
    let options = format!("{TINY} -b cpu -t 1 -p 9:5 --quick --baseline kept");
    run(&sandbox, "", &options).exits(0).prints("no baseline yet");
    run(&sandbox, "", &format!("{options} --strict")).exits(4);
    run(&sandbox, "", &format!("{options} --min-tps 9000")).exits(1);

    save(&sandbox, "kept/z.json", 1, "gap_ms=0.05");
    save(&sandbox, "kept/other.json", 9, "gap_ms=0.05");
    let mut other = sandbox.json("kept/other.json");
    other["device"]["cpu"] = json!("another");
    sandbox.write("kept/other.json", other.to_string());
    sandbox.write("kept/points.json", "[]");
    (2..7).for_each(|day| save(&sandbox, &format!("kept/{day}.json"), day, ""));
    run(&sandbox, "", &format!("{options} --strict"))
        .exits(0)
        .says("points.json is not a whole result file");
}

#[test]
fn a_history_names_its_step_and_its_drift() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("kept")).unwrap();
    save(&sandbox, "kept/first.json", 1, "");
    sandbox.bench("report kept --history").exits(2).says("two result files or more");
    for day in 2..9 {
        save(
            &sandbox,
            &format!("kept/{}.json", 9 - day),
            day,
            if day < 5 { "" } else { "gap_ms=0.625" },
        );
    }
    let finding = "decode tok/s has drifted by -20.0% in all, which is worse; it stepped by -20.0% at day &lt;5&gt;";
    let page = sandbox.bench("report kept --history").exits(0).prints(finding).stdout;
    assert!(!page.contains("TTFT ms has"), "{page}");
    sandbox.bench("report kept --history --out h.html --charts charts").exits(0);
    assert!(
        sandbox.read("h.html").contains(finding)
            && sandbox.read("charts/history-2.svg").contains("-20.0%")
    );
    sandbox.bench("report kept --history --format csv").exits(2).says("Markdown or HTML");
    sandbox.bench("report kept --out kept/1.json").exits(2).says("would be lost");
}
