//! Writes what a worker reports into its case.

use super::Job;
use crate::protocol::{Conditions, DeviceName, Generated, Loaded, Memory};
use crate::results;
use crate::results::{Case, Output, Reply, Roofline, Run, Status};
use crate::support::hash;
use crate::worker::Task;
use anyhow::{Result, ensure};

const CHUNKS: &str = "chunks for tokens";
const CHUNKS_COUNTED: &str = "chunks counted by the engine";
const CHUNKS_TOKENIZED: &str = "chunks counted by tokenizing their text";
const CHUNKS_EVEN: &str = "chunks taken as even shares";
const LATE_FIRST_TOKEN: &str = "TTFT is that of a chunk of several tokens";
const ADDED_TEMPLATE: &str = "a template around raw text";
const OWN_COUNT: &str = "its own token counts";
/// NVML's energy counter moves about ten times a second.
const SHORTEST_GPU_ENERGY_S: f64 = 0.5;

/// Fails if the case already has runs, and this worker runs otherwise than the one that made them.
pub fn load(case: &mut Case, loaded: &Loaded) -> Result<()> {
    let (backend, description) = (&mut case.backend, &loaded.description);
    if let Some(earlier) = backend.reported.as_ref().filter(|_| !case.runs.is_empty()) {
        let (old, new) = (&backend.runtime, &description.runtime);
        ensure!(
            *earlier == description.settings
                && (&old.engine_version, &old.device_name, old.offloaded_share)
                    == (&new.engine_version, &new.device_name, new.offloaded_share),
            "the engine now reports other settings, or another version or device, than for this case's earlier runs; measure it afresh"
        );
    }
    backend.settings = description.settings.or(&backend.requested);
    backend.reported = Some(description.settings.clone());
    let earlier_caveats =
        std::mem::replace(&mut backend.runtime, description.runtime.clone()).caveats;
    earlier_caveats.iter().for_each(|known| caveat(case, known));
    case.load_ms = case.load_ms.or(loaded.load_ms);
    case.model.bits_per_weight = description.bits_per_weight.or(case.model.bits_per_weight);
    description.warnings.iter().for_each(|warning| case.warn(warning.clone()));
    Ok(())
}

fn caveat(case: &mut Case, words: &str) {
    let caveats = &mut case.backend.runtime.caveats;
    if !caveats.iter().any(|known| known == words) {
        caveats.push(words.to_owned());
    }
}

pub fn peaks(case: &mut Case, memory: Memory) {
    case.peak_memory_bytes = case.peak_memory_bytes.max(memory.peak_memory_bytes);
    case.peak_footprint_bytes = case.peak_footprint_bytes.max(memory.peak_footprint_bytes);
    case.gpu_memory_bytes = case.gpu_memory_bytes.max(memory.gpu_memory_bytes);
}

/// Empties the case's peaks, so that those of the next worker stand alone.
pub fn take_peaks(case: &mut Case) -> Memory {
    Memory {
        peak_memory_bytes: case.peak_memory_bytes.take(),
        peak_footprint_bytes: case.peak_footprint_bytes.take(),
        gpu_memory_bytes: case.gpu_memory_bytes.take(),
    }
}

/// The figures of one run.
pub fn timings(job: &Job, task: &Task, generated: &Generated) -> Run {
    let computed =
        generated.prompt_tokens.unwrap_or(0).saturating_sub(generated.cached_tokens.unwrap_or(0));
    let times = generated.token_ms.clone();
    let run = if task.request.visible {
        Run { reply: Some(reply(job, task, generated)), ..Run::default() }
    } else if times.len() == generated.count() {
        Run::from_times(computed, times)
    } else if let Some(counts) = tokens_so_far(job, generated) {
        Run::from_counted_chunks(computed, times, counts)
    } else {
        Run::from_chunks(computed, times, generated.count())
    };
    let conversation = task.conversation.filter(|_| job.record.prompt.pool.is_some());
    let cached_tokens = generated.cached_tokens.filter(|cached| task.request.reuse || *cached > 0);
    // A server that does not say what it reused has done an unknown amount of work.
    let is_work_known = !task.request.reuse || cached_tokens.is_some() || job.setup.url.is_none();
    Run {
        prefill_tps: run.prefill_tps.filter(|_| is_work_known),
        conversation,
        prompt_tokens: generated
            .prompt_tokens
            .filter(|_| conversation.is_some() || cached_tokens.is_some()),
        cached_tokens,
        ..run
    }
}

/// The count at each chunk: the engine's own, or else what our tokenizer makes of the first.
fn tokens_so_far(job: &Job, generated: &Generated) -> Option<Vec<Option<usize>>> {
    if !generated.tokens_so_far.is_empty() {
        return Some(generated.tokens_so_far.clone());
    }
    let chunks = generated.token_ms.len();
    let first = generated.pieces.first().filter(|_| chunks > 1)?;
    let in_first = job.tokenizer.as_ref()?.encode(first).ok()?.len();
    Some(Generated::counts_at_ends(chunks, in_first, generated.count()))
}

/// The rate from the first chunk that shows text to the last, by the engine's counts.
fn counted_visible_tps(generated: &Generated) -> Option<f64> {
    let is_shown = |piece: &String| !piece.trim().is_empty();
    let (first, last) =
        (generated.pieces.iter().position(is_shown)?, generated.pieces.iter().rposition(is_shown)?);
    results::rate_between(&generated.token_ms, &generated.tokens_so_far, first, last)
}

fn reply(job: &Job, task: &Task, generated: &Generated) -> Reply {
    let text = generated.pieces.concat();
    let shown = generated
        .pieces
        .iter()
        .zip(&generated.token_ms)
        .filter(|(piece, _)| !piece.trim().is_empty());
    let shown_ms: Vec<f64> = shown.map(|(_, ms)| *ms).collect();
    let tokens = match &job.tokenizer {
        Some(tokenizer) => tokenizer.encode(text.trim()).ok().map(|ids| ids.len()),
        // The engine's count includes thinking, so it is shared out over the pieces.
        None => {
            let with_text = generated.pieces.iter().filter(|piece| !piece.is_empty()).count();
            generated.count().saturating_mul(with_text).checked_div(generated.pieces.len())
        }
    };
    let span_ms = shown_ms
        .first()
        .zip(shown_ms.last())
        .map(|(first, last)| last - first)
        .filter(|span| *span > 0.0);
    Reply {
        task: task.name.clone(),
        first_text_ms: shown_ms.first().copied(),
        // Our own tokenizer comes first, since it is the same for every engine.
        visible_tps: counted_visible_tps(generated).filter(|_| job.tokenizer.is_none()).or(tokens
            .filter(|tokens| *tokens > 1)
            .zip(span_ms)
            .map(|(tokens, span_ms)| 1e3 * (tokens - 1) as f64 / span_ms)),
        completion_ms: generated
            .ended_ms
            .or(generated.token_ms.last().copied())
            .unwrap_or_default(),
        ended_by_itself: generated.ended_ms.is_some(),
        sha256: hash::sha256(text.as_bytes()),
        text,
    }
}

pub fn joules(is_gpu: bool, before: &Conditions, after: &Conditions, seconds: f64) -> Option<f64> {
    let counter = |state: &Conditions| match is_gpu {
        true => state.gpu.as_ref()?.energy_j.filter(|_| seconds >= SHORTEST_GPU_ENERGY_S),
        false => state.energy_j,
    };
    // A counter that has wrapped gives nothing.
    Some(counter(after)? - counter(before)?).filter(|joules| *joules > 0.0)
}

/// Says that a run came in chunks, and how their tokens were counted.
fn chunk_caveats(run: &Run, generated: &Generated) -> Vec<&'static str> {
    if run.chunk_ms.is_empty() {
        return Vec::new();
    }
    let counting = match (run.tokens_so_far.is_empty(), generated.tokens_so_far.is_empty()) {
        (true, _) => CHUNKS_EVEN,
        (false, false) if !generated.is_tokenized => CHUNKS_COUNTED,
        (false, _) => CHUNKS_TOKENIZED,
    };
    let is_late = run.tokens_so_far.first().is_some_and(|first| *first > Some(1));
    [CHUNKS, counting].into_iter().chain(is_late.then_some(LATE_FIRST_TOKEN)).collect()
}

/// Names the case after the model that answered. A resumed case may have had two.
fn answering_model(case: &mut Case, other_model: Option<&str>) {
    const AND: &str = " and ";
    let model = &mut case.model;
    let asked = model.requested_name.clone().unwrap_or_else(|| model.name.clone());
    let answered = other_model.unwrap_or(&asked);
    if model.name == answered || model.name.split(AND).any(|name| name == answered) {
        return;
    }
    let warning = if case.runs.is_empty() {
        model.name = answered.to_owned();
        format!(
            "the server answered with {answered} where {asked} was asked for, so the case has that name; load {asked} there, or give --model that name"
        )
    } else {
        model.name = [&model.name, AND, answered].concat();
        "the server answered with more than one model, so the figures are a mixture; measure it afresh".to_owned()
    };
    model.requested_name = Some(asked);
    case.warn(warning);
}

pub fn run(case: &mut Case, job: &Job, task: &Task, run: Run, generated: Generated) {
    generated.caveats.iter().for_each(|words| caveat(case, words));
    generated.warnings.iter().for_each(|warning| case.warn(warning.clone()));
    chunk_caveats(&run, &generated).into_iter().for_each(|words| caveat(case, words));
    answering_model(case, generated.other_model.as_deref());
    if generated.added_template && case.prompt.templated == Some(false) {
        (case.prompt.templated, case.prompt.requested_raw) = (Some(true), true);
        caveat(case, ADDED_TEMPLATE);
        case.warn("the engine puts its template around raw text, as Ollama does, so the prompt was not raw; leave out --raw, or give the model an empty template".to_owned());
    }
    let has_ids = !case.prompt.ids.is_empty();
    if !has_ids && case.runs.is_empty() {
        case.prompt.tokens = generated.prompt_tokens.unwrap_or_default();
        caveat(case, OWN_COUNT);
    }
    if case.runs.is_empty() && task.request.reuse {
        case.prompt.depth = generated.cached_tokens.unwrap_or(0);
    }
    let text = match &job.tokenizer {
        Some(tokenizer) if run.reply.is_none() && !generated.ids.is_empty() => {
            tokenizer.decode(&generated.ids)
        }
        _ => generated.pieces.concat(),
    };
    let is_first_task = job.tasks.first().is_none_or(|first| first.name == task.name);
    match &case.output {
        // Without ids, each run's prompt starts differently.
        Some(first)
            if has_ids && is_first_task && (first.ids != generated.ids || first.text != text) =>
        {
            case.warn("the output differs between runs, so this engine is not deterministic or keeps state".to_owned());
        }
        Some(_) => {}
        None => {
            case.output =
                Some(Output { sha256: hash::sha256(text.as_bytes()), text, ids: generated.ids })
        }
    }
    case.runs.push(run);
}

pub fn roofline(case: &Case, job: &Job) -> Option<Roofline> {
    let (reads, runtime) =
        (job.bytes_per_token.filter(|_| !case.is_emulated())?, &case.backend.runtime);
    // An engine that names no type keeps f32, and one that names a type of its own most likely 16 bits.
    let bits =
        case.backend.settings.kv_type.as_ref().map_or(32.0, |kind| kind.bits().unwrap_or(16.0));
    let bytes_per_token = reads.weight_bytes + (reads.cache_values as f64 * bits / 8.0) as u64;
    let gbps = bytes_per_token as f64 * case.decode_tps.as_ref()?.p50 / 1e9;
    let limit_gbps = match case.backend.device {
        DeviceName::Cpu => {
            case.samples(|run| Some(run.probes?.memory_gbps)).into_iter().reduce(f64::max)
        }
        _ => runtime.device_memory_gbps,
    };
    Some(Roofline {
        bytes_per_token,
        gbps,
        limit_gbps,
        share: limit_gbps.map(|limit| gbps / limit),
    })
}

pub fn failure(case: &mut Case, error: &anyhow::Error) {
    (case.status, case.error) = (Status::Failed, Some(results::redact(&format!("{error:#}"))));
    case.summarize();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{GpuConditions, NumberType, Probes};
    use crate::testing::{measured_case, stand_in_metadata};
    use crate::tokenizer::Tokenizer;

    #[test]
    fn the_visible_rate_spans_only_visible_text() {
        let tokenizer = Tokenizer::new(&stand_in_metadata(3000)).unwrap();
        let tokens = tokenizer.encode("one two").unwrap().len() as f64;
        let generated = Generated {
            pieces: ["", "\n", "one", " two", "\n"].map(str::to_owned).into(),
            token_ms: vec![100.0, 200.0, 300.0, 800.0, 900.0],
            ended_ms: Some(950.0),
            ..Generated::default()
        };
        let reply = reply(
            &Job { tokenizer: Some(tokenizer.into()), ..Job::default() },
            &Task::default(),
            &generated,
        );
        assert_eq!(
            (reply.first_text_ms, reply.visible_tps, reply.completion_ms),
            (Some(300.0), Some((tokens - 1.0) / 0.5), 950.0)
        );
    }

    /// The case after one run of 12 tokens, of which 8 came at 200 ms and the rest at 100 a second.
    fn chunked(job: &Job, first_text: &str, tokens_so_far: &[usize], visible: bool) -> Case {
        let generated = Generated {
            pieces: [first_text, "a", "b"].map(str::to_owned).into(),
            token_ms: vec![200.0, 220.0, 240.0],
            tokens: Some(12),
            tokens_so_far: tokens_so_far.iter().copied().map(Some).collect(),
            ..Generated::default()
        };
        let (mut case, mut task) = (Case::default(), Task::default());
        task.request.visible = visible;
        run(&mut case, job, &task, timings(job, &task, &generated), generated);
        case
    }

    #[test]
    fn chunks_are_counted_by_the_engine_or_the_tokenizer_and_the_case_says_which() {
        let tokenizer = Tokenizer::new(&stand_in_metadata(3000)).unwrap();
        let eight_tokens = "<|im_end|>".repeat(8);
        let with_tokenizer = Job { tokenizer: Some(tokenizer.into()), ..Job::default() };
        for (job, counts, tps, words) in [
            (&Job::default(), &[8, 10, 12][..], 100.0, CHUNKS_COUNTED),
            (&with_tokenizer, &[], 100.0, CHUNKS_TOKENIZED),
            (&Job::default(), &[], 200.0, CHUNKS_EVEN),
        ] {
            let case = chunked(job, &eight_tokens, counts, false);
            let caveats = &case.backend.runtime.caveats;
            assert_eq!((case.runs[0].decode_tps, caveats[1].as_str()), (Some(tps), words));
            assert_eq!(caveats.iter().any(|words| words == LATE_FIRST_TOKEN), tps == 100.0);
        }
        let visible = chunked(&Job::default(), "text", &[8, 10, 12], true);
        assert_eq!(visible.runs[0].reply.as_ref().unwrap().visible_tps, Some(100.0));
    }

    #[test]
    fn a_case_is_named_after_every_model_that_answered() {
        let mut case = measured_case("asked", "server", &[]);
        let planned = case.clone();
        for (other, name) in [(Some("a"), "a"), (Some("a"), "a"), (None, "a and asked")] {
            answering_model(&mut case, other);
            case.runs.push(Run::default());
            assert_eq!(case.model.name, name);
            assert_eq!(case.key().as_requested(), planned.key().as_requested());
        }
        assert_eq!(case.warnings.len(), 2);
    }

    #[test]
    fn energy_comes_from_the_device_that_worked_and_never_from_a_wrapped_counter() {
        let at = |cpu, gpu| Conditions {
            energy_j: Some(cpu),
            gpu: Some(GpuConditions { energy_j: Some(gpu), ..GpuConditions::default() }),
            ..Conditions::default()
        };
        let (before, after) = (at(10.0, 100.0), at(13.0, 150.0));
        assert_eq!(
            [joules(false, &before, &after, 1.0), joules(true, &before, &after, 1.0)],
            [Some(3.0), Some(50.0)]
        );
        assert_eq!(
            [joules(false, &after, &before, 1.0), joules(true, &before, &after, 0.1)],
            [None; 2]
        );
    }

    #[test]
    fn the_roofline_counts_weights_and_cache() {
        let mut case = measured_case("m", "cpu", &[50.0]);
        case.backend.settings.kv_type = Some(NumberType::F16);
        case.runs[0].probes = Some(Probes { memory_gbps: 40.0, arithmetic_gops: 1.0 });
        let bytes_per_token = Some(crate::measure::BytesPerToken {
            weight_bytes: 380_000_000,
            cache_values: 10_000_000,
        });
        let job = Job { bytes_per_token, ..Job::default() };
        let found = roofline(&case, &job).unwrap();
        assert!(found.bytes_per_token == 400_000_000 && (found.share.unwrap() - 0.5).abs() < 1e-9);
        case.backend.runtime.emulated = true;
        assert!(roofline(&case, &job).is_none());
    }
}
