//! `run --baseline`, and folders of results as baselines.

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
    run(&sandbox, "", "--baseline base.json --out fake.py").exits(2).says("would be lost");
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
        let runs = results["results"][0]["runs"].as_array().unwrap().len();
        assert_eq!(results["protocol"]["runs"], runs);
        runs
    };
    assert_eq!([runs("", 0), runs("--max-time 0s", 2)], [2, 1]);
}

#[test]
fn a_folder_gives_its_newest_results_from_this_device() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("kept")).unwrap();
    let options = format!("{TINY} -b cpu -t 1 -p 9:5 --quick --baseline kept");
    run(&sandbox, "", &options).exits(4).prints("no baseline yet");
    run(&sandbox, "", &format!("{options} --allow-no-baseline")).exits(0);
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
fn a_regression_fails_again_until_it_is_accepted() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("kept")).unwrap();
    (1..4).for_each(|day| save(&sandbox, &format!("kept/{day}.json"), day, ""));
    let slower = |name: &str, options: &str| {
        run(
            &sandbox,
            "gap_ms=1",
            &format!("--baseline kept --quick --out kept/{name}.json {options}"),
        )
    };
    slower("a", "").exits(1);
    slower("b", "").exits(1).prints("leaves out 1 newer result");
    sandbox.bench("compare kept").exits(1);
    sandbox.bench("compare kept kept/b.json").exits(1);
    slower("c", "--accept").exits(1);
    assert_eq!(column(&sandbox.json("kept/c.json"), "/acceptance"), ["accepted"]);
    sandbox.write("kept/c.json", without_probes(sandbox.json("kept/c.json")));
    slower("d", "--strict").exits(0);

    run(&sandbox, "gap_ms=0.1", "--baseline kept --quick --accept --out kept/e.json").exits(0);
    assert_eq!(column(&sandbox.json("kept/e.json"), "/acceptance"), ["accepted"]);

    for (folder, is_elsewhere) in [("kept", true), ("./results", false)] {
        let outcome = run(&sandbox, "gap_ms=0.1", &format!("--baseline {folder} --quick --accept"));
        assert_eq!(outcome.stderr.contains("the accepted result goes"), is_elsewhere);
    }
}

#[test]
fn a_folder_of_new_results_has_each_cases_newest_judged() {
    let sandbox = Sandbox::new();
    ["base", "new"].iter().for_each(|name| std::fs::create_dir(sandbox.path(name)).unwrap());
    save(&sandbox, "base/1.json", 1, "");
    save(&sandbox, "new/2.json", 2, "gap_ms=1");
    sandbox.write(
        "new/3.json",
        sandbox.read("base/1.json").replace("tiny-llama-4bit", "other").replace("01-01", "01-03"),
    );
    sandbox.bench("compare base new").exits(1);
    save(&sandbox, "new/4.json", 4, "");
    sandbox.bench("compare base new --allow-no-baseline").exits(0);
}

#[test]
fn a_stored_case_is_repeated_with_all_its_options() {
    let sandbox = Sandbox::new();
    let chats: String = (1..12)
        .map(|words| format!("{}\n", json!([{"role": "user", "content": "Why? ".repeat(words)}])))
        .collect();
    std::fs::create_dir(sandbox.path("in")).unwrap();
    sandbox.write("in/chats.jsonl", chats);
    for (stored, given) in [
        ("-p short,9:3 --output-tokens 3 --raw --context 512 -t 1,2", ""),
        ("-p 9:3 --kernels auto,portable --kv-window 8 --in-process --depth 0,16", ""),
        ("-p 9:3 --system Hello --visible", "--system Hello"),
        ("-p 9:3,in/chats.jsonl --conversations 2 --seed 5 --output-tokens 2", "-p in/chats.jsonl"),
    ] {
        let common = "run --catalog tiny.toml --runs 1 --warmup 0";
        sandbox
            .bench(&format!("{common} --synthetic -m tiny-llama-4bit -b cpu {stored} -o base.json"))
            .exits(0);
        let again = format!("{common} --baseline base.json --max-time 0s -o new.json");
        if !given.is_empty() {
            std::fs::remove_file(sandbox.path("new.json")).unwrap();
            sandbox
                .bench(&again)
                .exits(2)
                .says(given.replace("-p ", "--prompt ").split(' ').next().unwrap());
            assert!(!sandbox.path("new.json").exists());
        }
        sandbox.bench(&format!("{again} {given}"));
        for field in [
            "/workload",
            "/prompt",
            "/backend/requested",
            "/backend/context",
            "/backend/in_process",
        ] {
            let [base, new] =
                ["base.json", "new.json"].map(|name| column(&sandbox.json(name), field));
            assert_eq!(base, new, "{stored}");
        }
    }
}

#[test]
fn what_could_not_be_judged_is_refused_before_it_is_measured() {
    let sandbox = Sandbox::new();
    sandbox.write("ask.txt", "Why?");
    sandbox
        .bench(&format!(
            "run {TINY} -b cpu -t 1 -p 9:3,ask.txt --output-tokens 3 --quick -o base.json"
        ))
        .exits(0);
    let refuses = |options: &str, words| {
        let command = format!("run --catalog tiny.toml --baseline base.json -o new.json {options}");
        sandbox.bench(&command).exits(2).says(words);
        assert!(!sandbox.path("new.json").exists(), "{options}");
    };
    refuses("--kernels portable", "pass --across kernels to");
    refuses("--threads 2", "pass --across threads to");
    refuses("--visible", "the kind of work differs");
    refuses("-p 9:3", "ask.txt, which would be missing");
    sandbox.write("ask.txt", "Why not?");
    refuses("", "the prompt's text differs");
}

#[test]
fn a_further_pass_that_is_cut_short_leaves_the_case_finished() {
    let sandbox = Sandbox::new();
    save(&sandbox, "base.json", 1, "");
    let worker = "--worker 'python3 fake.py resident_mb=9 log=log later_fault=hang'";
    let command = format!(
        "run --catalog tiny.toml {worker} --baseline base.json --runs 1 --warmup 0 -o new.json"
    );
    let mut bench = Background(
        sandbox
            .command(&command)
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_until(|| sandbox.read("log").contains("hanging"));
    signal("INT", bench.0.id());
    assert_eq!(bench.0.wait().unwrap().code(), Some(130));
    let saved = sandbox.json("new.json");
    assert_eq!(
        (column(&saved, "/status"), &saved["protocol"]["runs"]),
        (vec![json!("ok")], &json!(1))
    );
}

#[test]
fn limits_alone_end_with_the_recommendation_and_fail_only_if_no_case_meets_them() {
    let sandbox = Sandbox::new();
    let limited = |options: &str| {
        let worker = "--worker 'python3 fake.py kept_mb_per_token=1'";
        sandbox.bench(&format!("run {TINY} -b cpu -t 1 --quick {worker} {options}"))
    };
    limited("-p 9:3 --max-memory 10MB").exits(0).prints(", choose ");
    limited("-p 9:3,20:3 --max-memory 10MB").exits(0);
    limited("-p 9:3,20:3 --max-memory 8MB --json").exits(1).json();
    limited("-p 9:1 --min-tps 5 -o r.json").exits(2).says("--min-tps cannot be applied");
    assert!(!sandbox.path("r.json").exists());
}

#[test]
fn one_case_of_several_that_did_not_pass_is_measured_again() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("kept")).unwrap();
    run(
        &sandbox,
        "",
        "--synthetic -m tiny-llama-4bit -b cpu -t 1 -p 9:5,12:5 --quick -o kept/1.json",
    )
    .exits(0);
    for name in [2, 3] {
        let options = format!("--baseline kept --quick --threshold 900% -o kept/{name}.json");
        run(&sandbox, "fault=nan on=12", &options).exits(3);
    }
}
