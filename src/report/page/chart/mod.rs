//! Charts as SVG. Positions across are percentages, so text keeps its size on a phone.

mod axis;
mod plot;
mod rows;
mod svg;
mod timeline;

pub use plot::{Line, Plot, Point};
pub use rows::{Group, Mark, Row, Scale};
pub use timeline::{Moment, Timeline};

use crate::report::Table;
use crate::report::escape::html_text;

pub const STYLE: &str = include_str!("chart.css");

pub enum Kind {
    /// Bars or boxes along one axis.
    Rows(Scale, Vec<Group>),
    Plot(Box<Plot>),
    Timeline(Timeline),
}

pub struct Chart {
    /// The stem of the chart's file name, which `number` follows.
    pub name: &'static str,
    pub number: usize,
    pub title: String,
    pub note: String,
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
}

impl Chart {
    pub fn file_name(&self) -> String {
        if self.number > 1 {
            format!("{}-{}.svg", self.name, self.number)
        } else {
            format!("{}.svg", self.name)
        }
    }

    /// What stands between the title and the picture.
    pub fn caption(&self) -> String {
        format!("{} {}", self.marks.legend, self.note).trim().to_owned()
    }

    /// The chart's SVG elements, and their height.
    fn draw(&self) -> (String, f64) {
        match &self.kind {
            Kind::Rows(axis, groups) => rows::draw(*axis, groups),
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
        let (body, height) = self.draw();
        let title = html_text(&self.title);
        let mut heading = String::new();
        let mut top = 10.0;
        for (class, words, columns, line_height) in
            [("title", &self.title, 76, 19.0), ("faint", &self.caption(), 112, 15.0)]
        {
            for part in svg::wrapped_at(words, columns) {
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
<style>{STYLE}</style>
<rect class="paper" width="100%" height="100%" rx="8"/>
{heading}
<svg x="20" y="{top}" width="720" height="{height}">{body}</svg>
</svg>
"#
        )
    }

    /// The same figures, for where there are no pictures.
    pub fn table(&self) -> Table {
        match &self.kind {
            Kind::Rows(axis, groups) => rows::table(*axis, groups, self.marks.range),
            Kind::Plot(plot) => plot.table(),
            Kind::Timeline(timeline) => timeline.table(),
        }
    }
}
