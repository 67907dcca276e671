//! Charts as SVG. Positions across are percentages, so text keeps its size on a phone.

mod axis;
mod plot;
mod rows;

pub use plot::{Line, Plot, Point};
pub use rows::{Group, Mark, Row, SPEED_UP};

use super::Table;
use super::escape::html_text;

pub const STYLE: &str = include_str!("chart.css");
const COLOURS: usize = 8;

pub enum Kind {
    /// Bars or boxes along one axis, which has this title.
    Rows(&'static str, Vec<Group>),
    Plot(Plot),
}

pub struct Chart {
    /// With `number`, it names the chart's file.
    pub name: &'static str,
    pub number: usize,
    pub title: String,
    pub note: String,
    pub kind: Kind,
}

impl Chart {
    pub fn file_name(&self) -> String {
        if self.number > 1 {
            format!("{}-{}.svg", self.name, self.number)
        } else {
            format!("{}.svg", self.name)
        }
    }

    /// Its elements, and their height.
    fn draw(&self) -> (String, f64) {
        match &self.kind {
            Kind::Rows(axis, groups) => rows::draw(axis, groups),
            Kind::Plot(plot) => plot.draw(),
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
        let ((body, height), title, note) =
            (self.draw(), html_text(&self.title), html_text(&self.note));
        let whole = height + 72.0;
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" class="chart" width="760" height="{whole}" viewBox="0 0 760 {whole}" role="img" aria-label="{title}">
<style>{STYLE}</style>
<rect class="paper" width="100%" height="100%" rx="8"/>
<text class="title" x="20" y="28">{title}</text><text class="faint" x="20" y="46">{note}</text>
<svg x="20" y="58" width="720" height="{height}">{body}</svg>
</svg>
"#
        )
    }

    /// The same figures, for where there are no pictures.
    pub fn table(&self) -> Table {
        match &self.kind {
            Kind::Rows(axis, groups) => rows::table(axis, groups),
            Kind::Plot(plot) => plot.table(),
        }
    }
}

fn text(class: &str, anchor: &str, x: f64, y: f64, words: &str) -> String {
    format!(
        r#"<text class="{class}" text-anchor="{anchor}" x="{x:.2}%" y="{y:.1}">{}</text>"#,
        html_text(words)
    )
}

/// A name in at most two lines that fit a phone.
fn wrapped(name: &str) -> Vec<&str> {
    const CHARACTERS: usize = 42;
    let end =
        name.char_indices().nth(CHARACTERS).map(|(end, _)| name[..end].rfind(' ').unwrap_or(end));
    end.map_or(vec![name], |end| vec![&name[..end], name[end..].trim_start()])
}

fn line(class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) -> String {
    format!(r#"<line class="{class}" x1="{x1:.2}%" y1="{y1:.1}" x2="{x2:.2}%" y2="{y2:.1}"/>"#)
}

fn dot(class: &str, [x, y]: [f64; 2], radius: f64) -> String {
    format!(r#"<circle class="{class}" cx="{x:.2}%" cy="{y:.1}" r="{radius}"/>"#)
}

fn with_hover(colour: usize, hover: &str, body: &str) -> String {
    format!(
        "<g class=\"hover c{}\"><title>{}</title>{body}</g>\n",
        colour % COLOURS,
        html_text(hover)
    )
}
