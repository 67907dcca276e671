//! Checks of a worker's answers. A failed check fails the case.

use crate::protocol::{
    DeviceName, EngineDescription, Generated, LoadRequest, RunRequest, Settings,
};
use crate::support::text;
use anyhow::{Result, bail, ensure};
use std::time::Duration;

/// Fails if the model is not on the device that was asked for.
pub fn placement(load_request: &LoadRequest, description: &EngineDescription) -> Result<()> {
    let wanted = &load_request.device;
    let used = &description.device;
    ensure!(
        wanted == used || (*wanted == DeviceName::Gpu && used.is_accelerator()),
        "the engine fell back to {used} where {wanted} was asked for; check that it was built for {wanted}"
    );
    match description.runtime.offloaded_share {
        Some(share) if *wanted == DeviceName::Cpu => {
            ensure!(share == 0.0, "the engine put work on a GPU, so this is no CPU result")
        }
        Some(share) => ensure!(
            share > 0.0,
            "the engine fell back to the CPU: it put no layer on {wanted}; check that it was built for {wanted}"
        ),
        None => {}
    }
    Ok(())
}

/// Fails if the engine reports another value of a setting than was asked for. Returns a caveat that
/// names the settings that it did not report.
pub fn settings(requested: &Settings, reported: &Settings) -> Result<Option<String>> {
    ensure!(
        requested.speculate.is_none() || reported.speculate.is_some(),
        "the worker does not confirm --speculate; update it, or leave that out"
    );
    let mut unconfirmed = Vec::new();
    for (setting, wanted) in requested.values() {
        let flag = setting.flag;
        match setting.value(reported) {
            Some(used) => ensure!(
                used.eq_ignore_ascii_case(&wanted),
                "the engine ran with --{flag} {} where {wanted} was asked for; give a value that it supports",
                text::excerpt(&used)
            ),
            None => unconfirmed.push(format!("--{flag}")),
        }
    }
    Ok((!unconfirmed.is_empty())
        .then(|| format!("the worker did not confirm {}", unconfirmed.join(", "))))
}

/// Fails unless the engine did exactly the work in `request`. It may have reused `held_tokens` of
/// the prompt, which were put in its cache beforehand.
pub fn equal_work(request: &RunRequest, held_tokens: usize, generated: &Generated) -> Result<()> {
    whole_reply(request, generated)?;
    let sent = request.ids.len();
    if let Some(taken) = generated.prompt_tokens {
        ensure!(taken == sent, "the engine took in {taken} prompt tokens where {sent} were sent");
    }
    let cached = generated.cached_tokens.unwrap_or(0);
    ensure!(
        cached == 0 || held_tokens > 0,
        "the engine reused {cached} prompt tokens from a cache; turn its prompt cache off"
    );
    ensure!(
        cached <= held_tokens,
        "the engine reused {cached} prompt tokens where only {held_tokens} were held; turn off any further cache"
    );
    ensure!(
        held_tokens == 0 || generated.cached_tokens.is_some(),
        "the engine does not say how many prompt tokens it reused; its answer needs `cached_tokens`"
    );
    Ok(())
}

/// The time that the worker claims for its reply.
fn claimed_ms(generated: &Generated) -> f64 {
    generated.ended_ms.or(generated.token_ms.last().copied()).unwrap_or_default()
}

/// Fails if the worker claims more time than passed by our own clock.
pub fn within_our_time(generated: &Generated, waited: Duration) -> Result<()> {
    let claimed_ms = claimed_ms(generated);
    let waited_ms = 1e3 * waited.as_secs_f64();
    // Another device's clock may run a little faster, or tick in whole milliseconds.
    ensure!(claimed_ms <= 1.02 * waited_ms + 2.0, "{}", clock_mismatch(generated, waited));
    Ok(())
}

/// Whether the worker's times account for almost none of the wait, as when they are in seconds. The
/// bound is wide, since the worker rightly does not time its reset or the round trip.
pub fn is_far_below_our_time(generated: &Generated, waited: Duration, is_remote: bool) -> bool {
    let travel_ms = if is_remote { 1000.0 } else { 50.0 };
    1e3 * waited.as_secs_f64() > 100.0 * claimed_ms(generated) + travel_ms
}

pub fn clock_mismatch(generated: &Generated, waited: Duration) -> String {
    format!(
        "the worker claims {:.3} ms for a run that took {:.3} ms by the harness's clock; its times must be milliseconds from the start of the run",
        claimed_ms(generated),
        1e3 * waited.as_secs_f64()
    )
}

/// Fails unless the reply has the length that was asked for, and its times and counts are
/// consistent.
pub fn whole_reply(request: &RunRequest, generated: &Generated) -> Result<()> {
    /// Times from a nanosecond to decades, within which every rate is finite.
    const POSSIBLE_MS: std::ops::Range<f64> = 1e-6..1e12;
    let wanted = request.count;
    let count = generated.count();
    let times = &generated.token_ms;
    ensure!(
        count == wanted || (request.visible && count < wanted),
        "the engine gave {count} tokens where {wanted} were asked for"
    );
    ensure!(
        (request.visible || !times.is_empty())
            && times.is_sorted()
            && times.iter().chain(&generated.ended_ms).all(|ms| POSSIBLE_MS.contains(ms)),
        "the engine's token times do not rise from zero"
    );
    let so_far = &generated.tokens_so_far;
    ensure!(
        so_far.is_empty()
            || (so_far.len() == times.len()
                && so_far.iter().flatten().is_sorted()
                && so_far[0] > Some(0)
                && so_far[so_far.len() - 1].is_some_and(|last| last <= count)),
        "the engine's `tokens_so_far` must have an entry for each time, and rise from 1 or more to at most {count}"
    );
    ensure!(
        generated.drafts.is_none_or(|drafts| drafts.accepted_tokens <= drafts.drafted_tokens),
        "the engine says that it accepted more tokens than it drafted"
    );
    ensure!(
        generated
            .encode_ms
            .is_none_or(|ms| ms >= 0.0 && times.first().is_none_or(|first| ms <= *first)),
        "the engine's `encode_ms` must be a part of the time to its first token"
    );
    if request.visible {
        ensure!(
            generated.pieces.len() == times.len(),
            "the engine gave {} pieces of text for {} times",
            generated.pieces.len(),
            times.len()
        );
        return Ok(());
    }
    let gives_only_text = generated.ids.is_empty() && generated.tokens.is_some();
    ensure!(
        gives_only_text || generated.ids.len() == wanted,
        "the engine gave {} ids for {wanted} tokens",
        generated.ids.len()
    );
    ensure!(
        count < Generated::FEWEST_TO_STREAM || times.first() < times.last(),
        "the whole reply came at once, so it cannot be timed; turn off any buffering on the way"
    );
    if let Some(id) = generated.ids.iter().find(|id| request.mask.contains(id)) {
        bail!("the engine picked the masked token {id}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Runtime;

    #[test]
    fn unequal_work_is_named() {
        let prompt =
            RunRequest { ids: vec![1; 3], count: 2, mask: vec![9], ..RunRequest::default() };
        let good = Generated {
            ids: vec![4, 5],
            token_ms: vec![1.0, 2.0],
            prompt_tokens: Some(3),
            ..Generated::default()
        };
        equal_work(&prompt, 0, &good).unwrap();
        for (bad, words) in [
            (Generated { token_ms: vec![], ..good.clone() }, "gave 0 tokens where 2"),
            (Generated { token_ms: vec![2.0, 1.0], ..good.clone() }, "do not rise"),
            (Generated { tokens_so_far: vec![Some(2)], ..good.clone() }, "for each time"),
            (Generated { tokens_so_far: vec![Some(2), Some(1)], ..good.clone() }, "and rise"),
            (Generated { tokens_so_far: vec![Some(1), Some(3)], ..good.clone() }, "at most 2"),
            (Generated { prompt_tokens: Some(4), ..good.clone() }, "4 prompt tokens where 3"),
            (Generated { cached_tokens: Some(2), ..good.clone() }, "reused 2"),
            (Generated { ids: vec![4, 9], ..good.clone() }, "masked token 9"),
        ] {
            assert!(
                equal_work(&prompt, 0, &bad).unwrap_err().to_string().contains(words),
                "{words}"
            );
        }
    }

    #[test]
    fn work_on_the_wrong_device_fails() {
        let placed = |wanted: &str, used: &str, offloaded_share| {
            let description = EngineDescription {
                device: used.into(),
                runtime: Runtime { offloaded_share, ..Runtime::default() },
                ..EngineDescription::default()
            };
            placement(
                &LoadRequest { device: wanted.into(), ..LoadRequest::default() },
                &description,
            )
            .is_ok()
        };
        assert!(placed("metal", "metal", Some(0.5)) && placed("cpu", "cpu", None));
        assert!(placed("gpu", "vulkan1", Some(1.0)) && !placed("gpu", "cpu", None));
        assert!(!placed("metal", "cpu", None));
        assert!(!placed("metal", "metal", Some(0.0 / 16.0)));
        assert!(!placed("cpu", "cpu", Some(0.1)));
    }

    #[test]
    fn a_setting_is_confirmed_left_open_or_contradicted() {
        let with = |threads, kv_window| Settings { threads, kv_window, ..Settings::default() };
        let asked = with(Some(2), Some(64));
        assert_eq!(settings(&asked, &asked).unwrap(), None);
        assert_eq!(settings(&with(None, None), &asked).unwrap(), None);
        assert_eq!(
            settings(&asked, &with(Some(2), None)).unwrap().unwrap(),
            "the worker did not confirm --kv-window"
        );
        assert!(
            settings(&asked, &with(Some(8), Some(64)))
                .unwrap_err()
                .to_string()
                .contains("--threads 8 where 2")
        );
    }

    #[test]
    fn times_in_another_unit_disagree_with_our_clock() {
        let waited = Duration::from_millis(500);
        let verdicts = |claimed_ms| {
            let generated = Generated { token_ms: vec![claimed_ms], ..Generated::default() };
            (
                within_our_time(&generated, waited).is_ok(),
                is_far_below_our_time(&generated, waited, false),
            )
        };
        assert_eq!(
            [499.0, 50.0, 0.499, 499e3, 600.0].map(verdicts),
            [(true, false), (true, false), (true, true), (false, false), (false, false)]
        );
    }
}
