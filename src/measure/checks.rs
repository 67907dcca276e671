//! What fails a case, and what only earns a warning.

use super::protocol::Generated;
use crate::backend::{Description, Setup};
use crate::results::{Case, Prompt, Run};
use crate::stats::trend;
use anyhow::{Result, ensure};

pub fn placement(setup: &Setup, description: &Description) -> Result<()> {
    let (wanted, used) = (&setup.device, &description.device);
    ensure!(
        wanted == used,
        "the engine fell back to {used} where {wanted} was asked for; check that it was built for {wanted}"
    );
    match description.runtime.offloaded_share {
        Some(share) if wanted == "cpu" => {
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

pub fn equal_work(prompt: &Prompt, generated: &Generated) -> Result<()> {
    let (wanted, times) = (prompt.output_tokens, &generated.token_ms);
    ensure!(
        times.len() == wanted,
        "the engine gave {} tokens where {wanted} were asked for",
        times.len()
    );
    ensure!(
        generated.ids.len() == wanted,
        "the engine gave {} ids for {wanted} tokens",
        generated.ids.len()
    );
    ensure!(
        times.first().is_some_and(|first| *first > 0.0) && times.is_sorted(),
        "the engine's token times do not rise from zero"
    );
    if let Some(taken) = generated.prompt_tokens {
        ensure!(
            taken == prompt.tokens,
            "the engine took in {taken} prompt tokens where {} were sent",
            prompt.tokens
        );
    }
    let cached = generated.cached_tokens.unwrap_or(0);
    ensure!(
        cached == 0,
        "the engine reused {cached} prompt tokens from a cache; turn its prompt cache off"
    );
    if let Some(id) = generated.ids.iter().find(|id| prompt.masked_ids.contains(id)) {
        anyhow::bail!("the engine picked the masked token {id}");
    }
    Ok(())
}

/// About a case whose runs are all in.
pub fn warnings(case: &Case) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(ids @ [first, _, _, _, _, _, _, _, ..]) =
        case.output.as_ref().map(|output| &output.ids[..])
        && ids.iter().all(|id| id == first)
    {
        warnings.push(
            "the output is one token repeated; check that the model works on this backend"
                .to_owned(),
        );
    }
    for (name, metric) in
        [("decode rate", (|run| run.decode_tps) as fn(&Run) -> _), ("TTFT", |run| run.ttft_ms)]
    {
        if let Some(change) = trend::drift(&case.samples(metric)) {
            let percent = 100.0 * change;
            warnings.push(format!("{name} drifted by {percent:+.0}% over the runs, so heat or other load changed; try --cooldown, and close other programs"));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Output, Runtime};

    #[test]
    fn unequal_work_is_named() {
        let prompt =
            Prompt { tokens: 3, output_tokens: 2, masked_ids: vec![9], ..Prompt::default() };
        let good = Generated {
            ids: vec![4, 5],
            token_ms: vec![1.0, 2.0],
            prompt_tokens: Some(3),
            ..Generated::default()
        };
        equal_work(&prompt, &good).unwrap();
        for (bad, words) in [
            (Generated { token_ms: vec![], ..good.clone() }, "gave 0 tokens where 2"),
            (Generated { token_ms: vec![2.0, 1.0], ..good.clone() }, "do not rise"),
            (Generated { prompt_tokens: Some(4), ..good.clone() }, "4 prompt tokens where 3"),
            (Generated { cached_tokens: Some(2), ..good.clone() }, "reused 2"),
            (Generated { ids: vec![4, 9], ..good.clone() }, "masked token 9"),
        ] {
            assert!(equal_work(&prompt, &bad).unwrap_err().to_string().contains(words), "{words}");
        }
    }

    #[test]
    fn work_on_the_wrong_device_fails() {
        let placed = |wanted: &str, used: &str, offloaded_share| {
            let description = Description {
                device: used.into(),
                runtime: Runtime { offloaded_share, ..Runtime::default() },
                ..Description::default()
            };
            placement(&Setup { device: wanted.into(), ..Setup::default() }, &description).is_ok()
        };
        assert!(placed("metal", "metal", Some(0.5)) && placed("cpu", "cpu", None));
        assert!(!placed("metal", "cpu", None));
        assert!(!placed("metal", "metal", Some(0.0 / 16.0)));
        assert!(!placed("cpu", "cpu", Some(0.1)));
    }

    #[test]
    fn drift_and_one_repeated_token_warn() {
        let runs = (0..10)
            .map(|run| Run { decode_tps: Some(100.0 - 3.0 * f64::from(run)), ..Run::default() });
        let case = Case {
            runs: runs.collect(),
            output: Some(Output { ids: vec![7; 8], ..Output::default() }),
            ..Case::default()
        };
        let warnings = warnings(&case);
        assert!(
            warnings[0].contains("one token repeated")
                && warnings[1].contains("decode rate drifted by -31%"),
            "{warnings:?}"
        );
    }
}
