//! A report, before it has a format. All its strings are plain text.

use super::chart::Chart;
use super::{Table, sections};
use crate::analysis::result_set::Study;
use crate::compare::Limits;
use crate::results::ResultFile;

pub struct Card {
    pub title: String,
    pub figure: String,
    pub text: String,
}

pub enum Block {
    Text(String),
    Subheading(String),
    List(Vec<String>),
    Cards(Vec<Card>),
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
    /// `prompt` is the one to base the recommendation on.
    pub fn of(files: &[ResultFile], limits: &Limits, prompt: Option<&str>) -> Self {
        let study = Study::of(files);
        let (title, subtitle) = sections::titles(&study);
        let mut document =
            Self { title, subtitle, sections: sections::all(&study, limits, prompt) };
        let mut seen = std::collections::HashMap::new();
        for block in document.sections.iter_mut().flat_map(|section| &mut section.blocks) {
            if let Block::Chart(chart) = block {
                chart.number = *seen.entry(chart.name).and_modify(|count| *count += 1).or_insert(1);
            }
        }
        document
    }

    /// Each chart's file name and SVG.
    pub fn charts(&self) -> impl Iterator<Item = (String, String)> {
        self.sections.iter().flat_map(|section| &section.blocks).filter_map(|block| match block {
            Block::Chart(chart) => Some((chart.file_name(), chart.standalone_svg())),
            _ => None,
        })
    }
}
