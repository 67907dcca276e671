//! Makes charts of entries, and keeps them small enough to read.

use crate::judge::result_set::Entry;
use crate::judge::workloads::Curve;
use crate::report::Table;
use crate::report::page::chart::{
    Chart, Group, Kind, Line, Mark, Marks, Plot, Point, Row, Rows, Scale,
};
use crate::report::page::document::Block;
use crate::report::sentences::circumstances::biases;
use crate::report::table::case_tables::slow_tail;
use crate::results::{Metric, in_words};
use crate::stats::{Summary, sorted};
use crate::support::lists::{grouped, unique};
use crate::support::units::{count, figure};
use crate::workload::Source;

const MOST_ROWS: usize = 120;
const MOST_NAMED_PROMPTS: usize = 3;
const MOST_LINES: usize = 10;
pub const MOST_CHARTS: usize = 6;

/// A builder of a chart. The chart's title is its topic, followed by what the data shows.
pub struct Figure {
    name: &'static str,
    topic: String,
    /// Follows each value in the title.
    unit: &'static str,
    /// What the data shows, in place of the words that are worked out from the chart.
    finding: Option<String>,
    note: String,
    prompts: Vec<String>,
    marks: Marks,
}

/// The titles of the axes that a limit may apply to.
pub const DECODE: &str = "decode rate (tokens/s)";
pub const TTFT: &str = "time to first token (ms)";
pub const MEMORY: &str = "peak memory (MB)";
pub const REPLY_TIME: &str = "time to the whole reply, p90 (ms)";
pub const ACCURACY: &str = "answers that are right (%)";

/// How to read a [`bar`] of this metric.
pub fn bar_marks(metric: Metric) -> Marks {
    let range = "95% interval, or extremes of under six runs";
    match metric.more_is_better() {
        true => Marks {
            legend: "A ring is the slow tail (p10). A whisker is the 95% interval, or with under six runs their whole span.",
            range,
            tail: "p10 (slow)",
        },
        false => Marks {
            legend: "A ring is the slow tail (p90). A whisker is the 95% interval, or with under six runs their whole span.",
            range,
            tail: "p90 (slow)",
        },
    }
}

/// The median with its interval, or with its extremes where there are too few runs for one.
pub fn bar(metric: Metric, summary: Option<&Summary>) -> Option<Mark> {
    summary.map(|summary| Mark::Percentiles {
        p50: summary.p50,
        slow_tail: slow_tail(metric, summary),
        whisker: summary.interval_or_extremes(),
    })
}

/// The shortest name that tells `entry` from the others that a table or a chart shows.
pub fn short_name(entry: &Entry, among: &[&Entry]) -> String {
    let has_one_model =
        among.iter().all(|other| other.case.model.label() == entry.case.model.label());
    match has_one_model && among.len() > 1 && entry.names_backend() {
        true => entry.backend.clone(),
        false => entry.setup.clone(),
    }
}

/// Like [`short_name`], with the device if the others have several.
pub fn series_name(entry: &Entry, among: &[&Entry]) -> String {
    match among.iter().all(|other| other.device == entry.device) {
        true => short_name(entry, among),
        false => entry.series.clone(),
    }
}

/// The least and the most of `values`, or one figure if both are shown alike.
pub fn span(values: impl IntoIterator<Item = f64>, show: impl Fn(f64) -> String) -> String {
    let values = sorted(&values.into_iter().collect::<Vec<_>>());
    unique([values.first(), values.last()].into_iter().flatten().map(|value| show(*value)))
        .join(" to ")
}

/// A prompt's name, with its lengths unless the name gives them.
fn prompt_in_words(same: &[&Entry]) -> String {
    let Entry { case, prompt, .. } = same[0];
    let workload = &case.workload;
    if let Some(examples) = workload.examples() {
        return format!("{prompt} ({})", count(examples, "example"));
    }
    if matches!(workload.prompt, Source::Length { .. } | Source::Imported { .. }) {
        return prompt.clone();
    }
    let tokens =
        span(same.iter().map(|entry| entry.case.prompt.tokens as f64), |tokens| tokens.to_string());
    match (workload.prompts_in_set(), workload.kind.times_visible_text()) {
        (Some(prompts), _) => format!(
            "{prompt} ({}, up to {} tokens out)",
            count(prompts, "prompt"),
            workload.output_tokens
        ),
        (None, true) => {
            format!("{prompt} ({tokens} tokens in, up to {} out)", workload.output_tokens)
        }
        (None, false) => format!("{prompt} ({tokens} tokens in, {} out)", workload.output_tokens),
    }
}

/// On what engine and device, with what prompt and how often these cases ran.
pub fn circumstances(entries: &[&Entry]) -> String {
    let named = |noun: &str, most: usize, names: Vec<String>| match unique(names) {
        names if names.len() > most => count(names.len(), noun),
        names => names.join("; "),
    };
    let each =
        |name: fn(&Entry) -> String| entries.iter().map(|entry| name(entry)).collect::<Vec<_>>();
    let whole_span = |numbers: Vec<usize>| {
        span(numbers.into_iter().map(|number| number as f64), |number| number.to_string())
    };
    let models = unique(each(|entry| entry.case.model.label()));
    let works = grouped(entries.iter().copied(), |entry| entry.work);
    let device = |entry: &Entry| {
        entry.case.backend.runtime.device_name.clone().unwrap_or(entry.device.clone())
    };
    let turns: Option<Vec<usize>> =
        entries.iter().map(|entry| entry.case.workload.turn()).collect();
    let prompts = match turns {
        Some(turns) if works.len() > MOST_NAMED_PROMPTS => {
            format!("turns {} of a conversation", whole_span(turns))
        }
        _ => match unique(works.iter().map(|(_, same)| prompt_in_words(same))) {
            names if names.len() > MOST_NAMED_PROMPTS => format!("{} different ones", names.len()),
            names => names.join("; "),
        },
    };
    let run_counts = entries.iter().map(|entry| entry.case.runs.len()).filter(|runs| *runs > 0);
    let facts = [
        ("Model", if models.len() == 1 { models.concat() } else { String::new() }),
        ("Engine", named("engine", 8, each(|entry| in_words(&entry.case.backend.short_label())))),
        (
            "Threads",
            whole_span(
                entries.iter().filter_map(|entry| entry.case.backend.settings.threads).collect(),
            ),
        ),
        ("Device", named("device", 4, each(device))),
        ("Prompt", prompts),
        ("Runs of each case", whole_span(run_counts.collect())),
    ];
    let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
    facts.map(|(name, value)| format!("{name}: {value}.")).collect::<Vec<_>>().join(" ")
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
    let entries: Vec<&Entry> = entries.collect();
    let marked = (entries.iter().copied())
        .filter_map(|entry| Some((entry, Row { label: entry.prompt.clone(), mark: mark(entry)? })));
    let group = |(_, rows): (String, Vec<(&Entry, Row)>)| Group {
        name: series_name(rows[0].0, &entries),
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
        let entries: Vec<&Entry> = entries.into_iter().collect();
        let has_visible = entries.iter().any(|entry| entry.case.workload.kind.times_visible_text());
        let mut sentences = vec![note.to_owned(), circumstances(&entries)];
        sentences
            .extend(has_visible.then(|| "A visible reply counts from its first text.".to_owned()));
        sentences.extend(biases(entries.iter().map(|entry| entry.case)));
        Self {
            prompts: unique(entries.iter().map(|entry| entry.prompt.clone())),
            name,
            topic: topic.into(),
            unit: "",
            finding: None,
            note: sentences.join(" "),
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
            footnote: None,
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
        let labels = unique(groups.iter().flat_map(|group| &group.rows).map(|row| &row.label));
        // The caption names a prompt that all rows share.
        if labels.len() == 1 && self.prompts.contains(labels[0]) {
            groups.iter_mut().flat_map(|group| &mut group.rows).for_each(|row| row.label.clear());
        }
        let rows = Rows { scale: axis, groups, limit: None };
        Some(self.chart(finding, Kind::Rows(rows), [MOST_ROWS - room, all]))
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
        [only] if rows.len() > 1 => {
            only.rows.iter().map(|row| (row.mark.figures().0, row.label.as_str())).collect()
        }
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
        .then(|| format!(", with the prompt \"{label}\""));
    let range = match &unique(bars.iter().map(|(value, _)| figure(*value)))[..] {
        _ if bars.len() == 1 => least,
        [shared] => format!("{shared}{unit} for each"),
        _ => format!("from {least} to {most}"),
    };
    Some(range + &prompt.unwrap_or_default())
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
        _ => format!("it changes by a factor of {factors}, from {across}{unit}"),
    }
}

pub fn explained(text: &str, table: Table) -> Vec<Block> {
    if table.is_empty() {
        Vec::new()
    } else {
        vec![Block::Text(text.to_owned()), Block::Table(table)]
    }
}
