//! The worker's side of the protocol: the answer to each request.

use super::constraint::{Constraint, IndexedVocabulary};
use super::timed::{Clock, milliseconds};
use super::{loading, timed};
use crate::backend::{LoadedEngine, SteppedEngine, TuningState};
use crate::device::Sensors;
use crate::gguf::Gguf;
use crate::protocol::{
    Capability, Device, EngineDescription, Failure, FillCacheRequest, Generated, Hello,
    LoadRequest, Loaded, Memory, MemoryReading, OperationTime, Profile, Request, RunRequest,
    ScoreRequest, Scored,
};
use crate::tokenizer::Tokenizer;
use crate::{device, protocol};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, to_value};
use std::path::PathBuf;
use std::sync::OnceLock;

/// The capabilities that this worker has with any engine.
const ALWAYS: [Capability; 5] = [
    Capability::ReadMemory,
    Capability::ReadSensors,
    Capability::Store,
    Capability::Evict,
    Capability::Visible,
];
/// The further capabilities that it has with an engine that runs its own decode loop.
const WHEN_STREAMED: [Capability; 6] = [
    Capability::Images,
    Capability::Reuse,
    Capability::History,
    Capability::Tools,
    Capability::Thinking,
    Capability::Schema,
];
const MAX_COUNT: usize = 1 << 22;

/// Whether a worker has a process to itself, so that the process's memory peak is the model's.
#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    OwnProcess,
    SharedProcess,
}

/// The program that a worker is part of.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Bench,
    /// Another program that uses this library's worker loop. It must not report itself as a build
    /// of `bench`.
    OtherProgram,
}

/// The state of one worker. `C` is its clock, and `L` the function that loads its engine.
pub struct RequestHandler<C, L> {
    owner: Owner,
    isolation: Isolation,
    clock: C,
    load: Option<L>,
    engine: Option<LoadedEngine>,
    model: PathBuf,
    /// Loaded only for visible replies, so that it adds nothing to the memory peak of other cases.
    tokenizer: Option<Tokenizer>,
    /// Built only for a reply with a schema, for the same reason.
    indexed_vocabulary: Option<IndexedVocabulary>,
    /// The last token picked, which has not been fed yet.
    pending_id: Option<u32>,
    /// The ids that the last request left in the KV cache, if that request was `hold`.
    held_ids: Vec<u32>,
    device: OnceLock<Device>,
    sensors: Sensors,
    tuning: TuningState,
}

fn stepped(engine: &mut Option<LoadedEngine>) -> Result<&mut dyn SteppedEngine> {
    match engine {
        Some(LoadedEngine::Stepped(backend)) => Ok(backend.as_mut()),
        Some(LoadedEngine::Streamed(_)) => bail!("this engine answers only whole runs"),
        None => bail!("no model is loaded; send `load` first"),
    }
}

impl<C: Clock, L: FnOnce(&LoadRequest) -> Result<(LoadedEngine, EngineDescription)>>
    RequestHandler<C, L>
{
    pub fn new(clock: C, load: L, isolation: Isolation) -> Self {
        Self {
            owner: Owner::Bench,
            isolation,
            clock,
            load: Some(load),
            engine: None,
            model: PathBuf::new(),
            tokenizer: None,
            indexed_vocabulary: None,
            pending_id: None,
            held_ids: Vec::new(),
            device: OnceLock::new(),
            sensors: Sensors::default(),
            tuning: TuningState::default(),
        }
    }

    pub fn owned_by(self, owner: Owner) -> Self {
        Self { owner, ..self }
    }

    pub fn answer(&mut self, line: &[u8]) -> Value {
        let request = serde_json::from_slice(line).context("the request is not understood");
        let reply = request.and_then(|request| self.dispatch(request));
        reply.unwrap_or_else(|error| serde_json::json!(Failure { error: format!("{error:#}") }))
    }

    fn dispatch(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Hello { brief, .. } => to_value(self.hello(brief)),
            Request::Tune(request) => {
                if self.isolation == Isolation::SharedProcess {
                    loading::note_use_of(&request.load.device);
                }
                to_value(self.tuning.advance(&request)?)
            }
            Request::Load(load_request) => to_value(self.load(&load_request)?),
            Request::FillCache(request) => {
                self.fill_cache(&request).map(|()| Ok(serde_json::json!({})))?
            }
            Request::Run(request) => to_value(self.run(&request)?),
            Request::Step { count } => to_value(self.step(count)?),
            Request::Score(request) => to_value(self.score(&request)?),
            Request::ReadMemory { reset_peak } => to_value(self.read_memory(reset_peak)),
            Request::Profile(request) => to_value(self.profile(&request)?),
            Request::ReadSensors(request) => to_value(self.sensors.read(&request)),
            Request::Store(request) => to_value(super::store::receive(&request)?),
            Request::Evict { model } => to_value(super::eviction::evict(&model)),
        }?)
    }

    fn hello(&self, is_brief: bool) -> Hello {
        Hello {
            protocol: protocol::VERSION,
            capabilities: self.capabilities(),
            tool: (self.owner == Owner::Bench && !is_brief).then(super::this_tool),
            pid: Some(std::process::id()),
        }
    }

    fn capabilities(&self) -> Vec<Capability> {
        let (scores, profiles, keeps_cache) = match &self.engine {
            Some(LoadedEngine::Streamed(_)) => return [&ALWAYS[..], &WHEN_STREAMED].concat(),
            Some(LoadedEngine::Stepped(backend)) => {
                (backend.gives_logits(), backend.can_be_profiled(), backend.keeps_cache())
            }
            None => (true, self.owner == Owner::Bench, false),
        };
        let mut capabilities = [&ALWAYS[..], &[Capability::Step]].concat();
        capabilities.extend(scores.then_some(Capability::Score));
        capabilities.extend((scores && self.engine.is_some()).then_some(Capability::Schema));
        capabilities.extend(profiles.then_some(Capability::Profile));
        let tunes = self.owner == Owner::Bench && self.engine.is_none();
        capabilities.extend(tunes.then_some(Capability::Tune));
        capabilities.extend(keeps_cache.then_some(Capability::Reuse));
        capabilities
    }

    fn backend(&mut self) -> Result<&mut dyn SteppedEngine> {
        stepped(&mut self.engine)
    }

    fn load(&mut self, load_request: &LoadRequest) -> Result<Loaded> {
        ensure!(load_request.context <= MAX_COUNT, "the context is over the limit of {MAX_COUNT}");
        let load = self.load.take().context("a worker loads only once; start another")?;
        let start = self.clock.now();
        let (engine, description) = loading::on_chosen_cores(load_request, load)?;
        let load_ms = match &engine {
            LoadedEngine::Stepped(_) => {
                let probe_ms = description.load_parts.probe_ms.unwrap_or_default();
                Some((milliseconds(self.clock.now() - start) - probe_ms).max(0.0))
            }
            LoadedEngine::Streamed(service) => service.load_ms(),
        };
        self.engine = Some(engine);
        self.model = load_request.model.clone();
        Ok(Loaded { load_ms, capabilities: Some(self.capabilities()), description })
    }

    fn fill_cache(&mut self, request: &FillCacheRequest) -> Result<()> {
        let FillCacheRequest { ids, shared, .. } = request;
        ensure!((1..=ids.len()).contains(shared), "`shared` must be from 1 to the number of ids");
        self.pending_id = None;
        self.held_ids = Vec::new();
        if let Some(LoadedEngine::Streamed(service)) = &mut self.engine {
            return service.fill_cache(request);
        }
        let kept = self.backend()?.fill_cache(request)?;
        self.held_ids = ids[..kept].to_vec();
        Ok(())
    }

    /// Prepares the engine for a prompt, and returns the part of the prompt that is not in the
    /// cache.
    fn start<'a>(&mut self, request: &'a RunRequest) -> Result<&'a [u32]> {
        let held_ids = std::mem::take(&mut self.held_ids);
        let backend = self.backend()?;
        match request.ids.strip_prefix(&held_ids[..]) {
            Some(rest) if request.reuse && !held_ids.is_empty() && !rest.is_empty() => {
                backend.wake().map(|()| rest)
            }
            _ => {
                backend.reset(if request.visible { &[] } else { &request.mask })?;
                Ok(&request.ids)
            }
        }
    }

    fn run(&mut self, request: &RunRequest) -> Result<Generated> {
        self.pending_id = None;
        if let Some(LoadedEngine::Streamed(service)) = &mut self.engine {
            return service.generate(request);
        }
        if request.visible && self.engine.is_some() && self.tokenizer.is_none() {
            self.tokenizer = Some(Tokenizer::of_file(&Gguf::open(&self.model)?)?);
        }
        if request.schema.is_some() && self.indexed_vocabulary.is_none() {
            ensure!(request.visible, "only a visible reply can be constrained to a schema");
            self.indexed_vocabulary =
                self.tokenizer.as_ref().map(IndexedVocabulary::of).transpose()?;
        }
        let ids = self.start(request)?;
        let generated = match self.tokenizer.as_ref().filter(|_| request.visible) {
            Some(tokenizer) => {
                check_work(ids, request.count)?;
                let backend = stepped(&mut self.engine)?;
                let constrain = || {
                    let both = request.schema.as_ref().zip(self.indexed_vocabulary.as_ref());
                    both.map(|(schema, vocabulary)| {
                        Constraint::new(schema, request, tokenizer, vocabulary)
                    })
                    .transpose()
                };
                timed::reply(
                    backend,
                    &self.clock,
                    ids,
                    request,
                    tokenizer.reply_decoder(),
                    constrain,
                )?
            }
            None => self.generate(ids, request.count)?,
        };
        self.backend()?.check_after_run()?;
        Ok(Generated {
            prompt_tokens: Some(request.ids.len()),
            cached_tokens: Some(request.ids.len() - ids.len()),
            ..generated
        })
    }

    fn generate(&mut self, ids: &[u32], count: usize) -> Result<Generated> {
        check_work(ids, count)?;
        self.pending_id = None;
        let generated = timed::generate(stepped(&mut self.engine)?, &self.clock, ids, count)?;
        self.pending_id = generated.ids.last().copied();
        Ok(generated)
    }

    fn step(&mut self, count: usize) -> Result<Generated> {
        let id = self.pending_id.context("there is no run to continue; send `run` first")?;
        self.generate(&[id], count)
    }

    fn score(&mut self, request: &ScoreRequest) -> Result<Scored> {
        ensure!(
            (1..=request.ids.len()).contains(&request.rows),
            "`rows` must be from 1 to the number of ids"
        );
        self.pending_id = None;
        self.held_ids = Vec::new();
        let backend = self.backend()?;
        if !request.append {
            backend.reset(&[])?;
        }
        let (prefix, rest) = request.ids.split_at(request.ids.len() - request.rows + 1);
        let row = |ids: &[u32]| {
            backend.feed(ids)?;
            Ok(Scored::encode_row(&backend.logits()?))
        };
        Ok(Scored {
            logits: [prefix].into_iter().chain(rest.chunks(1)).map(row).collect::<Result<_>>()?,
        })
    }

    fn read_memory(&self, reset_peak: bool) -> MemoryReading {
        let (pid, gpu_memory_bytes) = match &self.engine {
            Some(LoadedEngine::Streamed(service)) => {
                (service.process_id().map(device::largest_in_tree), service.gpu_memory_bytes())
            }
            Some(LoadedEngine::Stepped(backend)) => match self.isolation {
                Isolation::OwnProcess => (Some(std::process::id()), backend.gpu_memory_bytes()),
                Isolation::SharedProcess => (None, backend.own_gpu_memory_bytes()),
            },
            None => (Some(std::process::id()), None),
        };
        let pid = pid.filter(|_| self.isolation == Isolation::OwnProcess);
        let memory =
            Memory { gpu_memory_bytes, ..pid.map(device::peak_memory).unwrap_or_default() };
        if let Some(pid) = pid.filter(|_| reset_peak) {
            device::reset_peak_memory(pid);
        }
        MemoryReading { device: Some(self.device.get_or_init(device::describe).clone()), memory }
    }

    fn profile(&mut self, request: &RunRequest) -> Result<Profile> {
        let ids = self.start(request)?;
        let prefill = self.profiled(|handler| handler.generate(ids, 1))?;
        let steps = request.count.saturating_sub(1);
        let decode =
            if steps > 0 { self.profiled(|handler| handler.step(steps))? } else { Vec::new() };
        Ok(Profile { prefill, decode })
    }

    fn profiled<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Vec<OperationTime>> {
        self.backend()?.start_profile()?;
        let outcome = work(self);
        let steps =
            self.backend()?.finish_profile().into_iter().map(|(step, spent)| OperationTime {
                name: step.name().to_owned(),
                ms: milliseconds(spent.time),
                bytes: (spent.bytes > 0).then_some(spent.bytes),
            });
        outcome.map(|_| steps.collect())
    }
}

fn check_work(ids: &[u32], count: usize) -> Result<()> {
    ensure!(
        !ids.is_empty() && (1..=MAX_COUNT).contains(&count),
        "at least one id and a count from 1 to {MAX_COUNT} are needed"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::timed::tests::{FakeClock, FakeGpu};
    use serde_json::json;

    fn answers<const N: usize>(requests: [Value; N]) -> [Value; N] {
        let clock = FakeClock::default();
        let mut handler = RequestHandler::new(
            clock.clone(),
            |_: &LoadRequest| {
                clock.pass_ms(3000);
                Ok((
                    LoadedEngine::Stepped(Box::new(FakeGpu::on(clock.clone()))),
                    EngineDescription::default(),
                ))
            },
            Isolation::OwnProcess,
        );
        requests.map(|request| handler.answer(request.to_string().as_bytes()))
    }

    fn load() -> Value {
        json!({"op": "load", "model": "m", "engine": "e", "device": "d", "context": 9, "from_the_future": 1})
    }

    #[test]
    fn loading_and_resetting_stay_out_of_the_first_token() {
        let [loaded, run, step] = answers([
            load(),
            json!({"op": "run", "ids": [5], "count": 2, "mask": [2]}),
            json!({"op": "step", "count": 2}),
        ]);
        assert_eq!((&loaded["load_ms"], &run["token_ms"]), (&json!(3000.0), &json!([50.0, 60.0])));
        assert_eq!((&step["ids"], &step["token_ms"]), (&json!([103, 104]), &json!([10.0, 20.0])));
    }

    #[test]
    fn held_ids_stay_off_the_clock_unless_they_would_have_to_be_wound_back() {
        let fill_cache =
            |shared| json!({"op": "hold", "ids": [5, 6], "shared": shared, "mask": [2]});
        let run = |ids| json!({"op": "run", "ids": ids, "count": 1, "mask": [2], "reuse": true});
        let [_, _, kept, again, _, rewritten] = answers([
            load(),
            fill_cache(2),
            run([5, 6, 7]),
            run([5, 6, 7]),
            fill_cache(1),
            run([5, 8, 7]),
        ]);
        for (run, cached, ms) in [(kept, 2, 10.0), (again, 0, 50.0), (rewritten, 0, 50.0)] {
            assert_eq!((&run["cached_tokens"], &run["token_ms"]), (&json!(cached), &json!([ms])));
            assert_eq!((&run["prompt_tokens"], &run["ids"]), (&json!(3), &json!([103])));
        }
    }

    #[test]
    fn a_model_that_prefers_eos_still_yields_every_token() {
        let [_, run] =
            answers([load(), json!({"op": "run", "ids": [5], "count": 128, "mask": [2]})]);
        let ids = run["ids"].as_array().unwrap();
        assert!(ids.len() == 128 && !ids.contains(&json!(2)));
    }

    #[test]
    fn scores_come_after_each_of_the_last_ids() {
        let [_, first, more] = answers([
            load(),
            json!({"op": "score", "ids": [5, 6, 7], "rows": 2}),
            json!({"op": "score", "ids": [8], "rows": 1, "append": true}),
        ]);
        let rows = [&first["logits"][0], &first["logits"][1], &more["logits"][0]]
            .map(|row| Scored::decode_row(row.as_str().unwrap()).unwrap());
        assert_eq!(rows, [[2.0, -0.5], [3.0, -0.5], [4.0, -0.5]]);
    }

    #[test]
    fn only_what_the_engine_can_do_is_offered() {
        let load_idle = |request: &LoadRequest| {
            crate::backend::load(&LoadRequest { engine: "idle".into(), ..request.clone() })
        };
        let mut handler =
            RequestHandler::new(FakeClock::default(), load_idle, Isolation::OwnProcess);
        let [with_logits] = answers([load()]);
        let without = handler.answer(load().to_string().as_bytes());
        let offers = |loaded: &Value| {
            ["step", "score", "profile"]
                .map(|name| loaded["capabilities"].as_array().unwrap().contains(&json!(name)))
        };
        assert_eq!(
            [offers(&with_logits), offers(&without)],
            [[true, true, false], [true, false, false]]
        );
    }

    #[test]
    fn a_bad_request_is_an_error_and_the_worker_goes_on() {
        let [early, unknown, loaded, step, empty] = answers([
            json!({"op": "run", "ids": [1], "count": 1}),
            json!({"op": "dance"}),
            load(),
            json!({"op": "step", "count": 1}),
            json!({"op": "run", "ids": [], "count": 1}),
        ]);
        assert!([early, unknown, step, empty].iter().all(|reply| reply["error"].is_string()));
        assert!(loaded["error"].is_null());
    }
}
