use super::read;
use crate::protocol::Tool;
use crate::results::{Case, ResultFile};
use crate::testing::seeded;
use anyhow::Result;
use proptest::prelude::*;
use serde_json::{Value, json};

const TABLE: &str = "\
| model           |       size |   params | backend | ngl | fa |          test |            t/s |
| --------------- | ---------: | -------: | ------- | --: | -: | ------------: | -------------: |
| qwen3 0.6B Q8_0 | 604.15 MiB | 596.05 M | CUDA    |  99 |  0 |         pp512 | 1234.56 ± 7.89 |
| qwen3 0.6B Q8_0 | 604.15 MiB | 596.05 M | CUDA    |  99 |  1 | tg128 @ d1024 |   45.25 ± 0.50 |

build: 1a2b3c4 (7000)
";
const CSV: &str = r#"cpu_info,backends,model_filename,n_gpu_layers,flash_attn,n_prompt,n_gen,n_depth,avg_ns,avg_ts,stddev_ts
"A CPU, fast","CUDA","m.gguf","99","0","512","0","0","414722000","1234.560000","7.890000"
"A CPU, fast","CUDA","m.gguf","99","1","0","128","1024","2828729000","45.250000","0.500000"
"#;

/// A test with these fields changed. A null takes one away.
fn test(more: Value) -> Value {
    let mut test = json!({
        "model_filename": "/home/ada/m.gguf", "backends": "CPU", "n_gpu_layers": 99, "n_ubatch": 512,
        "type_k": "f16", "type_v": "f16", "flash_attn": false, "n_prompt": 0, "n_gen": 100,
        "avg_ts": 37.5, "samples_ns": [2e9, 4e9],
    });
    test.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    test
}

fn import(source: impl ToString) -> Result<ResultFile> {
    read(&source.to_string(), Tool::default())
}

fn one(more: Value) -> Case {
    import(test(more)).unwrap().results.remove(0)
}

fn indented(tests: usize) -> String {
    let tests: Vec<_> = (1..=tests).map(|tokens| test(json!({"n_gen": tokens}))).collect();
    let text = serde_json::to_string_pretty(&tests).unwrap();
    // llama-bench has each list of samples on one line.
    text.replace("\n      ", " ").replace("\n    ]", " ]")
}

/// Each case as its label and its mean rate.
fn summary(source: impl ToString) -> Vec<String> {
    let line = |case: &Case| {
        let mean = case.decode_tps.as_ref().or(case.prefill_tps.as_ref()).unwrap().mean;
        format!("{}: {mean}", case.label())
    };
    import(source).unwrap().results.iter().map(line).collect()
}

fn error(source: impl ToString) -> String {
    import(source).unwrap_err().to_string()
}

#[test]
fn rates_come_from_the_samples_and_the_rest_is_null() {
    let tests = [
        test(json!({"n_depth": 7})),
        test(json!({"n_prompt": 512, "n_gen": 0, "notes": {"by": "a script"}})),
        test(json!({"n_prompt": 5})),
    ];
    for source in [json!(tests).to_string(), tests.each_ref().map(Value::to_string).join("\n")] {
        let file = import(source).unwrap();
        let [decode, prefill] = &file.results[..] else { panic!("the blended test is left out") };
        assert_eq!(
            (decode.decode_tps.as_ref().unwrap().p50, prefill.prefill_tps.as_ref().unwrap().max),
            (37.5, 256.0)
        );
        assert_eq!(
            (decode.model.name.as_str(), decode.prompt.name.as_str(), file.warnings.len()),
            ("m.gguf", "tg100 @ d7", 1)
        );
        assert_eq!((decode.prompt.depth, decode.prompt.requested_depth), (7, Some(7)));
        assert!(prefill.ttft_ms.is_none() && prefill.decode_tps.is_none());
        assert!(decode.peak_memory_bytes.is_none() && decode.mean_only.is_none());
    }
}

#[test]
fn a_file_cut_at_any_byte_keeps_its_whole_tests_and_warns() {
    let source = indented(3);
    for cut in 0..source.len() {
        let whole = source[..cut].matches('}').count();
        match import(&source[..cut]) {
            Ok(file) => assert!(file.results.len() == whole && !file.warnings.is_empty(), "{cut}"),
            Err(_) => assert_eq!(whole, 0),
        }
    }
    assert!(import(&source).unwrap().warnings.is_empty());
}

#[test]
fn a_table_cut_at_any_byte_never_gives_a_wrong_rate() {
    for source in [TABLE, CSV] {
        for (cut, _) in source.char_indices() {
            for case in import(&source[..cut]).into_iter().flat_map(|file| file.results) {
                let run = &case.runs[0];
                assert!(run.prefill_tps == Some(1234.56) || run.decode_tps == Some(45.25), "{cut}");
            }
        }
    }
}

#[test]
fn a_damaged_test_and_an_error_in_the_log_are_named_by_their_lines() {
    let good = test(json!({}));
    let source =
        format!("{good}\n{}\nmain: error: failed to load\n{good}", test(json!({"n_gen": "x"})));
    let file = import(source).unwrap();
    assert_eq!(file.results.len(), 2);
    assert!(file.warnings[0].starts_with("the test at line 2 has \"x\" for n_gen"));
    assert!(file.warnings[1].starts_with("line 3 reports an error"));
    assert!(error("hello").contains("holds no tests"));
    assert!(
        error(r#"[{"n_gen": 5, "samples_ns": [9], "avg_ts": 12,5}]"#)
            .contains("line 1 is not valid JSON")
    );
    assert!(error("{\"n_gen\": 1}\n".repeat(50_001)).contains("limit of 50000"));
}

#[test]
fn the_device_is_where_the_layers_were() {
    let old = |switch: &str, gpus| json!({"backends": null, "gpu_blas": true, switch: true, "gpu_info": gpus});
    for (fields, device) in [
        (json!({}), "cpu"),
        (json!({"backends": "BLAS,MTL", "n_gpu_layers": 0}), "cpu"),
        (json!({"backends": "BLAS,MTL", "n_gpu_layers": -1}), "metal"),
        (json!({"backends": "ZenDNN,RPC"}), "cpu"),
        (json!({"backends": "RPC,CUDA"}), "cuda"),
        (json!({"backends": "CUDA", "gpu_info": ""}), "cpu"),
        (json!({"backends": "CUDA", "devices": "none"}), "cpu"),
        (json!({"backends": "CUDA,Vulkan", "devices": "Vulkan1"}), "vulkan"),
        (old("cuda", "A GPU"), "cuda"),
        (old("cuda", "Radeon RX 7900"), "rocm"),
        (old("cuda", ""), "cpu"),
        (old("metal", ""), "metal"),
        (old("vulkan", ""), "vulkan"),
        (json!({"backends": null, "cuda": false, "blas": true, "rpc": "0"}), "cpu"),
    ] {
        assert_eq!(one(fields.clone()).backend.name, format!("llama-bench:{device}"), "{fields}");
    }
    let unused = one(json!({"n_gpu_layers": 10})).backend;
    assert_eq!(
        (unused.settings.gpu_layers, unused.key().details()),
        (None, vec!["gpu-layers=10".into()])
    );
    let remote = one(json!({"backends": "RPC", "gpu_info": "10.0.0.7:50052"})).backend;
    assert!(remote.device.name() == "rpc" && !remote.runtime.device_name.unwrap().contains("10.0"));
}

#[test]
fn a_label_shows_what_was_swept_or_is_no_default() {
    let details = |tests: &[Value]| {
        let on_gpu = |more: &Value| test(more.clone()).to_string().replace("CPU", "CUDA");
        let file = import(tests.iter().map(on_gpu).collect::<String>()).unwrap();
        file.results.iter().map(|case| case.backend.key().details().join(", ")).collect::<Vec<_>>()
    };
    assert_eq!(details(&[json!({"mla_attn": 3, "use_mmap": true})]), [""]);
    assert_eq!(
        details(&[json!({"flash_attn": 1, "no_kv_offload": true})]),
        ["flash-attn=on, kv-offload=off"]
    );
    for (field, values, labels) in [
        ("flash_attn", json!([false, -1]), ["flash-attn=off", "flash-attn=auto"]),
        ("n_ubatch", json!([128, 512]), ["ubatch-size=128", "ubatch-size=512"]),
        ("n_gpu_layers", json!([10, 99]), ["10 GPU layers", "99 GPU layers"]),
        ("type_v", json!(["f16", "q8_0"]), ["cache-type-v=f16", "cache-type-v=q8_0"]),
        ("devices", json!(["CUDA0", "CUDA1"]), ["device=CUDA0", "device=CUDA1"]),
        ("mla_attn", json!([0, 3]), ["mla-attn=0", "mla-attn=3"]),
        ("rss_hwm_mib", json!([10.5, 11.5]), ["", ""]),
    ] {
        assert_eq!(details(&[json!({field: values[0]}), json!({field: values[1]})]), labels);
    }
    assert_eq!(
        details(&[json!({}), json!({"type_k": "q8_0", "type_v": "q8_0"})]),
        ["", "q8_0 cache"]
    );
    assert_eq!(details(&[json!({"type_k": null, "type_v": null, "f16_kv": false})]), ["f32 cache"]);
}

#[test]
fn a_forks_test_after_a_prompt_is_one_at_that_depth() {
    let case =
        one(json!({"n_prompt": 2048, "test": "tg100@pp2048", "backends": null, "repack": false}));
    assert_eq!(case.label(), "m.gguf on llama-bench:cpu, tg100 @ d2048");
    assert_eq!(case.decode_tps.unwrap().p50, 37.5);
}

#[test]
fn a_markdown_table_is_read_as_people_paste_it() {
    let expected = [
        "qwen3 0.6B Q8_0 on llama-bench:cuda (flash-attn=off), pp512: 1234.56",
        "qwen3 0.6B Q8_0 on llama-bench:cuda (flash-attn=on), tg128 @ d1024: 45.25",
    ];
    let each_line =
        |change: fn(&str) -> String| TABLE.lines().map(change).collect::<Vec<_>>().join("\n");
    for source in [
        TABLE.to_owned(),
        format!("My results:\n```\n{TABLE}```\nThanks!"),
        TABLE.replace('±', "┬▒").replace("pp512", "pp 512"),
        TABLE.replace("1234.56 ± 7.89", "**1234,56 +/- 7,89**"),
        each_line(|line| format!("> {line}")),
        each_line(|line| format!("2026-01-02T03:04:05Z {line}")),
        each_line(|line| line.trim_matches('|').to_owned()),
        each_line(|line| line.trim_matches('|').replace('|', "\t")),
    ] {
        assert_eq!(summary(&source), expected, "{source}");
    }
    let file = import(TABLE).unwrap();
    let case = &file.results[0];
    assert_eq!((case.mean_only.unwrap().sd_tps, case.model.bytes), (Some(7.89), Some(633_497_190)));
    assert_eq!(case.backend.runtime.engine_version.as_deref(), Some("1a2b3c4"));
    assert!(file.warnings.is_empty() && case.backend.runtime.caveats[0].contains("no samples"));
}

#[test]
fn the_log_before_a_table_gives_its_device() {
    let named = "  Device 0: A GPU, compute capability 8.6, VMM: yes";
    let source =
        format!("ggml_cuda_init: failed to initialize CUDA: no device\n{TABLE}{named}\n{TABLE}");
    let backends: Vec<_> =
        import(source).unwrap().results.into_iter().map(|case| case.backend).collect();
    assert_eq!([&backends[1].name, &backends[2].name], ["llama-bench:cpu", "llama-bench:cuda"]);
    assert_eq!(backends[2].runtime.device_name.as_deref(), Some("A GPU"));
}

#[test]
fn bars_in_a_pattern_and_models_of_one_kind_stay_apart() {
    let source = "| model | size | backend | ot | test | t/s |\n\
        | llama 1B | 1.00 GiB | CPU | (up|down)=CPU | tg8 | 5.00 ± 0.10 |\n\
        | llama 1B | 2.00 GiB | CPU | none | tg8 | 3.00 ± 0.10 |";
    let lines = summary(source);
    assert!(
        lines[0].starts_with("llama 1B (1.07 GB)") && lines[0].contains("=(up|down)=CPU"),
        "{lines:?}"
    );
    assert!(lines[1].starts_with("llama 1B (2.15 GB)"));
}

#[test]
fn a_csv_is_read_as_a_spreadsheet_saves_it_unless_a_rate_is_in_doubt() {
    let expected = [
        "m.gguf on llama-bench:cuda (flash-attn=off), pp512: 1234.56",
        "m.gguf on llama-bench:cuda (flash-attn=on), tg128 @ d1024: 45.25",
    ];
    let european =
        CSV.replace("\",\"", ";").replace('"', "").replacen(',', ";", 10).replace("0000", "");
    for source in [CSV.to_owned(), format!("Title\n\n{CSV},,,\n"), european.replace("4.56", "4,56")]
    {
        assert_eq!(summary(&source), expected, "{source}");
    }
    assert_eq!(summary(CSV.replace("\"0\"", "0.0").replace("\"1\"", "1.0")), expected);
    for (rate, said) in [("1234560000", "its avg_ns"), ("1,234", "a plain number")] {
        let file = import(CSV.replace("1234.560000", rate)).unwrap();
        assert!(file.results.len() == 1 && file.warnings[0].contains(said), "{rate}");
    }
}

/// The first case of a CSV file with this size.
fn with_size(size: &str) -> Case {
    let source = format!("n_prompt,n_gen,avg_ts,model_size\n0,8,45.25,\"{size}\"\n");
    import(source).unwrap().results.remove(0)
}

#[test]
fn a_figure_that_cannot_be_read_is_null_with_a_warning() {
    let warns = |case: &Case, words| case.warnings.iter().any(|warning| warning.contains(words));
    for size in ["763,09,088", "763,097.088,1", "big"] {
        let case = with_size(size);
        assert!(case.model.bytes.is_none() && warns(&case, "for model_size"), "{size}");
    }
    assert!(!warns(&with_size("7.63E+08"), "model_size"));
    let first = |source: String| import(source).unwrap().results.remove(0);
    assert!(warns(&first(TABLE.replace("MiB", "Mo")), "for size"));
    assert!(warns(&first(CSV.replace("7.890000", "7,890")), "for stddev_ts"));
}

#[test]
fn a_header_may_be_in_any_letter_case() {
    for source in [CSV, TABLE] {
        let (header, rows) = source.split_once('\n').unwrap();
        assert_eq!(summary(format!("{}\n{rows}", header.to_uppercase())), summary(source));
    }
}

#[test]
fn a_test_that_is_printed_in_two_formats_counts_once() {
    let sampled = test(json!({"n_gen": 128, "n_depth": 1024, "avg_ts": 45.2512}));
    let file = import(format!("{TABLE}{sampled}")).unwrap();
    let has_samples: Vec<_> = file.results.iter().map(|case| case.mean_only.is_none()).collect();
    assert_eq!(has_samples, [false, true]);
}

proptest! {
    #![proptest_config(seeded(300))]
    #[test]
    fn log_lines_anywhere_change_no_test(
        format in 0..3usize,
        logs in prop::collection::vec((any::<prop::sample::Index>(), r#"[a-z_]{1,9}: [ -~]{0,30}(\{|\{"a": 1)?"#), 1..6),
    ) {
        let source = [indented(2), TABLE.to_owned(), CSV.to_owned()][format].clone();
        let mut lines: Vec<&str> = source.lines().collect();
        logs.iter().for_each(|(at, log)| lines.insert(at.index(lines.len() + 1), log));
        prop_assert_eq!(summary(lines.join("\n")), summary(&source));
    }

    #[test]
    fn a_size_is_read_with_any_mark_between_its_thousands(bytes in 1..1u64 << 40, shift in 0..30u32, mark in "[,. '\u{a0}]") {
        let digits = u64::max(bytes >> shift, 1).to_string();
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        prop_assert_eq!(with_size(&groups.join(&mark)).model.bytes, digits.parse().ok());
    }

    #[test]
    fn damage_is_refused_or_gives_finite_rates(
        format in 0..3usize,
        at: prop::sample::Index,
        text in "[-0-9e.,|\\[\\]{}\":\n]{0,4}",
    ) {
        let mut source: Vec<char> = [&indented(1), TABLE, CSV][format].chars().collect();
        let at = at.index(source.len());
        source.splice(at..=at, text.chars());
        for case in import(String::from_iter(source)).into_iter().flat_map(|file| file.results) {
            prop_assert!(case.runs.iter().all(|run| run.decode_tps.or(run.prefill_tps).is_some_and(f64::is_finite)));
        }
    }
}
