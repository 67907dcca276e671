//! The options of a study, other than the engines' settings. Flags and suites both read this table.

use super::option::{Group, InSuite, Kind, StudyOption};
use crate::measure::Cooldown;
use crate::results::{Between, Order};
use crate::settings::{MAX_TOKENS, SETTINGS};
use crate::support::units::{parse_count, parse_duration};
use crate::workload;

const MAX_RUNS: usize = 100_000;

/// Every option of a study, settings included.
pub fn all_options() -> impl Iterator<Item = StudyOption> {
    let settings = SETTINGS.iter().map(|setting| StudyOption {
        name: setting.flag,
        short: setting.short_flag,
        group: Group::Settings,
        in_suite: InSuite::Allowed,
        help: setting.help,
        kind: Kind::Setting(setting),
    });
    OPTIONS.iter().copied().chain(settings)
}

const OPTIONS: &[StudyOption] = &[
    StudyOption {
        name: "model",
        short: Some('m'),
        group: Group::Cases,
        in_suite: InSuite::AsPath,
        help: "A name from `bench models`, a GGUF file, a checkpoint's folder, or hf:owner/repo[/file.gguf] [default: smollm2-135m-4bit]",
        kind: Kind::List("MODEL", |study, item| study.models.push(item.to_owned())),
    },
    StudyOption {
        name: "quant",
        short: None,
        group: Group::Conversion,
        in_suite: InSuite::Allowed,
        help: "What to convert a checkpoint to: 4bit, q4km, 6bit, 8bit or f16 [default: 4bit]",
        kind: Kind::Variants("QUANT", |study, variant| study.quants.push(variant)),
    },
    StudyOption {
        name: "backend",
        short: Some('b'),
        group: Group::Cases,
        in_suite: InSuite::Allowed,
        help: "[engine:]device, such as cpu, metal, cuda, llama.cpp:cpu, mlx:metal, onnx:cpu, litert:gpu, executorch:cpu, openvino:npu or server [default: metal on a Mac, else cpu]",
        kind: Kind::List("BACKEND", |study, item| study.backends.push(item.to_owned())),
    },
    StudyOption {
        name: "prompt",
        short: Some('p'),
        group: Group::Prompts,
        in_suite: InSuite::AsPath,
        help: "short, medium, long, sweep, chat, turns, mixed, P:N (tokens in and out), a text file, or conversations in a .jsonl or .json file",
        kind: Kind::List("PROMPT", |study, item| study.prompts.push(item.to_owned())),
    },
    StudyOption {
        name: "examples",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::AsPath,
        help: "Requests with their right answers, in a .jsonl, .json or .csv file, to time and to score; starter is a set of ours",
        kind: Kind::List("FILE|starter", |study, item| {
            study.prompts.push(item.to_owned());
            study.workload.kinds.push(workload::Kind::Examples);
        }),
    },
    StudyOption {
        name: "image",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::AsPath,
        help: "Add a picture to each prompt: a PNG, JPEG or WebP file, or a size such as 512x512 for one of ours (llama.cpp and servers)",
        kind: Kind::List("FILE|SIZE", |study, item| study.workload.images.push(item.to_owned())),
    },
    StudyOption {
        name: "projector",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::AsPath,
        help: "The mmproj file with which llama.cpp reads pictures, as a path or hf:owner/repo/file.gguf [default: the catalog's, or the one beside an hf: model]",
        kind: Kind::Value("FILE", |study, text| set(&mut study.projector, Ok(text.to_owned()))),
    },
    StudyOption {
        name: "output-tokens",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Tokens to generate, or at most for a reply that ends by itself [default: 128 for a file, 256 for examples, 2048 with thinking]",
        kind: Kind::Value("N", |study, text| {
            set(&mut study.workload.output_tokens, parse_count(text, 1..=MAX_TOKENS))
        }),
    },
    StudyOption {
        name: "system",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::AsPath,
        help: "Add this system message to each prompt",
        kind: Kind::Value("TEXT|FILE", |study, text| {
            set(&mut study.workload.system, Ok(text.to_owned()))
        }),
    },
    StudyOption {
        name: "cache-system",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Have the system message and the tools in the cache before the clock starts, as an app does [default with --examples]",
        kind: Kind::Switch(|study| study.workload.cache_system = true),
    },
    StudyOption {
        name: "json-schema",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::AsPath,
        help: "Keep each reply to this JSON schema, with the cost of that inside the clock",
        kind: Kind::Path("FILE", |study, path| study.workload.json_schema = Some(path)),
    },
    StudyOption {
        name: "thinking",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Whether the model may reason before it answers: on, off, or on,off for both [default: off]",
        kind: Kind::Choices(
            "on|off",
            &[
                ("on", |study| study.workload.thinking.push(true)),
                ("off", |study| study.workload.thinking.push(false)),
            ],
        ),
    },
    StudyOption {
        name: "depth",
        short: Some('d'),
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Tokens to put in the cache before the clock starts, such as 0,1024,4096 [default: 0]",
        kind: Kind::Counts("TOKENS", [0, MAX_TOKENS], |study, depth| {
            study.workload.depths.push(depth)
        }),
    },
    StudyOption {
        name: "no-reuse",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Time each turn of a conversation, or each example, from an empty cache",
        kind: Kind::Switch(|study| study.workload.no_reuse = true),
    },
    StudyOption {
        name: "conversations",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "How many of a file's conversations to sample [default: 8, or all examples]",
        kind: Kind::Value("N", |study, text| {
            set(&mut study.workload.conversations, parse_count(text, 1..=workload::MAX_EXAMPLES))
        }),
    },
    StudyOption {
        name: "seed",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Chooses that sample [default: 0]",
        kind: Kind::Value("N", |study, text| {
            set(
                &mut study.workload.seed,
                parse_count(text, 0..=u32::MAX as usize).map(|seed| seed as u64),
            )
        }),
    },
    StudyOption {
        name: "raw",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Leave out the chat template",
        kind: Kind::Switch(|study| study.workload.raw = true),
    },
    StudyOption {
        name: "visible",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Let replies end by themselves, and time them as a person sees them",
        kind: Kind::Switch(|study| study.workload.kinds.push(workload::Kind::Visible)),
    },
    StudyOption {
        name: "fresh-prompts",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Give a worker each prompt only once, and let replies end, so that speculation is measured fairly [default with --speculate]",
        kind: Kind::Switch(|study| study.workload.kinds.push(workload::Kind::FreshPrompts)),
    },
    StudyOption {
        name: "keep-text",
        short: None,
        group: Group::Prompts,
        in_suite: InSuite::Allowed,
        help: "Keep your own prompts' ids, the system message and the replies in the result, and not only their hashes",
        kind: Kind::Switch(|study| study.keep_text = true),
    },
    StudyOption {
        name: "context",
        short: None,
        group: Group::Cases,
        in_suite: InSuite::Allowed,
        help: "Positions to allocate [default: the larger of 2048 and P + N]",
        kind: Kind::Value("TOKENS", |study, text| {
            set(&mut study.context, parse_count(text, 2..=MAX_TOKENS))
        }),
    },
    StudyOption {
        name: "synthetic",
        short: None,
        group: Group::Catalog,
        in_suite: InSuite::Allowed,
        help: "Use random weights in each model's exact shapes and tensor types, with no download",
        kind: Kind::Switch(|study| study.synthetic = true),
    },
    StudyOption {
        name: "catalog",
        short: None,
        group: Group::Catalog,
        in_suite: InSuite::AsPath,
        help: "Add the families of this TOML file to the catalog",
        kind: Kind::Paths("FILE", |study, path| study.catalogs.push(path)),
    },
    StudyOption {
        name: "llama-cpp",
        short: None,
        group: Group::Engines,
        in_suite: InSuite::Refused,
        help: "A build or an install of llama.cpp, or a release's archive. With --via, it is sent to the device [default: the one on PATH]",
        kind: Kind::Path("DIR", |study, path| study.programs.llama_cpp = Some(path)),
    },
    StudyOption {
        name: "llama-server",
        short: None,
        group: Group::Engines,
        in_suite: InSuite::Refused,
        help: "Reach llama.cpp through this llama-server, and not its library",
        kind: Kind::Path("PROGRAM", |study, path| study.programs.llama_server = Some(path)),
    },
    StudyOption {
        name: "python",
        short: None,
        group: Group::Engines,
        in_suite: InSuite::Refused,
        help: "Your own Python for mlx, onnx, litert, executorch and openvino, in place of what `bench setup` installs",
        kind: Kind::Path("PROGRAM", |study, path| study.programs.python = Some(path)),
    },
    StudyOption {
        name: "url",
        short: None,
        group: Group::Engines,
        in_suite: InSuite::Refused,
        help: "A running OpenAI-compatible server, for --backend server; any key goes in BENCH_API_KEY. Repeat it with names to have several take turns",
        kind: Kind::List("[NAME=]URL", |study, item| study.programs.urls.push(item.to_owned())),
    },
    StudyOption {
        name: "worker",
        short: None,
        group: Group::Engines,
        in_suite: InSuite::Refused,
        help: "Start this command as the worker, to measure an engine of your own",
        kind: Kind::Value("COMMAND", |study, text| {
            set(&mut study.programs.worker, Ok(text.to_owned()))
        }),
    },
    StudyOption {
        name: "via",
        short: None,
        group: Group::Engines,
        in_suite: InSuite::Refused,
        help: "Measure on another device: adb[:SERIAL], ios[:NAME], or a command such as \"ssh pi\"",
        kind: Kind::Value("DEVICE", |study, text| {
            set(&mut study.programs.via, Ok(text.to_owned()))
        }),
    },
    StudyOption {
        name: "via-program",
        short: None,
        group: Group::Engines,
        in_suite: InSuite::Refused,
        help: "Where bench is on that device [default: bench, or with adb the one that it pushes]",
        kind: Kind::Value("PATH", |study, text| {
            set(&mut study.programs.via_program, Ok(text.to_owned()))
        }),
    },
    StudyOption {
        name: "no-verify",
        short: None,
        group: Group::Engines,
        in_suite: InSuite::Allowed,
        help: "Do not check a GPU's logits against the CPU's before timing",
        kind: Kind::Switch(|study| study.no_verify = true),
    },
    StudyOption {
        name: "timeout",
        short: None,
        group: Group::Engines,
        in_suite: InSuite::Allowed,
        help: "Fail a case whose load or run takes longer than this [default: 30m]",
        kind: Kind::Value("TIME", |study, text| set(&mut study.timeout, parse_duration(text))),
    },
    StudyOption {
        name: "runs",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "Measured runs of each case [default: 10, or 1 of each example or fresh prompt]",
        kind: Kind::Value("N", |study, text| {
            set(&mut study.repetition.runs, parse_count(text, 1..=MAX_RUNS))
        }),
    },
    StudyOption {
        name: "warmup",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "Discarded runs before those [default: 2, or 1 for examples and fresh prompts]",
        kind: Kind::Value("N", |study, text| {
            set(&mut study.repetition.warmup, parse_count(text, 0..=MAX_RUNS))
        }),
    },
    StudyOption {
        name: "quick",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "Default to the short prompt, 1 warm-up and 3 runs",
        kind: Kind::Switch(|study| study.repetition.quick = true),
    },
    StudyOption {
        name: "cold",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "Time each run from the start of a new process, with the model out of the page cache",
        kind: Kind::Switch(|study| study.workload.kinds.push(workload::Kind::Cold)),
    },
    StudyOption {
        name: "duration",
        short: None,
        group: Group::RunOnly,
        in_suite: InSuite::Allowed,
        help: "Run each case without pause for this long, to see whether its speed lasts",
        kind: Kind::Value("TIME", |study, text| {
            let duration_ms = parse_duration(text)?.as_millis() as u64;
            study.workload.kinds.push(workload::Kind::Sustained { duration_ms });
            Ok(())
        }),
    },
    StudyOption {
        name: "reference-workload",
        short: None,
        group: Group::RunOnly,
        in_suite: InSuite::Allowed,
        help: "Add runs that take turns with a fixed workload, so that `compare` can tell a change of yours from one of the machine",
        kind: Kind::Switch(|study| study.repetition.uses_reference_workload = true),
    },
    StudyOption {
        name: "in-process",
        short: None,
        group: Group::RunOnly,
        in_suite: InSuite::Refused,
        help: "Run the engine on a thread of bench, as it would in an app, and not in a worker process",
        kind: Kind::Switch(|study| study.programs.in_process = true),
    },
    StudyOption {
        name: "cooldown",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "A pause such as 15s, or auto to wait until the device has cooled",
        kind: Kind::Value("TIME|auto", |study, text| {
            set(&mut study.repetition.cooldown, parse_cooldown(text))
        }),
    },
    StudyOption {
        name: "cooldown-between",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "Where the cooldown goes: before every run, after each round of turns, or when the model changes [default: run]",
        kind: Kind::Choice(
            "WHAT",
            &[
                ("run", |study| study.repetition.cooldown_between = Some(Between::Run)),
                ("round", |study| study.repetition.cooldown_between = Some(Between::Round)),
                ("model", |study| study.repetition.cooldown_between = Some(Between::Model)),
            ],
        ),
    },
    StudyOption {
        name: "cooldown-limit",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "The longest wait for the device to cool [default: 5m]",
        kind: Kind::Value("TIME", |study, text| {
            set(&mut study.repetition.cooldown_limit, parse_duration(text))
        }),
    },
    StudyOption {
        name: "order",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "Whether cases take turns run by run, or each finishes before the next [default: interleaved]",
        kind: Kind::Choice(
            "ORDER",
            &[
                ("interleaved", |study| study.repetition.order = Order::Interleaved),
                ("sequential", |study| study.repetition.order = Order::Sequential),
            ],
        ),
    },
    StudyOption {
        name: "require-quiet",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "Refuse to start on battery, in low-power mode, when hot, or beside other load",
        kind: Kind::Switch(|study| study.repetition.require_quiet = true),
    },
    StudyOption {
        name: "ignore-memory",
        short: None,
        group: Group::Repetition,
        in_suite: InSuite::Allowed,
        help: "Load a model even if it seems not to fit in the free memory",
        kind: Kind::Switch(|study| study.repetition.ignore_memory = true),
    },
];

fn set<T>(field: &mut Option<T>, parsed: Result<T, String>) -> Result<(), String> {
    *field = Some(parsed?);
    Ok(())
}

fn parse_cooldown(text: &str) -> Result<Cooldown, String> {
    if text.eq_ignore_ascii_case("auto") {
        Ok(Cooldown::Auto)
    } else {
        parse_duration(text).map(Cooldown::Fixed)
    }
}
