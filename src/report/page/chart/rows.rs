//! Bars and box plots, one a row, in named groups.

use super::axis::{Axis, Limit};
use super::svg::{LINE_HEIGHT, dot, line, text, text_beside, text_lines, with_hover};
use crate::report::{Column, Table};
use crate::stats::{quantile, sorted};
use crate::support::text::one_line;
use crate::support::units::figure;
use unicode_width::UnicodeWidthStr;

/// What the length of a bar stands for.
#[derive(Clone, Copy)]
pub enum Scale {
    /// A quantity with this title.
    Quantity(&'static str),
    /// A ratio of speeds, on which 1 is marked.
    SpeedUp,
}

impl Scale {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Quantity(title) => title,
            Self::SpeedUp => "times as fast",
        }
    }
}

const HEADING_HEIGHT: f64 = 23.0;
/// The widest label that stands beside its bar, in characters. If one is wider, all go above their bars.
const WIDEST_LABEL: usize = 12;
/// Where the axis ends, in percent of the width. The rest is for the figure after the longest bar.
const RIGHT: f64 = 87.0;

pub enum Mark {
    Bar(f64, Option<[f64; 2]>),
    /// A bar to the median, with a ring at the slow tail.
    Percentiles {
        p50: f64,
        slow_tail: f64,
        whisker: Option<[f64; 2]>,
    },
    /// A dot for each value, of which there must be at least one.
    Box(Vec<f64>),
}

pub struct Row {
    pub label: String,
    pub mark: Mark,
}

pub struct Group {
    pub name: String,
    pub colour: usize,
    pub rows: Vec<Row>,
}

impl Mark {
    /// The middle, and the ends of what is drawn about it.
    pub fn figures(&self) -> (f64, Option<[f64; 2]>) {
        match self {
            Self::Bar(value, interval) => (*value, *interval),
            Self::Percentiles { p50, whisker, .. } => (*p50, *whisker),
            Self::Box(values) => {
                let values = sorted(values);
                (quantile(&values, 0.5), Some([quantile(&values, 0.0), quantile(&values, 1.0)]))
            }
        }
    }

    /// The largest value that it draws.
    pub fn end(&self) -> f64 {
        let (middle, ends) = self.figures();
        ends.map_or(middle, |[_, high]| high.max(middle)).max(self.slow_tail().unwrap_or(0.0))
    }

    fn slow_tail(&self) -> Option<f64> {
        match self {
            Self::Percentiles { slow_tail, .. } => Some(*slow_tail),
            Self::Bar(..) | Self::Box(_) => None,
        }
    }

    fn range(&self) -> String {
        self.figures().1.map(|ends| ends.map(figure).join(" to ")).unwrap_or_default()
    }

    fn height(&self) -> f64 {
        match self {
            Self::Bar(_, None) => 18.0,
            Self::Bar(..) | Self::Percentiles { .. } => 25.0,
            Self::Box(_) => 31.0,
        }
    }

    /// `y` is the height of its figure. A whisker lies below its bar, so that the figure can stand at the bar's end.
    fn draw(&self, x: impl Fn(f64) -> f64, y: f64) -> String {
        let rect = |class: &str, [from, to]: [f64; 2], y: f64| {
            format!(
                r#"<rect class="{class}" x="{:.2}%" y="{:.1}" width="{:.2}%" height="12" rx="2"/>"#,
                x(from),
                y - 6.0,
                x(to) - x(from)
            )
        };
        let upright = |value: f64, y: f64, half: f64| {
            line("whisker", [x(value), y - half], [x(value), y + half])
        };
        let (middle, ends) = self.figures();
        let at_value = [x(middle), y + 4.0];
        match self {
            Self::Bar(..) | Self::Percentiles { .. } => {
                let below = y + 10.5;
                let mut svg = rect("mark", [0.0, middle], y);
                if let Some([low, high]) = ends {
                    svg += &line("whisker", [x(low), below], [x(high), below]);
                    svg += &(upright(low, below, 2.5) + &upright(high, below, 2.5));
                }
                svg.extend(self.slow_tail().map(|tail| dot("ring", [x(tail), below], 2.5)));
                svg + &text_beside("value", "start", at_value, 4.0, &figure(middle))
            }
            Self::Box(values) => {
                let below = y + 13.0;
                let quartiles = [0.25, 0.75].map(|share| quantile(&sorted(values), share));
                let mut svg = rect("box", quartiles, below);
                svg.extend(values.iter().enumerate().map(|(run, value)| {
                    dot("mark", [x(*value), below + (run % 3) as f64 * 3.0 - 3.0], 2.0)
                }));
                let is_near_labels = x(middle) - x(0.0) < 6.0;
                let anchor = if is_near_labels { "start" } else { "middle" };
                svg + &upright(middle, below, 6.0)
                    + &text_beside("value", anchor, at_value, 0.0, &figure(middle))
            }
        }
    }
}

/// Bars or boxes along one axis.
pub struct Rows {
    pub scale: Scale,
    pub groups: Vec<Group>,
    pub limit: Option<Limit>,
}

pub fn draw(Rows { scale, groups, limit }: &Rows) -> (String, f64) {
    let axis_title = scale.title();
    let par = matches!(scale, Scale::SpeedUp).then_some(1.0);
    let rows = || groups.iter().flat_map(|group| &group.rows);
    let guides = par.into_iter().chain(limit.as_ref().map(|limit| limit.value));
    let axis = Axis::covering(rows().map(|row| row.mark.end()).chain(guides));
    let widest = rows().map(|row| one_line(&row.label).width()).max().unwrap_or(0);
    let are_beside = widest <= WIDEST_LABEL;
    let left = 1.5 + if are_beside && widest > 0 { 2.1 * (widest + 1) as f64 } else { 0.0 };
    let x = |share: f64| left + (RIGHT - left) * share;
    let mut body = String::new();
    let top = if limit.is_some() { LINE_HEIGHT } else { 0.0 };
    let mut y = top;
    for group in groups {
        y += HEADING_HEIGHT - 5.0;
        body += &text_lines("name", "start", 0.0, &mut y, &group.name);
        y += 4.0;
        for Row { label, mark } in &group.rows {
            let beside = if are_beside { label.as_str() } else { "" };
            if !are_beside {
                y += LINE_HEIGHT - 1.0;
                body += &text_lines("faint value", "start", left, &mut y, label);
                y += 3.0;
            }
            let middle = y + 8.0;
            let range =
                mark.figures().1.map(|_| format!(" ({})", mark.range())).unwrap_or_default();
            let hover = format!(
                "{} {label}\n{axis_title}: {}{range}",
                group.name,
                figure(mark.figures().0)
            );
            let marks = text("faint", "end", left - 1.2, middle + 4.0, beside)
                + &mark.draw(|value| x(axis.share(value)), middle);
            body += &with_hover(group.colour, &hover, &marks);
            y += mark.height();
        }
    }

    let upright =
        |class: &str, share: f64, from: f64| line(class, [x(share), from], [x(share), y + 5.0]);
    let mut behind = String::new();
    for (share, label) in axis.ticks() {
        behind += &upright("grid", share, top + HEADING_HEIGHT);
        behind += &text("faint", "middle", x(share), y + 18.0, &label);
    }
    behind.extend(par.map(|par| upright("guide", axis.share(par), HEADING_HEIGHT)));
    if let Some(Limit { value, label }) = limit {
        let share = axis.share(*value);
        let (anchor, right_px) = if x(share) > 50.0 { ("end", -5.0) } else { ("start", 5.0) };
        behind += &upright("limit", share, 2.0);
        behind += &text_beside("limit-name", anchor, [x(share), 12.0], right_px, label);
    }
    (behind + &body + &text("faint", "middle", x(0.5), y + 34.0, axis_title), y + 40.0)
}

pub fn table(Rows { scale, groups, .. }: &Rows, tail_heading: &str, range_heading: &str) -> Table {
    let mut table = Table::new([
        Column::text(""),
        Column::text(""),
        Column::number(scale.title()),
        Column::number(tail_heading),
        Column::number(range_heading),
    ]);
    for group in groups {
        group.rows.iter().for_each(|row| {
            table.row([
                group.name.clone(),
                row.label.clone(),
                figure(row.mark.figures().0),
                row.mark.slow_tail().map(figure).unwrap_or_default(),
                row.mark.range(),
            ])
        });
    }
    table.without_empty_columns()
}
