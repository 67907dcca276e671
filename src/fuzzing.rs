//! Fuzzing targets: each of our parsers, together with the code that consumes its output.
//!
//! `.ci/fuzz` runs the targets under libFuzzer. The test here gives each target some damaged copies
//! of its seeds.

use crate::catalog::{Catalog, Family, Variant, synthetic};
use crate::engine::arch;
use crate::gguf::Keys;
use crate::judge::{Baselines, Criteria, stored};
use crate::measure::runners;
use crate::measure::{Job, record};
use crate::protocol::{Generated, Request, RunRequest, Tool};
use crate::report;
use crate::report::document::Document;
use crate::report::{Screen, advice, answer, export, history, html};
use crate::results::{Case, Limits, ResultFile};
use crate::tokenizer::{ChatTemplate, Tokenizer};
use crate::worker::{Isolation, RequestHandler, Task};
use crate::workload::Kind;
use crate::{backend, gguf, measure, worker};
use std::time::Instant;

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Runs the target, which must never panic. Returns whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 4] = [
    Target { name: "gguf", seeds: gguf_seeds, run: gguf_header },
    Target { name: "worker", seeds: worker_seeds, run: worker_protocol },
    Target { name: "streams", seeds: stream_seeds, run: event_stream },
    Target { name: "results", seeds: result_seeds, run: imported_or_stored_results },
];

const SAVED_RESULTS: &[u8] = include_bytes!("../tests/data/result-v1.json");

fn gguf_seeds() -> Vec<Vec<u8>> {
    let catalog = Catalog::tiny().unwrap();
    let header = |(family, _): (&Family, _)| {
        let mut layout = family.layout(Variant::Q4_0).unwrap();
        synthetic::store_stand_in_tokenizer(&mut layout.metadata, 300);
        let mut file = Vec::new();
        gguf::write(&mut file, &layout.metadata, &layout.tensors[..6], |tensor| {
            Ok(vec![0; tensor.bytes()])
        })
        .unwrap();
        file.truncate(
            file.len() - layout.tensors[..6].iter().map(|tensor| tensor.bytes()).sum::<usize>(),
        );
        file
    };
    catalog.entries().filter(|(_, variant)| *variant == Variant::Q4_0).map(header).collect()
}

fn gguf_header(input: &[u8]) -> bool {
    let [whole, rest] =
        [Keys::All, Keys::WithoutTokenizer].map(|keys| gguf::read_header(input, 1 << 30, keys));
    assert_eq!(whole.is_ok(), rest.is_ok());
    let Ok((metadata, tensors)) = whole else { return false };
    assert!(tensors.values().all(|tensor| tensor.offset + tensor.bytes() as u64 <= 1 << 30));
    arch::describe(&metadata, 300, &|_| false).ok();
    if let Ok(tokenizer) = Tokenizer::new(&metadata) {
        let text = ChatTemplate::of(&metadata, &tokenizer).ok().flatten().and_then(|template| {
            template.render_whole(&[crate::protocol::Message::new("user", "hé 12")]).ok()
        });
        tokenizer
            .decode(&tokenizer.encode_start(&text.unwrap_or("hé".to_owned())).unwrap_or_default());
    }
    true
}

/// Checks a reply and records it, all the way to a serialized case. Returns false if the checks
/// refuse it.
fn record_if_whole(generated: Generated, visible: bool) -> bool {
    let task = Task {
        request: RunRequest { ids: vec![1, 2], count: 3, visible, ..RunRequest::default() },
        ..Task::default()
    };
    if worker::equal_work(&task.request, 0, &generated).is_err() {
        return false;
    }
    let job = Job { tasks: vec![task.clone()], ..Job::default() };
    let mut case = Case::default();
    let kind = if task.request.visible { Kind::Visible } else { Kind::Fixed };
    let run = runners::of(kind).figures(&job, &task, &generated);
    record::run(&mut case, &job, &task, run, generated);
    case.summarize();
    measure::warnings::of_case(&case);
    serde_json::from_str::<Case>(&serde_json::to_string(&case).unwrap()).unwrap();
    true
}

fn worker_seeds() -> Vec<Vec<u8>> {
    let seeds: [&[u8]; 6] = [
        br#"{"ids":[4,5,6],"token_ms":[1.5,2.5,3.5],"prompt_tokens":2,"cached_tokens":0}"#,
        br#"{"token_ms":[1,2],"tokens":3,"tokens_so_far":[2,3],"pieces":["a","b c"],"ended_ms":4}"#,
        br#"{"op":"run","ids":[1,2],"count":3,"mask":[2]}"#,
        br#"{"op":"score","ids":[1,2,3],"rows":2,"append":true}"#,
        br#"{"op":"step","count":2}"#,
        br#"{"logits":["AACAPwAAAEA="],"error":"no"}"#,
    ];
    seeds.map(<[u8]>::to_vec).into()
}

fn worker_protocol(input: &[u8]) -> bool {
    // These would touch the disk or the sensors, or rightly take seconds.
    let is_costly = match serde_json::from_slice(input) {
        Ok(
            Request::Store(_)
            | Request::Tune(_)
            | Request::Evict { .. }
            | Request::ReadSensors(_)
            | Request::ReadMemory { .. }
            | Request::Hello { .. },
        ) => true,
        Ok(
            Request::Run(RunRequest { count, .. })
            | Request::Profile(RunRequest { count, .. })
            | Request::Step { count },
        ) => count > 10_000,
        Ok(Request::Load(_) | Request::FillCache(_) | Request::Score(_)) | Err(_) => false,
    };
    if is_costly {
        return false;
    }
    let mut handler = RequestHandler::new(Instant::now(), backend::load, Isolation::SharedProcess);
    handler.answer(br#"{"op":"load","model":"","engine":"idle","device":"none","context":9}"#);
    handler.answer(br#"{"op":"run","ids":[1],"count":1}"#);
    let answer = handler.answer(input);
    assert!(answer.is_object());
    worker::read_answer(input).is_ok_and(record_either_way) || answer["error"].is_null()
}

fn record_either_way(generated: Generated) -> bool {
    [false, true].map(|visible| record_if_whole(generated.clone(), visible)).contains(&true)
}

fn stream_seeds() -> Vec<Vec<u8>> {
    let openai = concat!(
        ": hi\r\n\r\ndata: {\"choices\":[{\"delta\":{\"content\":\"é\"}}]}\n\ndata:{\"choices\":[{\"text\":\"b\",\"finish_reason\":\"stop\"}]}\n\n",
        "data: {\"usage\":{\"prompt_tokens\":2,\"completion_tokens\":3}}\n\ndata: [DONE]\n\n"
    );
    let counted = concat!(
        "data: {\"model\":\"m\",\"choices\":[{\"delta\":{}}],\"timings\":{\"predicted_n\":1,\"predicted_ms\":2}}\n\n",
        "data: {\"choices\":[{\"delta\":{\"reasoning\":\"a\"},\"finish_reason\":\"length\"}],\"usage\":{\"prompt_tokens\":2,\"completion_tokens\":3}}\n\n"
    );
    let llama = "data: {\"tokens\":[4],\"content\":\"a\"}\n\ndata: {\"stop\":true,\"tokens_predicted\":3,\"tokens_evaluated\":2,\"timings\":{\"prompt_n\":2}}\n\n";
    let log = "system_info: | CPU : AVX2 = 1 |\noffloaded 4/17 layers\n CUDA0 model buffer size = 2.50 MiB\n  CUDA0: A (1 MiB)";
    [openai, counted, llama, log].map(Vec::from).into()
}

fn event_stream(input: &[u8]) -> bool {
    let recorded: Vec<bool> =
        backend::read_as_every_stream(input).into_iter().map(record_either_way).collect();
    recorded.contains(&true)
}

fn result_seeds() -> Vec<Vec<u8>> {
    let llama_bench = br#"{"cpu_info":"x","backends":"CPU","model_filename":"m.gguf","model_size":900,"model_n_params":1000,"n_threads":2,"n_gpu_layers":0,"n_prompt":0,"n_gen":8,"n_depth":4,"samples_ns":[1000,2000]}"#;
    let compact = serde_json::from_slice::<serde_json::Value>(SAVED_RESULTS).unwrap().to_string();
    let table = "Device 0: G, compute capability 8.6\n| model | size | backend | ngl | ot | test | t/s |\n| -- |\n| m | 1.50 GiB | CUDA | 9 | a|b | pp8 @ d4 | 2.50 ± 0.10 |\nbuild: a1 (2)";
    let csv = "model_filename,cuda,n_gpu_layers,n_prompt,n_gen,avg_ns,avg_ts\n\"m\",1,9,0,8,4000000000,2.0";
    vec![llama_bench.to_vec(), table.into(), csv.into(), compact.into_bytes()]
}

fn imported_or_stored_results(input: &[u8]) -> bool {
    let saved: ResultFile = serde_json::from_slice(SAVED_RESULTS).unwrap();
    let imported =
        crate::import::llama_bench::read(&String::from_utf8_lossy(input), Tool::default());
    let Some(mut file) = imported.ok().or_else(|| serde_json::from_slice(input).ok()) else {
        return false;
    };
    file.results.iter_mut().for_each(Case::summarize);
    for is_wide in [false, true] {
        report::terminal::results::text(&file, Screen::PLAIN, is_wide);
    }
    answer::text(&file, None, Screen::PLAIN);
    let files = [saved, file];
    crate::report::comparison::text(
        &stored::compare(
            &Baselines { named: files[..1].to_vec(), in_folders: files.to_vec() },
            &files[1..],
            &Criteria::default(),
        ),
        Screen::PLAIN,
    );
    advice::text(&files, &Limits { min_tps: Some(20.0), ..Limits::default() }, None, Screen::PLAIN);
    history::document(&files).as_ref().map(html::page).ok();
    html::page(&Document::of(&files, &Limits::default(), None));
    export::csv(&files).unwrap();
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use std::sync::LazyLock;

    static SEEDS: LazyLock<[Vec<Vec<u8>>; 4]> =
        LazyLock::new(|| TARGETS.map(|target| (target.seeds)()));

    #[test]
    fn each_target_accepts_a_seed() {
        for (target, seeds) in TARGETS.iter().zip(&*SEEDS) {
            assert!(seeds.iter().any(|seed| (target.run)(seed)), "{}", target.name);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1500))]
        #[test]
        fn damaged_seeds_cause_no_panic(
            target in 0..TARGETS.len(),
            seed: Index,
            edits in prop::collection::vec((any::<Index>(), prop_oneof![b'0'..=b'9', any::<u8>()]), 1..4),
        ) {
            let mut input = seed.get(&SEEDS[target]).clone();
            edits.iter().for_each(|(at, byte)| *at.get_mut(&mut input) = *byte);
            (TARGETS[target].run)(&input);
        }
    }
}
