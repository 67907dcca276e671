//! The table that a report opens with: a row for each setup, with its speed and memory.

use super::figures::short_name;
use crate::judge::recommendation::Recommendation;
use crate::judge::result_set::{Entry, ResultSet};
use crate::judge::speculation::{self, Trial};
use crate::report::sentences::speculation::{method, name, times};
use crate::report::sentences::{accuracy, advice};
use crate::report::table::case_tables::slow_tail;
use crate::report::{Cell, Column, Table, Tone};
use crate::results::{Limits, Metric};
use crate::support::units::figure;
use crate::workload::Kind;

/// A longer table would push the warnings off the first screens.
const MOST_ROWS: usize = 12;

pub struct Headline<'a> {
    pub table: Table,
    /// The cases that have a row.
    pub shown: Vec<&'a Entry<'a>>,
    /// How many cases had no room.
    pub left_out: usize,
}

/// The headline of one device. `found` is `None` if none of its cases can be ranked.
pub fn of<'a>(
    set: &'a ResultSet<'a>,
    device: &str,
    found: Option<&Recommendation<'a>>,
    limits: &Limits,
) -> Headline<'a> {
    let mut entries: Vec<&Entry> = match found.map(Recommendation::entries) {
        None => set.timed().filter(|entry| entry.device == device).collect(),
        // With a single setup, it is its prompts that a reader compares.
        Some(only) if only.len() == 1 => {
            set.ranked().filter(|entry| entry.series == only[0].series).collect()
        }
        Some(several) => several,
    };
    let has_one_work = entries.iter().all(|entry| entry.work == entries[0].work);
    let choice = found.filter(|found| found.can_choose());
    if has_one_work && choice.is_none() {
        let rate = |entry: &Entry| Metric::Decode.typical(entry.case).unwrap_or(0.0);
        entries.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    }
    let verdict = |entry: &Entry| {
        let candidate = choice?.candidates.iter().find(|own| std::ptr::eq(own.entry, entry))?;
        Some(advice::verdict(choice?, candidate))
    };
    let has_room = |(place, (_, verdict)): &(usize, (&Entry, Cell))| {
        *place < MOST_ROWS || verdict.tone == Tone::Good
    };
    let rows = entries.iter().map(|entry| (*entry, verdict(entry).unwrap_or_default()));
    let (shown, verdicts): (Vec<&Entry>, Vec<Cell>) =
        rows.enumerate().filter(has_room).map(|(_, row)| row).unzip();

    let trials = speculation::trials(set);
    let is_in = |trial: &Trial, entry: &Entry| trial.entries().any(|own| std::ptr::eq(own, entry));
    let trial = trials.iter().find(|trial| shown.iter().all(|entry| is_in(trial, entry)));
    let has_one_series = shown.iter().all(|entry| entry.series == shown[0].series);
    let first_heading = match trial {
        Some(_) => "speculation",
        None if has_one_series && !has_one_work => "prompt",
        None => "setup",
    };
    let figures = figure_columns(&shown, limits);
    let columns = [Column::text(first_heading), Column::number("speed-up")].into_iter();
    let verdict_column = Column::text(if limits.are_set() { "limits" } else { "choice" });
    let mut table = Table::new(
        columns.chain(figures.iter().map(|(column, _)| column.clone())).chain([verdict_column]),
    );
    for (entry, verdict) in shown.iter().zip(verdicts) {
        let option = trial.and_then(|trial| {
            trial.options.iter().find(|option| std::ptr::eq(option.entry, *entry))
        });
        let name = match trial {
            Some(_) => option.map_or_else(|| method(entry), name),
            None if has_one_work => short_name(entry, &shown),
            None if has_one_series => entry.prompt.clone(),
            None => format!("{}, {}", entry.setup, entry.prompt),
        };
        // The case without speculation is what the others are measured against.
        let ratio = trial.map(|_| option.map_or(1.0, |option| option.overall.ratio()));
        let speed_up = ratio.map(|ratio| times(ratio) + "×");
        let texts =
            [Some(name), speed_up].into_iter().chain(figures.iter().map(|(_, text)| text(entry)));
        let cells = texts.map(|text| Cell::from(text.unwrap_or_default()));
        table.row(cells.chain([verdict]));
    }
    Headline { table: table.without_empty_columns(), left_out: entries.len() - shown.len(), shown }
}

/// A column, and its text for a case.
type FigureColumn = (Column, fn(&Entry) -> Option<String>);

/// A narrow screen keeps the figures that a choice is made by.
fn figure_columns(entries: &[&Entry], limits: &Limits) -> Vec<FigureColumn> {
    let all_are =
        |is_so: fn(Kind) -> bool| entries.iter().all(|entry| is_so(entry.case.workload.kind));
    let is_sustained = all_are(|kind| kind.duration().is_some());
    let (rate, start) = match () {
        _ if all_are(Kind::times_visible_text) => ("visible tok/s", "first text ms"),
        _ if all_are(|kind| kind == Kind::Cold) => ("decode tok/s", "cold TTFT ms"),
        _ if is_sustained => ("settled tok/s", "TTFT ms"),
        _ => ("decode tok/s", "TTFT ms"),
    };
    let has_answers = entries.iter().any(|entry| entry.case.accuracy.is_some());
    let has_tails = !has_answers && entries.iter().any(|entry| entry.case.runs.len() > 1);
    let has_gpu = entries.iter().any(|entry| entry.case.gpu_memory_bytes.is_some());
    let optional = |heading: &str| Column::number(heading).optional();
    let speed = |heading: &str, limit: Option<f64>| match has_answers && limit.is_none() {
        true => optional(heading),
        false => Column::number(heading),
    };

    let mut columns: Vec<FigureColumn> = vec![
        (Column::number("right"), |entry| entry.case.accuracy.as_ref().map(accuracy::score)),
        (optional("95% interval"), |entry| entry.case.accuracy.as_ref().map(accuracy::interval)),
    ];
    if has_answers || limits.max_reply_ms.is_some() {
        columns.push((Column::number("reply ms p90 (slow)"), |entry| {
            Some(figure(entry.case.reply_ms.as_ref()?.p90))
        }));
    }
    columns.push((speed(rate, limits.min_tps), |entry| {
        Metric::Decode.typical(entry.case).map(figure)
    }));
    if has_tails && !is_sustained {
        columns.push((optional("95% interval"), |entry| {
            Some(entry.decode_tps.as_ref()?.median_interval?.map(figure).join(" to "))
        }));
        columns.push((optional("p10 (slow)"), |entry| {
            Some(figure(slow_tail(Metric::Decode, entry.decode_tps.as_ref()?)))
        }));
    }
    columns.push((speed(start, limits.max_ttft_ms), |entry| {
        Some(figure(entry.ttft_ms.as_ref()?.p50))
    }));
    if has_tails {
        columns.push((optional("p90 (slow)"), |entry| Some(figure(entry.ttft_ms.as_ref()?.p90))));
    }
    // Other tools measure a prefill rate in place of TTFT.
    columns.push((Column::number("prefill tok/s"), |entry| {
        Some(figure(entry.case.prefill_tps.as_ref().filter(|_| entry.ttft_ms.is_none())?.p50))
    }));
    let memory = Column::number(if has_gpu { "memory with GPU" } else { "peak memory" });
    columns.push((memory, |entry| entry.case.total_memory().map(advice::memory)));
    columns
}
