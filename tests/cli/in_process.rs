//! `--in-process`

use crate::sandbox::*;
use serde_json::json;

#[test]
fn it_gives_a_workers_tokens_on_each_number_of_threads_and_marks_its_memory() {
    let sandbox = Sandbox::new();
    let work = format!("run {TINY} -b cpu -t 1,2,3 -p 9:12 --quick");
    sandbox.bench(&format!("{work} --out worker.json")).exits(0);
    sandbox.bench(&format!("{work} --in-process --out here.json")).exits(0).prints("sampled");
    let worker = sandbox.json("worker.json");
    let here = sandbox.json("here.json");
    assert_eq!(column(&here, "/output/ids"), column(&worker, "/output/ids"));
    assert_eq!(column(&here, "/backend/reported/threads"), [1, 2, 3]);
    assert_eq!(column(&here, "/backend/in_process"), [true; 3]);
    assert_eq!(column(&worker, "/backend/in_process"), vec![json!(null); 3]);
    sandbox.bench("compare worker.json here.json").exits(2).says("in process");
}

#[test]
fn models_that_take_turns_are_each_charged_their_own_memory() {
    let sandbox = Sandbox::new();
    let work = "run --synthetic -m smollm2-135m-8bit,smollm2-135m-4bit -b cpu -p 9:2 --warmup 0 --runs 2 --json";
    let [sampled, of_workers] = ["--in-process", ""].map(|option| {
        column(&sandbox.bench(&format!("{work} {option}")).exits(0).json(), "/peak_memory_bytes")
    });
    for (sampled, of_a_worker) in sampled.iter().zip(&of_workers) {
        let share = number(sampled) / number(of_a_worker);
        assert!((0.7..1.1).contains(&share), "{share}");
    }
}

#[test]
fn a_model_that_can_reuse_an_earlier_ones_heap_has_no_memory_figure() {
    let work = "run --synthetic -m smollm2-135m-4bit -p 9:2 --warmup 0 --runs 1 --in-process --order sequential --json";
    let options = "-b cpu,candle-transformers:cpu --kernels portable,auto";
    let results = Sandbox::new().bench(&format!("{work} {options}")).exits(0).json();
    let peaks = column(&results, "/peak_memory_bytes");
    let caveats = column(&results, "/backend/caveats");
    // The first on the heap, and one that maps its own memory, are charged at least their weights.
    for case in [0, 1] {
        assert!(number(&peaks[case]) > 75e6, "{peaks:?}");
        assert!(caveats[case].to_string().contains("memory is sampled"));
    }
    assert!(peaks[2].is_null(), "{peaks:?}");
    assert!(caveats[2].to_string().contains("memory is not measured"));
}

#[test]
fn what_needs_another_process_is_refused() {
    let sandbox = Sandbox::new();
    for (options, words) in [
        ("-b llama.cpp:cpu", "a program of its own"),
        ("--cold", "leave out --cold"),
        ("--via ssh", "--via or --worker"),
    ] {
        sandbox.bench(&format!("run {TINY} --in-process {options}")).exits(2).says(words);
    }
    sandbox
        .bench(&format!("run {TINY} -b cpu --in-process --kernels portable -t 1023 -p 9:2"))
        .exits(3)
        .says("for this whole process");
}
