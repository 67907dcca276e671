//! How well models predict a text, by llama-perplexity's method: the text is cut into chunks, and
//! only the second half of each chunk is scored.

use crate::measure::Job;
use crate::measure::agreement::scores;
use crate::results::{Estimate, Quality};
use crate::stats::logits::{argmax, kl_divergence};
use crate::support::monitor::Event;
use crate::worker::{WaitPolicy, Worker};
use anyhow::{Context, Result, ensure};

/// Logits are fetched and dropped this many rows at a time, which bounds the memory.
const ROWS: usize = 8;
/// A shorter chunk has too little to score.
pub const SHORTEST_CHUNK_TOKENS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Moments {
    count: usize,
    sum: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        *self = Self {
            count: self.count + 1,
            sum: self.sum + value,
            squares: self.squares + value * value,
        };
    }

    fn estimate(self) -> Option<Estimate> {
        let count = self.count as f64;
        let mean = self.sum / count;
        let standard_error = (self.count > 1)
            .then(|| ((self.squares / count - mean * mean).max(0.0) / (count - 1.0)).sqrt());
        (self.count > 0).then_some(Estimate { mean, standard_error })
    }
}

#[derive(Clone, Copy, Default)]
struct QualitySums {
    negative_log_likelihood: Moments,
    kl: Moments,
    top1: Moments,
}

impl QualitySums {
    fn perplexity(self) -> Option<Estimate> {
        let Estimate { mean, standard_error } = self.negative_log_likelihood.estimate()?;
        Some(Estimate {
            mean: mean.exp(),
            standard_error: standard_error.map(|error| error * mean.exp()),
        })
    }
}

/// Adds one chunk to each worker's sums. With `has_reference`, the first worker is the others' reference.
fn add_chunk(
    workers: &mut [Worker],
    all_sums: &mut [QualitySums],
    has_reference: bool,
    ids: &[u32],
) -> Result<()> {
    let mut fed = 0;
    for first in (ids.len() / 2..ids.len() - 1).step_by(ROWS) {
        let end = (first + ROWS).min(ids.len() - 1);
        let mut reference: Option<Vec<Vec<f64>>> = None;
        for (worker, sums) in workers.iter_mut().zip(&mut *all_sums) {
            let rows = scores(worker, &ids[fed..end], end - first, fed > 0)?;
            for (row, next) in rows.iter().zip(&ids[first + 1..]) {
                sums.negative_log_likelihood.add(
                    -row.get(*next as usize)
                        .copied()
                        .context("the text has a token beyond the model's vocabulary")?,
                );
            }
            for (expected, row) in reference.iter().flatten().zip(&rows) {
                ensure!(
                    expected.len() == row.len(),
                    "the reference has another vocabulary; give --reference the same model at more bits"
                );
                sums.kl.add(kl_divergence(expected, row));
                sums.top1.add(f64::from(argmax(expected, &[]) == argmax(row, &[])));
            }
            if has_reference {
                reference.get_or_insert(rows);
            }
        }
        fed = end;
    }
    Ok(())
}

/// A text to predict, and how it is cut.
pub struct ScoredText {
    pub name: String,
    pub prose: String,
    pub chunk_tokens: usize,
    pub most_chunks: usize,
}

impl ScoredText {
    /// Scores the text with each job. With `has_reference`, the other jobs are compared with the
    /// first.
    pub fn score(
        &self,
        jobs: &[&Job],
        has_reference: bool,
        wait_policy: &WaitPolicy,
    ) -> Result<Vec<Quality>> {
        let tokenize = |job: &Job| {
            let tokenizer = job
                .tokenizer
                .as_ref()
                .context("this engine gives no logits; use the built-in one, mlx, onnx, executorch or openvino")?;
            anyhow::Ok((tokenizer.encode_start(&self.prose)?, tokenizer.encode_start("")?))
        };
        let (ids, bos) = tokenize(jobs[0])?;
        for job in &jobs[1..] {
            ensure!(
                tokenize(job)?.0 == ids,
                "{} has another vocabulary than the reference; give --reference the same model at more bits",
                job.record.model.name
            );
        }
        // A text shorter than a chunk is one chunk.
        let chunk_tokens = self.chunk_tokens.min(ids.len());
        ensure!(
            chunk_tokens >= SHORTEST_CHUNK_TOKENS,
            "{} has only {} tokens; give --text a longer file",
            self.name,
            ids.len()
        );
        let chunks = ids.chunks_exact(chunk_tokens).take(self.most_chunks);

        let mut workers = Vec::new();
        let mut emulated = Vec::new();
        for job in jobs {
            let (worker, loaded) = job.start_worker(wait_policy)?;
            workers.push(worker);
            emulated.push(loaded.description.runtime.emulated);
        }
        let mark = if emulated.contains(&true) { ", emulated" } else { "" };
        let mut all_sums = vec![QualitySums::default(); jobs.len()];
        let count = chunks.len();
        for (number, chunk) in chunks.enumerate() {
            wait_policy.monitor.step(
                number,
                count,
                &format!("chunk {} of {count}{mark}", number + 1),
            );
            add_chunk(
                &mut workers,
                &mut all_sums,
                has_reference,
                &[&bos, &chunk[bos.len()..]].concat(),
            )?;
        }
        wait_policy.monitor.report(Event::Finished);
        let found = |((job, sums), is_emulated): ((&&Job, QualitySums), &bool)| {
            Some(Quality {
                model: job.record.model.clone(),
                backend: job.record.backend.name.clone(),
                emulated: *is_emulated || (has_reference && emulated[0]),
                reference: (sums.kl.count > 0).then(|| jobs[0].record.model.clone()),
                text: self.name.clone(),
                tokens: sums.negative_log_likelihood.count,
                perplexity: sums.perplexity()?,
                kl: sums.kl.estimate(),
                top1_agreement: sums.top1.estimate(),
            })
        };
        Ok(jobs.iter().zip(all_sums).zip(&emulated).filter_map(found).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_bar_is_that_of_the_mean() {
        let mut sums = QualitySums::default();
        assert!(sums.perplexity().is_none());
        [1.0, 3.0].into_iter().for_each(|negative_log_likelihood| {
            sums.negative_log_likelihood.add(negative_log_likelihood)
        });
        let perplexity = sums.perplexity().unwrap();
        assert_eq!((perplexity.mean, perplexity.standard_error), (2f64.exp(), Some(2f64.exp())));
    }
}
