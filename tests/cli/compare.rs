//! Stored results: comparing, and the format itself.

use crate::sandbox::*;
use serde_json::{Value, json};

/// Saved by the first release. It must open, whole, for ever.
pub const VERSION_1: &str = include_str!("../data/result-v1.json");

/// The saved file with every run made alike, and then edited.
fn stored(edit: impl FnOnce(&mut Value)) -> String {
    let mut results: Value = serde_json::from_str(VERSION_1).unwrap();
    for case in results["results"].as_array_mut().unwrap() {
        case["runs"] = json!(vec![
            json!({"ttft_ms": 20, "decode_tps": 100, "probes": {"memory_gbps": 9, "arithmetic_gops": 9}});
            10
        ]);
    }
    edit(&mut results);
    results.to_string()
}

fn compare(edit: impl FnOnce(&mut Value), options: &str) -> Outcome {
    let sandbox = Sandbox::new();
    sandbox.write("base.json", stored(|_| {}));
    sandbox.write("new.json", stored(edit));
    sandbox.bench(&format!("compare base.json new.json {options}"))
}

fn runs_with(field: &'static str, value: f64) -> impl Fn(&mut Value) {
    move |results| {
        results["results"][0]["runs"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|run| run[field] = json!(value))
    }
}

#[test]
fn each_metric_has_its_direction_and_its_own_threshold() {
    compare(|_| {}, "--strict").exits(0).prints("PASS").prints("~").prints("geometric mean");
    compare(runs_with("decode_tps", 90.0), "").exits(1).prints("-10.0%").prints("regression");
    compare(runs_with("decode_tps", 90.0), "--decode-threshold 15%").exits(0);
    compare(runs_with("decode_tps", 120.0), "").exits(0).prints("improvement");
    compare(runs_with("ttft_ms", 22.0), "--threshold 20% --ttft-threshold 5%").exits(1);
    let comparison =
        compare(|new| new["results"][1]["peak_memory_bytes"] = json!(9e9 as u64), "--json")
            .exits(1)
            .json();
    assert_eq!(
        (&comparison["outcome"], &comparison["cases"][1]["metrics"][2]["verdict"]),
        (&json!("regression"), &json!("regression"))
    );
}

#[test]
fn other_weights_are_named_by_a_short_hash() {
    let edit = |new: &mut Value| {
        new["results"][0]["model"]["sha256"] = json!(format!("{:0<64}", "abababababab"))
    };
    compare(edit, "").exits(2).prints("weights differ (").prints("abababababab\")");
}

#[test]
fn a_difference_that_matters_is_named_and_not_judged() {
    for (pointer, value, field) in [
        ("/results/0/backend/context", json!(4096), "context"),
        ("/results/0/backend/threads", json!(64), "threads"),
        ("/results/0/model/sha256", json!("other"), "weights"),
        ("/results/0/prompt/output_tokens", json!(999), "prompt"),
        ("/device/cpu", json!("another"), "device"),
    ] {
        let edit = |new: &mut Value| *new.pointer_mut(pointer).unwrap() = value.clone();
        compare(edit, "")
            .exits(2)
            .prints(&format!("{field} differ"))
            .prints("not comparable: ")
            .says(&format!("--across {field}"));
        compare(edit, &format!("--across {field}")).exits(0);
    }
}

#[test]
fn a_missing_or_failed_case_never_passes() {
    compare(|new| drop(new["results"].as_array_mut().unwrap().pop()), "").exits(3).says("missing");
    compare(|new| new["results"][0]["status"] = json!("failed"), "").exits(3).says("failed");
    compare(|new| new["results"] = json!([]), "").exits(2);
}

#[test]
fn absolute_limits_apply_to_the_median_or_the_tail() {
    let slow_tail = |new: &mut Value| {
        (0..2).for_each(|run| new["results"][0]["runs"][run]["decode_tps"] = json!(50))
    };
    compare(slow_tail, "--min-tps 80 --max-ttft 1s").exits(0);
    compare(slow_tail, "--min-tps 80 --limits-on tail").exits(1).prints("p10 is 50.0");
    compare(|_| {}, "--max-ttft 19ms").exits(1).prints("misses --max-ttft");
}

#[test]
fn names_stay_text_in_markdown_and_on_the_terminal() {
    let rename = |new: &mut Value| new["results"][0]["model"]["name"] = json!("<b>|\u{1b}[2J`x`");
    compare(rename, "--across model --format markdown")
        .exits(0)
        .prints("&lt;b&gt;\\|\\\\u{1b}\\[2J\\`x\\`");
    assert!(!compare(rename, "--across model").stdout.contains('\u{1b}'));
}

#[test]
fn files_open_as_editors_save_them_and_others_are_explained() {
    let sandbox = Sandbox::new();
    sandbox.write("a.json", VERSION_1);
    sandbox.write(
        "b.json",
        format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    sandbox.bench("compare a.json b.json").exits(0);
    for (contents, words) in [
        (&VERSION_1[..500], "not a whole result file"),
        (r#"{"schema_version": 99}"#, "update bench"),
        (r#"[{"samples_ns": [1]}]"#, "bench import"),
    ] {
        sandbox.write("b.json", contents);
        sandbox.bench("compare a.json b.json").exits(2).says("b.json").says(words);
    }
}

#[test]
fn the_published_schema_is_that_of_the_types() {
    let published: Value =
        serde_json::from_str(include_str!("../../docs/result.schema.json")).unwrap();
    assert!(
        Sandbox::new().bench("schema").exits(0).json() == published,
        "run `bench schema > docs/result.schema.json`"
    );
}

#[test]
fn no_field_of_version_1_has_gone() {
    /// What some machines or builds do not give. A model as small as this one has no memory limit.
    const MAY_BE_NULL: [&str; 8] = [
        "revision",
        "other_load",
        "cpu_mhz",
        "temperature_c",
        "on_battery",
        "cpu",
        "limit_gbps",
        "share",
    ];
    fn check(old: &Value, new: &Value, at: &str) {
        match old {
            Value::Null => {}
            _ if new.is_null() => assert!(MAY_BE_NULL.contains(&at), "{at} is now null"),
            Value::Object(fields) => fields.iter().for_each(|(name, old)| {
                check(old, new.get(name).unwrap_or_else(|| panic!("{at}/{name}")), name)
            }),
            Value::Array(items) if !items.is_empty() && at != "warnings" => {
                check(&items[0], &new[0], at)
            }
            _ => assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{at}"),
        }
    }
    let now =
        Sandbox::new().bench(&format!("run {TINY} -b cpu -p 9:4 --runs 6 --json")).exits(0).json();
    check(&serde_json::from_str(VERSION_1).unwrap(), &now, "");
}

#[test]
fn an_emulated_case_is_never_judged() {
    let sandbox = Sandbox::new();
    sandbox.write("real.json", stored(|_| {}));
    sandbox.write(
        "emulated.json",
        stored(|file| file["results"][0]["backend"]["emulated"] = json!(true)),
    );
    sandbox.write(
        "without.json",
        stored(|file| drop(file["results"].as_array_mut().unwrap().remove(0))),
    );
    for (files, sides) in [
        ("real.json emulated.json --across backend,device,settings", "the new side"),
        ("without.json emulated.json", "the new side"),
        ("real.json emulated.json real.json", "the baseline"),
        ("emulated.json emulated.json", "both sides"),
    ] {
        sandbox
            .bench(&format!("compare {files}"))
            .exits(2)
            .prints("FAIL")
            .says(&format!("{sides} ran on an emulated device"));
    }
}

#[test]
fn the_footprint_is_compared_only_with_a_footprint() {
    let sandbox = Sandbox::new();
    sandbox.write("none.json", stored(|_| {}));
    for (name, bytes) in [("small.json", 500_000_000), ("large.json", 900_000_000)] {
        sandbox
            .write(name, stored(|file| file["results"][0]["peak_footprint_bytes"] = json!(bytes)));
    }
    let grown = sandbox.bench("compare small.json large.json").exits(1).prints("+80.0%");
    assert!(!grown.stdout.contains("resident size"));
    for files in ["none.json large.json", "large.json none.json", "small.json none.json large.json"]
    {
        let same = sandbox
            .bench(&format!("compare {files} --json"))
            .exits(0)
            .prints("judged by resident size")
            .json();
        let memory = &same["cases"][0]["metrics"][2];
        assert!(memory["verdict"] == "no_change" && memory["base"] == memory["new"], "{memory}");
    }
    sandbox.bench("compare none.json large.json --max-memory 800MB").exits(1).prints("is 900 MB");
}

#[test]
fn no_baseline_passes_only_when_asked_and_a_lost_figure_fails_when_strict() {
    let add_case = |new: &mut Value| {
        let mut case = new["results"][0].clone();
        case["model"]["name"] = json!("another");
        new["results"].as_array_mut().unwrap().push(case);
    };
    let lose_memory = |new: &mut Value| new["results"][0]["peak_memory_bytes"] = json!(null);
    compare(add_case, "").exits(4).prints("pass --allow-no-baseline if").prints("does not pass");
    compare(add_case, "--allow-no-baseline").exits(0).prints("INCONCLUSIVE");
    compare(add_case, "--allow-no-baseline --strict").exits(4);
    compare(lose_memory, "").exits(0).prints("no figure for peak memory");
    compare(lose_memory, "--strict").exits(4);
}

#[test]
fn an_undecided_verdict_says_what_would_decide_it_and_passes_unless_it_looks_far_worse() {
    let scattered = |rates: [f64; 2]| {
        move |new: &mut Value| {
            (0..10).for_each(|run| {
                new["results"][0]["runs"][run]["decode_tps"] = json!(rates[run % 2])
            })
        }
    };
    compare(scattered([90.0, 110.0]), "").exits(0).prints("would pass a threshold of");
    compare(scattered([90.0, 110.0]), "--strict").exits(4);
    compare(scattered([65.0, 105.0]), "").exits(4).prints("to decide it, measure both");
    compare(scattered([65.0, 105.0]), "--threshold 10%").exits(0).prints("INCONCLUSIVE");
    compare(scattered([20.0, 110.0]), "").exits(2).says("is undecided");
    compare(|new| new["results"][0]["runs"].as_array_mut().unwrap().truncate(1), "")
        .exits(2)
        .says("too few runs");
}

#[test]
fn one_file_is_checked_against_a_budget() {
    let sandbox = Sandbox::new();
    sandbox.write("new.json", stored(|_| {}));
    sandbox
        .bench("compare new.json --min-tps 20 --max-memory 1GB")
        .exits(0)
        .prints("meets the limits");
    sandbox.bench("compare new.json --min-tps 200").exits(1).prints("misses --min-tps");
    sandbox.bench("compare new.json").exits(2).says("give a baseline");
    sandbox.write("new.json", stored(|new| new["results"][0]["status"] = json!("incomplete")));
    sandbox.bench("compare new.json --max-memory 1GB").exits(3);
}
