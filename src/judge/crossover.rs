//! Which of two backends finishes first, where one prefills faster and the other decodes faster.

use crate::results::{Case, Metric};

/// Typical tasks, each with its name, its tokens in and its tokens out.
pub const TASKS: [(&str, usize, usize); 6] = [
    ("chat", 50, 250),
    ("translation", 100, 200),
    ("short RAG", 1000, 100),
    ("summarization", 2000, 100),
    ("long RAG", 2500, 50),
    ("classification", 250, 5),
];

#[derive(Clone, Copy)]
pub struct Rates {
    pub prefill_tps: f64,
    pub decode_tps: f64,
}

impl Rates {
    pub fn of(case: &Case) -> Option<Self> {
        Some(Self {
            prefill_tps: Metric::Prefill.typical(case)?,
            decode_tps: Metric::Decode.typical(case)?,
        })
    }

    pub fn seconds(self, tokens_in: usize, tokens_out: usize) -> f64 {
        tokens_in as f64 / self.prefill_tps + tokens_out as f64 / self.decode_tps
    }

    /// Tokens in per token out at which both take as long. `None` if one wins both phases.
    pub fn crossover(self, other: Self) -> Option<f64> {
        let ratio = (1.0 / other.decode_tps - 1.0 / self.decode_tps)
            / (1.0 / self.prefill_tps - 1.0 / other.prefill_tps);
        (ratio > 0.0 && ratio.is_finite()).then_some(ratio)
    }
}

/// TTFT as a fixed cost plus a cost for each token, both in ms, from three lengths or more.
pub fn start_up_cost(cases: &[&Case]) -> Option<(f64, f64)> {
    let points: Vec<_> = cases
        .iter()
        .filter_map(|case| Some((case.prompt.tokens as f64, Metric::Ttft.typical(case)?)))
        .collect();
    let lengths: std::collections::BTreeSet<_> =
        points.iter().map(|(tokens, _)| *tokens as usize).collect();
    // Noise grows with the time, so each point weighs by the inverse of its square.
    let weighted = |term: &dyn Fn(f64, f64) -> f64| {
        points.iter().map(|(tokens, ms)| term(*tokens, *ms) / ms.powi(2)).sum::<f64>()
    };
    let weight = weighted(&|_, _| 1.0);
    let mean_tokens = weighted(&|tokens, _| tokens) / weight;
    let mean_ms = weighted(&|_, ms| ms) / weight;
    let per_token_ms = weighted(&|tokens, ms| (tokens - mean_tokens) * (ms - mean_ms))
        / weighted(&|tokens, _| (tokens - mean_tokens).powi(2));
    (lengths.len() >= 3).then_some((mean_ms - per_token_ms * mean_tokens, per_token_ms))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Run;

    #[test]
    fn a_split_crosses_where_both_take_as_long() {
        let cpu = Rates { prefill_tps: 321.7, decode_tps: 47.5 };
        let gpu = Rates { prefill_tps: 666.2, decode_tps: 22.5 };
        assert_eq!(
            [cpu.crossover(gpu), gpu.crossover(cpu)].map(|ratio| format!("{:.2}", ratio.unwrap())),
            ["14.55"; 2]
        );
        assert!(
            cpu.seconds(1450, 100) < gpu.seconds(1450, 100)
                && cpu.seconds(1460, 100) > gpu.seconds(1460, 100)
        );
        assert_eq!(cpu.crossover(Rates { decode_tps: 50.0, ..gpu }), None);
    }

    #[test]
    fn a_sweep_separates_the_fixed_cost() {
        let cases = [24, 48, 656].map(|tokens| {
            let mut case = Case {
                runs: vec![Run::from_times(tokens, vec![30.0 + 0.5 * tokens as f64])],
                ..Case::default()
            };
            case.prompt.tokens = tokens;
            case.summarize();
            case
        });
        let (fixed_ms, per_token_ms) = start_up_cost(&cases.each_ref()).unwrap();
        assert!((fixed_ms - 30.0).abs() < 1e-9 && (per_token_ms - 0.5).abs() < 1e-9);
        assert_eq!(start_up_cost(&cases.each_ref()[..2]), None);
    }
}
