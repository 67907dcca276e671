//! Checks that a worker follows the protocol in docs/worker-protocol.md.

use crate::measure::Job;
use crate::protocol::{Capability, Generated, Request, RunRequest};
use crate::stats::logits::{argmax, log_softmax};
use crate::worker::{Task, WaitPolicy, Worker};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

type Check = fn(&mut Worker, &Task) -> Result<()>;

/// Each rule, the capability that it needs, and the function that checks it.
const CHECKS: [(&str, Option<Capability>, Check); 10] = [
    ("a run has the count asked for, and times that agree with our own clock", None, keeps_time),
    ("no state outlives a run", None, starts_afresh),
    ("a masked id is never picked", None, keeps_the_mask),
    ("unknown fields are ignored", None, ignores_unknown_fields),
    ("an unknown request gets an error, and the worker goes on", None, survives_a_bad_request),
    ("`step` continues a run", Some(Capability::Step), steps),
    ("a run goes on from what `hold` has put in the cache", Some(Capability::Reuse), reuses),
    ("`score` favours the token that a run picks", Some(Capability::Score), scores),
    ("a visible reply stops at an end id", Some(Capability::Visible), ends_by_itself),
    ("`sense` gives a memory peak", Some(Capability::ReadMemory), reads_memory),
];

/// Each rule with its outcome. The outcome is `None` if the worker lacks the capability that the
/// rule needs.
pub fn check(job: &Job, wait_policy: &WaitPolicy) -> Vec<(&'static str, Option<Result<()>>)> {
    const LOADS: &str = "it answers `hello`, and loads the model on the device asked for";
    let started = Worker::connect_with_short_timeout(&job.launch, wait_policy)
        .and_then(|mut worker| worker.load(&job.load_request).map(|_| worker));
    let mut worker = match started {
        Ok(worker) => worker,
        Err(error) => return vec![(LOADS, Some(Err(error)))],
    };
    let mut outcomes = vec![(LOADS, Some(Ok(())))];
    for (rule, capability, check) in CHECKS {
        outcomes.push((
            rule,
            capability
                .is_none_or(|needed| worker.can(&needed))
                .then(|| check(&mut worker, &job.tasks[0])),
        ));
    }
    let exits = worker.exits_when_closed(Duration::from_secs(10));
    outcomes.push((
        "it exits when its stdin closes",
        Some(exits.then_some(()).ok_or_else(|| anyhow::anyhow!("it was still running after 10 s"))),
    ));
    outcomes
}

fn varied(task: &Task, change: impl FnOnce(&mut RunRequest)) -> Task {
    let mut task = task.clone();
    change(&mut task.request);
    task
}

fn keeps_time(worker: &mut Worker, task: &Task) -> Result<()> {
    let start = Instant::now();
    let claimed_ms = worker.run(task)?.token_ms.last().copied().unwrap_or_default();
    let outside_ms = 1e3 * start.elapsed().as_secs_f64();
    ensure!(
        claimed_ms <= outside_ms && outside_ms < 20.0 * claimed_ms + 500.0,
        "it claims {claimed_ms:.3} ms for a run that took {outside_ms:.3} ms"
    );
    Ok(())
}

fn starts_afresh(worker: &mut Worker, task: &Task) -> Result<()> {
    let first = worker.run(task)?;
    worker.run(&varied(task, |request| request.count = 2))?;
    let again = worker.run(task)?;
    ensure!(
        (first.ids, first.pieces.concat()) == (again.ids, again.pieces.concat()),
        "the same prompt gave another reply"
    );
    Ok(())
}

fn keeps_the_mask(worker: &mut Worker, task: &Task) -> Result<()> {
    let picked = worker.run(task)?.ids;
    worker.run(&varied(task, |request| request.mask.extend(picked.first()))).map(drop)
}

fn ignores_unknown_fields(worker: &mut Worker, task: &Task) -> Result<()> {
    let mut request = serde_json::to_value(Request::Run(task.request.clone()))?;
    request["from_a_later_release"] = json!([1]);
    worker.ask::<Generated>(&request).map(drop)
}

fn survives_a_bad_request(worker: &mut Worker, task: &Task) -> Result<()> {
    ensure!(
        worker.ask::<Value>(&json!({"op": "from_a_later_release"})).is_err(),
        "its answer has no `error`"
    );
    worker.run(task).map(drop)
}

fn steps(worker: &mut Worker, task: &Task) -> Result<()> {
    let whole = worker.run(task)?.ids;
    let first = worker.run(&varied(task, |request| request.count = 1))?.ids;
    ensure!(
        [first, worker.step(task, task.request.count.max(2) - 1)?.ids].concat().starts_with(&whole),
        "the steps gave other ids than a whole run"
    );
    Ok(())
}

fn reuses(worker: &mut Worker, task: &Task) -> Result<()> {
    let picked = worker.run(task)?.ids;
    let held_ids = task.request.ids[..task.request.ids.len() / 2].to_vec();
    let reusing = Task { held_ids, ..varied(task, |request| request.reuse = true) };
    for _ in 0..2 {
        let Generated { ids, cached_tokens, .. } = worker.run(&reusing)?;
        let cached = cached_tokens.unwrap_or(0);
        let held = reusing.held_ids.len();
        ensure!(held == 0 || cached == held, "it reused {cached} tokens of the {held} held");
        // Only the first token is compared, since rounding may rightly change later tokens.
        ensure!(
            ids.first() == picked.first(),
            "its reply starts with another token than from an empty cache"
        );
    }
    Ok(())
}

fn scores(worker: &mut Worker, task: &Task) -> Result<()> {
    let picked = worker.run(task)?.ids;
    let row = worker.score(&task.request.ids, 1, false)?.remove(0);
    let best = argmax(&log_softmax(&row), &task.request.mask) as u32;
    ensure!(picked.first() == Some(&best), "its logits favour {best}");
    Ok(())
}

fn ends_by_itself(worker: &mut Worker, task: &Task) -> Result<()> {
    let picked = worker.run(task)?.ids;
    let reply = worker.run(&varied(task, |request| {
        request.visible = true;
        request.mask.extend(picked.get(1));
    }))?;
    // An engine with its own decode loop also has its own end ids, so it need not stop at ours.
    ensure!(
        !worker.can(&Capability::Step)
            || picked.len() < 2
            || (reply.count() < 2 && reply.ended_ms.is_some()),
        "it went on, or gave no `ended_ms`"
    );
    Ok(())
}

fn reads_memory(worker: &mut Worker, _: &Task) -> Result<()> {
    ensure!(
        worker.read_memory()?.memory.peak_memory_bytes > Some(1_000_000),
        "`peak_memory_bytes` is missing, or not in bytes"
    );
    Ok(())
}
