//! What speculation gains, overall and for each kind of task.

use super::figures::{Figure, MOST_CHARTS, explained, span};
use crate::judge::result_set::ResultSet;
use crate::judge::speculation::{self, Gain, Speculated, Trial};
use crate::report::page::chart::{Group, Mark, Marks, Row, Scale};
use crate::report::page::document::Block;
use crate::report::sentences::speculation::{WHY_REPLIES_CHANGE, changed_replies, name, times};
use crate::report::table::speculation_tables::{by_task, costs, gains};

fn chart(trial: &Trial) -> Option<Block> {
    let row = |label: &str, gain: Gain| Row {
        label: label.to_owned(),
        mark: Mark::Bar(gain.ratio(), gain.interval()),
    };
    let group = |option: &Speculated| Group {
        name: name(option),
        colour: option.entry.colour,
        rows: ([row("all prompts", option.overall)].into_iter())
            .chain(option.by_category.iter().map(|(task, gain)| row(task, *gain)))
            .collect(),
    };
    let overall = span(trial.options.iter().map(|option| option.overall.ratio()), times);
    let note =
        "Above 1 is faster. Each whole reply is held against the plain one to the same prompt.";
    Figure::new(
        "speculation",
        format!("Speculation for {}", trial.plain.case.model.label()),
        note,
        trial.entries(),
    )
    .with_marks(Marks { legend: "Whiskers are 95% intervals.", range: "95% interval", tail: "" })
    .showing(format!("{overall} times as fast over all prompts"))
    .rows(Scale::SpeedUp, trial.options.iter().map(group).collect())
}

pub fn section(set: &ResultSet) -> Vec<Block> {
    let trials = speculation::trials(set);
    let mut blocks: Vec<Block> = trials.iter().take(MOST_CHARTS).filter_map(chart).collect();
    blocks.extend(explained(
        "The speed-up is the geometric mean over prompts. Accepted is the share of drafted tokens that the model kept.",
        gains(&trials),
    ));
    blocks.extend(explained("What each case took. Times are medians.", costs(&trials)));
    let tasks = Some(by_task(&trials)).filter(|table| !table.is_empty());
    blocks.extend(
        tasks.map(|table| Block::Folded("Each kind of task".to_owned(), vec![Block::Table(table)])),
    );
    let changed = changed_replies(&trials, false);
    if !changed.is_empty() {
        blocks.extend([Block::Text(WHY_REPLIES_CHANGE.to_owned()), Block::List(changed)]);
    }
    blocks
}
