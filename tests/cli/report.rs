//! `bench report`

use crate::compare::VERSION_1;
use crate::sandbox::*;
use serde_json::{Value, json};

const HOSTILE: &str = "=1+1 <img src=x><script>alert(1)</script> | [a](b) \x1b[31m";

/// Made-up cases on one device: each model on two backends, with three prompts. Later models are slower and smaller.
pub fn study(cpu: &str, models: usize) -> Value {
    let mut file: Value = serde_json::from_str(VERSION_1).unwrap();
    let mut cases = Vec::new();
    for index in 0..6 * models {
        let model = index / 6;
        let is_gpu = index % 6 >= 3;
        let length = index % 3;
        let mut case = file["results"][0].clone();
        let tokens = [47, 279, 690][length];
        case["model"]["name"] =
            json!(if model == 0 { HOSTILE.to_owned() } else { format!("model-{model}") });
        case["backend"]["name"] = json!(if is_gpu { "metal" } else { "cpu" });
        case["prompt"] = json!({"name": (["short", "medium", "long"][length]), "tokens": tokens, "output_tokens": 64});
        case["model"]["parameters"] = json!(3_000_000_000 / (1 + model));
        case["peak_memory_bytes"] = json!(2_000_000_000 / (1 + model));
        case["output"]["text"] = json!(HOSTILE);
        case["warnings"] = json!([HOSTILE]);
        let speed = cpu.len() as f64 * 20.0 / (1.0 + model as f64) / (1.0 + 0.1 * length as f64);
        for (number, run) in case["runs"].as_array_mut().unwrap().iter_mut().enumerate() {
            let noise = 1.0 + 0.01 * ((number * 7 + index) % 5) as f64;
            let prefill = speed * noise * if is_gpu { 20.0 } else { 8.0 };
            (run["ttft_ms"], run["prefill_tps"]) =
                (json!(1e3 * f64::from(tokens) / prefill), json!(prefill));
            run["decode_tps"] = json!(speed * noise * if is_gpu { 0.7 } else { 1.0 });
            (run["started_s"], run["after"]) =
                (json!(number * 6 * models + index), json!({"temperature_c": 50 + number}));
        }
        cases.push(case);
    }
    (file["results"], file["device"]["cpu"]) = (json!(cases), json!(cpu));
    file
}

fn with_sixty_cases() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.json", study("Laptop", 5).to_string());
    sandbox.write("b.json", study("Pi", 5).to_string());
    sandbox
}

#[test]
fn it_opens_with_the_recommendation_and_has_a_section_for_each_dimension() {
    let sandbox = with_sixty_cases();
    let outcome = sandbox.bench("report a.json b.json --max-memory 700MB --min-tps 20").exits(0);
    let headings: Vec<_> =
        outcome.stdout.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(
        headings[..5],
        [
            "Summary",
            "Speed and memory",
            "Device against device",
            "Longer prompts",
            "Backend against backend"
        ]
    );
    let findings = outcome.stdout.split("## Speed").next().unwrap();
    let (laptop, pi) = findings.split_once("On Pi").unwrap();
    assert!(
        laptop.contains(
            "built-in engine, choose model-2† on built-in cpu: it is the most capable model"
        ) && pi.contains("no model meets these limits"),
        "{findings}"
    );
    assert_eq!(headings.last(), Some(&"Method and data"));
    let advice = sandbox
        .bench("report a.json b.json --max-memory 700MB --min-tps 20 --format json")
        .exits(0)
        .json();
    let [laptop, pi] = [0, 1].map(|device| &advice["recommendations"][device]);
    assert_eq!(
        [&laptop["winner"]["model"], &pi["winner"], &pi["nearest"]["model"]],
        [&json!("model-2"), &Value::Null, &json!("model-1")]
    );
    outcome.prints("crossover").prints("Temperature after each run").prints("bench run ");
    assert!(!sandbox.bench("report a.json").exits(0).stdout.contains("Device against device"));
}

#[test]
fn names_and_output_stay_text_in_every_format() {
    let sandbox = with_sixty_cases();
    for format in ["html", "markdown", "csv"] {
        let text = sandbox
            .bench(&format!("report a.json --format {format} --charts charts"))
            .exits(0)
            .stdout;
        assert!(!text.contains('\x1b') && text.contains("alert(1)"));
        match format {
            "csv" => assert!(
                text.lines().count() == 31
                    && text.lines().nth(1).unwrap().starts_with("'=1+1")
                    && !text.contains(",=")
            ),
            _ => assert!(!text.contains("<img") && !text.contains("<script")),
        }
    }
    let parse_all = "import glob, xml.dom.minidom as x; print(len([x.parse(f) for f in glob.glob(\"charts/*.svg\")]) > 5)";
    finish(program(&format!("python3 -c '{parse_all}'")).current_dir(sandbox.path("")))
        .exits(0)
        .prints("True");
}

#[test]
fn the_export_for_github_action_benchmark_has_only_figures_where_smaller_is_better() {
    let points =
        with_sixty_cases().bench("report a.json --format github-action-benchmark").exits(0).json();
    assert_eq!(
        [0, 1, 2].map(|point| points[point]["unit"].as_str().unwrap()),
        ["ms", "ms/token", "MB"]
    );
    assert!(
        (number(&points[1]["value"]) - 1e3 / 122.0).abs() < 0.2 && points[89]["name"].is_string()
    );
}

#[test]
fn a_file_is_of_the_kind_that_its_name_says_or_is_refused() {
    let sandbox = Sandbox::new();
    let run = format!("run {TINY} -b cpu -p 9:4 --quick");
    sandbox.bench(&format!("{run} --out r.json --report advice.json")).exits(0);
    assert!(sandbox.read("advice.json").starts_with('{'));
    for (name, start) in
        [("a.JSON", "{"), ("a.htm", "<!"), ("a.md", "# "), ("a.csv", "model,"), ("page", "<!")]
    {
        sandbox.bench(&format!("report r.json --out {name}")).exits(0);
        assert!(sandbox.read(name).starts_with(start), "{name}");
    }
    for (command, name, remedy) in [
        ("report r.json --out", "b.png", "--charts"),
        ("report r.json --format html --out", "b.pdf", "--charts"),
        ("report r.json --format csv --out", "b.html", "--format"),
        (&format!("{run} --report"), "b.svg", "--charts"),
        (&format!("{run} --out"), "b.csv", ".json"),
    ] {
        sandbox.bench(&format!("{command} {name}")).exits(2).says(remedy);
        assert!(!sandbox.path(name).exists(), "{name}");
    }
}

#[test]
fn run_can_write_the_report_and_no_report_replaces_a_result() {
    let sandbox = Sandbox::new();
    sandbox
        .bench(&format!("run {TINY} -b cpu -t 1,2 -p 9:4 --quick --out r.json --report r.html"))
        .exits(0);
    assert!(
        sandbox.read("r.html").contains("against threads")
            && sandbox.read("r.html").contains("† Synthetic")
    );
    sandbox.bench("report r.json --out r.json").exits(2).says("also an input");
    sandbox.bench(&format!("profile {TINY} -b cpu -p 9:4 --out p.json")).exits(0);
    sandbox.bench("report p.json").exits(0).prints("Where the time goes");
}

#[test]
fn a_page_of_a_profile_opens_with_the_longest_operation_of_each_phase() {
    let sandbox = Sandbox::new();
    sandbox.bench(&format!("profile {TINY} -b cpu -p 9:4 --out p.json")).exits(0);
    let mut results = sandbox.json("p.json");
    let phase =
        |up: f64, down: f64| json!([{"name": "up", "ms": up}, {"name": "down", "ms": down}]);
    results["results"][0]["profile"] =
        json!({"prefill": phase(3.0, 1.0), "decode": phase(2.0, 3.0)});
    sandbox.write("p.json", results.to_string());
    let page = sandbox.bench("report p.json").exits(0).stdout;
    let (summary, _) = page.split_once("Where the time goes").unwrap();
    assert!(
        summary.contains("up takes 75% of prefill, and down takes 60% of decode."),
        "{summary}"
    );
}

#[test]
#[ignore = "needs Chromium and Playwright; .ci/run provides them"]
fn chromium_shows_the_page_with_no_error_request_overflow_or_overlap() {
    let sandbox = with_sixty_cases();
    let mut one = study("Laptop", 1);
    one["results"].as_array_mut().unwrap().truncate(1);
    sandbox.write("one.json", one.to_string());
    sandbox.write("many.json", study("A laptop with a long name, 12 cores", 34).to_string());
    for (name, report) in [
        ("one", "one.json"),
        ("sixty", "a.json b.json"),
        ("many", "many.json"),
        ("history", "one.json one.json --history"),
    ] {
        sandbox.bench(&format!("report {report} --out page.html")).exits(0);
        let screenshots = format!("{}/report-{name}", env!("CARGO_TARGET_TMPDIR"));
        let found = finish(&mut program(&format!(
            "python3 {ROOT}/tests/support/open_page.py {} {screenshots}",
            sandbox.path("page.html").display()
        )))
        .exits(0)
        .json();
        for fault in ["errors", "requests", "overflows", "bad_labels"] {
            assert_eq!(found[fault], json!([]), "{fault} in {name}");
        }
        assert!(found["injected"] == 0 && number(&found["charts"]) >= 3.0);
        assert_ne!(found["backgrounds"][0], found["backgrounds"][1]);
    }
}

/// A worker whose `metal` is emulated, and whose `cpu` is not.
const EMULATOR: &str =
    "--worker 'python3 fake.py emulated=metal \"can=profile score\"' --no-verify";

#[test]
fn an_emulated_case_says_so_in_every_view() {
    let sandbox = Sandbox::new();
    sandbox
        .bench(&format!("run {TINY} -b metal {EMULATOR} -p 9:4,19:4 --quick --out r.json"))
        .exits(0)
        .says("on worker:metal (emulated), 9:4")
        .prints(" emulated")
        .prints("so it is not ranked");
    assert_eq!(column(&sandbox.json("r.json"), "/backend/emulated"), [true; 2]);
    for format in ["markdown", "html"] {
        let page =
            sandbox.bench(&format!("report r.json --format {format} --charts charts")).exits(0);
        assert!(!page.stdout.contains("decodes"));
        page.prints("so it is not ranked").prints("on worker:metal (emulated)");
    }
    let mut charts = files_under(&sandbox.path("charts"));
    charts.retain(|path| path.extension().is_some_and(|ending| ending == "svg"));
    assert!(charts.len() >= 5);
    for chart in charts {
        assert!(std::fs::read_to_string(&chart).unwrap().contains("emulated"), "{chart:?}");
    }
    sandbox.bench("report r.json --format github-action-benchmark").exits(2).says("is emulated");

    sandbox
        .bench(&format!("profile {TINY} -b metal {EMULATOR} -p 9:4 --out p.json"))
        .exits(0)
        .prints("on worker:metal (emulated)");
    sandbox
        .bench("report p.json")
        .exits(0)
        .prints("on worker:metal (emulated), 9 tokens in, 4 out");
}

#[test]
fn a_virtual_gpu_counts_as_emulated_whichever_engine_names_it() {
    let sandbox = Sandbox::new();
    sandbox.write_program(
        "guest",
        r#"exec python3 fake.py 'loaded={"device_name": "Apple Paravirtual device"}'"#,
    );
    let work = format!("{TINY} --worker ./guest --no-verify -p 9:4");
    sandbox
        .bench(&format!("run {work} -b metal --quick --out alone.json"))
        .exits(0)
        .says("a virtual machine's")
        .prints("emulated");
    sandbox.bench("compare alone.json alone.json").exits(2).says("emulated");
    sandbox.bench(&format!("run {work} -b metal,cpu --quick --out r.json")).exits(0);
    assert_eq!(column(&sandbox.json("r.json"), "/backend/emulated"), [json!(true), Value::Null]);
}

#[test]
fn an_emulated_case_is_never_ranked() {
    let sandbox = Sandbox::new();
    let table = sandbox
        .bench(&format!("run {TINY} -b metal,cpu {EMULATOR} -p 9:4 --runs 6 --out r.json"))
        .exits(0)
        .stdout;
    assert!(!table.contains("against") && !table.contains("as fast"), "{table}");
    let mut results = sandbox.json("r.json");
    assert_eq!(column(&results, "/backend/emulated"), [json!(true), Value::Null]);
    assert!(
        results["results"][0]["roofline"].is_null()
            && results["results"][1]["roofline"].is_object()
    );

    results["device"]["cpu"] = json!("Another");
    results["results"].as_array_mut().unwrap().truncate(1);
    sandbox.write("other.json", results.to_string());
    let page = sandbox.bench("report r.json other.json --min-tps 1").exits(0).stdout;
    assert!(page.contains("choose tiny-llama-4bit† on worker:cpu:"), "{page}");
    assert!(!page.contains("Backend against backend") && !page.contains("Device against device"));

    let points = sandbox.bench("report r.json --format github-action-benchmark").exits(0).stdout;
    assert!(points.contains("on worker:cpu") && !points.contains("metal"));
    assert_eq!(csv_column(&sandbox, "r.json", "emulated"), ["true", "false"]);
}

#[test]
fn an_emulated_quality_says_so_and_joins_no_real_case() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", sandbox.unmarked_model());
    let options = EMULATOR.to_owned() + " -m m.gguf";
    sandbox
        .bench(&format!("quality {options} -b metal --context 16 --chunks 1 --out q.json"))
        .exits(0)
        .says("chunk 1 of 1, emulated")
        .prints("metal (emulated)");
    sandbox.bench(&format!("run {options} -b cpu -p 9:4 --quick --out r.json")).exits(0);
    sandbox.bench("report r.json q.json").exits(0).prints("metal (emulated)");
    assert_eq!(csv_column(&sandbox, "r.json q.json", "emulated"), ["false", "true"]);
    let perplexities = csv_column(&sandbox, "r.json q.json", "perplexity");
    assert!(perplexities[0].is_empty() && !perplexities[1].is_empty());
}

#[test]
fn the_chart_of_quality_names_only_the_prompt_that_it_plots() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", sandbox.unmarked_model());
    let scored = sandbox.bench("quality -m m.gguf --context 16 --chunks 1 --json").exits(0).json();
    let mut file = study("Pi", 2);
    for (index, case) in file["results"].as_array_mut().unwrap().iter_mut().enumerate() {
        case["model"]["parameters"] = json!(1_000_000);
        case["model"]["bytes"] = json!(1_000_000 * (1 + index / 6));
        case["model"]["sha256"] = scored["quality"][0]["model"]["sha256"].clone();
    }
    file["quality"] = scored["quality"].clone();
    sandbox.write("r.json", file.to_string());
    let page = sandbox.bench("report r.json --format html").exits(0).stdout;
    let (_, caption) = page.split_once("the best corner is the lower right").unwrap();
    let (caption, _) = caption.split_once('<').unwrap();
    assert!(caption.contains("Prompt: medium") && !caption.contains("short"), "{caption}");
}

#[test]
fn memory_is_the_footprint_unless_mapped_weights_make_the_resident_size_larger() {
    let sandbox = Sandbox::new();
    for (backend, counters, shown) in [
        ("metal", "resident_mb=130 footprint_mb=900", "900 MB"),
        ("cpu", "resident_mb=800 footprint_mb=150", "800 MB"),
    ] {
        sandbox
            .bench(&format!("run {TINY} -b {backend} --worker 'python3 fake.py {counters}' --no-verify -p 9:4 --quick --out {backend}.json"))
            .exits(0)
            .prints(shown);
    }
    sandbox
        .bench("report metal.json cpu.json --max-memory 500MB")
        .exits(0)
        .prints("with 800 MB (60% too large)")
        .prints("no model meets these limits");
    assert_eq!(csv_column(&sandbox, "metal.json", "peak_memory_bytes"), ["130000000"]);
    assert_eq!(csv_column(&sandbox, "metal.json", "peak_footprint_bytes"), ["900000000"]);
    let points =
        sandbox.bench("report metal.json --format github-action-benchmark").exits(0).json();
    assert_eq!([2, 3].map(|point| number(&points[point]["value"])), [130.0, 900.0]);
}

fn csv_column(sandbox: &Sandbox, files: &str, name: &str) -> Vec<String> {
    let text = sandbox.bench(&format!("report {files} --format csv")).exits(0).stdout;
    let mut table = csv::Reader::from_reader(text.as_bytes());
    let place = table.headers().unwrap().iter().position(|header| header == name).unwrap();
    table.records().map(|row| row.unwrap()[place].to_owned()).collect()
}

#[test]
fn each_exported_point_has_a_name_of_its_own_that_survives_another_runner() {
    let sandbox = Sandbox::new();
    sandbox.bench(&format!("run {TINY} -b cpu -t 1 -p 9:4 --quick --out a.json")).exits(0);
    let mut other = sandbox.json("a.json");
    other["device"]["cpu"] = "Another".into();
    other["results"][0]["backend"]["kernels"] = "other".into();
    other["results"][0]["backend"]["threads"] = 8.into();
    sandbox.write("b.json", other.to_string());
    let names = |files: &str| -> std::collections::BTreeSet<String> {
        let points =
            sandbox.bench(&format!("report {files} --format github-action-benchmark")).json();
        points.as_array().unwrap().iter().map(|point| point["name"].to_string()).collect()
    };
    assert_eq!(names("a.json"), names("b.json"));
    assert_eq!(names("a.json b.json a.json").len(), 3 * names("a.json").len());
}

/// Standard output as one line.
fn unwrapped(outcome: Outcome) -> String {
    outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn unlike_work_of_one_name_is_told_apart_and_not_ranked() {
    let sandbox = Sandbox::new();
    for (name, backend, system, gap_ms) in
        [("a", "cpu", "Hi", 0.5), ("b", "metal", "Be brief.", 4.0)]
    {
        let worker = format!("--worker 'python3 fake.py gap_ms={gap_ms}' --no-verify");
        sandbox
            .bench(&format!("run {TINY} -b {backend} {worker} -p 30:4 --system '{system}' --runs 6 --out {name}.json"))
            .exits(0);
    }
    for format in ["markdown", "html", "text"] {
        let view = unwrapped(
            sandbox.bench(&format!("report a.json b.json --min-tps 1 --format {format}")).exits(0),
        );
        assert!(view.contains("The work differs") && view.contains("with system, text "), "{view}");
        assert!(!view.contains("as fast as") && !view.contains("Backend against"), "{view}");
    }
}

#[test]
fn separate_invocations_of_a_few_runs_crown_nobody() {
    let sandbox = Sandbox::new();
    for (name, gap_ms) in [("a", 0.5), ("b", 0.825)] {
        let worker = format!("--worker 'python3 fake.py gap_ms={gap_ms}'");
        sandbox
            .bench(&format!("run {TINY} -b cpu {worker} -p 9:4 --runs 3 --out {name}.json"))
            .exits(0);
    }
    let page = sandbox
        .bench("report a.json b.json --min-tps 1")
        .exits(0)
        .prints("between invocations")
        .prints("neither is clearly faster")
        .stdout;
    assert!(
        ["fastest setup", "decodes fastest", "as fast", "is ahead"]
            .iter()
            .all(|words| !page.contains(words)),
        "{page}"
    );
}

#[test]
fn limits_choose_among_visible_replies() {
    let sandbox = Sandbox::new();
    sandbox
        .bench(&format!("run {TINY} -b cpu -t 1,2 -p 16:8 --visible --quick --out r.json"))
        .exits(0);
    let advice = |limit: &str| {
        sandbox.bench(&format!("report r.json --max-ttft {limit} --format json")).exits(0).json()["recommendations"][0].clone()
    };
    let first_texts = column(&sandbox.json("r.json"), "/visible/first_text_ms/p50");
    let chosen_ms = number(&advice("100s")["winner"]["ttft_ms"]);
    assert!(first_texts.iter().any(|ms| (number(ms) - chosen_ms).abs() < 1e-6));
    assert!(advice("0.0001")["winner"].is_null());
    sandbox
        .bench("report r.json --max-ttft 100s --charts charts")
        .exits(0)
        .prints("choose ")
        .prints("its first text");
    assert!(
        ["ttft", "decode-rate"].iter().all(|name| sandbox
            .read(&format!("charts/{name}.svg"))
            .contains("<rect class=\"mark\""))
    );
}

#[test]
fn a_limit_that_cannot_be_applied_is_an_error() {
    let sandbox = with_sixty_cases();
    for format in ["csv", "github-action-benchmark"] {
        sandbox
            .bench(&format!("report a.json --min-tps 1 --format {format}"))
            .exits(2)
            .says("would ignore the limits");
    }
    sandbox.bench(&format!("run {TINY} -b metal {EMULATOR} -p 9:4 --quick --out e.json")).exits(0);
    sandbox.bench("report e.json --min-tps 1").exits(2).says("cannot be applied");
    sandbox.bench(&format!("run {TINY} -b cpu -p 9:1,9:4 --quick --out r.json")).exits(0);
    sandbox.bench("report r.json --min-tps 0.1").exits(0).prints("choose ");
    sandbox.bench("report r.json --min-tps 0.1 --prompt 9:1").exits(2).says("two tokens out");
}

#[test]
fn the_recommendation_names_another_prompt_that_meets_the_limits() {
    with_sixty_cases()
        .bench("report a.json --max-ttft 30ms")
        .exits(0)
        .prints("no model meets these limits")
        .prints("With the prompt \"short\", ");
}

#[test]
fn memory_counts_the_gpus_and_a_lower_bound_is_shown_as_one() {
    let sandbox = Sandbox::new();
    for (counters, words) in [
        ("resident_mb=300 gpu_mb=400", "with 700 MB (40% too large)"),
        ("resident_mb=300", "with at least 300 MB (the rest could not be counted)"),
    ] {
        sandbox
            .bench(&format!("run {TINY} -b cuda --worker 'python3 fake.py {counters}' --no-verify -p 9:4 --quick --out r.json"))
            .exits(0);
        let view =
            unwrapped(sandbox.bench("report r.json --max-memory 500MB --format text").exits(0));
        assert!(
            view.contains(words) && view.contains("≥300 MB") == words.contains("least"),
            "{view}"
        );
    }
}

#[test]
fn an_engine_that_gives_wrong_output_is_shown_and_never_ranked() {
    let sandbox = Sandbox::new();
    let mut results = study("Laptop", 1);
    for case in &mut results["results"].as_array_mut().unwrap()[..3] {
        case["backend"]["caveats"] = json!(["known to give wrong output for this model"]);
    }
    sandbox.write("r.json", results.to_string());
    for format in ["text --wide", "markdown"] {
        let view = unwrapped(
            sandbox.bench(&format!("report r.json --min-tps 1 --format {format}")).exits(0),
        );
        assert!(
            view.contains("marked wrong output") && view.contains("on built-in metal: it is"),
            "{view}"
        );
        assert!(!view.contains("as fast as"), "{view}");
    }
}

#[test]
fn each_engine_gets_its_own_recommendation_and_backend_picks_one() {
    let sandbox = Sandbox::new();
    let mut results = study("Laptop", 3);
    for case in results["results"].as_array_mut().unwrap() {
        if case["backend"]["name"] == "metal" {
            let backend = &mut case["backend"];
            (backend["name"], backend["engine"]) = (json!("llama.cpp:cpu"), json!("llama.cpp"));
            backend["device"] = json!("cpu");
            let peak = case["peak_memory_bytes"].as_u64().unwrap() * 3 / 2;
            case["peak_memory_bytes"] = json!(peak);
            (case["private_memory_bytes"], case["mapped_memory_bytes"]) =
                (json!(peak - 400_000_000), json!(400_000_000));
        }
    }
    sandbox.write("r.json", results.to_string());
    let report =
        |options: &str| sandbox.bench(&format!("report r.json --max-memory 1.2GB {options}"));
    let ours = "With bench's built-in engine, choose model-1";
    let theirs = "With llama.cpp, choose model-2";
    for format in ["text", "markdown"] {
        let view = |options| unwrapped(report(&format!("--format {format} {options}")).exits(0));
        let shown = |view: String| {
            [ours, theirs, "400 MB is mapped", "check the choice there"]
                .map(|words| view.contains(words))
        };
        assert_eq!(shown(view("")), [true, true, true, false], "{}", view(""));
        assert_eq!(shown(view("--backend llama.cpp")), [false, true, true, false]);
        assert_eq!(shown(view("--backend cpu")), [true, false, false, format == "text"]);
    }
    let advice = report("--format json").exits(0).json();
    let each = advice["recommendations"][0]["by_engine"].as_array().unwrap();
    let winners: Vec<_> = each.iter().map(|own| &own["winner"]["name"]).collect();
    assert_eq!(winners, ["model-1 (synthetic) on cpu", "model-2 (synthetic) on llama.cpp:cpu"]);
    report("--backend mlx").exits(2).says("builtin, cpu, llama.cpp, llama.cpp:cpu");
}

#[test]
fn the_command_that_checks_the_winner_on_llama_cpp_does_the_same_work() {
    let sandbox = Sandbox::new();
    sandbox.write("my model.gguf", sandbox.unmarked_model());
    sandbox.write_program("server", "exit 1");
    for work in [format!("{TINY} -p 9:4 --depth 8"), "-m 'my model.gguf' -p 9:4 --raw".to_owned()] {
        let run = format!("run {work} -b cpu --quick --max-memory 9GB --out r.json");
        let view = sandbox.bench(&run).exits(0).stdout;
        let typed = view.split_once("\n  bench ").unwrap().1.replace("\\\n", "");
        let check = sandbox.bench(&format!("{} --llama-server ./server --json", typed.trim()));
        let theirs = &check.exits(3).json()["results"][0];
        let ours = &sandbox.json("r.json")["results"][0];
        assert_eq!(theirs["backend"]["name"], "llama.cpp:cpu");
        assert_eq!([&theirs["model"], &theirs["workload"]], [&ours["model"], &ours["workload"]]);
    }
}

#[test]
fn every_view_of_energy_names_its_counter() {
    let sandbox = Sandbox::new();
    sandbox.bench(&format!("run {TINY} -p 9:4 -p 12:4 --quick -b cpu --out r.json")).exits(0);
    // As an earlier release wrote them: counters and joules for a token, with no scope.
    let mut results = sandbox.json("r.json");
    for case in results["results"].as_array_mut().unwrap() {
        case["energy"] = json!(null);
        for run in case["runs"].as_array_mut().unwrap() {
            run["before"] = json!({"energy_j": 10.0, "gpu": {"energy_j": 100.0}});
            run["after"] = json!({"energy_j": 18.0, "gpu": {"energy_j": 160.0}});
            (run["joules_per_token"], run["energy_scope"]) = (json!(2.0), json!(null));
        }
    }
    results["results"][1]["backend"]["device"] = json!("cuda");
    sandbox.write("r.json", results.to_string());

    assert_eq!(csv_column(&sandbox, "r.json", "energy_scope"), ["cpu_package", "gpu_board"]);
    assert_eq!(csv_column(&sandbox, "r.json", "joules_per_reply"), ["8.0", "60.0"]);
    for format in ["text", "markdown", "html"] {
        let outcome = sandbox.bench(&format!("report r.json --format {format}"));
        let outcome = outcome.exits(0).prints("J/reply").prints("CPU package").prints("GPU board");
        outcome.prints("do not compare").prints("mJ/token").prints("2000");
    }
}

#[test]
fn doctor_says_what_each_counter_covers_or_why_there_is_none() {
    let outcome = Sandbox::new().bench("doctor").exits(0);
    for name in ["CPU energy", "GPU energy"] {
        let line = outcome.stdout.lines().find(|line| line.starts_with(name)).unwrap();
        assert!(line.contains("counts the") || line.contains("no counter: "), "{line}");
    }
}

#[test]
fn a_built_in_suite_has_the_lengths_that_others_publish() {
    let plan = Sandbox::new().bench(&format!("run --suite 1024-256 {TINY} -b cpu --dry-run"));
    let plan = plan.exits(0).prints("1024:256").stdout;
    assert!(!plan.contains("short"), "{plan}");
}

#[test]
fn a_title_and_new_names_reach_every_format_and_stay_text() {
    let sandbox = with_sixty_cases();
    let names = "--name 'model-1=<b>Mine' --name Laptop=Desk";
    for format in ["html", "markdown", "text", "csv", "json", "github-action-benchmark"] {
        let text =
            sandbox.bench(&format!("report a.json {names} --format {format}")).exits(0).stdout;
        assert!(text.contains("Mine") && text.contains("Desk"), "{format}");
        let shown = text.split("Method and data").next().unwrap();
        let shown = shown.split("Repeat this study").next().unwrap();
        assert!(!shown.contains("model-1"), "{format}");
        assert!(!(text.contains("<b>Mine") && ["html", "markdown"].contains(&format)));
    }
    sandbox
        .bench(&format!("report a.json {names} --title 'A <i> b' -o r.html --charts c"))
        .exits(0);
    assert!(sandbox.read("r.html").contains("<h1>A &lt;i&gt; b</h1>"));
    assert!(!sandbox.read("r.html").contains("<i>"));
    let chart = sandbox.read("c/decode-rate.svg");
    assert!(chart.contains("&lt;b&gt;Mine") && chart.contains("Desk") && !chart.contains("Laptop"));
    sandbox.bench("report a.json --name model-9=x").exits(2).says("model-4").says("Laptop");
    sandbox.bench("report a.json --title x --format csv").exits(2).says("leave out --title");
}

#[test]
fn each_chart_is_also_a_png_or_the_build_says_that_it_cannot_draw_one() {
    let sandbox = Sandbox::new();
    sandbox.write("r.json", study("Laptop", 1).to_string());
    let outcome = sandbox.bench("report r.json --charts charts").exits(0);
    if !cfg!(feature = "png-charts") {
        outcome.says("SVG only");
        return;
    }
    let files = files_under(&sandbox.path("charts"));
    assert!(files.iter().all(|file| file.with_extension("png").exists()));
    let file = std::fs::read(sandbox.path("charts/decode-rate.png")).unwrap();
    let mut reader = png::Decoder::new(std::io::Cursor::new(file)).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    assert_eq!(reader.next_frame(&mut pixels).unwrap().width, 1520);
    let count = |colour: [u8; 4]| pixels.chunks(4).filter(|pixel| *pixel == colour).count();
    assert!(pixels.chunks(4).all(|pixel| pixel[3] == 0xff), "a corner is transparent");
    let bars = count([0x00, 0x72, 0xb2, 0xff]);
    let letters = count([0x1c, 0x21, 0x28, 0xff]);
    assert!(bars > 10_000 && letters > 5_000, "{bars} and {letters}");

    assert!(!outcome.stderr.contains("boxes"), "{}", outcome.stderr);
    // Unicode has assigned no character to U+0378, so no font has it.
    sandbox
        .bench("report r.json --name Laptop=é\u{378} --charts charts")
        .exits(0)
        .says("boxes in place of \"\u{378}\"")
        .says("install a font");
}

/// The `x` of the first element of `svg` that has `words`, in percent of the width.
fn across(svg: &str, words: &str) -> f64 {
    let element = svg.split('<').find(|element| element.contains(words)).expect(words);
    let start = element.split_once(" x").unwrap().1.split_once('"').unwrap().1;
    start.split_once('%').unwrap().0.parse().unwrap()
}

#[test]
fn limits_and_values_are_drawn_where_they_lie_on_the_axis() {
    let sandbox = Sandbox::new();
    sandbox.write("r.json", study("Laptop", 2).to_string());
    sandbox
        .bench("report r.json --min-tps 50 --max-memory 1.5GB --max-ttft 90s --charts c")
        .exits(0);
    let rate = sandbox.read("c/decode-rate.svg");
    assert_eq!(across(&rate, "class=\"limit\""), across(&rate, "\">50"));
    let per_token = (across(&rate, "\">100") - across(&rate, "\">50")) / 50.0;
    let expected = across(&rate, "\">100") + 22.0 * per_token;
    assert!((across(&rate, "\">122") - expected).abs() < per_token, "{rate}");
    let memory = sandbox.read("c/memory.svg");
    assert!(memory.contains(">at most 1.50 GB<"));
    assert_eq!(across(&memory, "class=\"limit\""), across(&memory, "\">1500"));
    for plot in ["c/trade-off.svg", "c/decode-by-depth.svg"] {
        assert!(sandbox.read(plot).contains(">at least 50.0 tok/s<"), "{plot}");
    }
    assert!(sandbox.read("c/trade-off.svg").contains("class=\"point-name\""));
    let ttft = sandbox.read("c/ttft.svg");
    assert!(ttft.contains("beyond") && !ttft.contains("class=\"limit\""));
}

#[test]
fn the_note_under_a_headline_gives_the_largest_bias_among_its_rows() {
    let sandbox = Sandbox::new();
    let mut results = study("Laptop", 1);
    results["results"].as_array_mut().unwrap().truncate(3);
    for largest in 0..3 {
        for (place, case) in results["results"].as_array_mut().unwrap().iter_mut().enumerate() {
            // 19.5% of the measured time is 24.2% of the true one, which is rounded up.
            let share = if place == largest { 0.195 } else { 0.1 };
            for run in case["runs"].as_array_mut().unwrap() {
                let first_token_ms = share * number(&run["ttft_ms"]);
                run["overhead"] = json!({"first_token_ms": first_token_ms, "token_ms": 0.0});
            }
        }
        sandbox.write("r.json", results.to_string());
        let page = sandbox.bench("report r.json").exits(0).stdout;
        let (headline, _) = page.split_once("Read with care").unwrap();
        assert!(headline.contains("its TTFT may be up to 25% high"), "{headline}");
    }
}

#[test]
fn a_page_opens_with_three_plain_sentences_a_table_and_the_warnings() {
    let sandbox = Sandbox::new();
    let mut results = study("Laptop", 3);
    for case in results["results"].as_array_mut().unwrap() {
        case["model"]["name"] = json!(format!("m{}", case["model"]["parameters"]));
        case["warnings"] = json!([]);
    }
    results["results"][1]["warnings"] = json!(["it was slow; raise --runs"]);
    results["warnings"] = json!(["other programs were busy; close them"]);
    sandbox.write("r.json", results.to_string());
    for limits in ["", "--min-tps 50", "--max-ttft 30ms"] {
        let page = sandbox.bench(&format!("report r.json {limits}")).exits(0).stdout;
        let blocks: Vec<_> = page.split_once("## Summary\n\n").unwrap().1.split("\n\n").collect();
        let [sentences, table, _, footnote, warnings, ..] = blocks[..] else { panic!("{page}") };
        assert!(
            sentences.split(". ").count() <= 3 && !sentences.contains("interval"),
            "{sentences}"
        );
        assert!(
            ["decode tok/s", "p10 (slow)", "memory", "†"].iter().all(|words| table.contains(words))
        );
        assert!(footnote.starts_with("† Synthetic"));
        assert!(warnings.contains("- Other programs were busy.\n"), "{warnings}");
        assert!(warnings.contains("on built-in cpu: it was slow."), "{warnings}");
        let for_readers =
            page.split("## Repeat").next().unwrap().split("## Method").next().unwrap();
        assert_eq!(for_readers.to_lowercase().matches("synthetic").count(), 1);
        assert!(
            !for_readers.replace(" --:", "").replace(" ---", "").contains(" --"),
            "{for_readers}"
        );
    }
    sandbox.bench("report r.json --charts c").exits(0);
    let charts = files_under(&sandbox.path("c"));
    for chart in charts.iter().filter(|file| file.extension().is_some_and(|ending| ending == "svg"))
    {
        let svg = std::fs::read_to_string(chart).unwrap();
        assert!(svg.contains("Synthetic"), "{}", chart.display());
    }
}

#[test]
fn the_suite_on_a_page_measures_the_same_cases_and_holds_no_private_text() {
    let sandbox = Sandbox::new();
    sandbox.write("own.gguf", sandbox.unmarked_model());
    sandbox.write("ask.txt", "Where does Jane live?");
    sandbox.write("system.txt", "Jane is our client.");
    let messages =
        ["user", "assistant", "user"].map(|role| json!({"role": role, "content": "Jane"}));
    sandbox.write("chat.jsonl", json!({"messages": messages}).to_string());
    sandbox.write("set.jsonl", r#"{"prompt": "Who is Jane?", "answer": "a client"}"#);
    sandbox.write(
        "suite.toml",
        "model = 'own.gguf'\nprompt = ['9:4', 'ask.txt']\noutput-tokens = 3\nthreads = '1-2'\nkernels = 'auto,portable'\norder = 'sequential'\ncooldown = '1ms'",
    );
    let own_prompt = sandbox.path("ask.txt").display().to_string();
    for (study, needs) in [
        (format!("{TINY} -p 9:4 --depth 0,8 --raw --context 64"), "the catalog tiny.toml"),
        (format!("{TINY} -p 9:4 --cold"), "the catalog"),
        (format!("{TINY} -p 9:4 --duration 50ms"), "the catalog"),
        (format!("{TINY} -p chat.jsonl --no-reuse --output-tokens 2"), "the prompts in chat.jsonl"),
        (
            format!(
                "{TINY} -p {own_prompt} --system 'Jane is our client.' --visible --output-tokens 4"
            ),
            "the prompts in ask.txt\n- the system message",
        ),
        (
            "-m own.gguf --examples set.jsonl --output-tokens 4".to_owned(),
            "the examples in set.jsonl",
        ),
        ("--suite suite.toml".to_owned(), "the model own"),
    ] {
        sandbox.bench(&format!("run {study} -b cpu --runs 1 --warmup 0 --out first.json")).exits(0);
        let first = sandbox.json("first.json");
        let model = first["results"][0]["model"]["name"].as_str().unwrap();
        let page = sandbox
            .bench(&format!("report first.json --name {model}=Ours"))
            .exits(0)
            .prints(needs)
            .stdout;
        assert!(!page.contains("Jane") && !page.contains(sandbox.path("").to_str().unwrap()));
        let code: Vec<_> =
            page.split_once("## Repeat this study").unwrap().1.split("```").collect();
        sandbox.write("study.toml", code[1]);
        let command = code[3].trim().strip_prefix("bench ").unwrap();
        sandbox.bench(&format!("{command} --out again.json")).exits(0);
        let again = sandbox.json("again.json");
        assert_eq!(first["protocol"], again["protocol"], "{study}");
        for part in
            ["/model", "/workload", "/backend/name", "/backend/requested", "/backend/context"]
        {
            assert_eq!(column(&first, part), column(&again, part), "{study}");
        }
    }
}

#[test]
fn a_gpu_is_in_the_title_and_in_every_chart_of_memory() {
    let sandbox = Sandbox::new();
    let mut results = study("Laptop", 1);
    for case in &mut results["results"].as_array_mut().unwrap()[3..] {
        case["backend"]["name"] = json!("cuda");
        case["backend"]["device"] = json!("cuda");
        case["backend"]["device_name"] = json!("Big GPU");
        case["gpu_memory_bytes"] = json!(777_000_000);
    }
    sandbox.write("r.json", results.to_string());
    let page = sandbox.bench("report r.json --charts c").exits(0).stdout;
    assert!(page.lines().next().unwrap().ends_with(" on Laptop and Big GPU"), "{page}");
    for chart in ["c/memory.svg", "c/memory-by-depth.svg"] {
        assert!(sandbox.read(chart).contains(": 2777</title>"), "{chart}");
    }
    // With one model, a bar is named by its backend alone.
    assert!(sandbox.read("c/memory.svg").contains(">built-in cuda</text>"));
    let renamed = sandbox.bench("report r.json --name 'Big GPU=Card'").exits(0).stdout;
    assert!(renamed.contains("Laptop and Card") && !renamed.contains("Big GPU"), "{renamed}");
}

#[test]
fn a_page_has_no_section_or_count_for_what_was_not_measured() {
    let sandbox = Sandbox::new();
    let page = sandbox.bench(&format!("report {ROOT}/docs/examples/smollm2-quality.json")).exits(0);
    let page = page.prints("Perplexity is how unsure").stdout;
    assert!(!page.contains("0 cases") && page.matches("same top token").count() == 1, "{page}");

    let mut results = study("Laptop", 1);
    results["results"][0]["first_request_ms"] = json!(50.0);
    sandbox.write("r.json", results.to_string());
    let page = sandbox.bench("report r.json").exits(0).prints("was in the cache").stdout;
    assert!(!page.contains("## Answers"), "{page}");
}

/// The cells of the first table of a report in Markdown, with the headings as the first row.
fn headline(page: &str) -> Vec<Vec<&str>> {
    let lines = page.lines().skip_while(|line| !line.starts_with('|'));
    let rows = lines.take_while(|line| line.starts_with('|')).filter(|line| !line.contains("---"));
    rows.map(|row| row.trim_matches(['|', ' ']).split(" | ").collect()).collect()
}

#[test]
fn the_headline_has_the_fastest_first_with_its_slow_tail_and_never_drops_the_choice() {
    let sandbox = Sandbox::new();
    let mut results = study("Laptop", 8);
    results["results"].as_array_mut().unwrap().drain(..6);
    sandbox.write("r.json", results.to_string());
    let page = sandbox.bench("report r.json").exits(0).prints("2 more rows").stdout;
    let rows = headline(&page);
    let column = |heading: &str| -> Vec<f64> {
        let place = rows[0].iter().position(|own| *own == heading).expect(heading);
        rows[1..].iter().map(|row| row[place].parse().unwrap()).collect()
    };
    let rates = column("decode tok/s");
    assert!(rates.is_sorted_by(|a, b| a >= b), "{rates:?}");
    assert!(column("p10 (slow)")[0] < rates[0] && column("p90 (slow)")[0] > column("TTFT ms")[0]);

    // Only the least capable model fits, and it comes last.
    let page = sandbox.bench("report r.json --max-memory 260MB").exits(0).stdout;
    let last = headline(&page).pop().unwrap();
    assert!(last[0].starts_with("model-7") && last.contains(&"met, chosen"), "{last:?}");
}

#[test]
fn a_narrow_headline_keeps_the_name_the_speed_and_the_memory() {
    let sandbox = Sandbox::new();
    sandbox.write("r.json", study("Laptop", 2).to_string());
    let page = sandbox.bench("report r.json --format html").exits(0).stdout;
    let headings = page.split_once("</thead>").unwrap().0.split("<th class=").skip(1);
    let kept: Vec<&str> = (headings.filter(|heading| !heading.contains("optional")))
        .map(|heading| heading.split(['>', '<']).nth(1).unwrap())
        .collect();
    assert_eq!(kept, ["setup", "decode tok/s", "TTFT ms", "peak memory"]);
}
