//! The built-in engine and its tokenizer, for an app to generate text with.

use crate::api::Error;
use crate::backend::{self, BackendName, LoadedEngine, SteppedEngine, TuningState, greedy};
use crate::gguf::{Gguf, Value};
use crate::protocol::{EngineKind, LoadRequest, Message, Settings, TuneRequest, TuningProgress};
use crate::settings::MAX_TOKENS;
use crate::tokenizer::{ChatTemplate, ReplyStream, Tokenizer};
use anyhow::{Context, anyhow, bail, ensure};
use std::path::Path;
use std::sync::Arc;

/// The context that `bench run` uses for a prompt that fits in it.
const DEFAULT_CONTEXT: usize = 2048;
const MAX_THREADS: usize = 1024;

/// How to load a [`Model`]. A field that is `None` takes the default of `bench run`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelOptions {
    /// `cpu`, `metal` or `cuda`. The default is Metal where it is available, and otherwise the CPU.
    pub device: Option<String>,
    /// How many threads compute on a CPU. The default is the usable performance cores.
    pub threads: Option<usize>,
    /// The most tokens that the model can hold. The default is 2048, or the model's own limit if
    /// that is less.
    pub context: Option<usize>,
}

/// A GGUF model on bench's built-in engine, with one sequence of tokens. It stays on the thread that loaded it.
///
/// `examples/chat.rs` is a whole program.
pub struct Model {
    backend: Box<dyn SteppedEngine>,
    tokenizer: Arc<Tokenizer>,
    /// The chat template. An unusable template is reported only when a chat needs it.
    template: anyhow::Result<Option<ChatTemplate>>,
    description: String,
    context: usize,
    held_ids: Vec<u32>,
    saved: Option<SavedState>,
    /// Whether nothing was fed since a save or a restore. The saved logits are then used, since the
    /// engine's logits are stale after a restore.
    is_at_saved: bool,
}

/// The parts of a saved state that the engine does not keep itself.
struct SavedState {
    tokens: usize,
    logits: Vec<f32>,
}

/// Turns the tokens of one reply into text as they come.
pub struct TextStream {
    tokenizer: Arc<Tokenizer>,
    stream: ReplyStream,
}

impl TextStream {
    /// The text that this token adds. It is empty for a control token, and for a token that ends
    /// inside a character.
    pub fn next_text(&mut self, id: u32) -> String {
        self.stream.next_text(&self.tokenizer, id)
    }
}

fn load_request(path: &Path, file: &Gguf, options: &ModelOptions) -> anyhow::Result<LoadRequest> {
    let named = options.device.as_deref().map(BackendName::parse);
    let device = match named.unwrap_or_else(|| Ok(BackendName::default_here())) {
        Ok(BackendName { engine: EngineKind::BuiltIn, device }) => device,
        _ => bail!("the built-in engine has no such device; give cpu, metal or cuda"),
    };
    ensure!(
        options.threads.is_none_or(|threads| (1..=MAX_THREADS).contains(&threads)),
        "give from 1 to {MAX_THREADS} threads"
    );
    let key = format!("{}.context_length", file.metadata.architecture()?);
    let most = file.metadata.optional(&key, Value::as_count)?.unwrap_or(MAX_TOKENS).min(MAX_TOKENS);
    let context = options.context.unwrap_or(DEFAULT_CONTEXT.min(most));
    // A GPU's first steps, which are part of loading, take two positions.
    ensure!((2..=most).contains(&context), "give a context of 2 to {most} tokens, not {context}");
    let settings = Settings { threads: options.threads, ..Settings::default() };
    Ok(LoadRequest { model: path.to_owned(), device, context, settings, ..LoadRequest::default() })
}

/// The GPU's best kernel variants for this model, from the cache or by measuring them.
fn tuned_variants(load: &LoadRequest) -> anyhow::Result<Option<String>> {
    if !load.device.is_accelerator() {
        return Ok(None);
    }
    let request = TuneRequest { load: load.clone(), is_fresh: false };
    let mut state = TuningState::default();
    loop {
        match state.advance(&request)? {
            TuningProgress::UnderWay { .. } => {}
            TuningProgress::Done(tuning) => return Ok(Some(tuning.variants)),
            TuningProgress::NothingToTune => return Ok(None),
        }
    }
}

impl Model {
    /// Loads a GGUF file, with the kernels that `bench run` would choose.
    ///
    /// The first load of a model on a GPU tunes those kernels, and keeps the outcome in bench's cache.
    pub fn load(path: impl AsRef<Path>, options: &ModelOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        let loaded = Self::open(path, options);
        loaded.with_context(|| format!("cannot load {}", path.display())).map_err(Error)
    }

    fn open(path: &Path, options: &ModelOptions) -> anyhow::Result<Self> {
        let file = Gguf::open(path)?;
        let mut request = load_request(path, &file, options)?;
        let tokenizer = Tokenizer::of_file(&file)?;
        let template = ChatTemplate::of(&file.metadata, &tokenizer);
        drop(file);
        let tuned = tuned_variants(&request);
        request.tuned_variants = tuned.as_ref().ok().cloned().flatten();
        let (LoadedEngine::Stepped(mut backend), mut description) = backend::load(&request)? else {
            bail!("the built-in engine takes no ids")
        };
        description.warnings.extend(tuned.err().map(|cause| {
            format!("the GPU's kernels could not be tuned ({cause:#}), so the plain ones run")
        }));
        backend.reset(&[])?;
        Ok(Self {
            backend,
            tokenizer: tokenizer.into(),
            template,
            description: serde_json::to_string(&description)?,
            context: request.context,
            held_ids: Vec::new(),
            saved: None,
            is_at_saved: false,
        })
    }

    /// A JSON object that says what runs the model: `device`, `threads`, `kernels`, `warnings` and
    /// more.
    pub fn describe(&self) -> &str {
        &self.description
    }

    /// The token ids of a whole conversation followed by the start of the reply, with thinking off.
    /// Each message is a role and a text.
    pub fn chat_ids(
        &self,
        messages: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<Vec<u32>, Error> {
        let messages =
            messages.iter().map(|(role, text)| Message::new(role.as_ref(), text.as_ref()));
        self.text_ids(&self.render(&messages.collect::<Vec<_>>()).map_err(Error)?)
    }

    fn render(&self, messages: &[Message]) -> anyhow::Result<String> {
        ensure!(!messages.is_empty(), "there are no messages; give one or more");
        let template = self.template.as_ref().map_err(|cause| anyhow!("{cause:#}"))?;
        let lack = "the model has no chat template; use an instruction-tuned one, or a plain text";
        template.as_ref().context(lack)?.render_whole(messages)
    }

    /// The ids of a text that starts a sequence, with no template.
    pub fn text_ids(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.tokenizer.encode_start(text).map_err(Error)
    }

    /// Appends tokens. If an id is unknown, or the tokens do not fit the context, nothing is
    /// appended.
    pub fn feed(&mut self, ids: &[u32]) -> Result<(), Error> {
        let tokens = self.held_ids.len() + ids.len();
        let context = self.context;
        if tokens > context {
            return Err(Error(anyhow!(
                "{tokens} tokens do not fit the context of {context}; reset the model, or load it with a larger one"
            )));
        }
        self.backend.feed(ids).map_err(Error)?;
        self.held_ids.extend(ids);
        self.is_at_saved &= ids.is_empty();
        Ok(())
    }

    /// Every token that the model holds. If a prompt starts with these ids, only the rest of it
    /// needs to be fed.
    pub fn held_ids(&self) -> &[u32] {
        &self.held_ids
    }

    fn saved_logits(&self) -> Option<&[f32]> {
        self.saved.as_ref().filter(|_| self.is_at_saved).map(|saved| &saved.logits[..])
    }

    /// The next token's logits, for a sampler of your own.
    pub fn logits(&mut self) -> Result<Vec<f32>, Error> {
        match self.saved_logits() {
            Some(logits) => Ok(logits.to_vec()),
            None => self.backend.logits().map_err(Error),
        }
    }

    /// The likeliest next token, which is not fed to the model. On a GPU this is quicker than
    /// [`Self::logits`].
    pub fn pick(&mut self) -> Result<u32, Error> {
        match self.saved_logits() {
            Some(logits) => greedy::pick(logits, &[]).map_err(Error),
            None => self.backend.pick().map_err(Error),
        }
    }

    /// Whether this token ends a reply.
    pub fn ends_reply(&self, id: u32) -> bool {
        self.tokenizer.end_ids().contains(&id)
    }

    /// A new [`TextStream`], for turning one reply's tokens into text.
    pub fn text_stream(&self) -> TextStream {
        TextStream { tokenizer: Arc::clone(&self.tokenizer), stream: ReplyStream::default() }
    }

    /// Saves the present state in memory until the next reset. It replaces any state saved before.
    pub fn save_state(&mut self) -> Result<(), Error> {
        let logits = self.logits()?;
        self.saved = None;
        self.is_at_saved = false;
        self.backend.save_state(&self.held_ids).map_err(Error)?;
        self.saved = Some(SavedState { tokens: self.held_ids.len(), logits });
        self.is_at_saved = true;
        Ok(())
    }

    /// Goes back to the saved state and its logits, any number of times. Nothing is computed again.
    pub fn restore_state(&mut self) -> Result<(), Error> {
        let lack = "no state is saved; save one first, and again after a reset";
        let tokens = self.saved.as_ref().context(lack).map_err(Error)?.tokens;
        self.backend.restore_state().map_err(Error)?;
        self.held_ids.truncate(tokens);
        self.is_at_saved = true;
        Ok(())
    }

    /// Forgets every token, and the saved state.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.held_ids.clear();
        self.saved = None;
        self.backend.reset(&[]).map_err(Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Catalog, Variant};
    use crate::testing::{synthetic_model, tiny_model};

    fn options(device: &str, context: usize) -> ModelOptions {
        ModelOptions { device: Some(device.to_owned()), threads: Some(2), context: Some(context) }
    }

    /// `detour_tokens` are fed, and taken back, twice.
    fn check_restoring(mut model: Model, detour_tokens: u32, name: &str) {
        let start = [5, 6, 7, 8, 9];
        let end = [20, 21];
        model.feed(&start).unwrap();
        let saved_logits = model.logits().unwrap();
        let saved_pick = model.pick().unwrap();
        model.feed(&end).unwrap();
        let expected = model.logits().unwrap();

        model.reset().unwrap();
        model.feed(&start).unwrap();
        model.save_state().unwrap();
        for _ in 0..2 {
            model.feed(&Vec::from_iter(100..100 + detour_tokens)).unwrap();
            model.restore_state().unwrap();
            assert_eq!(
                (model.held_ids().to_vec(), model.pick().unwrap()),
                (start.to_vec(), saved_pick)
            );
            assert!(model.logits().unwrap() == saved_logits, "{name}");
            model.save_state().unwrap();
            model.feed(&end).unwrap();
            assert!(model.logits().unwrap() == expected, "{name}");
        }
    }

    #[test]
    fn every_architecture_goes_on_from_a_restored_state_as_if_nothing_had_come_between() {
        let catalog = Catalog::tiny().unwrap();
        let mut families: Vec<_> = catalog.entries().map(|(family, _)| family).collect();
        families.dedup_by_key(|family| &family.name);
        for family in families {
            let (path, _) = synthetic_model(family, Variant::Q4_0, |_| {});
            // More than any window, and than a chunk.
            check_restoring(Model::load(&path, &options("cpu", 600)).unwrap(), 550, &family.name);
        }
    }

    #[test]
    #[cfg(feature = "metal-emulator")]
    fn a_recurrent_model_is_at_saved_on_metal() {
        let (path, _) = tiny_model("lfm2", Variant::Q4_0, |_| {});
        check_restoring(Model::load(&path, &options("metal", 16)).unwrap(), 2, "lfm2");
    }

    fn refuses<T>(outcome: Result<T, Error>, words: &str) {
        let message = outcome.err().unwrap().to_string();
        assert!(message.contains(words), "{message}");
    }

    #[test]
    fn each_misuse_is_named_and_leaves_the_state_as_it_was() {
        let (path, _) = tiny_model("llama", Variant::Q4_0, |_| {});
        refuses(Model::load("gone.gguf", &options("cpu", 4)), "gone.gguf");
        refuses(Model::load(&path, &options("llama.cpp", 4)), "cpu, metal or cuda");
        refuses(Model::load(&path, &options("cpu", 5000)), "2 to 4096");
        let mut model = Model::load(&path, &options("cpu", 4)).unwrap();
        refuses(model.pick(), "no token has been fed");
        refuses(model.save_state(), "no token has been fed");
        refuses(model.chat_ids(&[("", ""); 0]), "no messages");
        model.feed(&[1, 2]).unwrap();
        refuses(model.feed(&[1, 2, 3]), "context of 4");
        refuses(model.feed(&[1, 9999]), "token 9999");
        assert_eq!(model.held_ids(), [1, 2]);
        model.save_state().unwrap();
        model.reset().unwrap();
        refuses(model.restore_state(), "no state is saved");
    }

    #[test]
    fn a_character_of_several_tokens_comes_whole() {
        let (path, _) = tiny_model("llama", Variant::Q4_0, |_| {});
        let model = Model::load(&path, &options("cpu", 4)).unwrap();
        let mut stream = model.text_stream();
        let ids = model.text_ids("🦀").unwrap();
        let pieces: Vec<_> = ids.iter().map(|id| stream.next_text(*id)).collect();
        assert_eq!(pieces, ["", "", "", "🦀"]);
    }
}
