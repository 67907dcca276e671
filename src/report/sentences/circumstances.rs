//! What every view says of a result file: its machine, its method, its caveats and its warnings.

use crate::judge::result_set::{Entry, ResultSet};
use crate::protocol::Device;
use crate::results::{Bias, Case, Order, ResultFile};
use crate::support::lists::{abridged, grouped, unique};
use crate::support::units;
use crate::workload::{Kind, Pool};

pub const PRIVATE_REPLIES: &str =
    "Replies to your own prompts are not saved; `bench run --keep-text` keeps them.";

pub fn machine(device: &Device) -> String {
    let parts = [
        device.model.clone(),
        device.chip.clone().or(device.cpu.clone()),
        device.cores.map(|cores| units::count(cores, "core")),
        device.memory_bytes.map(units::bytes),
        device.os.clone(),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn day(results: &ResultFile) -> Option<&str> {
    results.started_at.as_ref()?.get(..10)
}

/// When these files were measured, to end a sentence: ` on DAY`, ` from DAY to DAY`, or nothing.
pub fn when(files: &[ResultFile]) -> String {
    let days = || files.iter().filter_map(day);
    match days().min().zip(days().max()) {
        Some((first, last)) if first == last => format!(" on {first}"),
        Some((first, last)) => format!(" from {first} to {last}"),
        None => String::new(),
    }
}

pub fn method(results: &ResultFile) -> String {
    if results.results.iter().any(|case| case.mean_only.is_some()) {
        return "imported means, without their runs".to_owned();
    }
    let protocol = &results.protocol;
    let order = match protocol.order {
        _ if results.results.len() < 2 => "",
        Order::Interleaved => ", cases taking turns",
        Order::Sequential => ", cases one after another",
    };
    let runs = protocol
        .duration_s
        .map_or(units::count(protocol.runs, "run"), |seconds| format!("{seconds} s without pause"));
    let each = match results.results.first().map(|case| case.workload.kind) {
        Some(Kind::Examples) => " of each example",
        Some(Kind::FreshPrompts) => " of each prompt",
        _ => "",
    };
    format!("{runs}{each} after {}{order}", units::count(protocol.warmup, "warm-up"))
}

/// For each file of several conversations, which of them these cases pool.
pub fn pools<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Vec<String> {
    let first_turns = cases.into_iter().filter(|case| case.workload.turn() == Some(1));
    unique(first_turns.filter_map(|case| {
        let Pool { conversations, available, seed } = case.prompt.pool.as_ref()?;
        let taken = match seed {
            Some(seed) => format!("{} of the {available} conversations (seed {seed})", conversations.len()),
            None => format!("all {available} conversations"),
        };
        Some(format!(
            "Each turn of {} pools {taken}, as far as they go. Token counts are those of the one of median length.",
            case.workload.prompt.file()?
        ))
    }))
}

/// Which figures stand for TTFT and the decode rate in this kind of work, unless they are the usual ones.
pub fn stand_in_figures(kind: Kind) -> Option<String> {
    let sentence = match kind {
        Kind::Fixed | Kind::Examples => return None,
        Kind::Visible | Kind::FreshPrompts => {
            "For a visible reply, TTFT is the time to its first text, and the rate is that of its visible tokens."
        }
        Kind::Cold => "For a cold start, TTFT counts from the start of the process.",
        Kind::Sustained { .. } => {
            "For a sustained run, the decode rate is the one at which it settled."
        }
    };
    Some(sentence.to_owned())
}

/// Which finished cases are not ranked, and why.
pub fn unranked(set: &ResultSet) -> Vec<String> {
    let any = |is_so: fn(&Case) -> bool| set.entries.iter().any(|entry| is_so(entry.case));
    let emulated = any(Case::is_emulated).then(|| {
        "A case marked emulated ran on an emulator or a virtual GPU in place of its device. Its times and memory say nothing of that device, so it is not ranked.".to_owned()
    });
    let wrong = any(Case::gives_wrong_output).then(|| {
        "A case marked wrong output ran on an engine that is known to compute its model wrongly, so it is not ranked or recommended.".to_owned()
    });
    emulated.into_iter().chain(wrong).collect()
}

/// A sentence for each prompt's name that stands for unlike work.
pub fn unlike_work(set: &ResultSet) -> Vec<String> {
    let sentence = |works: Vec<&Entry>| {
        let [first, second] = [works[0].case, works[1].case];
        let difference = first.workload.difference(&second.workload);
        format!(
            "The work differs among the cases with the prompt \"{}\": {}. Cases of unlike work are not ranked against each other.",
            first.prompt.name,
            difference.as_deref().unwrap_or("one file does not say what its text was")
        )
    };
    set.namesakes().into_iter().map(sentence).collect()
}

/// The most by which these cases' figures may be off, as in `its decode rate may be up to 9% low`.
fn bias(cases: &[&Case]) -> Option<String> {
    let most = |share: fn(Bias) -> Option<f64>| {
        let largest = cases.iter().filter_map(|case| share(case.backend.bias?)).reduce(f64::max)?;
        Some((100.0 * largest).ceil())
    };
    let parts = [
        most(|bias| bias.decode_low_by).map(|most| format!("decode rate may be up to {most}% low")),
        most(|bias| bias.ttft_high_by).map(|most| format!("TTFT may be up to {most}% high")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| format!("its {}", parts.join(", and its ")))
}

/// For each backend whose figures may be off, a sentence that says by how much.
pub fn biases<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Vec<String> {
    let sentence = |(backend, cases): (String, Vec<&Case>)| {
        Some(format!("{backend} was timed through its server, so {}.", bias(&cases)?))
    };
    grouped(cases, |case| case.backend.short_label()).into_iter().filter_map(sentence).collect()
}

/// For each backend, the rules of the protocol that it cannot keep, and what that may cost.
pub fn caveats<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Vec<String> {
    let line = |(backend, cases): (String, Vec<&Case>)| {
        let mut caveats =
            unique(cases.iter().flat_map(|case| case.backend.runtime.caveats.clone()));
        caveats.extend(bias(&cases));
        (!caveats.is_empty()).then(|| format!("{backend}: {}.", caveats.join("; ")))
    };
    grouped(cases, |case| case.backend.short_label()).into_iter().filter_map(line).collect()
}

/// Each distinct warning once, naming its cases unless it is true of all.
pub fn warnings(results: &ResultFile) -> Vec<String> {
    let all = results
        .results
        .iter()
        .flat_map(|case| case.warnings.iter().map(move |warning| (warning, case)));
    let line = |(warning, cases): (&String, Vec<(&String, &Case)>)| {
        if cases.len() == results.results.len() {
            return warning.clone();
        }
        // A case's label is long, so two are the most that are named.
        let most = if cases.len() == 2 { 2 } else { 1 };
        format!("{}: {warning}", abridged(cases.iter().map(|(_, case)| case.label()), most, "; "))
    };
    results
        .warnings
        .iter()
        .cloned()
        .chain(grouped(all, |(warning, _)| *warning).into_iter().map(line))
        .collect()
}
