//! The SVG elements that charts are made of.

use crate::report::escape::html_text;

pub const COLOURS: usize = 8;

pub fn text(class: &str, anchor: &str, x: f64, y: f64, words: &str) -> String {
    format!(
        r#"<text class="{class}" text-anchor="{anchor}" x="{x:.2}%" y="{y:.1}">{}</text>"#,
        html_text(words)
    )
}

/// A name in at most two lines that fit a phone.
pub fn wrapped(name: &str) -> Vec<&str> {
    const CHARACTERS: usize = 42;
    let end =
        name.char_indices().nth(CHARACTERS).map(|(end, _)| name[..end].rfind(' ').unwrap_or(end));
    end.map_or(vec![name], |end| vec![&name[..end], name[end..].trim_start()])
}

pub fn line(class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) -> String {
    format!(r#"<line class="{class}" x1="{x1:.2}%" y1="{y1:.1}" x2="{x2:.2}%" y2="{y2:.1}"/>"#)
}

pub fn dot(class: &str, [x, y]: [f64; 2], radius: f64) -> String {
    format!(r#"<circle class="{class}" cx="{x:.2}%" cy="{y:.1}" r="{radius}"/>"#)
}

pub fn with_hover(colour: usize, hover: &str, body: &str) -> String {
    format!(
        "<g class=\"hover c{}\"><title>{}</title>{body}</g>\n",
        colour % COLOURS,
        html_text(hover)
    )
}
