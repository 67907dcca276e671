//! The outcome of a whole table of verdicts.

use super::matching::Located;
use super::{CaseVerdicts, Criteria, Judgement, Obstacle, Verdict};
use crate::results::{Acceptance, Case, ResultFile, Status, WRONG_OUTPUT};
use serde::Serialize;

/// The worst finding in a table of verdicts. The variants are listed worst first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Regression,
    CaseFailed,
    NotComparable,
    Inconclusive,
    Pass,
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub outcome: Outcome,
    /// Whether the exit status is 0. An inconclusive outcome may pass or not.
    #[serde(rename = "passed")]
    pub has_passed: bool,
    pub cases: Vec<CaseVerdicts>,
}

impl Comparison {
    /// Checks the absolute limits alone, with no baseline.
    pub fn of_budget(file: &ResultFile, criteria: &Criteria) -> Self {
        let check = |case: &Case| {
            if case.status != Status::Ok {
                let note =
                    format!("it did not finish: {}", case.error.as_deref().unwrap_or_default());
                return CaseVerdicts::blocked(case, Obstacle::Failed, note);
            }
            if case.gives_wrong_output() {
                let note = format!("its engine is {WRONG_OUTPUT}; use another backend");
                return CaseVerdicts::blocked(case, Obstacle::NotComparable, note);
            }
            let is_debug = Located { file, case }.is_debug_build();
            let refusal = CaseVerdicts::refusing_emulation([], case)
                .or_else(|| CaseVerdicts::refusing_debug_build([false, is_debug], case));
            refusal.unwrap_or_else(|| {
                let mut verdicts = CaseVerdicts::of(case);
                verdicts.check_limits(case, &criteria.limits);
                verdicts
            })
        };
        let cases = &file.results;
        let mut comparison = Self::of(cases.iter().map(check).collect(), criteria);
        if !cases.is_empty() && comparison.cases.iter().all(|case| case.passes(criteria)) {
            comparison.outcome = Outcome::Pass;
            comparison.has_passed = true;
        }
        comparison
    }

    /// Records in each of `cases`, which were judged in this order, whether it may serve as a baseline.
    pub fn mark(&self, cases: &mut [Case], criteria: &Criteria, accepts: bool) {
        for (case, verdicts) in cases.iter_mut().zip(&self.cases) {
            // Pooled with the slower results before it, a gain could be lost again unnoticed.
            let is_better = verdicts.verdicts().any(|verdict| verdict == Verdict::Improvement);
            case.acceptance = Some(match (verdicts.passes(criteria), accepts) {
                (true, true) if is_better => Acceptance::Accepted,
                (true, _) => Acceptance::Passed,
                (false, true) => Acceptance::Accepted,
                (false, false) => Acceptance::Rejected,
            });
        }
    }

    /// The places of the cases with an inconclusive verdict on a speed, unless the comparison has failed already.
    pub fn cases_worth_more_runs(&self) -> Vec<usize> {
        let is_open = |judgement: &Judgement| {
            judgement.verdict == Verdict::Inconclusive
                && !judgement.metric.is_memory()
                && !judgement.is_contradicted
        };
        let has_failed = matches!(self.outcome, Outcome::Regression | Outcome::CaseFailed);
        let places = 0..if has_failed { 0 } else { self.cases.len() };
        places.filter(|place| self.cases[*place].metrics.iter().any(is_open)).collect()
    }

    pub fn of(cases: Vec<CaseVerdicts>, criteria: &Criteria) -> Self {
        let verdicts: Vec<Verdict> = cases.iter().flat_map(CaseVerdicts::verdicts).collect();
        let any = |obstacle| cases.iter().any(|case| case.obstacle == Some(obstacle));
        let lacks_only_baselines = !cases.is_empty()
            && cases.iter().all(|case| case.obstacle == Some(Obstacle::NoBaseline));
        let outcome = if verdicts.contains(&Verdict::Regression)
            || cases.iter().any(|case| !case.failures.is_empty())
        {
            Outcome::Regression
        } else if any(Obstacle::Failed) || (any(Obstacle::MissingInNew) && !verdicts.is_empty()) {
            Outcome::CaseFailed
        } else if (verdicts.is_empty() && !lacks_only_baselines)
            || any(Obstacle::NotComparable)
            || any(Obstacle::Undecided)
            || any(Obstacle::LimitUnapplied)
        {
            Outcome::NotComparable
        } else if verdicts.contains(&Verdict::Inconclusive)
            || any(Obstacle::NoBaseline)
            || any(Obstacle::FigureLost)
        {
            Outcome::Inconclusive
        } else {
            Outcome::Pass
        };
        let may_pass = matches!(outcome, Outcome::Pass | Outcome::Inconclusive);
        let has_passed = may_pass && cases.iter().all(|case| case.passes(criteria));
        Self { outcome, has_passed, cases }
    }
}
