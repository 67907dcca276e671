//! `bench import`, and comparing what it gives.

use crate::sandbox::*;
use serde_json::{Value, json};

/// A test of 8 output tokens at about `tps`, with these fields changed.
fn test(tps: f64, more: Value) -> Value {
    let samples_ns: Vec<f64> =
        (0..6).map(|run| 8e9 / tps * (1.0 + 1e-3 * f64::from(run))).collect();
    let mut test = json!({
        "model_filename": "m.gguf", "backends": "CUDA", "n_gpu_layers": 99, "n_threads": 2, "n_ubatch": 512,
        "type_k": "f16", "flash_attn": false, "n_prompt": 0, "n_gen": 8, "samples_ns": samples_ns,
    });
    test.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    test
}

fn import(sandbox: &Sandbox, name: &str, source: impl ToString) -> Outcome {
    sandbox.write("llama", source.to_string());
    sandbox.bench(&format!("import llama --out {name}.json")).exits(0)
}

#[test]
fn a_sweep_is_shown_paired_like_with_like_and_a_difference_is_named() {
    let sandbox = Sandbox::new();
    for (field, values, shown, named) in [
        ("flash_attn", json!([false, true]), "flash-attn=on", "flash-attn=off"),
        ("n_ubatch", json!([512, 64]), "ubatch-size=64", "ubatch-size=512"),
        ("n_gpu_layers", json!([99, 10]), "10 GPU layers", "gpu-layers=10"),
    ] {
        let slow = test(50.0, json!({field: values[0]}));
        let fast = test(90.0, json!({field: values[1]}));
        import(&sandbox, "both", json!([slow, fast])).prints(shown);
        import(&sandbox, "reversed", json!([fast, slow]));
        import(&sandbox, "slow", &slow);
        import(&sandbox, "fast", &fast);
        sandbox.bench("compare both.json reversed.json --strict").exits(0);
        sandbox.bench("compare slow.json reversed.json --allow-no-baseline").exits(0);
        sandbox.bench("compare fast.json slow.json").exits(2).says(named);
        sandbox.bench("compare fast.json slow.json --across settings").exits(1);
    }
}

#[test]
fn imports_of_other_versions_compare() {
    let sandbox = Sandbox::new();
    import(&sandbox, "old", test(50.0, json!({"use_mmap": true})));
    import(
        &sandbox,
        "new",
        test(50.0, json!({"n_gpu_layers": -1, "load_mode": "auto", "no_host": false})),
    );
    sandbox.bench("compare old.json new.json --strict").exits(0);

    let mut released: Value =
        serde_json::from_str(include_str!("../data/12ba567/import.json")).unwrap();
    let case = &mut released["results"][0];
    (case["prompt"]["name"], case["prompt"]["tokens"]) = (json!("tg8 @ d64"), json!(64));
    case["runs"] = json!(vec![case["runs"][0].clone(); 6]);
    sandbox.write("released.json", released.to_string());
    import(
        &sandbox,
        "now",
        test(8000.0, json!({"backends": "CPU", "n_depth": 64, "flash_attn": true})),
    );
    for files in ["released.json now.json", "now.json released.json"] {
        sandbox.bench(&format!("compare {files} --strict")).exits(0);
    }
}

#[test]
fn a_table_is_marked_as_having_no_samples_and_gets_no_verdict() {
    let sandbox = Sandbox::new();
    let table = "| model | backend | test | t/s |\n| llama 1B | CPU | tg8 | 50.00 ± 0.20 |";
    import(&sandbox, "table", table).prints("no samples").says("-o json");
    sandbox.bench("compare table.json table.json").exits(2).says("which has every sample");
}

#[test]
fn rows_at_a_depth_pair_with_our_cases_that_do_that_work() {
    let sandbox = Sandbox::new();
    let run = format!(
        "run {TINY} -b cpu -t 1 -p 8:1,1:8 --depth 0,16 --runs 3 --warmup 0 --out ours.json"
    );
    sandbox.bench(&run).exits(0);
    // Each of our cases gets the rate of the row that it should meet, and no other figure would agree.
    let mut ours = sandbox.json("ours.json");
    let mut tests = Vec::new();
    for (place, case) in ours["results"].as_array_mut().unwrap().iter_mut().enumerate() {
        let tps = 100.0 * (place + 1) as f64;
        let is_prefill = case["prompt"]["output_tokens"] == 1;
        let (metric, [prompt, output]) =
            if is_prefill { ("prefill_tps", [8, 0]) } else { ("decode_tps", [0, 8]) };
        case["runs"].as_array_mut().unwrap().iter_mut().for_each(|run| run[metric] = json!(tps));
        let depth = &case["prompt"]["depth"];
        tests.insert(
            0,
            test(
                tps,
                json!({"backends": "CPU", "n_prompt": prompt, "n_gen": output, "n_depth": depth}),
            ),
        );
    }
    sandbox.write("ours.json", ours.to_string());
    import(&sandbox, "theirs", json!(tests));
    for files in ["theirs.json ours.json", "ours.json theirs.json"] {
        let compared =
            sandbox.bench(&format!("compare {files} --across backend,model --strict --json"));
        let cases = compared.exits(0).prints("with -t 2").json()["cases"].take();
        assert!(
            cases
                .as_array()
                .unwrap()
                .iter()
                .all(|case| case["metrics"].as_array().unwrap().len() == 1)
        );
        assert_eq!(cases.as_array().unwrap().len(), 4);
    }
    sandbox.bench("compare theirs.json ours.json").exits(2).says("--prompt 1:8 --depth 16");

    ours["results"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|case| case["prompt"]["depth"] = json!(0));
    sandbox.write("ours.json", ours.to_string());
    sandbox
        .bench("compare theirs.json ours.json --across backend,model")
        .exits(2)
        .says("keeps its cache");
}

#[test]
#[ignore = "needs llama.cpp; .ci/run provides it"]
fn real_llama_bench_output_is_imported_in_every_format_and_can_be_compared() {
    let sandbox = Sandbox::new();
    sandbox.write("m.gguf", sandbox.model());
    for format in ["md", "csv", "jsonl", "json"] {
        let options = format!("-p 8 -n 4 -d 0,4 -ub 4,8 -t 1 -r 3 --progress -o {format}");
        let mut llama_bench = program(&format!("sh -c 'llama-bench -m m.gguf {options} 2>&1'"));
        let report = finish(llama_bench.current_dir(sandbox.path(""))).exits(0).stdout;
        import(&sandbox, "r", &report).says("does not measure TTFT").prints("ubatch-size=4");
        let results = sandbox.json("r.json");
        assert_eq!(
            column(&results, "/prompt/name"),
            ["pp8", "tg4", "pp8 @ d4", "tg4 @ d4"].repeat(2)
        );
        assert_eq!(
            results["results"][0]["backend"]["requested"]["engine_options"],
            json!({"ubatch-size": "4"})
        );
        let mean = number(&results["results"][0]["prefill_tps"]["mean"]);
        let mut printed = report.split([' ', ',', '"']).filter_map(|word| word.parse::<f64>().ok());
        assert!(printed.any(|theirs| (mean / theirs - 1.0).abs() < 1e-4), "{mean} in {report}");
    }
    sandbox.bench("compare r.json r.json").exits(0).prints("prefill tok/s").prints("no probes");
}
