//! llama-bench's JSON and JSON Lines. Its fields vary by version, so few are required.

use crate::protocol::{Device, NumberType, Runtime, Settings, Tool};
use crate::results;
use crate::results::{
    Backend, Case, Model, Order, Prompt, Protocol, ResultFile, Run, Status, Weights,
};
use crate::support::text;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

const NOT_MEASURED: &str = "imported from llama-bench, which feeds random tokens, picks none, and does not measure TTFT, load time, memory or output";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Test {
    build_commit: Option<String>,
    cpu_info: Option<String>,
    gpu_info: Option<String>,
    backends: String,
    devices: String,
    model_filename: String,
    model_size: Option<u64>,
    model_n_params: Option<u64>,
    n_threads: Option<usize>,
    n_gpu_layers: i64,
    type_k: Option<String>,
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
    test_time: Option<String>,
    samples_ns: Vec<f64>,
}

pub fn read(source: &str, tool: Tool) -> Result<ResultFile> {
    let remedy = "give it the output of `llama-bench -o json` or `-o jsonl`";
    let mut tests: Vec<Test> = Vec::new();
    for document in serde_json::Deserializer::from_str(source).into_iter::<Value>() {
        let items = match document
            .with_context(|| format!("it is not whole JSON or JSON Lines; {remedy}"))?
        {
            Value::Array(items) => items,
            item => vec![item],
        };
        for item in items {
            let number = tests.len() + 1;
            let test: Test = serde_json::from_value(item).with_context(|| {
                format!("test {number} has a field of the wrong kind; {remedy}")
            })?;
            let is_timed = !test.samples_ns.is_empty()
                && test.samples_ns.iter().all(|time_ns| *time_ns >= 1.0);
            ensure!(
                is_timed && test.n_prompt.max(test.n_gen) > 0,
                "test {number} lacks samples_ns, or n_prompt and n_gen; {remedy}"
            );
            tests.push(test);
        }
    }
    let first = tests.first().with_context(|| format!("it holds no tests; {remedy}"))?;
    ensure!(
        tests.iter().all(|test| test.cpu_info == first.cpu_info),
        "its tests ran on different CPUs; import each machine's apart"
    );
    let (blended, split): (Vec<&Test>, Vec<&Test>) =
        tests.iter().partition(|test| test.n_prompt > 0 && test.n_gen > 0);
    ensure!(
        !split.is_empty(),
        "it has only -pg tests, which blend prefill and decode into one rate; run llama-bench with -p and -n"
    );
    let left_out = (!blended.is_empty()).then(|| {
        format!(
            "-pg tests blend prefill and decode into one rate, so {} were left out",
            blended.len()
        )
    });
    Ok(ResultFile {
        schema_version: results::SCHEMA_VERSION,
        tool,
        started_at: first.test_time.clone(),
        device: Device { cpu: first.cpu_info.clone(), ..Device::default() },
        protocol: Protocol {
            runs: first.samples_ns.len(),
            order: Order::Sequential,
            ..Protocol::default()
        },
        warnings: left_out.into_iter().collect(),
        results: split.into_iter().map(Test::case).collect(),
        ..ResultFile::default()
    })
}

impl Test {
    /// `backends` lists what the build has, not what was used.
    fn gpu(&self) -> Option<String> {
        let names =
            self.backends.split(',').map(|name| name.trim().to_lowercase().replace("mtl", "metal"));
        names.into_iter().find(|name| !["", "cpu", "blas", "rpc"].contains(&name.as_str()))
    }

    fn run(&self, time_ns: f64) -> Run {
        // Every one of its generated tokens is a whole step, so N tokens span N gaps.
        let rate = |tokens: usize| (tokens > 0).then(|| 1e9 * tokens as f64 / time_ns);
        Run { prefill_tps: rate(self.n_prompt), decode_tps: rate(self.n_gen), ..Run::default() }
    }

    fn case(&self) -> Case {
        let used_gpu = self.gpu().filter(|_| {
            self.n_gpu_layers != 0 && self.devices != "none" && self.gpu_info.as_deref() != Some("")
        });
        let device = used_gpu.clone().unwrap_or("cpu".to_owned());
        let name = self.model_filename.rsplit(['/', '\\']).next().unwrap_or_default();
        let test = if self.n_gen > 0 {
            format!("tg{}", self.n_gen)
        } else {
            format!("pp{}", self.n_prompt)
        };
        let kv_type = self.type_k.as_deref().map(NumberType::from);
        let settings = Settings { threads: self.n_threads, kv_type, ..Settings::default() };
        let mut case = Case {
            status: Status::Ok,
            model: Model {
                name: text::excerpt(name),
                weights: if name.contains("-synthetic-") {
                    Weights::Synthetic
                } else {
                    Weights::File
                },
                bytes: self.model_size,
                parameters: self.model_n_params,
                bits_per_weight: self
                    .model_size
                    .zip(self.model_n_params.filter(|count| *count > 0))
                    .map(|(bytes, count)| 8.0 * bytes as f64 / count as f64),
                ..Model::default()
            },
            backend: Backend {
                name: format!("llama-bench:{device}"),
                engine: "llama-bench".into(),
                device: device.into(),
                settings: settings.clone(),
                reported: Some(settings),
                runtime: Runtime {
                    engine_version: self.build_commit.clone(),
                    device_name: used_gpu.as_ref().and(self.gpu_info.clone()),

                    ..Runtime::default()
                },
                ..Backend::default()
            },
            prompt: Prompt {
                name: if self.n_depth > 0 { format!("{test} @ d{}", self.n_depth) } else { test },
                tokens: if self.n_gen > 0 { self.n_depth } else { self.n_prompt },
                output_tokens: self.n_gen,
                ..Prompt::default()
            },
            runs: self.samples_ns.iter().map(|time_ns| self.run(*time_ns)).collect(),
            warnings: vec![NOT_MEASURED.to_owned()],
            ..Case::default()
        };
        if used_gpu.is_none() && self.gpu().is_some() && self.devices != "none" {
            case.warn(
                "no layer was on the GPU, but this build may still have sent it large products"
                    .to_owned(),
            );
        }
        case.summarize();
        case
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use serde_json::json;

    fn test(more: Value) -> Value {
        let mut test = json!({"model_filename": "/home/ada/m.gguf", "backends": "CPU", "n_gpu_layers": 99, "n_prompt": 0, "n_gen": 100, "avg_ts": 1.0, "samples_ns": [2e9, 4e9]});
        test.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        test
    }

    fn import(source: impl ToString) -> Result<ResultFile> {
        read(&source.to_string(), Tool::default())
    }

    #[test]
    fn rates_come_from_the_samples_and_the_rest_is_null() {
        let tests = [
            test(json!({"n_depth": 7})),
            test(json!({"n_prompt": 512, "n_gen": 0})),
            test(json!({"n_prompt": 5})),
        ];
        for source in [json!(tests).to_string(), tests.each_ref().map(Value::to_string).join("\n")]
        {
            let file = import(source).unwrap();
            let [decode, prefill] = &file.results[..] else {
                panic!("the blended test is left out")
            };
            assert_eq!(
                (
                    decode.decode_tps.as_ref().unwrap().p50,
                    prefill.prefill_tps.as_ref().unwrap().max
                ),
                (37.5, 256.0)
            );
            assert_eq!(
                (decode.model.name.as_str(), decode.prompt.name.as_str(), file.warnings.len()),
                ("m.gguf", "tg100 @ d7", 1)
            );
            assert!(
                prefill.ttft_ms.is_none()
                    && prefill.decode_tps.is_none()
                    && decode.peak_memory_bytes.is_none()
            );
        }
    }

    #[test]
    fn a_gpu_build_with_no_layers_on_the_gpu_is_the_cpu() {
        let device = |backends, layers| {
            import(test(json!({"backends": backends, "n_gpu_layers": layers}))).unwrap().results[0]
                .backend
                .device
                .to_string()
        };
        assert_eq!(
            [device("BLAS,MTL", 0), device("BLAS,MTL", -1), device("CUDA", 99), device("CPU", 99)],
            ["cpu", "metal", "cuda", "cpu"]
        );
    }

    #[test]
    fn a_decimal_comma_is_never_read_as_a_number() {
        assert!(import(r#"[{"n_gen": 5, "samples_ns": [9], "avg_ts": 12,5}]"#).is_err());
    }

    proptest! {
        #![proptest_config(seeded(500))]
        #[test]
        fn damage_is_refused_or_gives_finite_rates(at: prop::sample::Index, text in "[-0-9e.,\\[\\]{}\":]{0,4}") {
            let mut source = json!([test(json!({}))]).to_string();
            let at = at.index(source.len());
            source.replace_range(at..=at, &text);
            for case in import(source).into_iter().flat_map(|file| file.results) {
                prop_assert!(case.runs.iter().all(|run| run.decode_tps.or(run.prefill_tps).is_some_and(f64::is_finite)));
            }
        }
    }
}
