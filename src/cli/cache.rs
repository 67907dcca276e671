//! `bench cache`

use super::{Exit, terminal};
use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use ondevice_bench::commands::cache::{self, Item};
use ondevice_bench::report::{Column, Table};
use ondevice_bench::results;
use ondevice_bench::support::{text, units};

const EXAMPLES: &str = "\
Examples:
  bench cache
  bench cache --remove synthetic
  bench cache --remove --all";

/// List what bench itself has made, with sizes, or remove it
///
/// Downloads are in Hugging Face's cache, which other programs share. This leaves that alone.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[arg(
        value_name = "WORD",
        value_parser = NonEmptyStringValueParser::new(),
        help = format!("Only what matches a WORD: a part of a name, or one of {}", cache::KINDS.join(", "))
    )]
    words: Vec<String>,

    /// Remove what matches
    #[arg(long)]
    remove: bool,

    /// With --remove, remove all of it
    #[arg(long, requires = "remove", conflicts_with = "words")]
    all: bool,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let words = &options.words;
    ensure!(
        !options.remove || options.all || !words.is_empty(),
        "say what to remove: a kind or a part of a name from `bench cache`, or --all"
    );
    let folder = cache::folder()?;
    let mut items = cache::list()?;
    items.retain(|item| words.is_empty() || words.iter().any(|word| item.matches(word)));
    let matched = items.len();
    if options.remove {
        let complain = |error: &anyhow::Error| terminal::note(format!("error: {error:#}"));
        items.retain(|item| item.remove().inspect_err(complain).is_ok());
    }

    let bytes: u64 = items.iter().map(|item| item.bytes).sum();
    if options.json {
        let key = if options.remove { "removed" } else { "items" };
        let document = serde_json::json!({ "folder": folder, "bytes": bytes, key: items });
        terminal::print(results::to_json(&document)?)?;
    } else {
        let amount = format!("{}, {}", units::count(items.len(), "item"), units::bytes(bytes));
        let folder = text::one_line(&folder.to_string_lossy());
        let headline = match matched {
            0 if words.is_empty() => format!("bench has made nothing in {folder}"),
            0 => format!("Nothing that bench made matches, in {folder}"),
            _ if options.remove => format!("Removed {amount}, from {folder}"),
            _ => format!("{amount}, in {folder}"),
        };
        terminal::print(terminal::screen().wrap(&headline) + &table(&items, options.remove))?;
    }
    Ok(if items.len() == matched { Exit::Success } else { Exit::BadInput })
}

fn table(items: &[Item], were_removed: bool) -> String {
    if items.is_empty() {
        return String::new();
    }
    let mut table =
        Table::new([Column::text("kind"), Column::text("name"), Column::number("size")]);
    for item in items {
        // Some names are a whole SHA-256, whose start is enough to tell them by.
        let name = match item.kind {
            "binary" | "sent" => item.name.chars().take(12).collect(),
            _ => item.name.clone(),
        };
        table.row([item.kind.to_owned(), name, units::bytes(item.bytes)]);
    }
    let screen = terminal::screen();
    let hint = "To remove some, add --remove and a kind or a part of a name.";
    let footer = if were_removed { String::new() } else { format!("\n{}", screen.wrap(hint)) };
    format!("\n{}{footer}", table.text(screen))
}
