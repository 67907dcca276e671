//! `bench` measures small language models on the device they will run on.

mod analysis;
mod backend;
mod cache;
mod catalog;
mod child_process;
mod cli;
mod compare;
mod device;
mod engine;
#[cfg(test)]
mod fuzzing;
mod gguf;
mod import;
mod measure;
mod protocol;
mod quality;
mod report;
mod results;
mod stats;
mod study;
mod support;
#[cfg(test)]
mod testing;
mod tokenizer;
mod worker;

use std::process::ExitCode;

fn main() -> ExitCode {
    let exit = cli::Cli::read().and_then(cli::Cli::execute).unwrap_or_else(|error| {
        support::terminal::note(format!("error: {error:#}"));
        cli::Exit::BadInput
    });
    ExitCode::from(exit as u8)
}
