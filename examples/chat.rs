//! A streaming chat on bench's built-in engine. An empty line starts a new conversation.
//!
//! ```text
//! cargo run --release --example chat -- "$(bench pull smollm2-135m-4bit)" [DEVICE [THREADS]]
//! ```

use ondevice_bench::{Model, ModelOptions};
use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

const MAX_REPLY_TOKENS: usize = 512;

/// Prints the reply to `prompt` as it comes, and returns its text.
fn reply(model: &mut Model, prompt: &[u32]) -> Result<String, Box<dyn Error>> {
    // The earlier turns are not computed again, unless the template has rewritten them.
    if !prompt.starts_with(model.held_ids()) {
        model.reset()?;
    }
    model.feed(&prompt[model.held_ids().len()..])?;

    let mut stream = model.text_stream();
    let mut text = String::new();
    let mut times = Vec::new();
    while times.len() < MAX_REPLY_TOKENS {
        let id = model.pick()?;
        if model.ends_reply(id) {
            break;
        }
        let piece = stream.next_text(id);
        print!("{piece}");
        io::stdout().flush()?;
        text += &piece;
        times.push(Instant::now());
        model.feed(&[id])?;
    }
    println!();
    if let [first, .., last] = times[..] {
        let rate = (times.len() - 1) as f64 / (last - first).as_secs_f64();
        eprintln!("[{} tokens, {rate:.2} a second]", times.len());
    }
    Ok(text)
}

fn chat() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("usage: chat MODEL.gguf [DEVICE [THREADS]]")?;
    let mut options = ModelOptions::default();
    options.device = arguments.next();
    options.threads = arguments.next().map(|count| count.parse()).transpose()?;
    let mut model = Model::load(path, &options)?;

    eprintln!("Type a message.");
    let mut messages = Vec::new();
    for line in io::stdin().lines() {
        let line = line?;
        if line.is_empty() {
            messages.clear();
            continue;
        }
        messages.push(("user", line));
        let prompt = model.chat_ids(&messages)?;
        messages.push(("assistant", reply(&mut model, &prompt)?));
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = chat().inspect_err(|error| eprintln!("error: {error}"));
    ExitCode::from(u8::from(outcome.is_err()))
}
