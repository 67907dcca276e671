//! Generates docs/options.md from the command line's definition, and fails when the file is stale.

use super::Cli;
use clap::{Arg, Command, CommandFactory};
use itertools::Itertools;
use std::collections::HashSet;

const INTRODUCTION: &str = "\
# Options

<!-- Generated. To update it: UPDATE_EXPECT=1 cargo test --release --bin bench options_page -->

This page is generated from the program. `bench COMMAND --help` gives the same text, with examples.
An option that several commands share is described under the first of them.
";

/// Keeps help text from being read as Markdown or HTML, except for its code spans.
fn table_cell(help: &str) -> String {
    let escape = |(index, part): (usize, &str)| match index % 2 {
        0 => part.replace('<', "&lt;").replace('*', "\\*"),
        _ => part.to_owned(),
    };
    help.split('`').enumerate().map(escape).join("`").replace('|', "\\|")
}

fn description(option: &Arg) -> String {
    let mut text = option.get_help().map(ToString::to_string).unwrap_or_default();
    if option.get_action().takes_values() {
        let values = option.get_possible_values();
        let values = values.iter().filter(|value| !value.is_hide_set());
        let values = values.map(|value| value.get_name()).join(", ");
        if !values.is_empty() && !option.is_hide_possible_values_set() {
            text += &format!(" [values: {values}]");
        }
        let defaults = option.get_default_values().iter().map(|value| value.display()).join(", ");
        if !defaults.is_empty() && !option.is_hide_default_value_set() {
            text += &format!(" [default: {defaults}]");
        }
    }
    text.trim().to_owned()
}

fn table_row(option: &Arg) -> String {
    let short = option.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let cells = [format!("`{short}{option}`"), description(option)];
    format!("| {} |\n", cells.iter().map(|cell| table_cell(cell)).join(" | "))
}

/// One command's part of the page. `described` holds the rows of the commands before it.
fn section(command: &Command, described: &mut HashSet<String>) -> String {
    let mut text =
        format!("\n## bench {}\n\n{}.\n", command.get_name(), command.get_about().unwrap());
    let (new, shared): (Vec<&Arg>, Vec<&Arg>) = command
        .get_arguments()
        .filter(|option| !option.is_hide_set() && option.get_id() != "help")
        .partition(|option| described.insert(table_row(option)) || option.is_positional());
    for heading in new.iter().map(|option| option.get_help_heading()).unique() {
        text += &format!("\n| {} | |\n|---|---|\n", heading.unwrap_or("Options"));
        let options = new.iter().filter(|option| option.get_help_heading() == heading);
        text.extend(options.map(|option| table_row(option)));
    }
    if !shared.is_empty() {
        let mut flags = shared.iter().map(|option| format!("`--{}`", option.get_long().unwrap()));
        text += &format!("\nDescribed above: {}.\n", flags.join(", "));
    }
    text
}

#[test]
fn the_page_matches_the_program() {
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    let mut described = HashSet::new();
    let commands = program.get_subcommands().filter(|command| !command.is_hide_set());
    let sections: String = commands.map(|command| section(command, &mut described)).collect();
    expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/docs/options.md")]
        .assert_eq(&format!("{INTRODUCTION}{sections}"));
}
