//! Every parser of ours, and what runs on its output, against damaged input. `.ci/full` gives each ten minutes.

mod damage;

use crate::catalog::{Catalog, Variant, synthetic};
use crate::compare::{Criteria, Limits, stored};
use crate::engine::arch;
use crate::gguf::Keys;
use crate::measure::{Job, record};
use crate::protocol::{Generated, RunRequest, Tool};
use crate::report::document::Document;
use crate::report::{export, html, summary};
use crate::results::{Case, ResultFile};
use crate::tokenizer::{ChatTemplate, Tokenizer};
use crate::worker::Task;
use crate::{backend, gguf, measure, worker};
use damage::fuzz;

#[test]
fn gguf_header() {
    let catalog = Catalog::tiny().unwrap();
    let header = |(family, _): (&crate::catalog::Family, _)| {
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
    let seeds: Vec<Vec<u8>> =
        catalog.entries().filter(|(_, variant)| *variant == Variant::Q4_0).map(header).collect();
    let whole = fuzz(&seeds.iter().map(Vec::as_slice).collect::<Vec<_>>(), |input| {
        let [whole, rest] =
            [Keys::All, Keys::WithoutTokenizer].map(|keys| gguf::read_header(input, 1 << 30, keys));
        assert_eq!(whole.is_ok(), rest.is_ok());
        let Ok((metadata, tensors)) = whole else { return false };
        assert!(tensors.values().all(|tensor| tensor.offset + tensor.bytes() as u64 <= 1 << 30));
        arch::describe(&metadata, 300, &|_| false).ok();
        if let Ok(tokenizer) = Tokenizer::new(&metadata) {
            let text = ChatTemplate::of(&metadata, &tokenizer)
                .ok()
                .flatten()
                .and_then(|template| template.render("hé 12").ok());
            tokenizer.decode(
                &tokenizer.encode_start(&text.unwrap_or("hé".to_owned())).unwrap_or_default(),
            );
        }
        true
    });
    assert!(whole > 100);
}

/// Takes a reply as far as a saved result.
fn record_if_whole(generated: Generated, visible: bool) -> bool {
    let task = Task {
        request: RunRequest { ids: vec![1, 2], count: 3, visible, ..RunRequest::default() },
        ..Task::default()
    };
    if worker::equal_work(&task.request, &generated).is_err() {
        return false;
    }
    let (job, mut case) = (Job { tasks: vec![task.clone()], ..Job::default() }, Case::default());
    record::run(&mut case, &job, record::timings(&job, &task, &generated), generated);
    measure::warnings::of_case(&case);
    serde_json::from_str::<Case>(&serde_json::to_string(&case).unwrap()).unwrap();
    true
}

#[test]
fn worker_protocol() {
    let seeds: [&[u8]; 6] = [
        br#"{"ids":[4,5,6],"token_ms":[1.5,2.5,3.5],"prompt_tokens":2,"cached_tokens":0}"#,
        br#"{"token_ms":[1,2],"tokens":3,"pieces":["a","b c"],"ended_ms":4}"#,
        br#"{"op":"run","ids":[1,2],"count":3,"mask":[2]}"#,
        br#"{"op":"score","ids":[1,2,3],"rows":2,"append":true}"#,
        br#"{"op":"step","count":2}"#,
        br#"{"logits":["AACAPwAAAEA="],"error":"no"}"#,
    ];
    let mut worker = worker::worker_on_a_fake_gpu();
    let whole = fuzz(&seeds, |input| {
        let answer = worker(input);
        assert!(answer.is_object());
        let is_recorded = worker::read_answer::<Generated>(input).is_ok_and(|generated| {
            [false, true].map(|visible| record_if_whole(generated.clone(), visible)).contains(&true)
        });
        is_recorded || answer["error"].is_null()
    });
    assert!(whole > 10);
}

#[test]
fn event_streams() {
    let openai = concat!(
        ": hi\r\n\r\ndata: {\"choices\":[{\"delta\":{\"content\":\"é\"}}]}\n\ndata:{\"choices\":[{\"text\":\"b\",\"finish_reason\":\"stop\"}]}\n\n",
        "data: {\"usage\":{\"prompt_tokens\":2,\"completion_tokens\":3}}\n\ndata: [DONE]\n\n"
    );
    let llama = "data: {\"tokens\":[4],\"content\":\"a\"}\n\ndata: {\"stop\":true,\"tokens_predicted\":3,\"tokens_evaluated\":2,\"timings\":{\"prompt_n\":2}}\n\n";
    let log = "system_info: | CPU : AVX2 = 1 |\noffloaded 4/17 layers\n CUDA0 model buffer size = 2.50 MiB\n  CUDA0: A (1 MiB)";
    let whole = fuzz(&[openai, llama, log].map(str::as_bytes), |input| {
        let replies = backend::read_as_every_stream(input).into_iter();
        let recorded = replies.flat_map(|generated| {
            [false, true].map(|visible| record_if_whole(generated.clone(), visible))
        });
        recorded.filter(|is_recorded| *is_recorded).count() > 0
    });
    assert!(whole > 10);
}

#[test]
fn imported_and_stored_results() {
    let llama_bench = br#"{"cpu_info":"x","backends":"CPU","model_filename":"m.gguf","model_size":900,"model_n_params":1000,"n_threads":2,"n_gpu_layers":0,"n_prompt":0,"n_gen":8,"n_depth":4,"samples_ns":[1000,2000]}"#;
    let saved: ResultFile =
        serde_json::from_str(include_str!("../../tests/data/result-v1.json")).unwrap();
    let whole = fuzz(&[llama_bench, &serde_json::to_vec(&saved).unwrap()], |input| {
        let imported =
            crate::import::llama_bench::read(&String::from_utf8_lossy(input), Tool::default());
        let Some(mut file) = imported.ok().or_else(|| serde_json::from_slice(input).ok()) else {
            return false;
        };
        file.results.iter_mut().for_each(Case::summarize);
        summary::text(&file);
        let files = [saved.clone(), file];
        crate::report::comparison::text(&stored::compare(
            &files[..1],
            &files[1],
            &[],
            &Criteria::default(),
        ));
        html::page(&Document::of(&files, &Limits::default(), None));
        export::csv(&files).unwrap();
        true
    });
    assert!(whole > 100);
}
