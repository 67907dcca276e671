//! The command that measures the built-in engine's winner on llama.cpp.

use crate::judge::recommendation::Recommendation;
use crate::judge::result_set::ResultSet;
use crate::protocol::EngineKind;
use crate::report::Screen;
use crate::results::{Case, Limits, Statistic, Weights};
use crate::support::system::shell_word;
use crate::support::text::one_line;
use crate::support::units::percent;
use crate::workload::{Kind, Source};
use unicode_width::UnicodeWidthStr;

pub const REASON: &str = "Another engine has another speed and needs other memory. If your app will use llama.cpp, check the choice there:";

/// The command's words, if there is a winner and the device has only the built-in engine's cases.
pub fn of(found: &Recommendation, set: &ResultSet, limits: &Limits) -> Option<Vec<String>> {
    let entry = found.winner().filter(|_| found.can_choose())?.entry;
    let case = entry.case;
    let backend = &entry.case.backend;
    if backend.engine != EngineKind::BuiltIn || !found.by_engine.is_empty() {
        return None;
    }
    let command = &set.files[entry.file].command;
    let as_given = |flag: &str| {
        let given = command.windows(2).filter(|pair| pair[0] == flag);
        given.flatten().cloned().collect::<Vec<_>>()
    };
    let words = [
        vec!["bench".to_owned(), "run".to_owned()],
        option("--model", Some(model(case, command))),
        switch("--synthetic", case.model.weights == Weights::Synthetic),
        as_given("--catalog"),
        option("--backend", Some(format!("llama.cpp:{}", backend.device))),
        as_given("--via"),
        option("--threads", backend.requested.threads),
        as_given("--context"),
        workload_options(case),
        option("--min-accuracy", limits.min_accuracy.map(percent)),
        option("--max-reply-time", limits.max_reply_ms.map(|ms| format!("{ms}ms"))),
        option("--min-tps", limits.min_tps),
        option("--max-ttft", limits.max_ttft_ms.map(|ms| format!("{ms}ms"))),
        option("--max-memory", limits.max_memory_bytes.map(|bytes| format!("{}MB", bytes / 1e6))),
        option("--limits-on", (limits.statistic == Statistic::SlowTail).then_some("tail")),
    ];
    Some(words.concat())
}

fn option(flag: &str, value: Option<impl ToString>) -> Vec<String> {
    value.map_or(Vec::new(), |value| vec![flag.to_owned(), value.to_string()])
}

fn switch(flag: &str, is_on: bool) -> Vec<String> {
    is_on.then(|| flag.to_owned()).into_iter().collect()
}

/// What `--model` takes for the case. A result names a file without its ending, which its command still has.
fn model(case: &Case, command: &[String]) -> String {
    let name = case.model.requested_name.as_ref().unwrap_or(&case.model.name);
    let mut typed = command.iter().flat_map(|word| word.split([',', '=']));
    let file =
        typed.find(|typed| typed.strip_suffix(".gguf").is_some_and(|stem| stem.ends_with(name)));
    file.unwrap_or(name).to_owned()
}

fn workload_options(case: &Case) -> Vec<String> {
    let workload = &case.workload;
    let has_own_length = matches!(workload.prompt, Source::Length { .. } | Source::Sweep { .. });
    let has_examples = workload.examples().is_some();
    let sample = workload.prompt.sample().filter(|sample| !has_examples || sample.seed.is_some());
    let kind =
        workload.kind.option().filter(|_| workload.kind != Kind::Examples).unwrap_or_default();
    [
        option(
            if has_examples { "--examples" } else { "--prompt" },
            Some(workload.prompt.typed(workload.output_tokens)),
        ),
        option("--output-tokens", (!has_own_length).then_some(workload.output_tokens)),
        kind.split_whitespace().map(str::to_owned).collect(),
        option("--system", workload.has_system.then_some("YOUR_SYSTEM_FILE")),
        option("--json-schema", workload.schema_sha256.as_ref().map(|_| "YOUR_SCHEMA_FILE")),
        switch("--cache-system", workload.caches_system && !has_examples),
        option("--thinking", workload.thinking.then_some("on")),
        switch("--raw", workload.is_raw),
        option("--depth", (workload.depth > 0).then_some(workload.depth)),
        switch("--no-reuse", workload.is_without_reuse()),
        option("--conversations", sample.map(|sample| sample.conversations)),
        option("--seed", sample.and_then(|sample| sample.seed)),
    ]
    .concat()
}

/// The command on one line, as a shell reads it.
pub fn as_line(words: &[String]) -> String {
    words.iter().map(|word| shell_word(&one_line(word))).collect::<Vec<_>>().join(" ")
}

/// The command in lines that fit the screen, except on Windows, whose shells have no common way to continue a line.
pub fn as_lines(words: &[String], screen: Screen) -> String {
    const GOES_ON: &str = " \\";
    let mut lines = vec![String::from(" ")];
    for word in words.iter().map(|word| shell_word(&one_line(word))) {
        let used = lines.last().map_or(0, |line| line.width());
        if used + 1 + word.width() + GOES_ON.len() > screen.columns && !cfg!(windows) {
            lines.push(String::from(" "));
        }
        if let Some(line) = lines.last_mut() {
            *line += &format!(" {word}");
        }
    }
    lines.join(&format!("{GOES_ON}\n")) + "\n"
}
