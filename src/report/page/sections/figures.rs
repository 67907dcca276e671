//! Makes charts of entries, and keeps them small enough to read.

use crate::judge::result_set::Entry;
use crate::judge::workloads::Curve;
use crate::report::Table;
use crate::report::page::chart::{Chart, Group, Kind, Line, Mark, Marks, Plot, Point, Row, Scale};
use crate::report::page::document::Block;
use crate::report::sentences::circumstances::biases;
use crate::stats::{Summary, sorted};
use crate::support::lists::{grouped, unique};
use crate::support::units::{count, figure};

const MOST_ROWS: usize = 120;
const MOST_LINES: usize = 10;
pub const MOST_CHARTS: usize = 6;

/// A chart in the making. Its title is its topic, followed by what the data shows of that.
pub struct Figure {
    name: &'static str,
    topic: String,
    /// Follows each value in the title.
    unit: &'static str,
    /// Replaces what the title would say by itself.
    finding: Option<String>,
    note: String,
    marks: Marks,
}

/// How to read a [`bar`].
pub const PERCENTILES: Marks = Marks {
    legend: "Rings are p90. Whiskers are 95% intervals; with fewer than six runs, they span all runs.",
    range: "95% interval, or extremes of under six runs",
};

/// The median with its interval, or with its extremes where there are too few runs for one.
pub fn bar(summary: Option<&Summary>) -> Option<Mark> {
    summary.map(|summary| Mark::Percentiles {
        p50: summary.p50,
        p90: summary.p90,
        whisker: summary.interval_or_extremes(),
    })
}

/// The least and the most, or one figure if they look the same.
pub fn span(values: impl IntoIterator<Item = f64>, show: impl Fn(f64) -> String) -> String {
    let values = sorted(&values.into_iter().collect::<Vec<_>>());
    unique([values.first(), values.last()].into_iter().flatten().map(|value| show(*value)))
        .join(" to ")
}

/// Where, on what and how often these cases ran.
fn circumstances<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> String {
    const MOST_NAMED: usize = 4;
    let entries: Vec<&Entry> = entries.into_iter().collect();
    let named = |noun: &str, name: fn(&Entry) -> String| match unique(
        entries.iter().map(|entry| name(entry)),
    ) {
        names if names.len() > MOST_NAMED => count(names.len(), noun),
        names => names.join(", "),
    };
    let runs =
        span(entries.iter().map(|entry| entry.case.runs.len() as f64), |runs| runs.to_string());
    let has_visible = entries.iter().any(|entry| entry.case.workload.kind.is_visible());
    let visible = if has_visible { " A visible reply counts from its first text." } else { "" };
    let biases = biases(entries.iter().map(|entry| entry.case));
    let biases: String = biases.iter().map(|sentence| format!(" {sentence}")).collect();
    format!(
        "Engine: {}. Device: {}. Prompt: {}. Runs of each case: {runs}.{visible}{biases}",
        named("engine", |entry| entry.case.backend.engine_in_words()),
        named("device", |entry| entry
            .case
            .backend
            .runtime
            .device_name
            .clone()
            .unwrap_or(entry.device.clone())),
        named("prompt", |entry| entry.prompt.clone())
    )
}

/// Puts the longest bars first.
pub fn sort_longest_first(groups: &mut [Group]) {
    let mean = |group: &Group| {
        group.rows.iter().map(|row| row.mark.figures().0).sum::<f64>() / group.rows.len() as f64
    };
    groups.sort_by(|a, b| mean(b).total_cmp(&mean(a)));
}

/// A group for each series, with a row for each prompt. The longest bars come first.
pub fn by_series<'a>(
    entries: impl Iterator<Item = &'a Entry<'a>>,
    mark: impl Fn(&Entry) -> Option<Mark>,
) -> Vec<Group> {
    let marked = entries
        .filter_map(|entry| Some((entry, Row { label: entry.prompt.clone(), mark: mark(entry)? })));
    let group = |(name, rows): (String, Vec<(&Entry, Row)>)| Group {
        name,
        colour: rows[0].0.colour,
        rows: rows.into_iter().map(|(_, row)| row).collect(),
    };
    let mut groups: Vec<Group> =
        grouped(marked, |(entry, _)| entry.series.clone()).into_iter().map(group).collect();
    sort_longest_first(&mut groups);
    groups
}

/// A line for one curve, through the points that its cases have.
pub fn curve_line(
    curve: &Curve,
    name: String,
    point: impl Fn(&Entry) -> Option<(f64, f64)>,
) -> Line {
    let located =
        |entry: &&Entry| point(entry).map(|(x, y)| Point { x, y, label: entry.prompt.clone() });
    let mut points: Vec<_> = curve.iter().filter_map(located).collect();
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    Line { name, colour: curve[0].colour, points }
}

/// A line for each name that has points at two places or more.
pub fn lines<'a>(
    entries: impl Iterator<Item = &'a Entry<'a>>,
    name: impl Fn(&Entry) -> String,
    point: impl Fn(&Entry) -> Option<(f64, f64)>,
) -> Vec<Line> {
    let line = |(name, entries): (String, Vec<&Entry>)| {
        let located = entries.iter().filter_map(|entry| {
            point(entry).map(|(x, y)| Point { x, y, label: entry.prompt.clone() })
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
    /// `entries` are the cases that it shows.
    pub fn new<'a>(
        name: &'static str,
        topic: impl Into<String>,
        note: &str,
        entries: impl IntoIterator<Item = &'a Entry<'a>>,
    ) -> Self {
        Self {
            name,
            topic: topic.into(),
            unit: "",
            finding: None,
            note: format!("{note} {}", circumstances(entries)),
            marks: Marks::default(),
        }
    }

    pub fn with_marks(self, marks: Marks) -> Self {
        Self { marks, ..self }
    }

    pub fn in_unit(self, unit: &'static str) -> Self {
        Self { unit, ..self }
    }

    pub fn showing(self, finding: String) -> Self {
        Self { finding: Some(finding), ..self }
    }

    fn chart(self, finding: String, kind: Kind, [shown, all]: [usize; 2]) -> Block {
        let cut = (shown < all)
            .then(|| format!(" The first {shown} of {all} are shown; the tables have all."));
        Block::Chart(Chart {
            name: self.name,
            number: 1,
            title: format!("{}: {}", self.topic, self.finding.unwrap_or(finding)),
            note: self.note + &cut.unwrap_or_default(),
            marks: self.marks,
            kind,
        })
    }

    pub fn rows(self, axis: Scale, mut groups: Vec<Group>) -> Option<Block> {
        groups.retain(|group| !group.rows.is_empty());
        let finding = extremes(&groups, self.unit)?;
        let all = groups.iter().map(|group| group.rows.len()).sum::<usize>();
        let mut room = MOST_ROWS;
        groups.retain_mut(|group| {
            group.rows.truncate(room);
            room -= group.rows.len();
            !group.rows.is_empty()
        });
        Some(self.chart(finding, Kind::Rows(axis, groups), [MOST_ROWS - room, all]))
    }

    pub fn plot(self, x_title: &str, y_title: &str, lines: Vec<Line>) -> Option<Block> {
        self.plot_of(Plot {
            x_title: x_title.to_owned(),
            y_title: y_title.to_owned(),
            lines,
            ..Plot::default()
        })
    }

    pub fn plot_of(self, mut plot: Plot) -> Option<Block> {
        plot.lines.retain(|line| !line.points.is_empty());
        let all = plot.lines.len();
        let finding = change_along(&plot.lines, self.unit);
        let shown = all.min(if all <= 2 * MOST_LINES { all } else { MOST_LINES });
        plot.lines.truncate(shown);
        (all > 0).then(|| self.chart(finding, Kind::Plot(Box::new(plot)), [shown, all]))
    }
}

/// The shortest bar and the longest, by name. Several series are compared on one prompt: medium, as the findings are, or else the first.
fn extremes(groups: &[Group], unit: &str) -> Option<String> {
    let rows = &groups.first()?.rows;
    let label = &rows.iter().find(|row| row.label == "medium").or(rows.first())?.label;
    let mut bars: Vec<(f64, &str)> = match groups {
        [only] => only.rows.iter().map(|row| (row.mark.figures().0, row.label.as_str())).collect(),
        _ => groups
            .iter()
            .filter_map(|group| {
                Some((
                    group.rows.iter().find(|row| row.label == *label)?.mark.figures().0,
                    group.name.as_str(),
                ))
            })
            .collect(),
    };
    bars.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [least, most] = [bars.first()?, bars.last()?]
        .map(|(value, name)| format!("{}{unit} for {name}", figure(*value)));
    let prompt = (groups.len() > 1 && groups.iter().any(|group| group.rows.len() > 1))
        .then(|| format!(", with the prompt {label}"));
    Some(
        if bars.len() == 1 { least } else { format!("from {least} to {most}") }
            + &prompt.unwrap_or_default(),
    )
}

/// How much the lines change from their first point to their last. `unit` is that of the axis across.
fn change_along(lines: &[Line], unit: &str) -> String {
    let ends = lines.iter().filter_map(|line| line.points.first().zip(line.points.last()));
    let factors = span(ends.map(|(first, last)| last.y / first.y), |factor| format!("{factor:.2}"));
    let across = span(lines.iter().flat_map(|line| &line.points).map(|point| point.x), |x| {
        format!("{x:.0}")
    });
    match factors.as_str() {
        "1.00" => format!("the same from {across}{unit}"),
        _ => format!("from {across}{unit}, it becomes {factors} times as large"),
    }
}

pub fn explained(text: &str, table: Table) -> Vec<Block> {
    if table.is_empty() {
        Vec::new()
    } else {
        vec![Block::Text(text.to_owned()), Block::Table(table)]
    }
}
