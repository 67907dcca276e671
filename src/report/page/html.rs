//! A report as one page, with no script and nothing to fetch.

use super::chart;
use super::document::{Block, Document, WARNINGS_TITLE};
use crate::report::escape::html_text;

const STYLE: &str = include_str!("page.css");

pub fn page(document: &Document) -> String {
    let sections: String = document
        .sections
        .iter()
        .map(|section| {
            format!(
                "<section>\n<h2>{}</h2>\n{}</section>\n",
                section.title,
                blocks(&section.blocks)
            )
        })
        .collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
{STYLE}{chart_style}</style>
<main>
<h1>{title}</h1>
<p class="subtitle">{subtitle}</p>
{sections}</main>
</html>
"#,
        title = html_text(&document.title),
        subtitle = html_text(&document.subtitle),
        chart_style = chart::STYLE,
    )
}

fn blocks(all: &[Block]) -> String {
    let tagged = |tag: &str, text: &str| format!("<{tag}>{}</{tag}>\n", html_text(text));
    let list = |items: &[String]| {
        format!("<ul>{}</ul>\n", items.iter().map(|item| tagged("li", item)).collect::<String>())
    };
    let block = |block: &Block| match block {
        Block::Text(text) => tagged("p", text),
        Block::Subheading(text) => tagged("h3", text),
        Block::Code(text) => tagged("pre", text),
        Block::Note(text) => format!("<p class=note>{}</p>\n", html_text(text)),
        Block::List(items) => list(items),
        Block::Warnings(items) => {
            format!("<aside><b>{WARNINGS_TITLE}</b>{}</aside>\n", list(items))
        }
        Block::Table(table) => table.html(),
        Block::Chart(chart) => format!(
            "<figure>{}{}{}</figure>\n",
            tagged("b", &chart.title),
            chart.inline_svg(),
            tagged("figcaption", &chart.caption())
        ),
        Block::Folded(title, inner) => {
            format!("<details>{}{}</details>\n", tagged("summary", title), blocks(inner))
        }
    };
    all.iter().map(block).collect()
}
