//! How well models predict a text, by llama-perplexity's method: in chunks, of which the second half counts.

use crate::measure::agreement::scores;
use crate::results::Estimate;
use crate::stats::logits::{argmax, kl_divergence};
use crate::worker::Worker;
use anyhow::{Context, Result, ensure};

/// Logits are fetched and dropped this many rows at a time, which bounds the memory.
const ROWS: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Moments {
    pub count: usize,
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

    pub fn estimate(self) -> Option<Estimate> {
        let count = self.count as f64;
        let mean = self.sum / count;
        let standard_error = (self.count > 1)
            .then(|| ((self.squares / count - mean * mean).max(0.0) / (count - 1.0)).sqrt());
        (self.count > 0).then_some(Estimate { mean, standard_error })
    }
}

#[derive(Clone, Copy, Default)]
pub struct QualitySums {
    pub negative_log_likelihood: Moments,
    pub kl: Moments,
    pub top1: Moments,
}

impl QualitySums {
    pub fn perplexity(self) -> Option<Estimate> {
        let Estimate { mean, standard_error } = self.negative_log_likelihood.estimate()?;
        Some(Estimate {
            mean: mean.exp(),
            standard_error: standard_error.map(|error| error * mean.exp()),
        })
    }
}

/// Adds one chunk to each worker's tally. With `has_reference`, the first worker is the others' reference.
pub fn add_chunk(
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
