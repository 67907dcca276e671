//! How to repeat the study of a result file: a suite, the command that runs it, and the private inputs.

use crate::protocol::{EngineKind, Settings};
use crate::results::{Between, Case, Order, ResultFile, Weights};
use crate::settings::{SETTINGS, Values, speculation};
use crate::support::lists::unique;
use crate::workload::{Kind, Source, Workload};
use toml::Value;

pub const SUITE_FILE: &str = "study.toml";
/// The real names are not used, since an older result cannot tell a message's text from a file's name.
const SYSTEM_FILE: &str = "system.txt";
const SCHEMA_FILE: &str = "schema.json";
/// Options that no suite may set. A result's command has them without hosts or folders.
const COMMAND_ONLY: [&str; 8] =
    ["engine-option", "url", "worker", "via", "via-program", "llama-cpp", "llama-server", "python"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Recipe {
    /// In TOML.
    pub suite: String,
    pub command: Vec<String>,
    /// A few words for each input that is not in the result.
    pub private_inputs: Vec<String>,
}

/// One `bench run`. What was typed is taken from its command, and the rest is worked out from its cases.
struct Run<'a> {
    file: &'a ResultFile,
    suite: toml::Table,
}

impl Recipe {
    /// `None` for a file that `bench run` did not write.
    pub fn of(file: &ResultFile) -> Option<Self> {
        let is_run = file.command.get(1).is_none_or(|command| command == "run");
        if !is_run || file.results.is_empty() || file.results.iter().any(Case::is_imported) {
            return None;
        }
        let mut run = Run { file, suite: toml::Table::new() };
        run.set("format", ["1"]);
        run.add_models();
        run.add_backends();
        run.add_workloads();
        run.add_repetition();
        Some(Self {
            suite: run.suite.to_string(),
            command: run.command(),
            private_inputs: run.private_inputs(),
        })
    }
}

impl Run<'_> {
    /// Each value that the command gave for an option, by either of its flags.
    fn typed(&self, name: &str, short: Option<char>) -> Vec<String> {
        let flags = [Some(format!("--{name}")), short.map(|letter| format!("-{letter}"))];
        let given = self
            .file
            .command
            .windows(2)
            .filter(|pair| flags.iter().flatten().any(|flag| *flag == pair[0]));
        given.map(|pair| pair[1].clone()).collect()
    }

    fn typed_or(&self, name: &str, short: Option<char>, otherwise: Vec<String>) -> Vec<String> {
        Some(self.typed(name, short)).filter(|typed| !typed.is_empty()).unwrap_or(otherwise)
    }

    /// The distinct values that its cases have.
    fn each(&self, value: impl Fn(&Case) -> Option<String>) -> Vec<String> {
        unique(self.file.results.iter().filter_map(value))
    }

    fn any(&self, is_so: impl Fn(&Case) -> bool) -> bool {
        self.file.results.iter().any(is_so)
    }

    fn set(&mut self, key: &str, values: impl IntoIterator<Item = impl Into<String>>) {
        let value = |text: String| match text.parse::<u32>() {
            Ok(number) if number.to_string() == text => Value::Integer(number.into()),
            _ => Value::String(text),
        };
        let mut values: Vec<Value> = values.into_iter().map(|text| value(text.into())).collect();
        let value = if values.len() > 1 { Some(Value::Array(values)) } else { values.pop() };
        self.suite.extend(value.map(|value| (key.to_owned(), value)));
    }

    /// Sets an option that takes one value. Where cases differ, each had its own default.
    fn set_if_shared(&mut self, key: &str, values: Vec<String>) {
        let values = self.typed_or(key, None, values);
        self.set(key, Some(values).filter(|values| values.len() == 1).unwrap_or_default());
    }

    fn switch(&mut self, key: &str, is_on: bool) {
        self.suite.extend(is_on.then(|| (key.to_owned(), Value::Boolean(true))));
    }

    fn add_models(&mut self) {
        let names = self.each(|case| Some(model_name(case)));
        let typed = self.typed("model", Some('m'));
        let typed: Vec<String> =
            typed.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect();
        self.set("model", if typed.is_empty() { names } else { typed });
        for key in ["quant", "catalog", "projector"] {
            self.set(key, self.typed(key, None));
        }
        self.switch("synthetic", self.any(|case| case.model.weights == Weights::Synthetic));
    }

    fn add_backends(&mut self) {
        let backend = |case: &Case| match &case.backend.engine {
            EngineKind::Server => Some(EngineKind::Server.to_string()),
            _ if !self.typed("worker", None).is_empty() => Some(case.backend.device.to_string()),
            _ => Some(case.backend.name.clone()),
        };
        self.set("backend", self.each(backend));
        for setting in SETTINGS.iter().filter(|setting| !COMMAND_ONLY.contains(&setting.flag)) {
            let value = |case: &Case| setting.value(&case.backend.requested);
            let mut values = self.each(value);
            if values.is_empty() {
                continue;
            }
            let is_unset = |case: &Case| {
                value(case).is_none()
                    && self.any(|other| {
                        other.backend.name == case.backend.name && value(other).is_some()
                    })
            };
            let unset = match setting.values {
                Values::NameOrAuto => Some("auto"),
                Values::Speculations => Some(speculation::OFF),
                _ => None,
            };
            values.splice(..0, unset.filter(|_| self.any(is_unset)).map(str::to_owned));
            self.set(setting.flag, self.typed_or(setting.flag, setting.short_flag, values));
        }
        self.set("context", self.typed("context", None).pop());
        self.switch("no-verify", self.any(|case| case.verified == Some(false)));
    }

    fn add_workloads(&mut self) {
        let workloads = || self.file.results.iter().map(|case| &case.workload);
        let each = |value: fn(&Workload) -> Option<String>| unique(workloads().filter_map(value));
        let any = |is_so: fn(&Workload) -> bool| workloads().any(is_so);
        let has_examples = any(|work| work.examples().is_some());
        let lists = [
            (
                if has_examples { "examples" } else { "prompt" },
                each(|work| Some(work.prompt.typed(work.output_tokens))),
            ),
            ("image", each(|work| Some(work.image.as_ref()?.typed()))),
            ("system", each(|work| work.has_system.then(|| SYSTEM_FILE.to_owned()))),
            (
                "json-schema",
                each(|work| work.schema_sha256.as_ref().map(|_| SCHEMA_FILE.to_owned())),
            ),
        ];
        let depths = any(|work| work.depth > 0).then(|| each(|work| Some(work.depth.to_string())));
        let thinking = any(|work| work.thinking)
            .then(|| each(|work| Some(if work.thinking { "on" } else { "off" }.to_owned())));
        let shared = [
            (
                "output-tokens",
                each(|work| {
                    (!matches!(work.prompt, Source::Length { .. }))
                        .then(|| work.output_tokens.to_string())
                }),
            ),
            // A sample with no seed is the whole file.
            (
                "conversations",
                each(|work| {
                    work.prompt
                        .sample()
                        .filter(|sample| sample.seed.is_some() || work.turn().is_some())
                        .map(|sample| sample.conversations.to_string())
                }),
            ),
            ("seed", each(|work| Some(work.prompt.sample()?.seed?.to_string()))),
            ("duration", each(|work| Some(format!("{}s", work.kind.duration()?.as_secs_f64())))),
        ];
        let switches = [
            ("visible", workloads().all(|work| work.kind == Kind::Visible)),
            ("fresh-prompts", any(|work| work.kind == Kind::FreshPrompts)),
            ("cold", any(|work| work.kind == Kind::Cold)),
            ("raw", any(|work| work.is_raw)),
            ("cache-system", any(|work| work.caches_system) && !has_examples),
            ("no-reuse", any(|work| work.is_without_reuse() && work.kind != Kind::Cold)),
        ];
        lists.into_iter().for_each(|(key, values)| self.set(key, values));
        self.set("depth", depths.unwrap_or_default());
        self.set("thinking", thinking.unwrap_or_default());
        shared.into_iter().for_each(|(key, values)| self.set_if_shared(key, values));
        switches.into_iter().for_each(|(key, is_on)| self.switch(key, is_on));
    }

    fn add_repetition(&mut self) {
        let protocol = &self.file.protocol;
        let runs = protocol.runs.saturating_sub(protocol.added_runs.unwrap_or(0));
        self.set("runs", (runs > 0).then(|| runs.to_string()));
        self.set("warmup", [protocol.warmup.to_string()]);
        self.set("order", (protocol.order == Order::Sequential).then_some("sequential"));
        let pause =
            (protocol.cooldown_ms > 0.0).then(|| format!("{}s", protocol.cooldown_ms / 1e3));
        let cooldown = if protocol.cooldown_auto { Some("auto".to_owned()) } else { pause };
        let between = match protocol.cooldown_between {
            Between::Run => None,
            Between::Round => Some("round"),
            Between::Model => Some("model"),
        };
        self.set("cooldown-between", between.filter(|_| cooldown.is_some()));
        self.set("cooldown", cooldown);
        self.switch("reference-workload", self.any(|case| case.reference.is_some()));
    }

    fn command(&self) -> Vec<String> {
        let mut words = ["bench", "run", "--suite", SUITE_FILE].map(str::to_owned).to_vec();
        for name in COMMAND_ONLY {
            let recorded = SETTINGS.iter().find(|setting| setting.flag == name).map(|setting| {
                let pairs = self.file.results.iter().flat_map(|case| {
                    let alone = |(key, value): (&String, &String)| {
                        let mut settings = Settings::default();
                        settings
                            .engine_options
                            .insert(format!("{}:{key}", case.backend.engine), value.clone());
                        setting.value(&settings)
                    };
                    case.backend.requested.engine_options.iter().filter_map(alone)
                });
                unique(pairs)
            });
            let values = self.typed_or(name, None, recorded.unwrap_or_default());
            words.extend(values.into_iter().flat_map(|value| [format!("--{name}"), value]));
        }
        words.extend(
            self.any(|case| case.backend.runtime.in_process).then(|| "--in-process".to_owned()),
        );
        words
    }

    fn private_inputs(&self) -> Vec<String> {
        let workload =
            |input: fn(&Workload) -> Option<String>| self.each(|case| input(&case.workload));
        let own_files = self.file.results.iter().flat_map(|case| {
            let models = [Some(&case.model), case.drafter.as_ref(), case.projector.as_ref()];
            let own = models
                .into_iter()
                .flatten()
                .filter(|model| model.weights != Weights::Synthetic && model.origin.is_none());
            own.filter_map(|model| {
                let name = model.requested_name.as_ref().unwrap_or(&model.name);
                Some(format!(
                    "the model {name}, whose SHA-256 starts with {:.12}",
                    model.sha256.as_ref()?
                ))
            })
        });
        let typed = |name: &str, words: &str| {
            self.typed(name, None)
                .iter()
                .map(|value| format!("{words} {value}"))
                .collect::<Vec<_>>()
        };
        [
            workload(|work| {
                let contents = if work.examples().is_some() { "examples" } else { "prompts" };
                Some(format!("the {contents} in {}", work.prompt.file()?))
            }),
            workload(|work| {
                work.has_system.then(|| format!("the system message, as {SYSTEM_FILE}"))
            }),
            workload(|work| {
                work.schema_sha256.as_ref().map(|_| format!("the JSON schema, as {SCHEMA_FILE}"))
            }),
            workload(|work| Some(format!("the picture {}", work.image.as_ref()?.file.as_ref()?))),
            unique(own_files),
            typed("catalog", "the catalog"),
            typed("url", "a running server, whose address goes in place of"),
            typed("worker", "the program that ran the engine, in place of"),
            typed("via", "the way to the device, given as"),
        ]
        .concat()
    }
}

/// What `--model` takes for a case's model, as far as a result tells.
fn model_name(case: &Case) -> String {
    let model = &case.model;
    let name = model.requested_name.as_ref().unwrap_or(&model.name);
    let is_gguf_file =
        model.weights == Weights::File && model.tensors.is_some() && !name.ends_with(".gguf");
    if is_gguf_file { format!("{name}.gguf") } else { name.clone() }
}
