//! The promises to earlier releases. Each one's code wrote the results in its folder of `tests/data`.
//! The catalog and the suite of 12ba567 use every key that it knew.

use crate::sandbox::*;
use serde_json::Value;
use std::path::Path;

const FAST: &str = "-b cpu -t 1 -p 9:4";

fn with_released_files() -> Sandbox {
    with_files_of("12ba567")
}

fn with_files_of(release: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for file in files_under(&Path::new(ROOT).join("tests/data").join(release)) {
        std::fs::copy(&file, sandbox.path(file.file_name().unwrap().to_str().unwrap())).unwrap();
    }
    sandbox
}

/// Fails unless `new` holds every value of `old`, in the same place.
fn assert_holds(old: &Value, new: &Value, at: &str) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(name, old)| {
            let at = format!("{at}/{name}");
            assert_holds(old, new.get(name).unwrap_or_else(|| panic!("{at} is lost")), &at)
        }),
        Value::Array(items) => {
            assert_eq!(Some(items.len()), new.as_array().map(Vec::len), "{at}");
            items.iter().enumerate().for_each(|(index, old)| assert_holds(old, &new[index], at));
        }
        _ => assert_eq!(old, new, "{at}"),
    }
}

const RESULT_FILES: [&str; 6] = ["run", "visible", "sustained", "profile", "quality", "import"];

#[test]
fn its_result_files_open_whole() {
    let sandbox = with_released_files();
    for name in RESULT_FILES.map(|name| format!("{name}.json")) {
        let opened = ondevice_bench::results::read(&sandbox.path(&name)).unwrap();
        assert_holds(&sandbox.json(&name), &serde_json::to_value(opened).unwrap(), &name);
    }
    sandbox
        .bench("report run.json --format html")
        .exits(0)
        .prints("window 16")
        .prints("q8_0 cache");
}

#[test]
fn results_of_4ab68da_open_whole_and_are_repeated_and_judged() {
    let sandbox = with_files_of("4ab68da");
    let open = |name: &str| {
        serde_json::to_value(ondevice_bench::results::read(&sandbox.path(name)).unwrap()).unwrap()
    };
    for name in ["prompts", "system", "visible", "cold", "sustained", "reference"] {
        let name = format!("{name}.json");
        assert_holds(&sandbox.json(&name), &open(&name), &name);
    }
    assert!(
        !sandbox
            .bench("report system.json")
            .exits(0)
            .prints("--system TEXT")
            .stdout
            .contains("Be brief")
    );
    let runs = |results: &Value| {
        column(results, "/runs").iter().map(|runs| runs.as_array().unwrap().len()).sum::<usize>()
    };
    assert_eq!([runs(&sandbox.json("killed.json")), runs(&open("killed.json"))], [1, 3]);

    for (name, given) in [
        ("prompts", ""),
        ("system", "--system 'Be brief.'"),
        ("visible", ""),
        ("cold", ""),
        ("sustained", ""),
    ] {
        let options = "--catalog tiny.toml --runs 3 --warmup 0 --threshold 1000000% --across device,weights,settings --format json";
        let verdicts =
            sandbox.bench(&format!("run --baseline {name}.json {given} {options}")).exits(0).json();
        let cases = verdicts["cases"].as_array().unwrap();
        assert!(
            cases.iter().all(|case| case["metrics"][1]["metric"] == "decode_tps"),
            "{verdicts}"
        );
    }
}

#[test]
fn its_csv_columns_keep_their_places_and_values() {
    let sandbox = with_released_files();
    let rows = |text: &str| {
        let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
        reader.into_deserialize().collect::<Result<Vec<Vec<String>>, _>>().unwrap()
    };
    let files = RESULT_FILES.map(|name| format!("{name}.json")).join(" ");
    let old = rows(&sandbox.read("all.csv"));
    let new = rows(&sandbox.bench(&format!("report {files} --format csv")).exits(0).stdout);
    assert_eq!(old.len(), new.len());
    old.iter().zip(new).for_each(|(old, new)| assert_eq!(old[..], new[..old.len()]));
}

#[test]
fn its_catalog_and_suite_give_the_same_cases() {
    let sandbox = with_released_files();
    let cases = |listing: &Value| {
        let fields = ["model", "backend", "prompt", "tokens", "output_tokens"];
        listing["cases"]
            .as_array()
            .unwrap()
            .iter()
            .map(|case| fields.map(|name| case[name].clone()))
            .collect::<Vec<_>>()
    };
    sandbox.write_program("llama-server", "exit 1");
    let now = sandbox
        .bench("run --suite suite.toml --llama-server ./llama-server --dry-run --json")
        .exits(0)
        .json();
    assert_eq!(cases(&now), cases(&sandbox.json("suite-cases.json")));
    let released = sandbox.json("catalog-entry.json");
    let mut entry =
        sandbox.bench("models --catalog catalog.toml --json").json()["models"][0].take();
    // Engines that came later follow those of the release.
    entry["engines"]
        .as_array_mut()
        .unwrap()
        .truncate(released["engines"].as_array().unwrap().len());
    assert_holds(&released, &entry, "");
}

/// Each line of the file is a command, and one of its flags as the completions for fish gave it.
#[test]
fn every_flag_is_still_there_with_its_short_form_and_its_value() {
    let sandbox = with_released_files();
    let script = sandbox.bench("completions fish").exits(0).stdout;
    let flags = sandbox.read("flags.txt");
    assert!(flags.lines().count() > 200);
    for line in flags.lines() {
        let (command, flag) = line.split_once(' ').unwrap();
        let (flag, takes_value) =
            flag.strip_suffix(" VALUE").map_or((flag, false), |flag| (flag, true));
        let start = format!("using_subcommand {command}\" {flag} ");
        let found =
            script.lines().find(|line| line.contains(&start)).unwrap_or_else(|| panic!("{line}"));
        assert_eq!(found.contains("' -r"), takes_value, "{line}");
    }
}

fn check_exit_statuses(bench: &str) {
    let sandbox = with_released_files();
    let mut slow = sandbox.json("run.json");
    for run in slow["results"][0]["runs"].as_array_mut().unwrap() {
        run["decode_tps"] = (number(&run["decode_tps"]) / 1000.0).into();
    }
    sandbox.write("slow.json", slow.to_string());
    for (arguments, status) in [
        (
            format!(
                "run {TINY} {FAST} --quick --order Sequential --cooldown 0 --cooldown-between ROUND -o r.json"
            ),
            0,
        ),
        (
            format!(
                "run {TINY} -b cpu -t 1..2 -p 9:4 --kernels AUTO,portable --kv-window 16,32 --dry-run"
            ),
            0,
        ),
        (format!("run {TINY} {FAST} --quick --worker 'python3 fake.py fault=short'"), 3),
        (format!("run {TINY} {FAST} --runs 0"), 2),
        (format!("run {TINY} {FAST} --via-program x"), 2),
        (format!("run {TINY} {FAST} --kv-type q8_0"), 2),
        (format!("verify {TINY} {FAST}"), 0),
        (format!("profile {TINY} {FAST} --json"), 0),
        (format!("check-worker {TINY} -b cpu"), 0),
        (format!("quality {TINY}"), 2),
        (format!("pull {TINY}"), 0),
        ("compare run.json slow.json --threshold 50%".to_owned(), 1),
        ("compare run.json run.json --threshold 0% --strict".to_owned(), 4),
        (
            "compare run.json run.json --max-memory 1kB --limits-on tail --across threads,Kernels"
                .to_owned(),
            1,
        ),
        ("compare run.json import.json".to_owned(), 2),
        ("report run.json --format md --charts charts".to_owned(), 0),
    ] {
        let mut command = program(&format!("'{bench}' {arguments}"));
        let outcome =
            finish(command.current_dir(sandbox.path("")).env("BENCH_CACHE", sandbox.path("cache")));
        assert_eq!(outcome.status, Some(status), "{arguments}: {}", outcome.stderr);
    }
}

#[test]
fn its_command_lines_keep_their_exit_statuses() {
    check_exit_statuses(BENCH);
}

fn released_bench() -> String {
    std::env::var("RELEASED_BENCH").expect("RELEASED_BENCH names the binary of 12ba567")
}

#[test]
#[ignore = "needs the released binary; .ci/full builds it"]
fn heavy_those_statuses_are_the_released_binarys() {
    check_exit_statuses(&released_bench());
}

#[test]
#[ignore = "needs the released binary; .ci/full builds it"]
fn heavy_it_serves_as_a_baseline_and_gives_the_same_tokens() {
    let arguments =
        format!("gate {TINY} {FAST} --baseline '{}' --max-time 0s --json", released_bench());
    let comparison = Sandbox::new().bench(&arguments).json();
    let case = &comparison["cases"][0];
    assert!(
        case["metrics"].as_array().unwrap().len() == 3 && case["output_changed_at"].is_null(),
        "{case}"
    );
}

#[test]
#[ignore = "needs the released binary; .ci/full builds it"]
fn heavy_it_drives_todays_worker() {
    let sandbox = Sandbox::new();
    for command in
        ["check-worker -b cpu", "run -b cpu -p 9:4 --quick --kv-window 16", "verify -b cpu -p 9:4"]
    {
        let mut released =
            program(&format!("'{}' {command} {TINY} --worker '{BENCH} worker'", released_bench()));
        finish(released.current_dir(sandbox.path("")).env("BENCH_CACHE", sandbox.path("cache")))
            .exits(0);
    }
}
