//! Lays a table out as aligned text that fits a terminal.

use super::{Column, Content, Table, Tone};
use crate::report::screen::{Screen, at_spaces};
use crate::support::lists::unique;
use crate::support::text::one_line;
use std::collections::{HashMap, HashSet};
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

const GAP: usize = 2;
/// The width down to which names and prose are narrowed before a table is split.
const READABLE_WIDTH: usize = 18;
const NARROWEST_WIDTH: usize = 5;

/// A column, with the room that it gets.
#[derive(Clone)]
struct Sized<'a> {
    column: &'a Column,
    cells: Vec<(String, Tone)>,
    width: usize,
}

impl Table {
    /// To fit, it leaves out optional columns, wraps headings, shortens names, and at last splits
    /// into several tables that each repeat the leading names.
    pub fn text(&self, screen: Screen) -> String {
        let sized = |(place, column): (usize, _)| {
            let cells = self.rows.iter().map(|row| (one_line(&row[place].text), row[place].tone));
            let mut sized = Sized { column, cells: cells.collect(), width: 0 };
            sized.width = sized.widest_cell().max(one_line(&column.heading).width());
            sized
        };
        let mut columns: Vec<Sized> = self.columns.iter().enumerate().map(sized).collect();
        if total_width(&columns) > screen.columns {
            columns.retain(|sized| !sized.column.is_optional);
        }
        if total_width(&columns) > screen.columns {
            for sized in &mut columns {
                let longest_word = one_line(&sized.column.heading).split(' ').map(str::width).max();
                sized.width = sized.widest_cell().max(longest_word.unwrap_or(0));
            }
        }
        let mut narrowed = columns.clone();
        narrow(&mut narrowed, screen.columns, READABLE_WIDTH);
        match total_width(&narrowed) <= screen.columns {
            true => lay_out(&narrowed, screen),
            false => split(columns, screen)
                .iter()
                .map(|part| lay_out(part, screen))
                .collect::<Vec<_>>()
                .join("\n"),
        }
    }

    /// The text, below a line for each of these columns that all rows share.
    pub fn text_below_shared(mut self, headings: &[&str], screen: Screen) -> String {
        let shared = self.take_shared(headings);
        let gap = if shared.is_empty() { "" } else { "\n" };
        facts(&shared, screen) + gap + &self.text(screen)
    }
}

/// Names and their values, a line each, with the values aligned.
pub fn facts(facts: &[(impl AsRef<str>, String)], screen: Screen) -> String {
    let width = facts.iter().map(|(name, _)| name.as_ref().len() + GAP).max().unwrap_or(0);
    let line = |(name, value): &(_, String)| {
        screen.wrap_after(&format!("{:width$}", AsRef::<str>::as_ref(name)), &one_line(value))
    };
    facts.iter().map(line).collect()
}

fn total_width(columns: &[Sized]) -> usize {
    columns.iter().map(|sized| sized.width + GAP).sum::<usize>().saturating_sub(GAP)
}

/// Takes room from the widest text, until the columns fit or none is wider than `least`.
fn narrow(columns: &mut [Sized], room: usize, least: usize) {
    columns.iter_mut().for_each(|sized| sized.width = sized.width.min(room.max(least)));
    while total_width(columns) > room {
        let texts = columns.iter_mut().filter(|sized| sized.column.content != Content::Number);
        match texts.filter(|sized| sized.width > least).max_by_key(|sized| sized.width) {
            Some(widest) => widest.width -= 1,
            None => return,
        }
    }
}

fn split(mut names: Vec<Sized>, screen: Screen) -> Vec<Vec<Sized>> {
    let others = names
        .split_off(names.iter().take_while(|sized| sized.column.content == Content::Name).count());
    narrow(&mut names, screen.columns / 2, NARROWEST_WIDTH);
    let room = screen.columns.saturating_sub(total_width(&names) + GAP);
    let mut parts = Vec::new();
    let mut part = names.clone();
    for mut sized in others {
        sized.width = sized.width.min(room.max(NARROWEST_WIDTH));
        if part.len() > names.len() && total_width(&part) + GAP + sized.width > screen.columns {
            parts.push(std::mem::replace(&mut part, names.clone()));
        }
        part.push(sized);
    }
    parts.push(part);
    parts
}

fn lay_out(columns: &[Sized], screen: Screen) -> String {
    let mut headings: Vec<_> = columns
        .iter()
        .map(|sized| (sized.wrapped(&one_line(&sized.column.heading)), Tone::Plain))
        .collect();
    let height = headings.iter().map(|(lines, _)| lines.len()).max().unwrap_or(0);
    for (lines, _) in &mut headings {
        lines.splice(..0, vec![String::new(); height - lines.len()]);
    }
    let mut cells: Vec<_> = columns.iter().map(|sized| sized.fitted_cells().into_iter()).collect();
    let row_count = columns.first().map_or(0, |sized| sized.cells.len());
    let rows = (0..row_count).map(|_| cells.iter_mut().filter_map(Iterator::next).collect());
    let mut text = String::new();
    for row in [headings].into_iter().chain(rows) {
        for line in 0..row.iter().map(|(lines, _)| lines.len()).max().unwrap_or(0) {
            let padded = columns.iter().zip(&row).map(|(sized, (lines, tone))| {
                sized.padded(lines.get(line).map_or("", String::as_str), *tone, screen)
            });
            text += padded.collect::<Vec<_>>().join(&" ".repeat(GAP)).trim_end();
            text.push('\n');
        }
    }
    text
}

impl Sized<'_> {
    fn widest_cell(&self) -> usize {
        self.cells.iter().map(|(text, _)| text.width()).max().unwrap_or(0)
    }

    fn wrapped(&self, text: &str) -> Vec<String> {
        textwrap::wrap(text, at_spaces(self.width)).into_iter().map(String::from).collect()
    }

    /// The lines of each cell.
    fn fitted_cells(&self) -> Vec<(Vec<String>, Tone)> {
        let texts = self.cells.iter().map(|(text, _)| text.as_str());
        let lines: Vec<Vec<String>> = match self.column.content {
            Content::Name => shortened_apart(&texts.collect::<Vec<_>>(), self.width)
                .into_iter()
                .map(|name| vec![name])
                .collect(),
            Content::Prose | Content::Number => texts.map(|text| self.wrapped(text)).collect(),
        };
        lines.into_iter().zip(self.cells.iter().map(|(_, tone)| *tone)).collect()
    }

    fn padded(&self, text: &str, tone: Tone, screen: Screen) -> String {
        let padding = " ".repeat(self.width.saturating_sub(text.width()));
        let style = console::style(text);
        let shown = match tone {
            Tone::Plain => style,
            Tone::Good => style.green().bold(),
            Tone::Bad => style.red().bold(),
        };
        let shown = shown.force_styling(screen.has_colour);
        match self.column.content {
            Content::Number => format!("{padding}{shown}"),
            Content::Name | Content::Prose => format!("{shown}{padding}"),
        }
    }
}

/// Cuts the middle out of each name that is too wide, at a place that keeps different names different.
/// Where there is no such place, those names are numbered.
fn shortened_apart(names: &[&str], width: usize) -> Vec<String> {
    let distinct = unique(names.iter().copied());
    let cut_at = |head_width: usize| -> Vec<String> {
        distinct.iter().map(|name| shortened(name, head_width, width)).collect()
    };
    let mut places: Vec<usize> = (0..width).collect();
    places.sort_by_key(|place| place.abs_diff(width / 2));
    let are_apart = |cut: &Vec<String>| cut.iter().collect::<HashSet<_>>().len() == cut.len();
    let numbered = |(place, name): (usize, &&str)| {
        let number = format!("{}:", place + 1);
        let room = width.saturating_sub(number.len());
        number + &shortened(name, room / 2, room)
    };
    let cut = places
        .into_iter()
        .map(cut_at)
        .find(are_apart)
        .unwrap_or_else(|| distinct.iter().enumerate().map(numbered).collect());
    let short: HashMap<_, _> = distinct.into_iter().zip(cut).collect();
    names.iter().map(|name| short[name].clone()).collect()
}

fn shortened(name: &str, head_width: usize, width: usize) -> String {
    if name.width() <= width {
        return name.to_owned();
    }
    // A closing mark, such as "(synthetic)", must not be what is lost.
    let mark_width =
        name.rfind('(').filter(|_| name.ends_with(')')).map_or(0, |start| name[start..].width());
    let room = width.saturating_sub(1);
    let (head, head_width) = name.unicode_truncate(head_width.min(room.saturating_sub(mark_width)));
    format!("{head}…{}", name.unicode_truncate_start(room - head_width).0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn any_table_fits_keeps_its_figures_and_tells_its_names_apart(
            names in prop::collection::hash_set("[a모\u{1b}]{0,3}(qwen-){0,12}[bé模]{1,3}(-4bit){0,12}( \\(synthetic\\))?", 1..9),
            figures in 1..14usize,
            columns in 80..130usize,
        ) {
            let numbers = (0..figures).map(|_| Column::number("decode tok/s p50"));
            let mut table = Table::new([Column::text("model")].into_iter().chain(numbers).chain([Column::prose("note")]));
            for name in &names {
                table.row([name.clone()].into_iter().chain(vec!["123456".to_owned(); figures]).chain(["模 x ".repeat(30)]));
            }
            let text = table.text(Screen { columns, has_colour: false });
            prop_assert!(text.lines().all(|line| line.width() <= columns) && !text.contains('\u{1b}'), "{}", text);
            prop_assert_eq!(text.matches("123456").count(), figures * names.len());
            let first_part = text.split("\n\n").next().unwrap();
            let shown: HashSet<_> = first_part.lines().filter_map(|line| Some(line.split_once("123456")?.0)).collect();
            let marked = names.iter().filter(|name| name.ends_with(')')).count();
            prop_assert_eq!((shown.len(), first_part.matches("(synthetic)").count()), (names.len(), marked));
        }
    }
}
