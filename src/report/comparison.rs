//! Verdicts as tables: one for each metric, with the evidence beside each claim.

use super::escape::markdown_text;
use super::{Column, Table};
use crate::compare::{CaseVerdicts, Comparison, Judgement, Metric, Obstacle, Outcome, Verdict};
use crate::support::text::{one_line, printable};
use crate::support::units;
use crate::support::units::signed_percent;

fn row(case: &CaseVerdicts, judgement: &Judgement) -> [String; 7] {
    // A change that may be noise is marked, so that nobody quotes it.
    let is_real = judgement.interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0);
    [
        case.label.clone(),
        judgement.metric.show(judgement.base),
        judgement.metric.show(judgement.new),
        format!("{}{}", if is_real { "" } else { "~" }, signed_percent(judgement.change)),
        judgement
            .interval
            .map_or("too few runs".to_owned(), |ends| ends.map(signed_percent).join(" to ")),
        judgement.samples.to_string(),
        judgement.verdict.name().to_owned(),
    ]
}

fn tables(comparison: &Comparison) -> Vec<Table> {
    let table = |metric: Metric| {
        let all = comparison
            .cases
            .iter()
            .flat_map(|case| case.metrics.iter().map(move |judgement| (case, judgement)));
        let judged: Vec<_> = all.filter(|(_, judgement)| judgement.metric == metric).collect();
        let verdict =
            format!("verdict at {}%", (1e4 * judged.first()?.1.threshold).round() / 100.0);
        let mut table = Table::new([
            Column::text(metric.title()),
            Column::number("base"),
            Column::number("new"),
            Column::number("change"),
            Column::number("interval"),
            Column::number("n"),
            Column::text(&verdict),
        ]);
        judged.iter().for_each(|(case, judgement)| table.row(row(case, judgement)));
        if judged.len() > 1 {
            let mean = |value: fn(&Judgement) -> f64| {
                (judged.iter().map(|(_, judgement)| value(judgement).ln()).sum::<f64>()
                    / judged.len() as f64)
                    .exp()
            };
            let cells = [
                "geometric mean".to_owned(),
                metric.show(mean(|judgement| judgement.base)),
                metric.show(mean(|judgement| judgement.new)),
            ];
            table.row(
                cells
                    .into_iter()
                    .chain([signed_percent(mean(|judgement| 1.0 + judgement.change) - 1.0)])
                    .chain(vec![String::new(); 3]),
            );
        }
        Some(table)
    };
    [Metric::Ttft, Metric::Prefill, Metric::Decode, Metric::PeakMemory, Metric::GpuMemory]
        .into_iter()
        .filter_map(table)
        .collect()
}

fn remarks(case: &CaseVerdicts) -> impl Iterator<Item = String> {
    let judged = match case.obstacle {
        Some(Obstacle::NotComparable) => "not comparable: ",
        Some(Obstacle::Failed | Obstacle::MissingInNew | Obstacle::NoBaseline) => "not judged: ",
        Some(Obstacle::Undecided | Obstacle::FigureLost) | None => "",
    };
    let failures = case.failures.iter().map(|failure| format!("FAIL: {failure}"));
    failures
        .chain(case.notes.iter().map(move |note| format!("{judged}{note}")))
        .map(|remark| format!("{}: {remark}", case.label))
}

pub fn first_obstacle(comparison: &Comparison) -> String {
    let blocked = comparison.cases.iter().filter(|case| case.obstacle.is_some()).min_by_key(
        |case| match case.obstacle {
            Some(Obstacle::Failed) => 0,
            Some(Obstacle::MissingInNew) => 1,
            Some(Obstacle::NotComparable | Obstacle::Undecided) => 2,
            Some(Obstacle::NoBaseline | Obstacle::FigureLost) | None => 3,
        },
    );
    blocked
        .and_then(|case| remarks(case).nth(case.failures.len()))
        .unwrap_or("there are no cases to compare; give files that `bench run` wrote".to_owned())
}

fn conclusion(comparison: &Comparison) -> String {
    let count = |verdict| {
        comparison
            .cases
            .iter()
            .flat_map(|case| &case.metrics)
            .filter(|judgement| judgement.verdict == verdict)
            .count()
    };
    let failures: usize = comparison.cases.iter().map(|case| case.failures.len()).sum();
    match comparison.outcome {
        Outcome::Regression if failures == 0 => {
            format!("FAIL: {}.", units::count(count(Verdict::Regression), "regression"))
        }
        Outcome::Regression => format!(
            "FAIL: {} and {}.",
            units::count(count(Verdict::Regression), "regression"),
            units::count(failures, "failed check")
        ),
        Outcome::CaseFailed => "FAIL: a case failed or is missing.".to_owned(),
        Outcome::NotComparable => "FAIL: not everything could be judged.".to_owned(),
        Outcome::Inconclusive if comparison.cases.iter().all(|case| case.metrics.is_empty()) => {
            "INCONCLUSIVE: there is no baseline yet, so nothing was judged.".to_owned()
        }
        Outcome::Inconclusive => format!(
            "INCONCLUSIVE: nothing was shown to be worse, and {} stayed open.",
            units::count(
                count(Verdict::Inconclusive)
                    + comparison.cases.iter().filter(|case| case.obstacle.is_some()).count(),
                "question"
            )
        ),
        Outcome::Pass if comparison.cases.iter().all(|case| case.metrics.is_empty()) => {
            "PASS: every case keeps the limits.".to_owned()
        }
        Outcome::Pass => "PASS: nothing is worse by as much as its threshold.".to_owned(),
    }
}

pub fn text(comparison: &Comparison) -> String {
    let remarks: String =
        comparison.cases.iter().flat_map(remarks).map(|remark| printable(&remark) + "\n").collect();
    tables(comparison).iter().map(|table| table.text() + "\n").collect::<String>()
        + &remarks
        + &conclusion(comparison)
}

pub fn markdown(comparison: &Comparison) -> String {
    let remarks: String = comparison
        .cases
        .iter()
        .flat_map(remarks)
        .map(|remark| format!("- {}\n", markdown_text(&one_line(&remark))))
        .collect();
    let tables: String = tables(comparison).iter().map(|table| table.markdown() + "\n").collect();
    format!("**{}**\n\n{tables}{remarks}", conclusion(comparison))
}
