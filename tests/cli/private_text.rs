//! The user's own text stays out of what gets shared.

use crate::sandbox::*;

const SYSTEM: &str = "--system 'Project Nightjar is secret'";

fn with_prompts() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("ask.txt", "What ails the patient Jane Roe?");
    sandbox.write("chat.jsonl", r#"[{"role": "user", "content": "Is Jane Roe better?"}]"#);
    sandbox
}

fn run(sandbox: &Sandbox, options: &str) -> Outcome {
    sandbox
        .bench(&format!("run {TINY} -b cpu -t 1 --runs 3 --warmup 0 --output-tokens 6 {options}"))
}

#[test]
fn a_file_holds_hashes_for_the_users_prompts_and_all_of_a_built_in_one() {
    let sandbox = with_prompts();
    for (options, is_private) in [
        ("-p ask.txt,chat.jsonl".to_owned(), true),
        (format!("-p short,ask.txt --visible {SYSTEM}"), true),
        (format!("-p short,ask.txt --visible {SYSTEM} --keep-text"), false),
        ("-p short,turns --visible".to_owned(), false),
    ] {
        run(&sandbox, &format!("{options} --out r.json --report r.html")).exits(0);
        let results = sandbox.json("r.json");
        for case in results["results"].as_array().unwrap() {
            let is_empty =
                |pointer| case.pointer(pointer).is_some_and(|value| value.to_string().len() == 2);
            assert_eq!(
                ["/prompt/ids", "/output/ids", "/output/text"].map(is_empty),
                [is_private; 3],
                "{options}"
            );
            assert_eq!(is_empty("/runs/2/reply/text"), is_private && options.contains("--visible"));
        }
        let shared = sandbox.read("r.json") + &sandbox.read("r.html");
        assert_eq!(shared.contains("Nightjar"), options.contains("--keep-text"), "{options}");
    }
}

#[test]
fn a_changed_output_shows_without_the_text_and_against_a_file_that_kept_it() {
    let sandbox = with_prompts();
    for (name, worker, options) in
        [("kept", "", "--keep-text"), ("same", "", ""), ("changed", "first_id=400", "")]
    {
        let worker = format!("--worker 'python3 fake.py resident_mb=9 {worker}'");
        let results =
            run(&sandbox, &format!("-p ask.txt {worker} {options} --json")).exits(0).json();
        sandbox.write(&format!("{name}.json"), without_probes(results));
    }
    for base in ["kept", "same"] {
        let compare = |new| {
            sandbox.bench(&format!(
                "compare {base}.json {new}.json --fail-on-output-change --ttft-threshold 90%"
            ))
        };
        compare("same").exits(0);
        compare("changed").exits(1).prints("the output changed\n");
    }
}

#[test]
fn an_engines_error_does_not_quote_the_prompt() {
    let sandbox = with_prompts();
    run(&sandbox, "-p ask.txt --worker 'python3 fake.py can=text fault=quote' --out r.json")
        .exits(3);
    let saved = sandbox.read("r.json");
    assert!(
        saved.contains("cannot parse") && saved.contains("TEXT") && !saved.contains("Jane"),
        "{saved}"
    );
}
