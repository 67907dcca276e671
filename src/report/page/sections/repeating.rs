//! What a reader needs to run the study again.

use crate::report::page::document::Block;
use crate::report::recipe::{Recipe, SUITE_FILE};
use crate::report::sentences::cross_check;
use crate::results::ResultFile;
use crate::support::lists::grouped;

/// The number of studies that are shown in full. Each further study is folded under its title.
const MOST_UNFOLDED: usize = 2;

pub fn section(files: &[ResultFile]) -> Vec<Block> {
    let recipes = (1..).zip(files).filter_map(|(number, file)| Some((number, Recipe::of(file)?)));
    // Result files with the same recipe count as one study, so that no recipe is shown twice.
    let studies = grouped(recipes, |(_, recipe): &(usize, Recipe)| recipe.clone());
    let mut blocks = Vec::new();
    for (place, (recipe, same)) in studies.iter().enumerate() {
        let numbers: Vec<String> = same.iter().map(|(number, _)| number.to_string()).collect();
        let title =
            format!("Result file{} {}", if same.len() > 1 { "s" } else { "" }, numbers.join(", "));
        if place >= MOST_UNFOLDED {
            blocks.push(Block::Folded(title, of_study(recipe)));
            continue;
        }
        blocks.extend((studies.len() > 1).then_some(Block::Subheading(title)));
        blocks.extend(of_study(recipe));
    }
    blocks
}

fn of_study(recipe: &Recipe) -> Vec<Block> {
    let mut blocks = vec![
        Block::Text(format!("Save this suite as {SUITE_FILE}:")),
        Block::Code(recipe.suite.trim_end().to_owned()),
        Block::Text("Then run it with bench (the Rust package ondevice-bench):".to_owned()),
        Block::Code(cross_check::as_line(&recipe.command)),
    ];
    match &recipe.private_inputs[..] {
        [] => blocks.push(Block::Text("It needs no private input.".to_owned())),
        inputs => blocks.extend([
            Block::Text(
                "It needs these private inputs, which this report does not hold:".to_owned(),
            ),
            Block::List(inputs.to_vec()),
        ]),
    }
    blocks
}
