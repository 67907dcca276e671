//! Adapts another program's engine to our trait, and checks all of its answers.

use super::{SteppedEngine, greedy};
use crate::device;
use crate::engine::NotFinite;
use crate::gguf::{Gguf, Keys};
use crate::protocol::{EngineDescription, FillCacheRequest, LoadRequest};
use crate::settings::Values;
use crate::support::text;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::path::Path;
use std::time::Instant;

const UNCHECKED_LOGITS: &str = "gives no logits, so bench cannot check that they are finite";

/// A model that another engine has loaded. Only the functions in its [`Abilities`] are called.
pub trait ForeignModel: 'static {
    fn reset(&mut self) -> Result<()>;

    /// Appends tokens, and returns how many tokens the model now holds.
    fn feed(&mut self, ids: &[u32]) -> Result<usize>;

    fn logits(&mut self) -> Result<&[f32]>;

    fn pick(&mut self, _masked_ids: &[u32]) -> Result<u32> {
        bail!("this engine does not pick")
    }

    /// Keeps at most the first `kept` tokens, and returns how many tokens the model now holds.
    fn rewind(&mut self, kept: usize) -> Result<usize>;

    /// JSON with fields of a worker's answer to `load`.
    fn describe(&mut self) -> Option<String>;
}

/// Which of the optional functions an engine has.
#[derive(Clone, Copy)]
pub struct Abilities {
    pub gives_logits: bool,
    pub picks: bool,
    pub rewinds: bool,
}

pub fn threads(request: &LoadRequest) -> usize {
    request.settings.threads.unwrap_or_else(device::usable_cores)
}

/// The options to pass to the engine: the settings by their flags, then the engine's own options.
/// `threads` has a field of its own, and the worker itself applies `cores`.
pub fn options(request: &LoadRequest) -> Vec<(String, String)> {
    let flags = request.settings.values().filter(|(setting, _)| {
        setting.flag != "threads" && !matches!(setting.values, Values::Cores | Values::Pairs)
    });
    let flags = flags.map(|(setting, value)| (setting.flag.to_owned(), value));
    flags.chain(request.settings.engine_options.clone()).collect()
}

/// What an engine's `describe` gives.
#[derive(Deserialize)]
struct Described {
    #[serde(flatten)]
    description: EngineDescription,
    gpu_memory_bytes: Option<u64>,
    vocabulary_size: Option<usize>,
}

impl Described {
    /// Parses the JSON from `describe`. An engine that loaded is assumed to use the requested
    /// device and threads, unless it says otherwise.
    fn read(json: Option<&str>, request: &LoadRequest) -> Result<Self> {
        let mut fields: Map<String, Value> = serde_json::from_str(json.unwrap_or("{}"))?;
        fields.entry("device").or_insert(json!(request.device));
        fields.entry("threads").or_insert(json!(request.settings.threads));
        Ok(serde_json::from_value(fields.into())?)
    }
}

fn embedding_rows(model: &Path) -> Option<usize> {
    let file = Gguf::open_with(model, Keys::WithoutTokenizer).ok()?;
    file.tensor("token_embd.weight").ok()?.dims.get(1).copied()
}

/// Wraps a model that was just loaded for `request`, and reads its description.
pub fn adopt(
    mut model: impl ForeignModel,
    abilities: Abilities,
    request: &LoadRequest,
) -> Result<(Box<dyn SteppedEngine>, EngineDescription)> {
    let probing = Instant::now();
    let json = model.describe();
    let Described { mut description, gpu_memory_bytes, vocabulary_size } =
        Described::read(json.as_deref(), request).with_context(|| {
            let given = text::excerpt(json.as_deref().unwrap_or_default());
            format!("the engine's `describe` must give a JSON object with fields of a worker's answer to `load`, but gave {given}")
        })?;
    let vocabulary_size =
        vocabulary_size.or_else(|| abilities.picks.then(|| embedding_rows(&request.model))?);
    *description.load_parts.probe_ms.get_or_insert(0.0) += 1e3 * probing.elapsed().as_secs_f64();
    if !abilities.gives_logits {
        description.runtime.caveats.push(UNCHECKED_LOGITS.to_owned());
    }
    let backend = Foreign {
        model,
        abilities,
        context: request.context,
        vocabulary_size,
        gpu_memory_bytes,
        masked_ids: Vec::new(),
        held_tokens: 0,
        last_fill: None,
    };
    Ok((Box::new(backend), description))
}

struct Foreign<M> {
    model: M,
    abilities: Abilities,
    context: usize,
    vocabulary_size: Option<usize>,
    gpu_memory_bytes: Option<u64>,
    masked_ids: Vec<u32>,
    held_tokens: usize,
    /// The last request that filled the cache, and how many of its ids the engine could keep. Any
    /// tokens fed since then follow those ids.
    last_fill: Option<(FillCacheRequest, usize)>,
}

impl<M: ForeignModel> Foreign<M> {
    fn borrowed_logits(model: &mut M) -> Result<&[f32]> {
        let logits = model.logits()?;
        ensure!(
            !logits.is_empty(),
            "the engine gave no logits; give one for each token of the vocabulary"
        );
        Ok(logits)
    }

    /// Rewinds the state to its first `kept` tokens, or fewer. Returns how many tokens remain.
    fn rewind(&mut self, kept: usize) -> Result<usize> {
        if kept < self.held_tokens {
            let held = self.model.rewind(kept)?;
            ensure!(
                held <= kept,
                "the engine holds {held} tokens after `rewind` to {kept}; where it cannot go back that far, it must forget every token and report 0"
            );
            self.held_tokens = held;
        }
        Ok(self.held_tokens)
    }

    /// Resets the model, feeds `ids` if there are any, and waits for the device.
    fn compute(&mut self, ids: &[u32], masked_ids: &[u32]) -> Result<()> {
        self.reset(masked_ids)?;
        if ids.is_empty() {
            return Ok(());
        }
        self.feed(ids)?;
        NotFinite::ignore(self.pick())
    }
}

impl<M: ForeignModel> SteppedEngine for Foreign<M> {
    fn reset(&mut self, masked_ids: &[u32]) -> Result<()> {
        self.masked_ids = masked_ids.to_vec();
        self.held_tokens = 0;
        self.last_fill = None;
        self.model.reset()
    }

    fn feed(&mut self, ids: &[u32]) -> Result<()> {
        let fed = self.held_tokens + ids.len();
        let context = self.context;
        ensure!(
            fed <= context,
            "{fed} tokens do not fit the context of {context}; raise --context"
        );
        self.held_tokens = fed;
        let held = self.model.feed(ids)?;
        ensure!(
            held == fed,
            "the engine holds {held} tokens where {fed} were fed; it must take in every token, and add none"
        );
        Ok(())
    }

    fn pick(&mut self) -> Result<u32> {
        if !self.abilities.picks {
            return greedy::pick(Self::borrowed_logits(&mut self.model)?, &self.masked_ids);
        }
        let id = self.model.pick(&self.masked_ids)?;
        ensure!(!self.masked_ids.contains(&id), "the engine picked the masked token {id}");
        if let Some(size) = self.vocabulary_size.filter(|size| id as usize >= *size) {
            bail!("the engine picked token {id}, which is beyond the model's {size} tokens");
        }
        Ok(id)
    }

    fn logits(&mut self) -> Result<Vec<f32>> {
        ensure!(self.abilities.gives_logits, "this engine gives no logits");
        Ok(Self::borrowed_logits(&mut self.model)?.to_vec())
    }

    fn gives_logits(&self) -> bool {
        self.abilities.gives_logits
    }

    /// An engine that picks its own tokens shows us no logits during the run. A NaN in its state
    /// lasts to the end, so the last logits are checked instead.
    fn check_after_run(&mut self) -> Result<()> {
        if self.abilities.picks && self.abilities.gives_logits {
            greedy::pick(Self::borrowed_logits(&mut self.model)?, &[])?;
        }
        Ok(())
    }

    fn fill_cache(&mut self, request: &FillCacheRequest) -> Result<usize> {
        let FillCacheRequest { ids, shared, mask } = request;
        let kept = match self.last_fill.take().filter(|(last, _)| last == request) {
            Some((_, kept)) => {
                if !self.abilities.rewinds || self.rewind(kept)? < kept {
                    self.compute(&ids[..kept], mask)?;
                }
                kept
            }
            None if self.abilities.rewinds || *shared == ids.len() => {
                self.compute(ids, mask)?;
                self.rewind(*shared)?
            }
            None => self.reset(mask).map(|()| 0)?,
        };
        self.last_fill = Some((request.clone(), kept));
        Ok(kept)
    }

    fn gpu_memory_bytes(&self) -> Option<u64> {
        self.gpu_memory_bytes
    }

    fn own_gpu_memory_bytes(&self) -> Option<u64> {
        self.gpu_memory_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::RefCell;
    use std::rc::Rc;

    #[derive(Default)]
    struct Tally {
        held_ids: Vec<u32>,
        computed_tokens: usize,
    }

    /// An engine that can rewind by at most `reach` tokens.
    struct Counting {
        tally: Rc<RefCell<Tally>>,
        reach: usize,
    }

    impl ForeignModel for Counting {
        fn reset(&mut self) -> Result<()> {
            self.tally.borrow_mut().held_ids.clear();
            Ok(())
        }

        fn feed(&mut self, ids: &[u32]) -> Result<usize> {
            let mut tally = self.tally.borrow_mut();
            tally.held_ids.extend(ids);
            tally.computed_tokens += ids.len();
            Ok(tally.held_ids.len())
        }

        fn logits(&mut self) -> Result<&[f32]> {
            Ok(&[1.0])
        }

        fn rewind(&mut self, kept: usize) -> Result<usize> {
            let held_ids = &mut self.tally.borrow_mut().held_ids;
            held_ids.truncate(if held_ids.len() - kept <= self.reach { kept } else { 0 });
            Ok(held_ids.len())
        }

        fn describe(&mut self) -> Option<String> {
            None
        }
    }

    /// For each of two holds of five ids, with a run of three after it: the tokens kept, and those computed.
    fn two_holds(reach: Option<usize>, shared: usize) -> [(usize, usize); 2] {
        let tally = Rc::<RefCell<Tally>>::default();
        let model = Counting { tally: Rc::clone(&tally), reach: reach.unwrap_or(usize::MAX) };
        let abilities = Abilities { gives_logits: true, picks: false, rewinds: reach.is_some() };
        let request = LoadRequest { context: 8, ..LoadRequest::default() };
        let (mut backend, _) = adopt(model, abilities, &request).unwrap();
        let fill = FillCacheRequest { ids: vec![1, 2, 3, 4, 5], shared, mask: Vec::new() };
        [(); 2].map(|()| {
            tally.borrow_mut().computed_tokens = 0;
            let kept = backend.fill_cache(&fill).unwrap();
            assert_eq!(tally.borrow().held_ids, fill.ids[..kept]);
            let computed_tokens = tally.borrow().computed_tokens;
            backend.feed(&[7, 8, 9]).unwrap();
            (kept, computed_tokens)
        })
    }

    #[test]
    fn a_hold_keeps_what_the_engine_truly_can_and_computes_no_more_than_it_must() {
        assert_eq!(two_holds(Some(9), 5), [(5, 5), (5, 0)]);
        assert_eq!(two_holds(Some(9), 3), [(3, 5), (3, 0)]);
        assert_eq!(two_holds(Some(2), 3), [(3, 5), (3, 3)]);
        assert_eq!(two_holds(Some(1), 3), [(0, 5), (0, 0)]);
        assert_eq!(two_holds(Some(0), 5), [(5, 5), (5, 5)]);
        assert_eq!(two_holds(None, 5), [(5, 5), (5, 5)]);
        assert_eq!(two_holds(None, 3), [(0, 0), (0, 0)]);
    }

    #[test]
    fn options_are_the_flags_and_then_the_engines_own() {
        let settings =
            json!({"threads": 2, "cores": "all", "gpu_layers": 3, "engine_options": {"a": "1,2"}});
        let settings = serde_json::from_value(settings).unwrap();
        let pairs = options(&LoadRequest { settings, ..LoadRequest::default() });
        assert_eq!(json!(pairs), json!([["gpu-layers", "3"], ["a", "1,2"]]));
    }
}
