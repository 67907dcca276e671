//! Makes charts of entries, and keeps them small enough to read.

use crate::analysis::result_set::Entry;
use crate::report::Table;
use crate::report::chart::{Chart, Group, Kind, Line, Mark, Plot, Point, Row, Scale};
use crate::report::document::Block;
use crate::stats::Summary;
use crate::support::lists::grouped;

const MOST_ROWS: usize = 120;
const MOST_LINES: usize = 10;
pub const MOST_CHARTS: usize = 6;

pub struct Figure {
    pub name: &'static str,
    pub title: String,
    pub note: &'static str,
}

/// The median with its interval, or with its extremes where there are too few runs for one.
pub fn bar(summary: Option<&Summary>) -> Option<Mark> {
    summary.map(|summary| {
        Mark::Bar(
            summary.p50,
            summary.median_interval.or(summary.sd.map(|_| [summary.min, summary.max])),
        )
    })
}

/// A group for each series, with a row for each prompt.
pub fn by_series<'a>(
    entries: impl Iterator<Item = &'a Entry<'a>>,
    mark: impl Fn(&Entry) -> Option<Mark>,
) -> Vec<Group> {
    let marked = entries.filter_map(|entry| {
        Some((entry, Row { label: entry.case.prompt.name.clone(), mark: mark(entry)? }))
    });
    let group = |(name, rows): (String, Vec<(&Entry, Row)>)| Group {
        name,
        colour: rows[0].0.colour,
        rows: rows.into_iter().map(|(_, row)| row).collect(),
    };
    grouped(marked, |(entry, _)| entry.series.clone()).into_iter().map(group).collect()
}

/// A line for each name that has points at two places or more.
pub fn lines<'a>(
    entries: impl Iterator<Item = &'a Entry<'a>>,
    name: impl Fn(&Entry) -> String,
    point: impl Fn(&Entry) -> Option<(f64, f64)>,
) -> Vec<Line> {
    let line = |(name, entries): (String, Vec<&Entry>)| {
        let located = entries.iter().filter_map(|entry| {
            point(entry).map(|(x, y)| Point { x, y, label: entry.case.prompt.name.clone() })
        });
        let mut points: Vec<_> = located.collect();
        points.sort_by(|a, b| a.x.total_cmp(&b.x));
        (points.first()?.x < points.last()?.x).then(|| Line {
            name,
            colour: entries[0].colour,
            points,
        })
    };
    grouped(entries, |entry| name(entry)).into_iter().filter_map(line).collect()
}

impl Figure {
    pub fn new(name: &'static str, title: impl Into<String>, note: &'static str) -> Self {
        Self { name, title: title.into(), note }
    }

    fn chart(&self, kind: Kind, shown: usize, all: usize) -> Block {
        let cut = if shown < all {
            format!(" The first {shown} of {all} are shown; the tables have all.")
        } else {
            String::new()
        };
        Block::Chart(Chart {
            name: self.name,
            number: 1,
            title: self.title.clone(),
            note: format!("{}{cut}", self.note),
            kind,
        })
    }

    pub fn rows(self, axis: Scale, mut groups: Vec<Group>) -> Option<Block> {
        let (all, mut room) =
            (groups.iter().map(|group| group.rows.len()).sum::<usize>(), MOST_ROWS);
        groups.retain_mut(|group| {
            group.rows.truncate(room);
            room -= group.rows.len();
            !group.rows.is_empty()
        });
        (all > 0).then(|| self.chart(Kind::Rows(axis, groups), MOST_ROWS - room, all))
    }

    pub fn plot(self, x_title: &str, y_title: &str, lines: Vec<Line>) -> Option<Block> {
        self.plot_of(Plot {
            x_title: x_title.to_owned(),
            y_title: y_title.to_owned(),
            lines,
            is_scatter: false,
        })
    }

    pub fn plot_of(self, mut plot: Plot) -> Option<Block> {
        plot.lines.retain(|line| !line.points.is_empty());
        let all = plot.lines.len();
        let shown = all.min(if all <= 2 * MOST_LINES { all } else { MOST_LINES });
        plot.lines.truncate(shown);
        (all > 0).then(|| self.chart(Kind::Plot(plot), shown, all))
    }
}

pub fn explained(text: &str, table: Table) -> Vec<Block> {
    if table.is_empty() {
        Vec::new()
    } else {
        vec![Block::Text(text.to_owned()), Block::Table(table)]
    }
}
