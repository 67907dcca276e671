//! Bars and box plots, one a row, in named groups.

use super::axis::Axis;
use super::svg::{LINE_HEIGHT, dot, line, text, text_lines, with_hover};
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
    fn title(self) -> &'static str {
        match self {
            Self::Quantity(title) => title,
            Self::SpeedUp => "times as fast",
        }
    }
}
const ROW_HEIGHT: f64 = 17.0;
const HEADING_HEIGHT: f64 = 23.0;
/// A wider label goes above its bar, and not beside it.
const WIDEST_LABEL: usize = 12;
/// The rest is for the figure that follows the longest bar.
const RIGHT: f64 = 85.0;

pub enum Mark {
    Bar(f64, Option<[f64; 2]>),
    /// A bar to the median, with a ring at p90.
    Percentiles {
        p50: f64,
        p90: f64,
        whisker: Option<[f64; 2]>,
    },
    /// Every value. There must be one.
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

    fn end(&self) -> f64 {
        let (middle, ends) = self.figures();
        ends.map_or(middle, |[_, high]| high.max(middle)).max(self.p90().unwrap_or(0.0))
    }

    fn p90(&self) -> Option<f64> {
        match self {
            Self::Percentiles { p90, .. } => Some(*p90),
            Self::Bar(..) | Self::Box(_) => None,
        }
    }

    fn range(&self) -> String {
        self.figures().1.map(|ends| ends.map(figure).join(" to ")).unwrap_or_default()
    }

    fn draw(&self, x: impl Fn(f64) -> f64, y: f64) -> String {
        let rect = |class: &str, from: f64, to: f64| {
            format!(
                r#"<rect class="{class}" x="{:.2}%" y="{:.1}" width="{:.2}%" height="12" rx="2"/>"#,
                x(from),
                y - 6.0,
                x(to) - x(from)
            )
        };
        let upright =
            |value: f64, half: f64| line("whisker", [x(value), y - half], [x(value), y + half]);
        let (middle, ends) = self.figures();
        let marks = match self {
            Self::Bar(..) | Self::Percentiles { .. } => {
                let whisker = |[low, high]: [f64; 2]| {
                    line("whisker", [x(low), y], [x(high), y])
                        + &upright(low, 3.0)
                        + &upright(high, 3.0)
                };
                let ring = self.p90().map(|p90| dot("ring", [x(p90), y], 2.5));
                rect("mark", 0.0, middle)
                    + &ends.map(whisker).unwrap_or_default()
                    + &ring.unwrap_or_default()
            }
            Self::Box(values) => {
                let dots = values.iter().enumerate().map(|(run, value)| {
                    dot("mark", [x(*value), y + (run % 3) as f64 * 3.0 - 3.0], 2.0)
                });
                let values = sorted(values);
                rect("box", quantile(&values, 0.25), quantile(&values, 0.75))
                    + &dots.collect::<String>()
                    + &upright(middle, 6.0)
            }
        };
        marks + &text("value", "start", x(self.end()) + 1.6, y + 4.0, &figure(middle))
    }
}

pub fn draw(scale: Scale, groups: &[Group]) -> (String, f64) {
    let axis_title = scale.title();
    let par = matches!(scale, Scale::SpeedUp).then_some(1.0);
    let rows = || groups.iter().flat_map(|group| &group.rows);
    let axis = Axis::covering(rows().map(|row| row.mark.end()).chain(par));
    let fits_beside = |label: &str| one_line(label).width() <= WIDEST_LABEL;
    let widest = rows().filter(|row| fits_beside(&row.label)).map(|row| row.label.width()).max();
    let left = 4.0 + 2.0 * widest.unwrap_or(0) as f64;
    let x = |share: f64| left + (RIGHT - left) * share;
    let mut body = String::new();
    let mut y = 0.0;
    for group in groups {
        y += HEADING_HEIGHT - 5.0;
        body += &text_lines("name", "start", 0.0, &mut y, &group.name);
        y += 5.0;
        for Row { label, mark } in &group.rows {
            let beside = if fits_beside(label) { label.as_str() } else { "" };
            if !fits_beside(label) {
                y += LINE_HEIGHT - 3.0;
                body += &text_lines("faint", "start", 0.0, &mut y, label);
                y += 4.0;
            }
            let middle = y + ROW_HEIGHT / 2.0;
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
            y += ROW_HEIGHT;
        }
    }
    body.extend(
        par.map(|par| line("guide", [x(axis.share(par)), HEADING_HEIGHT], [x(axis.share(par)), y])),
    );
    let tick = |(share, label): (f64, String)| {
        line("grid", [x(share), HEADING_HEIGHT], [x(share), y + 5.0])
            + &text("faint", "middle", x(share), y + 18.0, &label)
    };
    (
        axis.ticks().map(tick).collect::<String>()
            + &body
            + &text("faint", "middle", x(0.5), y + 34.0, axis_title),
        y + 40.0,
    )
}

pub fn table(scale: Scale, groups: &[Group], range_heading: &str) -> Table {
    let mut table = Table::new([
        Column::text(""),
        Column::text(""),
        Column::number(scale.title()),
        Column::number("p90"),
        Column::number(range_heading),
    ]);
    for group in groups {
        group.rows.iter().for_each(|row| {
            table.row([
                group.name.clone(),
                row.label.clone(),
                figure(row.mark.figures().0),
                row.mark.p90().map(figure).unwrap_or_default(),
                row.mark.range(),
            ])
        });
    }
    table.without_empty_columns()
}
