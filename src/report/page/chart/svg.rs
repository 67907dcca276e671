//! The SVG elements that charts are made of.

use crate::report::escape::html_text;
use crate::support::text::one_line;

pub const COLOURS: usize = 8;

pub fn text(class: &str, anchor: &str, x: f64, y: f64, words: &str) -> String {
    format!(
        r#"<text class="{class}" text-anchor="{anchor}" x="{x:.2}%" y="{y:.1}">{}</text>"#,
        html_text(words)
    )
}

/// Text that stays `right_px` from its place, however wide the chart is.
pub fn text_beside(
    class: &str,
    anchor: &str,
    [x, y]: [f64; 2],
    right_px: f64,
    words: &str,
) -> String {
    format!(
        r#"<text class="{class}" text-anchor="{anchor}" x="{x:.2}%" dx="{right_px:.1}" y="{y:.1}">{}</text>"#,
        html_text(words)
    )
}

/// The height of one line of text.
pub const LINE_HEIGHT: f64 = 15.0;

/// Words in lines that fit a phone.
pub fn wrapped(words: &str) -> Vec<String> {
    wrapped_at(words, 42)
}

pub fn wrapped_at(words: &str, columns: usize) -> Vec<String> {
    textwrap::wrap(&one_line(words), columns).into_iter().map(String::from).collect()
}

/// Wrapped words whose first line is at `y`, which is moved to their last.
pub fn text_lines(class: &str, anchor: &str, x: f64, y: &mut f64, words: &str) -> String {
    *y -= LINE_HEIGHT;
    let next = |part: &String| {
        *y += LINE_HEIGHT;
        text(class, anchor, x, *y, part)
    };
    wrapped(words).iter().map(next).collect()
}

pub fn line(class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) -> String {
    format!(r#"<line class="{class}" x1="{x1:.2}%" y1="{y1:.1}" x2="{x2:.2}%" y2="{y2:.1}"/>"#)
}

pub fn dot(class: &str, [x, y]: [f64; 2], radius: f64) -> String {
    format!(r#"<circle class="{class}" cx="{x:.2}%" cy="{y:.1}" r="{radius:.1}"/>"#)
}

pub fn with_hover(colour: usize, hover: &str, body: &str) -> String {
    format!(
        "<g class=\"hover c{}\"><title>{}</title>{body}</g>\n",
        colour % COLOURS,
        html_text(hover)
    )
}
