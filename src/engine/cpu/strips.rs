//! A recurrent layer's state. Threads share it by strips of columns, each over all tokens.

use super::convolution::Convolution;
use super::kernels::recurrence::{STRIP, Strip};
use super::pass::Pass;
use super::workspace::Grid;
use std::sync::{Mutex, PoisonError};

/// Each strip is used by one job at a time, so no lock is ever waited for.
pub struct Strips(Vec<Mutex<Vec<[f32; STRIP]>>>);

impl Strips {
    pub fn new(rows: usize, columns: usize) -> Self {
        Self((0..columns / STRIP).map(|_| Mutex::new(vec![[0.0; STRIP]; rows])).collect())
    }

    /// Gives `step` each strip's first column, each token in turn, the strip, and the same columns
    /// of the token's row of `answers`.
    pub fn advance(
        &self,
        answers: &mut Grid,
        pass: &Pass,
        step: impl Fn(usize, usize, &mut Strip, &mut [f32]) + Sync,
    ) {
        let (is_fresh, mut answers) = (pass.position == 0, answers.first_rows(pass.tokens));
        let mut answers = answers.within(0..self.0.len() * STRIP);
        answers.for_each_piece(pass.pool, pass.tokens, STRIP, |piece| {
            let column = piece.columns.start;
            let mut strip = self.0[column / STRIP].lock().unwrap_or_else(PoisonError::into_inner);
            if is_fresh {
                strip.fill([0.0; STRIP]);
            }
            for (token, answer) in piece.into_rows().enumerate() {
                step(column, token, &mut strip, answer);
            }
        });
    }

    /// A copy of the strips, and of the history of the convolution that feeds them.
    pub fn save_with(&self, convolution: &Convolution) -> Vec<Vec<f32>> {
        let strips = self.0.iter().map(|strip| {
            strip.lock().unwrap_or_else(PoisonError::into_inner).as_flattened().to_vec()
        });
        strips.chain(convolution.history.iter().cloned()).collect()
    }

    pub fn restore_with(&mut self, convolution: &mut Convolution, saved: &[Vec<f32>]) {
        let (strips, history) = saved.split_at(self.0.len());
        for (strip, saved) in self.0.iter_mut().zip(strips) {
            let strip = strip.get_mut().unwrap_or_else(PoisonError::into_inner);
            strip.as_flattened_mut().copy_from_slice(saved);
        }
        convolution.history.clone_from_slice(history);
    }
}
