//! Charts as SVG. Positions across are percentages, so text keeps its size on a phone.

mod axis;
mod labels;
#[cfg(feature = "png-charts")]
mod picture;
mod plot;
mod png_file;
mod rows;
mod svg;
mod timeline;

pub use axis::Limit;
pub use plot::{Line, Plot, Point};
pub use png_file::Png;
pub use rows::{Group, Mark, Row, Rows, Scale};
pub use timeline::{Moment, Timeline};

use crate::report::Table;
use crate::report::escape::html_text;
use crate::report::screen::at_spaces;
use crate::support::text::one_line;

pub const STYLE: &str = concat!(include_str!("chart.css"), include_str!("dark.css"));

pub enum Kind {
    Rows(Rows),
    Plot(Box<Plot>),
    Timeline(Timeline),
}

pub struct Chart {
    /// The stem of the chart's file name, which `number` follows.
    pub name: &'static str,
    pub number: usize,
    pub title: String,
    pub note: String,
    /// Shown only in the chart's own file, since a page has it once for all charts.
    pub footnote: Option<String>,
    pub marks: Marks,
    pub kind: Kind,
}

/// How to read a chart's marks.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    /// Sentences for the picture's caption, which a table does without.
    pub legend: &'static str,
    /// The heading of the column that stands in for the whiskers.
    pub range: &'static str,
    /// The heading of the column that stands in for the rings.
    pub tail: &'static str,
}

impl Chart {
    /// The name of its files, without an ending.
    pub fn file_stem(&self) -> String {
        match self.number {
            2.. => format!("{}-{}", self.name, self.number),
            _ => self.name.to_owned(),
        }
    }

    /// Draws `limit` on the axis that has this title, if there is one.
    pub fn add_limit(&mut self, axis_title: &str, limit: &Limit) {
        /// A limit further out than this would squeeze the figures together.
        const MOST_TIMES_LARGEST: f64 = 5.0;
        let (values, slot): (Vec<f64>, _) = match &mut self.kind {
            Kind::Rows(rows) if rows.scale.title() == axis_title => {
                let each = rows.groups.iter().flat_map(|group| &group.rows);
                (each.map(|row| row.mark.end()).collect(), &mut rows.limit)
            }
            Kind::Plot(plot) if plot.x_title == axis_title => {
                (plot.points().map(|point| point.x).collect(), &mut plot.x_limit)
            }
            Kind::Plot(plot) if plot.y_title == axis_title => {
                (plot.points().map(|point| point.y).collect(), &mut plot.y_limit)
            }
            _ => return,
        };
        if values.iter().any(|value| limit.value <= MOST_TIMES_LARGEST * value) {
            *slot = Some(limit.clone());
        } else {
            self.note += &format!(" The limit of {} lies far beyond the axis.", limit.label);
        }
    }

    /// How to read the chart, and what was measured.
    pub fn caption(&self) -> String {
        format!("{} {}", self.marks.legend, self.note).trim().to_owned()
    }

    /// Each text that may name a model: the title, the note, and the names of bars and lines.
    pub fn names(&self) -> Vec<&String> {
        let mut names = vec![&self.title, &self.note];
        match &self.kind {
            Kind::Rows(rows) => names.extend(rows.groups.iter().map(|group| &group.name)),
            Kind::Plot(plot) => names.extend(plot.lines.iter().map(|line| &line.name)),
            Kind::Timeline(_) => {}
        }
        names
    }

    /// The chart's SVG elements, and their height.
    fn draw(&self) -> (String, f64) {
        match &self.kind {
            Kind::Rows(rows) => rows::draw(rows),
            Kind::Plot(plot) => plot.draw(),
            Kind::Timeline(timeline) => timeline.draw(),
        }
    }

    pub fn inline_svg(&self) -> String {
        let (body, height) = self.draw();
        format!(
            r#"<svg class="chart" width="100%" height="{height}" role="img" aria-label="{}">{body}</svg>"#,
            html_text(&self.title)
        )
    }

    pub fn standalone_svg(&self) -> String {
        self.with_heading(STYLE)
    }

    /// In light colours. `None` in a build without the feature `png-charts`.
    pub fn png(&self) -> Option<anyhow::Result<Png>> {
        #[cfg(feature = "png-charts")]
        {
            let style = picture::without_variables(include_str!("chart.css"));
            Some(picture::png(&self.with_heading(&style)))
        }
        #[cfg(not(feature = "png-charts"))]
        None
    }

    /// A whole SVG file, with the title and the caption above the chart.
    fn with_heading(&self, style: &str) -> String {
        let (body, height) = self.draw();
        let title = html_text(&self.title);
        let mut heading = String::new();
        let mut top = 10.0;
        let caption =
            self.footnote.iter().fold(self.caption(), |caption, note| format!("{caption} {note}"));
        for (class, words, columns, line_height) in
            [("title", &self.title, 72, 19.0), ("faint", &caption, 112, 15.0)]
        {
            for part in textwrap::wrap(&one_line(words), at_spaces(columns)) {
                top += line_height;
                heading += &format!(
                    r#"<text class="{class}" x="20" y="{top}">{}</text>"#,
                    html_text(&part)
                );
            }
        }
        let whole = top + height + 26.0;
        let top = top + 12.0;
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" class="chart" width="760" height="{whole}" viewBox="0 0 760 {whole}" role="img" aria-label="{title}">
<style>{style}</style>
<rect class="paper" width="100%" height="100%" rx="8"/>
{heading}
<svg x="20" y="{top}" width="720" height="{height}">{body}</svg>
</svg>
"#
        )
    }

    /// The same figures, for a report that has no pictures.
    pub fn table(&self) -> Table {
        match &self.kind {
            Kind::Rows(rows) => rows::table(rows, self.marks.tail, self.marks.range),
            Kind::Plot(plot) => plot.table(),
            Kind::Timeline(timeline) => timeline.table(),
        }
    }
}
