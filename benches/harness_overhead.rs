//! What the timed loop adds to each token, on an engine that does nothing. The target is under 2 µs.
//!
//!     cargo bench --bench harness_overhead

use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

const TOKENS: usize = 100_000;
const RUNS: usize = 11;

fn main() -> anyhow::Result<()> {
    let mut worker = Command::new(env!("CARGO_BIN_EXE_bench"))
        .arg("worker")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (Some(mut requests), Some(replies)) = (worker.stdin.take(), worker.stdout.take()) else {
        anyhow::bail!("the worker has no pipes")
    };
    let mut replies = BufReader::new(replies);
    let mut ask = |request: Value| -> anyhow::Result<Value> {
        writeln!(requests, "{request}")?;
        let mut line = String::new();
        replies.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    };

    ask(json!({"op": "load", "model": "", "engine": "idle", "device": "none", "context": 0}))?;
    let mut costs_ns = Vec::new();
    for _ in 0..RUNS {
        let reply = ask(json!({"op": "run", "ids": [1], "count": TOKENS}))?;
        let Some(total_ms) = reply["token_ms"][TOKENS - 1].as_f64() else {
            anyhow::bail!("the worker answered {reply}")
        };
        costs_ns.push(1e6 * total_ms / TOKENS as f64);
    }
    costs_ns.sort_by(f64::total_cmp);
    println!(
        "the harness adds {:.0} ns a token (median of {RUNS} runs; slowest {:.0} ns)",
        costs_ns[RUNS / 2],
        costs_ns[RUNS - 1]
    );
    drop(requests);
    worker.wait()?;
    Ok(())
}
