//! A table whose cells stay text, whatever they hold.

pub(super) mod case_tables;
mod html;
mod layout;
pub(super) mod speculation_tables;

pub use layout::facts;

use super::escape::markdown_text;

#[derive(Clone, Copy, PartialEq)]
enum Content {
    /// Loses its middle where it is too long.
    Name,
    /// Is wrapped where it is too long.
    Prose,
    /// Is set flush right, and never cut.
    Number,
}

#[derive(Clone)]
pub struct Column {
    heading: String,
    content: Content,
    is_optional: bool,
}

impl Column {
    pub fn text(heading: &str) -> Self {
        Self { heading: heading.to_owned(), content: Content::Name, is_optional: false }
    }

    pub fn prose(heading: &str) -> Self {
        Self { content: Content::Prose, ..Self::text(heading) }
    }

    pub fn number(heading: &str) -> Self {
        Self { content: Content::Number, ..Self::text(heading) }
    }

    /// Lets a terminal or a page that is too narrow leave the column out.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    fn is_number(&self) -> bool {
        self.content == Content::Number
    }
}

/// Whether a cell is shown as good or bad news. Its words must say so too, for readers without colour.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Bad,
}

#[derive(Clone, Default)]
pub struct Cell {
    pub text: String,
    pub tone: Tone,
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, tone: Tone::Plain }
    }
}

#[derive(Clone)]
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        self.rows.push(cells.into_iter().map(Into::into).collect());
    }

    fn remove_column(&mut self, column: usize) -> Column {
        self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
        self.columns.remove(column)
    }

    /// Drops the columns in which no row has anything to say.
    pub fn without_empty_columns(mut self) -> Self {
        for column in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row[column].text.is_empty()) {
                self.remove_column(column);
            }
        }
        self
    }

    /// Removes each named column that is the same in every row, and returns its heading and value.
    pub fn take_shared(&mut self, headings: &[&str]) -> Vec<(String, String)> {
        let take = |heading: &&str| {
            let column = self.titles().position(|title| title == *heading)?;
            let value = self.rows.first()?[column].text.clone();
            let is_shared = self.rows.iter().all(|row| row[column].text == value);
            is_shared.then(|| (self.remove_column(column).heading, value))
        };
        headings.iter().filter_map(take).filter(|(_, value)| !value.is_empty()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn titles(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.heading.as_str())
    }

    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let rules =
            self.columns.iter().map(|kind| if kind.is_number() { "--:" } else { "---" }.to_owned());
        let rows = self
            .rows
            .iter()
            .map(|row| line(row.iter().map(|cell| markdown_text(&cell.text)).collect()));
        line(self.titles().map(markdown_text).collect())
            + &line(rules.collect())
            + &rows.collect::<String>()
    }
}
