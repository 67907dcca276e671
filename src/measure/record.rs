//! Writes what a worker reports into its case.

use super::{BytesPerToken, Job};
use crate::protocol::{
    Conditions, DeviceName, EnergyScope, Generated, Loaded, Memory, MemoryReaders,
};
use crate::results;
use crate::results::{Backend, Case, Output, Roofline, Run, Status};
use crate::worker::Task;
use anyhow::{Result, ensure};

const CHUNKS: &str = "chunks for tokens";
pub(super) const CHUNKS_COUNTED: &str = "chunks counted by the engine";
pub(super) const CHUNKS_TOKENIZED: &str = "chunks counted by tokenizing their text";
pub(super) const CHUNKS_EVEN: &str = "chunks taken as even shares";
pub(super) const LATE_FIRST_TOKEN: &str = "TTFT is that of a chunk of several tokens";
const ADDED_TEMPLATE: &str = "a template around raw text";
const OWN_COUNT: &str = "its own token counts";
const UNFAIR_TO_DRAFTS: &str = "the server guesses tokens ahead, so a prompt that is repeated or a reply that is forced to go on gives a rate that users will not see; turn its speculation off, or measure that with --fresh-prompts";
const MAY_REMEMBER: &str = "its drafter may remember prompts that it got before this case";
/// NVML's energy counter moves about ten times a second.
const SHORTEST_GPU_ENERGY_S: f64 = 0.5;

/// Records what a worker said when it loaded. Fails if the case already has runs from a worker with
/// other settings, another version or another device.
pub fn load(case: &mut Case, loaded: &Loaded) -> Result<()> {
    let backend = &mut case.backend;
    let description = &loaded.description;
    if let Some(earlier) = backend.reported.as_ref().filter(|_| !case.runs.is_empty()) {
        let old = &backend.runtime;
        let new = &description.runtime;
        ensure!(
            *earlier == description.settings
                && backend.device == description.device
                && old.kernel_variants == new.kernel_variants
                && (&old.engine_version, &old.device_name, old.offloaded_share)
                    == (&new.engine_version, &new.device_name, new.offloaded_share),
            "the engine's settings, version or device now differ from those of this case's earlier runs; measure it afresh"
        );
    }
    backend.device = description.device.clone();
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

/// Raises the case's memory peaks to those in `memory`.
pub fn peaks(case: &mut Case, memory: Memory) {
    case.peak_memory_bytes = case.peak_memory_bytes.max(memory.peak_memory_bytes);
    case.peak_footprint_bytes = case.peak_footprint_bytes.max(memory.peak_footprint_bytes);
    case.gpu_memory_bytes = case.gpu_memory_bytes.max(memory.gpu_memory_bytes);
    // Private and mapped memory are taken from the same reading, so that their sum does not exceed
    // the peak.
    let sum = |private: Option<u64>, mapped: Option<u64>| Some(private?.saturating_add(mapped?));
    if sum(memory.private_memory_bytes, memory.mapped_memory_bytes)
        > sum(case.private_memory_bytes, case.mapped_memory_bytes)
    {
        case.private_memory_bytes = memory.private_memory_bytes;
        case.mapped_memory_bytes = memory.mapped_memory_bytes;
    }
}

/// Removes and returns the case's memory peaks, so that the next worker's peaks are recorded by
/// themselves.
pub fn take_peaks(case: &mut Case) -> Memory {
    Memory {
        peak_memory_bytes: case.peak_memory_bytes.take(),
        peak_footprint_bytes: case.peak_footprint_bytes.take(),
        gpu_memory_bytes: case.gpu_memory_bytes.take(),
        private_memory_bytes: case.private_memory_bytes.take(),
        mapped_memory_bytes: case.mapped_memory_bytes.take(),
    }
}

/// A run's energy in joules, from the counter of the device that did the work, and what that
/// counter covers.
pub fn joules(
    backend: &Backend,
    before: &Conditions,
    after: &Conditions,
    seconds: f64,
) -> Option<(f64, EnergyScope)> {
    let is_gpu = backend.device.is_accelerator();
    let counter = if is_gpu { Conditions::gpu_energy } else { Conditions::cpu_energy };
    let (before_j, _) = counter(before)?;
    let (after_j, scope) = counter(after)?;
    let is_on_nvidia = matches!(backend.device, DeviceName::Cuda | DeviceName::TensorRtRtx)
        || backend.runtime.device_name.as_ref().is_some_and(|name| name.contains("NVIDIA"));
    let is_first_gpu = matches!(backend.device.number(), "" | "0");
    let sees_the_work = match scope {
        _ if backend.runtime.emulated => false,
        // The counter is that of the first NVIDIA GPU, and a laptop's other GPU may have done the
        // work.
        EnergyScope::GpuBoard => is_on_nvidia && is_first_gpu && seconds >= SHORTEST_GPU_ENERGY_S,
        // With Core ML, the Neural Engine may have done the work.
        EnergyScope::GpuCores => backend.device != DeviceName::CoreMl,
        _ => true,
    };
    // A counter that has wrapped or stands still gives nothing.
    (sees_the_work && after_j > before_j).then_some((after_j - before_j, scope))
}

/// The caveats of a run whose tokens came in chunks: that they did, and how they were counted.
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

/// Names the case after the model that answered. In a resumed case, two models may have answered.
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

fn is_one_token_repeated(ids: &[u32]) -> bool {
    const FEWEST_TOKENS: usize = 8;
    ids.len() >= FEWEST_TOKENS && ids.iter().all(|id| *id == ids[0])
}

/// Adds a measured run to its case, with its output, caveats and warnings.
pub fn run(case: &mut Case, job: &Job, task: &Task, mut run: Run, generated: Generated) {
    generated.caveats.iter().for_each(|words| caveat(case, words));
    generated.warnings.iter().for_each(|warning| case.warn(warning.clone()));
    chunk_caveats(&run, &generated).into_iter().for_each(|words| caveat(case, words));
    run.overhead = generated.overhead;
    run.drafts = generated.drafts;
    if generated.drafts.is_some() && job.load_request.settings.speculate.is_none() {
        caveat(case, results::SPECULATES);
        match task.is_fresh {
            true => caveat(case, MAY_REMEMBER),
            false => case.warn(UNFAIR_TO_DRAFTS.to_owned()),
        }
    }
    answering_model(case, generated.other_model.as_deref());
    if generated.added_template && case.prompt.templated == Some(false) {
        case.prompt.templated = Some(true);
        case.prompt.requested_raw = true;
        caveat(case, ADDED_TEMPLATE);
        case.warn("the engine puts its template around raw text, as Ollama does, so the prompt was not raw; leave out --raw, or give the model an empty template".to_owned());
    }
    let has_ids = case.prompt.has_ids();
    if !has_ids && case.runs.is_empty() {
        case.prompt.tokens = generated.prompt_tokens.unwrap_or_default();
        caveat(case, OWN_COUNT);
    }
    if case.runs.is_empty() && task.request.reuse {
        case.prompt.depth = generated.cached_tokens.unwrap_or(0);
    }
    let text = match (&run.reply, &job.tokenizer) {
        (Some(reply), _) => reply.text.clone(),
        (None, Some(tokenizer)) if !generated.ids.is_empty() => tokenizer.decode(&generated.ids),
        _ => generated.pieces.concat(),
    };
    let has_reasoned = run.reply.as_ref().is_some_and(|reply| reply.reasoning.is_some());
    // For a server, the worker gives this warning itself, with a remedy that suits servers.
    if has_reasoned
        && !case.workload.thinking
        && !task.opens_reasoning
        && job.load_request.url.is_none()
    {
        case.warn("the model reasoned although thinking is off; that is timed, and left out of the answer and of the first text".to_owned());
    }
    if case.output.is_none() && is_one_token_repeated(&generated.ids) {
        case.warn(
            "the output is one token repeated; check that the model works on this backend"
                .to_owned(),
        );
    }
    // Without ids each run's prompt starts differently, so only an untimed reply can be compared.
    let text = if has_ids { Some(text) } else { generated.repeatable_text };
    let mut output = text.map(|text| Output::new(text, generated.ids));
    if let Some(prompt) = task.private_prompt() {
        output = output.map(|output| output.made_private(&prompt));
        if let Some(reply) = &mut run.reply {
            reply.sha256 = results::hash_with_prompt(&prompt, reply.text.as_bytes());
            reply.unsaved_text = Some(std::mem::take(&mut reply.text));
            reply.reasoning.iter_mut().for_each(|reasoning| reasoning.text.clear());
        }
        if let Some(answer) = &mut run.answer {
            answer.unsaved_texts = answer.texts.take();
        }
    }
    let is_first_task = job.tasks.first().is_none_or(|first| first.name == task.name);
    match (&case.output, output.filter(|_| is_first_task)) {
        (Some(first), Some(output)) if has_ids && !first.is_same_as(&output) => {
            case.warn("the output differs between runs, so this engine is not deterministic or keeps state".to_owned());
        }
        (Some(_), _) => {}
        (None, output) => case.output = output,
    }
    case.runs.push(run);
}

/// The threads and weights for which to measure memory bandwidth, for the roofline of a case on the
/// CPU. `None` for other devices.
pub fn memory_readers(case: &Case, job: &Job, run: &Run) -> Option<MemoryReaders> {
    let Backend { device, settings, .. } = &case.backend;
    let reads = job.bytes_per_token.filter(|_| *device == DeviceName::Cpu)?;
    let threads = settings.threads?;
    let cores = settings.cores.clone();
    let reached_gbps = run.decode_tps.map(|tps| bytes_per_token(case, reads) as f64 * tps / 1e9);
    Some(MemoryReaders { threads, cores, weight_bytes: reads.weight_bytes, reached_gbps })
}

/// The bytes of weights and of KV cache that the case reads for a token.
fn bytes_per_token(case: &Case, reads: BytesPerToken) -> u64 {
    // An engine that reports no type for its KV cache uses f32. A type that we do not know most
    // likely has 16 bits.
    let bits =
        case.backend.settings.kv_type.as_ref().map_or(32.0, |kind| kind.bits().unwrap_or(16.0));
    reads.weight_bytes + (reads.cache_values as f64 * bits / 8.0) as u64
}

/// The memory bandwidth that the case's decoding used, beside the most that was available.
pub fn roofline(case: &Case, job: &Job) -> Option<Roofline> {
    let reads = job.bytes_per_token.filter(|_| !case.is_emulated())?;
    let runtime = &case.backend.runtime;
    let bytes_per_token = bytes_per_token(case, reads);
    let gbps = bytes_per_token as f64 * case.decode_tps.as_ref()?.p50 / 1e9;
    let limit_gbps = match case.backend.device {
        DeviceName::Cpu => case.samples(|run| run.memory_limit_gbps).into_iter().reduce(f64::max),
        _ => runtime.device_memory_gbps,
    };
    Some(Roofline {
        bytes_per_token,
        gbps,
        limit_gbps,
        share: limit_gbps.map(|limit| gbps / limit),
    })
}

/// Marks the case as failed, with `error` as the cause.
pub fn failure(case: &mut Case, error: &anyhow::Error) {
    case.status = Status::Failed;
    case.error = Some(results::redact(&format!("{error:#}")));
    case.summarize();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{GpuConditions, NumberType};
    use crate::testing::measured_case;

    #[test]
    fn a_private_reply_leaves_only_hashes_that_depend_on_its_prompt() {
        let recorded = |prompt: u32, reply: u32| {
            let mut task = Task { private_texts: Some(Vec::new()), ..Task::default() };
            task.request.ids = vec![prompt];
            let generated = Generated {
                ids: vec![reply; 8],
                pieces: vec!["yes".to_owned()],
                ..Generated::default()
            };
            let mut case = Case::default();
            case.prompt.ids_sha256 = results::hash_of_ids(&task.request.ids);
            run(&mut case, &Job::default(), &task, Run::default(), generated);
            assert!(case.warnings[0].contains("one token repeated"));
            case.output.unwrap()
        };
        let output = recorded(1, 7);
        assert!(output.ids.is_empty() && !serde_json::to_string(&output).unwrap().contains("yes"));
        assert!(output.is_same_as(&recorded(1, 7)) && !output.is_same_as(&recorded(1, 8)));
        assert_ne!(output.sha256, recorded(2, 7).sha256);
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
        let on = |device: &str| Backend { device: device.into(), ..Backend::default() };
        let before = at(10.0, 100.0);
        let mut after = at(13.0, 150.0);
        assert_eq!(joules(&on("cpu"), &before, &after, 0.1), Some((3.0, EnergyScope::CpuPackage)));
        assert_eq!(joules(&on("cuda"), &before, &after, 1.0), Some((50.0, EnergyScope::GpuBoard)));
        assert_eq!(joules(&on("cpu"), &after, &before, 1.0), None);
        assert_eq!(joules(&on("cuda"), &before, &after, 0.1), None);
        assert_eq!(joules(&on("vulkan"), &before, &after, 1.0), None);

        after.energy_scope = Some(EnergyScope::ProcessCpu);
        after.gpu.as_mut().unwrap().energy_scope = Some(EnergyScope::GpuCores);
        assert_eq!(joules(&on("cpu"), &before, &after, 0.1), Some((3.0, EnergyScope::ProcessCpu)));
        assert_eq!(joules(&on("metal"), &before, &after, 0.1), Some((50.0, EnergyScope::GpuCores)));
        assert_eq!(joules(&on("coreml"), &before, &after, 1.0), None);
    }

    #[test]
    fn the_roofline_counts_weights_and_cache() {
        let mut case = measured_case("m", "cpu", &[50.0]);
        case.backend.settings.kv_type = Some(NumberType::F16);
        case.runs[0].memory_limit_gbps = Some(40.0);
        let bytes_per_token =
            Some(BytesPerToken { weight_bytes: 380_000_000, cache_values: 10_000_000 });
        let job = Job { bytes_per_token, ..Job::default() };
        let found = roofline(&case, &job).unwrap();
        assert!(found.bytes_per_token == 400_000_000 && (found.share.unwrap() - 0.5).abs() < 1e-9);
        (case.backend.device, case.backend.settings.threads) = (DeviceName::Cpu, Some(2));
        assert_eq!(memory_readers(&case, &job, &case.runs[0]).unwrap().reached_gbps, Some(20.0));
        case.backend.runtime.emulated = true;
        assert!(roofline(&case, &job).is_none());
    }
}
