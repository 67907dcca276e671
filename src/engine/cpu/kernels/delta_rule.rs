//! One token's step of the gated delta rule. A state's columns never mix, so it is kept in
//! strips that stay in the first cache over a whole prompt.

#![allow(clippy::extra_unused_type_parameters, reason = "`dispatch` names the instruction set")]

use super::simd::{Isa, Simd, dispatch};

pub const STRIP: usize = 32;

/// A row for each value of a key.
pub type Strip = [[f32; STRIP]];

pub struct Token<'a> {
    pub query: &'a [f32],
    pub key: &'a [f32],
    /// This strip's columns of the value.
    pub value: &'a [f32],
    pub decay: f32,
    pub strength: f32,
}

/// Decays the state, corrects what it recalls for the key, and gives what it recalls for the query.
pub fn step(isa: Isa, state: &mut Strip, token: &Token, output: &mut [f32]) {
    #[inline(always)]
    fn on<S: Simd>(state: &mut Strip, token: &Token, output: &mut [f32]) {
        let mut recalled = [0.0f32; STRIP];
        for (row, key) in state.iter().zip(token.key) {
            for column in 0..STRIP {
                recalled[column] = row[column].mul_add(*key, recalled[column]);
            }
        }
        let (recalled, value) = (std::hint::black_box(recalled), &token.value[..STRIP]);
        let change: [f32; STRIP] = std::array::from_fn(|column| {
            token.strength * (value[column] - token.decay * recalled[column])
        });
        let (mut answer, decay) = ([0.0f32; STRIP], token.decay);
        for ((row, key), query) in state.iter_mut().zip(token.key).zip(token.query) {
            let (key, query) = (*key, *query);
            for column in 0..STRIP {
                row[column] = change[column].mul_add(key, row[column] * decay);
                answer[column] = row[column].mul_add(query, answer[column]);
            }
        }
        output.copy_from_slice(&answer);
    }
    dispatch!(isa, on(state: &mut Strip, token: &Token, output: &mut [f32]))
}
