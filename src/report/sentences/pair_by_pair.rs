//! Which backend or setting wins, in sentences.

use super::audience::Audience;
use super::who_is_ahead;
use crate::judge::case_pair::CasePair;
use crate::judge::crossover::{Rates, TASKS};
use crate::judge::ranking::Lead;
use crate::judge::result_set::{Entry, ResultSet};
use crate::judge::{case_pair, crossover, workloads};
use crate::protocol::{CodePath, DeviceName, EngineKind};
use crate::results::{Case, Metric, Status};
use crate::support::lists::grouped;
use crate::support::units::figure;
use crate::workload::Source;
use crate::workload::Sweep;

/// A heading, and what there is to say under it.
pub type Finding = (String, Vec<String>);

pub fn findings(set: &ResultSet, audience: Audience) -> Vec<Finding> {
    let pairs = case_pair::of(set);
    let mut findings: Vec<Finding> =
        pairs.iter().map(|pair| winner_of_each_phase(*pair, audience)).collect();
    let by_length = pairs
        .into_iter()
        .filter(|pair| pair.first.case.workload.times_whole_prompt() && is_decided(*pair));
    let groups = grouped(by_length, |CasePair { first, other }| {
        let curve = first.case.workload.apart_from(Sweep::Length);
        (first.file, &first.series, &other.series, curve)
    });
    findings.extend(groups.iter().filter_map(|(_, lengths)| tasks(lengths)));
    findings.extend(start_up_costs(set));
    findings.extend(set.files.iter().find_map(|file| metal_kernels(&file.results, audience)));
    findings
}

/// Which kernels the built-in engine ran on Metal, if it is compared with the CPU and llama.cpp is not.
fn metal_kernels(cases: &[Case], audience: Audience) -> Option<Finding> {
    let ran = |engine: EngineKind, device: DeviceName| {
        let finished = cases.iter().filter(|case| case.status == Status::Ok && !case.is_emulated());
        let backends = finished.map(|case| &case.backend);
        backends
            .filter(|backend| backend.engine == engine && backend.device == device)
            .collect::<Vec<_>>()
    };
    let on_metal = ran(EngineKind::BuiltIn, DeviceName::Metal);
    let metal_ran = |kernels: CodePath| {
        on_metal.iter().any(|backend| backend.settings.kernels.as_ref() == Some(&kernels))
    };
    let what = match (metal_ran(CodePath::Portable), metal_ran(CodePath::Fused)) {
        (true, false) => "candle's general operations, and not its own fused kernels",
        (false, true) => "its own fused kernels",
        (true, true) => "its own kernels (fused) and candle's general operations (portable)",
        (false, false) => return None,
    };
    let advice = match audience {
        Audience::Terminal => {
            "To see what another engine gets from this chip, run the same with --backend llama.cpp:cpu,llama.cpp:metal."
        }
        Audience::Page => "Another engine may get other speeds from this chip.",
    };
    (!ran(EngineKind::BuiltIn, DeviceName::Cpu).is_empty()
        && ran(EngineKind::LlamaCpp, DeviceName::Metal).is_empty())
    .then(|| (format!("On Metal the built-in engine ran {what}"), vec![advice.to_owned()]))
}

fn backend(entry: &Entry) -> String {
    entry.case.backend.label()
}

/// Whether one of the two is clearly ahead in prefill, and one in decode.
fn is_decided(CasePair { first, other }: CasePair) -> bool {
    [Metric::Prefill, Metric::Decode]
        .into_iter()
        .all(|metric| Lead::between(first, other, metric).is_some_and(|lead| lead.is_clear()))
}

fn winner_of_each_phase(pair: CasePair, audience: Audience) -> Finding {
    let CasePair { first, other } = pair;
    let mut lines = who_is_ahead::in_each_phase(&[first, other], &backend, audience);
    lines.extend(who_is_ahead::crossover(first, other, &backend));
    if !pair.took_turns() {
        lines.push(
            "They did not take turns, so the intervals also allow for the machine's own change."
                .to_owned(),
        );
    }
    let model = first.case.model.label();
    (format!("{model}, {}: {} against {}", first.prompt, backend(first), backend(other)), lines)
}

/// The winner of each task, from the rates at the nearest measured prompt length.
fn tasks(lengths: &[CasePair]) -> Option<Finding> {
    let is_split =
        |pair: &&CasePair| who_is_ahead::crossover(pair.first, pair.other, &backend).is_some();
    let model = lengths.iter().find(is_split)?.first.case.model.label();
    let task = |(name, tokens_in, tokens_out): (&str, usize, usize)| {
        let nearest =
            lengths.iter().min_by_key(|pair| pair.first.case.prompt.tokens.abs_diff(tokens_in))?;
        let timed = |entry: &Entry| {
            Some((Rates::of(entry.case)?.seconds(tokens_in, tokens_out), backend(entry)))
        };
        let mut sides = [timed(nearest.first)?, timed(nearest.other)?];
        sides.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [(best_s, winner), (other_s, _)] = sides;
        Some(format!(
            "{name} ({tokens_in} in, {tokens_out} out): {winner}, {} s against {} s",
            figure(best_s),
            figure(other_s)
        ))
    };
    Some((
        format!("{model}: which finishes first, estimated from the nearest measured prompt"),
        TASKS.into_iter().filter_map(task).collect(),
    ))
}

fn start_up_costs(set: &ResultSet) -> Option<Finding> {
    let curves = workloads::by_length(set);
    let line = |(curve, name): (&workloads::Curve, String)| {
        let cases = curve.iter().map(|entry| entry.case);
        let swept: Vec<&Case> =
            cases.filter(|case| matches!(case.workload.prompt, Source::Sweep { .. })).collect();
        let (fixed_ms, per_token_ms) = crossover::start_up_cost(&swept)?;
        Some(format!("{name}: {} ms, plus {} ms a token", figure(fixed_ms), figure(per_token_ms)))
    };
    let lines: Vec<String> =
        curves.iter().zip(workloads::names(&curves)).filter_map(line).collect();
    (!lines.is_empty()).then(|| ("TTFT as a line through the sweep".to_owned(), lines))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{measured_case, result_file};

    fn said(cpu: (f64, f64), gpu: (f64, f64), runs: usize) -> String {
        let case = |backend, (prefill_tps, decode_tps): (f64, f64)| {
            let mut case = measured_case("m", backend, &vec![decode_tps; runs]);
            case.backend.settings.kernels =
                Some(if backend == "cpu" { "dotprod" } else { "portable" }.into());
            for run in &mut case.runs {
                run.prefill_tps = Some(prefill_tps);
                run.ttft_ms = Some(50e3 / prefill_tps);
            }
            case.summarize();
            case
        };
        findings(
            &ResultSet::of(&[result_file(vec![case("cpu", cpu), case("metal", gpu)])]),
            Audience::Terminal,
        )
        .into_iter()
        .map(|(heading, lines)| format!("{heading}\n{}\n", lines.join("\n")))
        .collect()
    }

    #[test]
    fn a_split_gets_its_crossover_and_a_winner_for_each_task() {
        let text = said((321.7, 47.5), (666.2, 22.5), 10);
        for words in [
            "metal (portable) has the shortest time to first token: 75.1 ms, 2.07× as fast",
            "cpu (dotprod) decodes fastest: 47.5 tok/s, 2.11× as fast",
            "metal (portable) finishes first where the prompt is over 14.6 times",
            "chat (50 in, 250 out): built-in cpu",
            "short RAG (1000 in, 100 out): built-in cpu",
            "summarization (2000 in, 100 out): built-in metal",
            "llama.cpp:cpu,llama.cpp:metal",
        ] {
            assert!(text.contains(words), "{words} in {text}");
        }
    }

    #[test]
    fn no_winner_is_named_without_evidence() {
        let few = said((321.7, 47.5), (666.2, 22.5), 1);
        let level = said((300.0, 40.0), (600.0, 40.0), 10);
        assert!(
            few.contains("raise --runs") && !few.contains("as fast") && !few.contains("finishes")
        );
        assert!(level.contains("the same decode rate") && !level.contains("finishes"));
    }

    #[test]
    fn an_interval_that_is_too_wide_comes_with_its_remedy() {
        let cpu = measured_case("m", "cpu", &[50.0, 30.0].repeat(5));
        let metal = measured_case("m", "metal", &[30.0, 55.0].repeat(5));
        let files = [result_file(vec![cpu, metal])];
        let text = format!("{:?}", findings(&ResultSet::of(&files), Audience::Terminal));
        assert!(text.contains("times as fast; raise --runs to narrow it"), "{text}");
    }

    #[test]
    fn what_is_said_of_metal_follows_the_kernels_that_ran() {
        let heading = |kernels: &str| {
            let mut cases = ["cpu", "metal"].map(|backend| measured_case("m", backend, &[50.0]));
            cases[1].backend.settings.kernels = Some(kernels.into());
            metal_kernels(&cases, Audience::Terminal).unwrap().0
        };
        assert!(heading("portable").contains("ran candle's general operations"));
        assert!(heading("fused").ends_with("ran its own fused kernels"));
    }
}
