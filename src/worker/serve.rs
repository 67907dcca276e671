//! `bench worker`: a process that answers the protocol on its standard streams.

use super::handler::{Isolation, Owner, RequestHandler};
use crate::backend::LoadedEngine;
use crate::protocol::{EngineDescription, LoadRequest};
use crate::support::system;
use crate::{backend, protocol};
use anyhow::Result;
use std::io::Write;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// How long requests that have already arrived may still take, once stdin has closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Answers requests from stdin until it closes, with `bench`'s own engines.
pub fn serve() -> Result<()> {
    let load = |load_request: &LoadRequest| {
        // SAFETY: the only other thread is reading stdin, and never the environment.
        unsafe {
            backend::size_candle_pools(load_request);
            backend::llama_cpp::users_variables().for_each(|name| std::env::remove_var(name));
        }
        backend::load(load_request)
    };
    serve_with(load, Owner::Bench)
}

pub fn serve_with(
    load: impl FnOnce(&LoadRequest) -> Result<(LoadedEngine, EngineDescription)>,
    owner: Owner,
) -> Result<()> {
    let mut replies = system::take_stdout()?;
    let (sender, lines) = mpsc::channel();
    // Stdin is read on its own thread, so that a worker in mid-run still notices that the harness
    // is gone.
    std::thread::spawn(move || {
        for line in protocol::lines(std::io::stdin().lock()) {
            sender.send(line).ok();
        }
        drop(sender);
        std::thread::sleep(EXIT_GRACE);
        system::exit_at_once()
    });

    let mut handler =
        RequestHandler::new(Instant::now(), load, Isolation::OwnProcess).owned_by(owner);
    for line in lines.iter().filter(|line| !line.trim_ascii().is_empty()) {
        replies.write_all(format!("{}\n", handler.answer(&line)).as_bytes())?;
    }
    Ok(())
}
