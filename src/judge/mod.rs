//! Conclusions from results: verdicts on a change, who is ahead, what to ship, and history.
//! All pure functions.

pub mod answers;
mod baselines;
pub mod case_pair;
mod case_verdicts;
mod comparison;
mod criteria;
pub mod crossover;
pub mod history;
mod imported;
pub mod invocations;
pub mod live;
mod matching;
pub mod ranking;
pub mod recommendation;
pub mod result_set;
pub mod speculation;
pub mod stored;
mod stored_metric;
mod verdict;
pub mod workloads;

pub use baselines::Baselines;
pub use case_verdicts::{CaseVerdicts, Obstacle};
pub use comparison::{Comparison, Outcome};
pub use criteria::Criteria;
pub use stored_metric::MOST_FURTHER_PASSES;
pub use verdict::{Judgement, Verdict};
