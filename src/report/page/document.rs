//! A report, before it has a format. All its strings are plain text.

use super::chart::Chart;
use crate::report::Table;

pub const WARNINGS_TITLE: &str = "Read with care";

pub enum Block {
    Text(String),
    /// Small print, which explains the table above it.
    Note(String),
    /// What a reader must know before trusting the figures above it.
    Warnings(Vec<String>),
    Subheading(String),
    List(Vec<String>),
    Table(Table),
    Chart(Chart),
    Code(String),
    /// Hidden behind its title until asked for.
    Folded(String, Vec<Block>),
}

pub struct Section {
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

pub struct Document {
    pub title: String,
    pub subtitle: String,
    pub sections: Vec<Section>,
}

impl Document {
    /// Numbers the charts that share a name.
    pub fn new(title: String, subtitle: String, sections: Vec<Section>) -> Self {
        let mut document = Self { title, subtitle, sections };
        let mut seen = std::collections::HashMap::new();
        for chart in document.charts_mut() {
            chart.number = *seen.entry(chart.name).and_modify(|count| *count += 1).or_insert(1);
        }
        document
    }

    pub(super) fn charts_mut(&mut self) -> impl Iterator<Item = &mut Chart> {
        let blocks = self.sections.iter_mut().flat_map(|section| &mut section.blocks);
        blocks.filter_map(|block| match block {
            Block::Chart(chart) => Some(chart),
            _ => None,
        })
    }

    pub fn charts(&self) -> impl Iterator<Item = &Chart> {
        self.sections.iter().flat_map(|section| &section.blocks).filter_map(|block| match block {
            Block::Chart(chart) => Some(chart),
            _ => None,
        })
    }
}
