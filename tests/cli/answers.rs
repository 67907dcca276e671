//! `--examples`, and the request as an app makes it: a cached system message, a schema, and thinking.

use crate::sandbox::*;
use serde_json::{Value, json};
use std::process::Stdio;

const SCRIPTED: &str = "--worker 'python3 scripted.py' -t 1";
/// Real times are judged too, so no verdict may depend on them.
const LENIENT: &str = "--threshold 1000000%";
const SCHEMA: &str = r#"{"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": false}"#;

fn with_models(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let model = sandbox.unmarked_model();
    names.iter().for_each(|name| sandbox.write(&format!("{name}.gguf"), &model));
    sandbox.write("scripted.py", include_str!("../support/scripted_engine.py"));
    sandbox.write("schema.json", SCHEMA);
    sandbox
}

fn write_lines(sandbox: &Sandbox, name: &str, lines: impl IntoIterator<Item = Value>) {
    sandbox.write(name, lines.into_iter().map(|line| format!("{line}\n")).collect::<String>());
}

/// Examples that a scripted model gets right, unless it forgets them.
fn write_numbered(sandbox: &Sandbox, count: usize) {
    let example = |number| json!({"question": format!("#{number} say:secret {number}:end"), "expected": format!("secret {number}")});
    write_lines(sandbox, "set.jsonl", (1..=count).map(example));
}

fn requests(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.read("requests.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn outcomes(case: &Value) -> Vec<String> {
    let of_one = |one: &Value| {
        let words =
            [&one["outcome"], &one["failed_check"]].map(|word| word.as_str().unwrap_or_default());
        format!("{} {}", one["line"], words.join(" ").trim())
    };
    case["accuracy"]["examples"].as_array().unwrap().iter().map(of_one).collect()
}

#[test]
fn each_example_is_graded_and_its_text_stays_out_of_the_file() {
    let sandbox = with_models(&["m"]);
    let call = json!({"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": "{\"at\": 1}"}}]});
    let lines = [
        json!({"question": "say: Paris :end", "answer": "Paris"}),
        json!({"question": "say:Lyon:end", "answer": "Marseille"}),
        json!({"question": "say:{\"a\": 1, \"b\": 2}:end", "expected": {"a": 1}}),
        json!({"messages": [{"role": "user", "content": "say:[tide(at=1)]:end"}, call]}),
        json!({"question": "say:a refund:end", "assert": [{"type": "contains", "value": "a"}, {"type": "not-icontains", "value": "REFUND"}]}),
        json!({"question": "say:1 2 3 4 5 6 7 8 9:end", "assert": [{"type": "contains", "value": "1"}]}),
        json!({"question": "say:<think> Lyon or </think> Paris:end", "answer": "Paris"}),
    ];
    write_lines(&sandbox, "set.jsonl", lines);
    let run = format!("run -m m.gguf {SCRIPTED} --examples set.jsonl --output-tokens 8");
    let shown = sandbox.bench(&format!("{run} -o r.json")).exits(0).prints("4 of 7");
    let shown = shown
        .prints("line 2 expected Marseille got Lyon")
        .says("reasoned although thinking is off");
    assert!(shown.stdout.lines().all(|line| line.chars().count() <= 80), "{}", shown.stdout);

    let case = &sandbox.json("r.json")["results"][0];
    let wanted = [
        "1 right",
        "2 wrong text",
        "3 right",
        "4 right",
        "5 wrong not-icontains",
        "6 cut_off",
        "7 right",
    ];
    assert_eq!(outcomes(case), wanted);
    let reasoned = &case["runs"][6]["reply"];
    assert_eq!(
        (&reasoned["reasoning"]["tokens"], number(&reasoned["first_text_ms"])),
        (&json!(4), 1.5)
    );
    assert!(
        ["Paris", "Lyon", "Marseille", "refund"]
            .iter()
            .all(|word| !sandbox.read("r.json").contains(word))
    );
    sandbox.bench("report r.json --format text").exits(0).prints("lines 2, 5, 6");

    sandbox.bench(&format!("{run} --keep-text -o kept.json")).exits(0);
    sandbox.bench("report kept.json --format markdown").exits(0).prints("Marseille");
}

#[test]
fn the_study_ends_with_the_model_to_ship_or_with_why_none_fits() {
    let sandbox = with_models(&["good", "quick-forgets-2", "quick-forgets-20"]);
    write_numbered(&sandbox, 30);
    let run = format!(
        "run -m good.gguf,quick-forgets-2.gguf,quick-forgets-20.gguf {SCRIPTED} --examples set.jsonl"
    );
    let chosen =
        sandbox.bench(&format!("{run} -o r.json")).exits(0).prints("choose quick-forgets-2.gguf:");
    chosen.prints("good.gguf got 30 right to its 28; about 54 more examples");
    let turns: Vec<_> =
        requests(&sandbox).iter().rev().take(3).map(|request| request["text"].clone()).collect();
    assert!(turns.iter().all(|text| text.as_str().unwrap().contains("#30 ")), "{turns:?}");

    sandbox
        .bench("report r.json --format text --min-accuracy 95%")
        .exits(0)
        .prints("choose good.gguf:")
        .prints("(5 points to spare, too close to be sure)");
    sandbox
        .bench(&format!("{run} --max-reply-time 0.1ms -o /dev/null"))
        .exits(1)
        .prints("no model meets");
    sandbox
        .bench("compare r.json --min-accuracy 90%")
        .exits(1)
        .prints("accuracy is 33.3%, which misses --min-accuracy 90%");
    let page = sandbox
        .bench("report r.json --format html --min-accuracy 90% --max-reply-time 2ms")
        .exits(0)
        .stdout;
    let first_chart = page.split("<svg").nth(1).unwrap();
    assert!(
        ["Accuracy against reply time", "at least 90%", "at most 2.00 ms"]
            .iter()
            .all(|words| first_chart.contains(words))
    );
    assert!(page.contains("The setups differ on 20 examples") && !page.contains("secret"));
}

#[test]
fn lost_answers_fail_every_kind_of_gate_and_are_named() {
    let sandbox = with_models(&["good", "forgets-6", "forgets-2"]);
    write_numbered(&sandbox, 30);
    let work = format!("{SCRIPTED} --examples set.jsonl");
    let broke = "6 examples broke (lines 1, 2, 3, 4, 5, 6)";
    let gate = format!("gate --baseline-model good.gguf {work} {LENIENT} --max-time 0s");
    sandbox.bench(&format!("{gate} -m forgets-6.gguf")).exits(1).prints(broke).prints("p = 0.016");
    sandbox.bench(&format!("{gate} -m forgets-6.gguf --accuracy-threshold 20%")).exits(0);
    sandbox.bench(&format!("{gate} -m forgets-2.gguf")).exits(0).prints("INCONCLUSIVE");
    sandbox.bench(&format!("{gate} -m forgets-2.gguf --strict")).exits(4);

    sandbox.bench(&format!("run -m good.gguf {work} -o base.json")).exits(0);
    let across = format!("--across model {LENIENT}");
    sandbox
        .bench(&format!("run -m forgets-6.gguf {work} --baseline base.json {across} -o new.json"))
        .exits(1)
        .prints(broke);
    let verdicts =
        sandbox.bench(&format!("compare base.json new.json {across} --json")).exits(1).json();
    assert_eq!(verdicts["cases"][0]["accuracy"]["broke"], json!([1, 2, 3, 4, 5, 6]));
    sandbox
        .bench(&format!("compare base.json new.json {across} --format markdown"))
        .exits(1)
        .prints("| right answers |");

    let mut later = sandbox.json("new.json");
    later["results"][0]["model"] = sandbox.json("base.json")["results"][0]["model"].clone();
    sandbox.write("later.json", later.to_string());
    sandbox
        .bench("report base.json later.json --history --format text")
        .exits(0)
        .prints("from 30 to 24 of 30")
        .prints(broke);

    // Another system message is a change to judge, and other expected answers are not.
    sandbox.bench(&format!("run -m good.gguf {work} --system Hi. -o one.json")).exits(0);
    sandbox.bench(&format!("run -m good.gguf {work} --system Hello. -o two.json")).exits(0);
    sandbox
        .bench(&format!("compare one.json two.json --across prompt {LENIENT}"))
        .exits(0)
        .prints("right answers 30 30");
    sandbox.write("set.jsonl", sandbox.read("set.jsonl").replace("\"secret 1\"", "\"other\""));
    sandbox.bench(&format!("run -m good.gguf {work} -o other.json")).exits(0);
    sandbox.bench("compare base.json other.json").exits(2).says("text of the examples differs");
    sandbox
        .bench(&format!("compare base.json other.json --across prompt {LENIENT}"))
        .exits(2)
        .says("other examples");
}

#[test]
fn a_kill_loses_only_the_example_under_way() {
    let sandbox = with_models(&["m"]);
    write_numbered(&sandbox, 9);
    sandbox.write("set.jsonl", sandbox.read("set.jsonl").replace("#6 ", "#6 hang "));
    sandbox.write("hangs", "");
    let run = format!("run -m m.gguf {SCRIPTED} --examples set.jsonl --no-reuse -o r.json");
    let harness = Background(sandbox.command(&run).stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| sandbox.read("requests.jsonl").contains("hang"));
    drop(harness);
    ["hangs", "requests.jsonl"]
        .iter()
        .for_each(|name| std::fs::remove_file(sandbox.path(name)).unwrap());

    sandbox.bench(&format!("{run} --resume")).exits(0).prints("9 of 9");
    let asked = |request: &Value| {
        request["text"].as_str().unwrap().split('#').nth(1).unwrap()[..1].to_owned()
    };
    // The first is the warm-up.
    assert_eq!(requests(&sandbox).iter().map(asked).collect::<Vec<_>>(), ["1", "6", "7", "8", "9"]);
}

#[test]
fn a_sheet_works_however_it_was_saved() {
    let sandbox = with_models(&["m"]);
    let sheet =
        "Ticket;Expected\r\n\"say:é, \"\"yes\"\":end\";\"é, \"\"yes\"\"\"\r\nsay:a:end;b\r\n;\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{}", sheet.replace(';', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (name, bytes) in [
        ("a.csv", sheet.into()),
        ("b.CSV", format!("\u{feff}{sheet}").into_bytes()),
        ("c.txt", utf16),
    ] {
        sandbox.write(name, bytes);
        let results = sandbox
            .bench(&format!("run -m m.gguf {SCRIPTED} --examples {name} --json -o /dev/null"))
            .exits(0)
            .json();
        assert_eq!(outcomes(&results["results"][0]), ["2 right", "3 wrong text"], "{name}");
    }
}

#[test]
fn what_cannot_be_scored_is_refused_before_anything_runs() {
    let sandbox = with_models(&["m"]);
    write_numbered(&sandbox, 2);
    sandbox.write("bare.jsonl", "{\"question\": \"a\", \"answer\": \"b\"}\n{\"question\": \"a\"}");
    sandbox.write(
        "judged.jsonl",
        r#"{"question": "a", "assert": [{"type": "llm-rubric", "value": "kind"}]}"#,
    );
    sandbox.write("latin.csv", b"input,expected\ncaf\xe9,x");
    sandbox
        .write("tools.jsonl", r#"{"question": "a", "answer": "b", "tools": [{"name": "tide"}]}"#);
    sandbox.write("marked.gguf", sandbox.model());
    for (options, words) in [
        (format!("{TINY} --examples set.jsonl"), "synthetic weights reply with noise"),
        ("-m marked.gguf --examples starter".to_owned(), "synthetic weights reply with noise"),
        ("-m m.gguf --examples bare.jsonl".to_owned(), "line 2: it has no expected answer"),
        (
            "-m m.gguf --examples judged.jsonl".to_owned(),
            "\"llm-rubric\" needs a model as its judge",
        ),
        ("-m m.gguf --examples latin.csv".to_owned(), "row 2: it is not UTF-8"),
        ("-m m.gguf --examples tools.jsonl".to_owned(), "template drops the tools"),
        ("-m m.gguf --examples nowhere.csv".to_owned(), "no file of examples"),
        ("-m m.gguf --examples set.jsonl -p short".to_owned(), "cannot be used with --prompt"),
        ("-m m.gguf --examples set.jsonl --cold".to_owned(), "time different work"),
        ("-m m.gguf --cache-system --cold".to_owned(), "a new process has an empty cache"),
        ("-m m.gguf --json-schema set.jsonl".to_owned(), "cannot use the schema"),
        ("-m m.gguf --thinking maybe".to_owned(), "give one of on, off"),
        ("-m m.gguf -p 9:2 --min-accuracy 50%".to_owned(), "only --examples gives an accuracy"),
    ] {
        sandbox.bench(&format!("run {options}")).exits(2).says(words);
    }
    assert!(!sandbox.path("results").exists());
}

#[test]
fn a_cached_system_message_is_off_the_clock_and_leaves_the_reply_as_it_was() {
    let sandbox = Sandbox::new();
    let run = format!(
        "run {TINY} -b cpu -p 40:6 --system 'Sort each ticket by its team.' --keep-text --runs 2 --json -o /dev/null"
    );
    let [plain, cached] = ["", "--cache-system"].map(|option| {
        sandbox.bench(&format!("{run} {option}")).exits(0).json()["results"][0].take()
    });
    assert_eq!(
        (&cached["prompt"]["ids"], &cached["output"]),
        (&plain["prompt"]["ids"], &plain["output"])
    );
    let held = number(&cached["prompt"]["depth"]);
    let all = number(&cached["prompt"]["tokens"]);
    assert!(held > all - 40.0 && held < all && plain["prompt"]["depth"] == 0, "{held} of {all}");
    assert!(number(&cached["first_request_ms"]) > 0.0 && plain["first_request_ms"].is_null());
}

#[test]
fn a_schema_holds_even_random_weights_and_an_engine_that_cannot_is_refused() {
    let sandbox = with_models(&["m"]);
    let run = "run -m m.gguf -b cpu -p 30:200 --json-schema schema.json --runs 1 --keep-text --json -o /dev/null";
    for way in ["", "--in-process"] {
        let reply = &sandbox.bench(&format!("{run} {way}")).exits(0).json()["results"][0]["runs"]
            [0]["reply"];
        assert!(
            serde_json::from_str::<Value>(reply["text"].as_str().unwrap()).unwrap()["ok"]
                .is_boolean(),
            "{reply}"
        );
    }
    sandbox
        .bench(&format!("{run} {SCRIPTED}"))
        .exits(3)
        .says("cannot constrain a reply to a schema");
    sandbox
        .bench(&format!("{run} --worker 'python3 scripted.py schema'"))
        .exits(3)
        .says("reply does not match the schema");
}

#[test]
fn under_a_schema_a_label_in_quotes_is_right_and_one_that_it_forbids_is_refused() {
    let sandbox = with_models(&[]);
    let (_server, port) = Background::listening(|port| {
        let mut command = program(&format!("python3 scripted.py server {port}"));
        command.current_dir(sandbox.path(""));
        command
    });
    sandbox.write("rooms.json", r#"{"type": "string", "enum": ["hall", "attic"]}"#);
    let example = |expected| json!({"question": "say:\"hall\":end", "expected": expected});
    write_lines(&sandbox, "set.jsonl", ["hall", "attic"].map(example));
    let run = format!("run --url 127.0.0.1:{port} -m m --examples set.jsonl");
    sandbox.bench(&run).exits(0).prints("0 of 2");
    let with_schema = format!("{run} --json-schema rooms.json");
    sandbox.bench(&with_schema).exits(0).prints("1 of 2");
    write_lines(&sandbox, "set.jsonl", ["hall", "cellar"].map(example));
    sandbox.bench(&with_schema).exits(2).says("line 2 of the examples expects \"cellar\"");
}

#[test]
fn a_server_gets_each_example_as_it_is_written_with_its_tools_schema_and_thinking() {
    let sandbox = with_models(&[]);
    let (_server, port) = Background::listening(|port| {
        let mut command = program(&format!("python3 scripted.py server {port}"));
        command.current_dir(sandbox.path(""));
        command
    });
    let call = |at: u8| json!({"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": {"at": at}}}]});
    let asked = json!({"role": "user", "content": "say:{\"at\": 2}:end"});
    let lines = [
        json!({"question": "say:{\"ok\": true}:end", "expected": {"ok": true}}),
        json!({"tools": [{"name": "tide"}], "messages": [asked, call(1), {"role": "tool", "content": "again"}, call(2)]}),
    ];
    write_lines(&sandbox, "set.jsonl", lines);
    let run = format!(
        "run --url 127.0.0.1:{port} --examples set.jsonl --system Hi. --json-schema schema.json"
    );
    let shown = sandbox.bench(&format!("{run} -m m --thinking off,on -o r.json")).exits(0);
    shown.prints("server, thinking").prints("choose m on server:");
    let results = sandbox.json("r.json");
    assert_eq!(column(&results, "/accuracy/passed"), [2, 2]);
    assert_eq!(column(&results, "/runs/0/reply/reasoning/tokens"), [Value::Null, json!(3)]);

    let last = requests(&sandbox).pop().unwrap();
    assert_eq!((&last["messages"][0]["content"], &last["messages"][1]), (&json!("Hi."), &asked));
    assert_eq!(last["messages"][2]["tool_calls"][0]["function"]["arguments"], "{\"at\":1}");
    assert_eq!(last["messages"][3]["tool_call_id"], last["messages"][2]["tool_calls"][0]["id"]);
    assert_eq!(last["response_format"]["json_schema"]["schema"]["required"], json!(["ok"]));
    sandbox
        .bench(&format!("{run} -m drops-tools -o /dev/null"))
        .exits(3)
        .says("silently drops the tools");
}

/// The lines that each case of `result` got right, by bench and by a script of their own.
fn assert_scores_agree(sandbox: &Sandbox, examples: &str, result: &str) -> Vec<usize> {
    let script =
        format!("python3 {ROOT}/tests/support/score_replies.py {ROOT}/{examples} {result}");
    let theirs = finish(program(&script).current_dir(sandbox.path(""))).exits(0).json();
    let right = |examples: &Value| {
        let right = examples.as_array().unwrap().iter().filter(|one| one["outcome"] == "right");
        right.map(|one| one["line"].clone()).collect::<Vec<_>>()
    };
    let ours: Vec<_> =
        column(&sandbox.json(result), "/accuracy/examples").iter().map(right).collect();
    assert_eq!(json!(ours), theirs);
    ours.iter().map(Vec::len).collect()
}

#[test]
#[ignore = "downloads SmolLM2, and needs llama.cpp; .ci/run provides both"]
fn smollm2_replies_keep_to_a_schema_and_score_as_a_script_says() {
    let sandbox = Sandbox::new();
    let folder = format!("{ROOT}/examples/tickets");
    let run = format!(
        "run -m smollm2-135m-8bit -b cpu,llama.cpp:cpu --llama-route library,server --examples {folder}/tickets.jsonl --conversations 12 \
         --system {folder}/system.txt --json-schema {folder}/ticket.json --keep-text -o r.json"
    );
    finish(&mut sandbox.online(&run)).exits(0);
    let scores = assert_scores_agree(&sandbox, "examples/tickets/tickets.jsonl", "r.json");
    assert!(scores.len() == 3 && scores.iter().all(|right| (1..12).contains(right)), "{scores:?}");
    for runs in column(&sandbox.json("r.json"), "/runs") {
        for run in runs.as_array().unwrap() {
            let reply: Value =
                serde_json::from_str(run["reply"]["text"].as_str().unwrap()).unwrap();
            assert!(
                ["billing", "bug", "account", "feature"]
                    .iter()
                    .any(|team| reply == json!({"team": team}))
            );
            assert!(number(&run["cached_tokens"]) > 100.0, "{run}");
        }
    }
}

#[test]
#[ignore = "downloads three sizes of SmolLM2; .ci/full includes it"]
fn heavy_starter_examples_tell_smollm2s_sizes_apart() {
    let sandbox = Sandbox::new();
    let run = "run --examples starter -m smollm2-135m-4bit,smollm2-360m-4bit,smollm2-1.7b-4bit -b cpu -o r.json";
    finish(&mut sandbox.online(run))
        .exits(0)
        .prints("choose smollm2-1.7b-4bit: it is the most accurate");
    let scores = assert_scores_agree(&sandbox, "prompts/starter.jsonl", "r.json");
    assert!(scores[0] + 15 < scores[1] && scores[1] + 15 < scores[2], "{scores:?}");
}
