//! Which backend or setting wins, in sentences.

use crate::judge::case_pair::CasePair;
use crate::judge::crossover::{Rates, TASKS};
use crate::judge::{case_pair, crossover};
use crate::protocol::{CodePath, DeviceName, EngineKind};
use crate::results::{Case, Metric, Status};
use crate::support::lists::grouped;
use crate::support::units::figure;

/// A heading, and what there is to say under it.
pub type Finding = (String, Vec<String>);

pub fn findings(cases: &[Case]) -> Vec<Finding> {
    let pair = case_pair::of(cases);
    let mut findings: Vec<Finding> = pair.iter().map(|pair| winner_of_each_phase(*pair)).collect();
    let by_length = pair.into_iter().filter(|pair| pair.first.workload.times_whole_prompt());
    let groups = grouped(by_length, |pair| {
        (pair.first.model.label(), pair.first.backend.label(), pair.other.backend.label())
    });
    findings.extend(groups.iter().filter_map(|(_, lengths)| tasks(lengths)));
    findings.extend(start_up_costs(cases));
    findings.extend(metal_kernels(cases));
    findings
}

/// What ran on Metal, where it stands against the CPU with no other engine to go by.
fn metal_kernels(cases: &[Case]) -> Option<Finding> {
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
    let advice = "To see the chip with another engine's effort, run the same with --backend llama.cpp:cpu,llama.cpp:metal.";
    (!ran(EngineKind::BuiltIn, DeviceName::Cpu).is_empty()
        && ran(EngineKind::LlamaCpp, DeviceName::Metal).is_empty())
    .then(|| (format!("On Metal the built-in engine ran {what}"), vec![advice.to_owned()]))
}

/// Prefill and decode rates, each where the difference is beyond noise.
fn split(pair: CasePair) -> Option<f64> {
    let is_clear =
        |metric| pair.difference(metric).is_some_and(|difference| difference.excludes_zero());
    Rates::of(pair.first)?
        .crossover(Rates::of(pair.other)?)
        .filter(|_| is_clear(Metric::Prefill) && is_clear(Metric::Decode))
}

fn winner_of_each_phase(pair: CasePair) -> Finding {
    let names = [pair.first, pair.other].map(|case| case.backend.label());
    let phase = |(title, metric)| {
        let difference = pair.difference(metric)?;
        let (winner, lead) = if difference.estimate >= 0.0 {
            (&names[1], difference)
        } else {
            (&names[0], difference.negated())
        };
        let times = |log_ratio: f64| format!("{}×", figure(log_ratio.exp()));
        Some(match lead.interval.map(|ends| ends.map(times).join(" to ")) {
            Some(interval) if lead.excludes_zero() => {
                format!("{title}: {winner} wins, {} as fast ({interval})", times(lead.estimate))
            }
            Some(interval) => {
                format!("{title}: these runs cannot tell ({winner} is {interval} as fast)")
            }
            None => format!(
                "{title}: too few runs to name a winner ({winner} seems {} as fast); use --runs 6 or more",
                times(lead.estimate)
            ),
        })
    };
    let mut lines: Vec<String> = [("prefill", Metric::Prefill), ("decode", Metric::Decode)]
        .into_iter()
        .filter_map(phase)
        .collect();
    if let Some(ratio) = split(pair) {
        let prefiller = &names[usize::from(
            pair.difference(Metric::Prefill).is_some_and(|difference| difference.estimate > 0.0),
        )];
        lines.push(format!(
            "crossover: {prefiller} finishes first above {ratio:.2} tokens in for each token out"
        ));
    }
    if !pair.took_turns() {
        lines.push(
            "they did not take turns, so the intervals also allow for the machine's own change"
                .to_owned(),
        );
    }
    (
        format!(
            "{}, {}: {} against {}",
            pair.first.model.label(),
            pair.first.prompt.name,
            names[0],
            names[1]
        ),
        lines,
    )
}

/// The winner of each task, from the rates at the nearest measured prompt length.
fn tasks(lengths: &[CasePair]) -> Option<Finding> {
    let first = lengths.iter().find(|pair| split(**pair).is_some())?.first;
    let task = |(name, tokens_in, tokens_out): (&str, usize, usize)| {
        let nearest =
            lengths.iter().min_by_key(|pair| pair.first.prompt.tokens.abs_diff(tokens_in))?;
        let timed = |case: &Case| {
            Some((Rates::of(case)?.seconds(tokens_in, tokens_out), case.backend.label()))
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
        format!(
            "{}: which finishes first, estimated from the nearest measured prompt",
            first.model.label()
        ),
        TASKS.into_iter().filter_map(task).collect(),
    ))
}

fn start_up_costs(cases: &[Case]) -> Option<Finding> {
    let series_of = |case: &Case| format!("{} on {}", case.model.label(), case.backend.label());
    let swept: Vec<&Case> =
        cases.iter().filter(|case| case.status == Status::Ok && case.prompt.in_sweep).collect();
    let line = |series: &[&Case]| {
        let (fixed_ms, per_token_ms) = crossover::start_up_cost(series)?;
        Some(format!(
            "{}: {} ms, plus {} ms a token",
            series_of(series[0]),
            figure(fixed_ms),
            figure(per_token_ms)
        ))
    };
    let lines: Vec<String> =
        swept.chunk_by(|a, b| series_of(a) == series_of(b)).filter_map(line).collect();
    (!lines.is_empty()).then(|| ("TTFT as a line through the sweep".to_owned(), lines))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::measured_case;

    fn said(cpu: (f64, f64), gpu: (f64, f64), runs: usize) -> String {
        let case = |backend, (prefill_tps, decode_tps): (f64, f64)| {
            let mut case = measured_case("m", backend, &vec![decode_tps; runs]);
            case.backend.settings.kernels =
                Some(if backend == "cpu" { "dotprod" } else { "portable" }.into());
            case.runs.iter_mut().for_each(|run| run.prefill_tps = Some(prefill_tps));
            case.summarize();
            case
        };
        findings(&[case("cpu", cpu), case("metal", gpu)])
            .into_iter()
            .map(|(heading, lines)| format!("{heading}\n{}\n", lines.join("\n")))
            .collect()
    }

    #[test]
    fn a_split_gets_its_crossover_and_a_winner_for_each_task() {
        let text = said((321.7, 47.5), (666.2, 22.5), 10);
        for words in [
            "prefill: metal (portable) wins, 2.07× as fast (2.07× to 2.07×)",
            "decode: cpu (dotprod) wins, 2.11× as fast",
            "metal (portable) finishes first above 14.55 tokens in",
            "chat (50 in, 250 out): cpu",
            "short RAG (1000 in, 100 out): cpu",
            "summarization (2000 in, 100 out): metal",
            "llama.cpp:cpu,llama.cpp:metal",
        ] {
            assert!(text.contains(words), "{words} in {text}");
        }
    }

    #[test]
    fn no_winner_is_named_without_evidence() {
        let (few, level) =
            (said((321.7, 47.5), (666.2, 22.5), 3), said((300.0, 40.0), (600.0, 40.0), 10));
        assert!(
            few.contains("too few runs") && !few.contains("wins") && !few.contains("crossover")
        );
        assert!(level.contains("decode: these runs cannot tell") && !level.contains("crossover"));
    }

    #[test]
    fn what_is_said_of_metal_follows_the_kernels_that_ran() {
        let heading = |kernels: &str| {
            let mut cases = ["cpu", "metal"].map(|backend| measured_case("m", backend, &[50.0]));
            cases[1].backend.settings.kernels = Some(kernels.into());
            metal_kernels(&cases).unwrap().0
        };
        assert!(heading("portable").contains("ran candle's general operations"));
        assert!(heading("fused").ends_with("ran its own fused kernels"));
    }
}
