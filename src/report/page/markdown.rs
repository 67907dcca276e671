//! A report as Markdown.

use super::document::{Block, Document, WARNINGS_TITLE};
use crate::report::escape::{html_text, markdown_text};
use crate::support::text::{one_line, printable};

/// `charts` is the path from the report to the folder of its charts. Without it, each chart becomes a table.
pub fn page(document: &Document, charts: Option<&str>) -> String {
    let sections = document
        .sections
        .iter()
        .map(|section| format!("## {}\n\n{}", section.title, blocks(&section.blocks, charts)));
    format!(
        "# {}\n\n{}\n\n{}",
        markdown_text(&document.title),
        markdown_text(&document.subtitle),
        sections.collect::<String>()
    )
}

fn blocks(all: &[Block], charts: Option<&str>) -> String {
    let list = |lead: &str, items: &[String]| -> String {
        items.iter().map(|item| format!("{lead}- {}\n", markdown_text(item))).collect()
    };
    let block = |block: &Block| match block {
        Block::Text(text) | Block::Note(text) => markdown_text(text) + "\n",
        Block::Subheading(text) => format!("### {}\n", markdown_text(text)),
        Block::List(items) => list("", items),
        Block::Warnings(items) => format!("> **{WARNINGS_TITLE}**\n>\n{}", list("> ", items)),
        Block::Table(table) => table.markdown(),
        Block::Code(text) => {
            let fence = "`".repeat(3 + text.split(|c| c != '`').map(str::len).max().unwrap_or(0));
            format!("{fence}\n{}\n{fence}\n", printable(text))
        }
        Block::Chart(chart) => {
            let title = markdown_text(&chart.title);
            let body = match charts {
                Some(folder) => format!(
                    "![{title}](<{}/{}.svg>)\n",
                    one_line(folder).replace(['<', '>'], ""),
                    chart.file_stem()
                ),
                None => chart.table().markdown(),
            };
            let caption = if charts.is_some() { chart.caption() } else { chart.note.clone() };
            format!("**{title}.** {}\n\n{body}", markdown_text(&caption))
        }
        Block::Folded(title, inner) => format!(
            "<details><summary>{}</summary>\n\n{}</details>\n",
            html_text(&one_line(title)),
            blocks(inner, charts)
        ),
    };
    all.iter().map(|each| block(each) + "\n").collect()
}
