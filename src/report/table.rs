//! A table whose cells stay text, whatever they hold.

use super::escape::{html_text, markdown_text};
use crate::support::text::one_line;
use comfy_table::{CellAlignment, presets};

pub struct Column {
    heading: String,
    is_number: bool,
}

impl Column {
    pub fn text(heading: &str) -> Self {
        Self { heading: heading.to_owned(), is_number: false }
    }

    /// A column that is set flush right.
    pub fn number(heading: &str) -> Self {
        Self { heading: heading.to_owned(), is_number: true }
    }
}

pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Drops the columns in which no row has anything to say.
    pub fn without_empty_columns(mut self) -> Self {
        for column in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row[column].is_empty()) {
                self.columns.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn titles(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.heading.as_str())
    }

    /// Plain aligned text, which survives being pasted into a review.
    pub fn text(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING).set_header(self.titles().map(one_line));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(|cell| one_line(cell))));
        for (column, kind) in table.column_iter_mut().zip(&self.columns) {
            column.set_padding((0, 2));
            if kind.is_number {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.trim_fmt() + "\n"
    }

    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let rules =
            self.columns.iter().map(|kind| if kind.is_number { "--:" } else { "---" }.to_owned());
        let rows =
            self.rows.iter().map(|row| line(row.iter().map(|cell| markdown_text(cell)).collect()));
        line(self.titles().map(markdown_text).collect())
            + &line(rules.collect())
            + &rows.collect::<String>()
    }

    pub fn html(&self) -> String {
        let row = |tag: &str, cells: &mut dyn Iterator<Item = &str>| {
            let cell = |(text, kind): (&str, &Column)| {
                format!(
                    "<{tag}{}>{}</{tag}>",
                    if kind.is_number { " class=n" } else { "" },
                    html_text(text)
                )
            };
            format!("<tr>{}</tr>\n", cells.zip(&self.columns).map(cell).collect::<String>())
        };
        let rows: String = self
            .rows
            .iter()
            .map(|cells| row("td", &mut cells.iter().map(String::as_str)))
            .collect();
        format!(
            "<div class=scroll><table><thead>{}</thead><tbody>{rows}</tbody></table></div>\n",
            row("th", &mut self.titles())
        )
    }
}
