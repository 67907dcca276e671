//! Lays a table out as HTML that needs no scrolling.
//!
//! Where a page is too narrow, the style sheet first hides the optional columns, and then shows each
//! row as a block of labelled figures. Each table tells it those two widths through the font sizes
//! of two wrappers, since a container query can compare a width with nothing else that varies.

use super::{Cell, Column, Content, Table, Tone};
use crate::report::escape::html_text;
use unicode_width::UnicodeWidthStr;

/// A column with one of these headings moves to the caption if all rows share its value.
const SHARED: [&str; 9] =
    ["case", "model", "backend", "kernels", "threads", "settings", "prompt", "reference", "text"];
const CHARACTER_REM: f64 = 0.53;
const GAP_REM: f64 = 0.7;
/// A table that needs more than this may use the page's margin.
const WIDE_REM: f64 = 48.0;
/// Text is readable when it is wrapped at this many characters.
const WRAPPED_NAME_WIDTH: usize = 14;
const WRAPPED_PROSE_WIDTH: usize = 18;
/// Where a row is shown as a block, a figure of more characters takes two places.
const NARROW_FIGURE_WIDTH: usize = 10;

impl Table {
    /// The CSS classes of the column at `place`.
    fn classes(&self, place: usize) -> String {
        let column = &self.columns[place];
        let content = match column.content {
            Content::Name => "name",
            Content::Prose => "prose",
            Content::Number => "n",
        };
        let texts = self.rows.iter().map(|row| &row[place].text).chain([&column.heading]);
        let has_long_word =
            texts.flat_map(|text| text.split(' ')).any(|word| word.width() > WRAPPED_NAME_WIDTH);
        let is_wide_figure = column.is_number()
            && self.rows.iter().any(|row| row[place].text.width() > NARROW_FIGURE_WIDTH);
        let classes = [
            Some(content),
            column.is_optional.then_some("optional"),
            (has_long_word && !column.is_number()).then_some("long-words"),
            is_wide_figure.then_some("wide-figure"),
        ];
        classes.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// The least width at which the columns that `is_shown` picks are readable side by side.
    fn least_width_rem(&self, is_shown: fn(&Column) -> bool) -> f64 {
        let of_column = |(place, column): (usize, &Column)| {
            let widest = self.rows.iter().map(|row| row[place].text.width()).max().unwrap_or(0);
            let cells = match column.content {
                Content::Name => widest.min(WRAPPED_NAME_WIDTH),
                Content::Prose => widest.min(WRAPPED_PROSE_WIDTH),
                Content::Number => widest,
            };
            let heading = column.heading.split(' ').map(str::width).max().unwrap_or(0);
            CHARACTER_REM * cells.max(heading.min(WRAPPED_NAME_WIDTH) + 1) as f64 + GAP_REM
        };
        self.columns.iter().enumerate().filter(|(_, column)| is_shown(column)).map(of_column).sum()
    }

    pub fn html(&self) -> String {
        let mut table = self.clone();
        let shared = if self.columns.iter().any(Column::is_number) {
            table.take_shared(&SHARED)
        } else {
            Vec::new()
        };
        let facts: Vec<_> =
            shared.iter().map(|(heading, value)| format!("{heading}: {value}")).collect();
        let caption = (!facts.is_empty())
            .then(|| format!("<p class=shared>{}</p>", html_text(&facts.join(" · "))));
        let columns: Vec<(&Column, String)> = (table.columns.iter().enumerate())
            .map(|(place, column)| (column, table.classes(place)))
            .collect();
        let heading = |(column, classes): &(&Column, String)| {
            format!(r#"<th class="{classes}">{}</th>"#, html_text(&column.heading))
        };
        let cell = |(cell, (column, classes)): (&Cell, &(&Column, String))| {
            format!(
                r#"<td class="{classes}" data-heading="{}">{}</td>"#,
                html_text(&column.heading),
                html_text(&cell.text)
            )
        };
        let row = |cells: &Vec<Cell>| {
            let class =
                if cells.iter().any(|cell| cell.tone == Tone::Good) { " class=good" } else { "" };
            format!(
                "<tr{class}>{}</tr>\n",
                cells.iter().zip(&columns).map(cell).collect::<String>()
            )
        };
        let whole_width_rem = table.least_width_rem(|_| true);
        format!(
            r#"{}<div class="all-columns{}" style="font-size:{:.2}rem"><div class=main-columns style="font-size:{:.2}rem"><table><thead><tr>{}</tr></thead>
<tbody>{}</tbody></table></div></div>
"#,
            caption.unwrap_or_default(),
            if whole_width_rem > WIDE_REM { " wide" } else { "" },
            whole_width_rem / 10.0,
            table.least_width_rem(|column| !column.is_optional) / 10.0,
            columns.iter().map(heading).collect::<String>(),
            table.rows.iter().map(row).collect::<String>()
        )
    }
}
