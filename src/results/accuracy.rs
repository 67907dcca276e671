//! Whether a case's answers were right.

use crate::stats::shares;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Right,
    Wrong,
    /// The reply reached `output_tokens` before it ended. It does not pass.
    CutOff,
}

/// How one run's reply stands to its example.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub outcome: Grade,
    /// The first check that a wrong answer failed: `text`, `json`, `call`, or an assertion's type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_check: Option<String>,
    /// Left out if the examples are private.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub texts: Option<AnswerTexts>,
    /// Those of a private example, for the terminal of the invocation that ran it.
    #[serde(skip)]
    pub unsaved_texts: Option<AnswerTexts>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AnswerTexts {
    /// The user's last message.
    pub question: String,
    /// What the failed check wanted, or else what all did.
    pub expected: String,
    /// The reply without its reasoning, followed by any calls that a server gave apart.
    pub given: String,
}

/// The score on a set of examples. With more than one run of each, it is that of the first.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Accuracy {
    pub passed: usize,
    pub total: usize,
    /// How many of those that did not pass were cut off.
    pub cut_off: usize,
    /// `passed` over `total`.
    pub rate: f64,
    /// Wilson's 95% interval, for the rate on other examples like these.
    pub interval: [f64; 2],
    /// In the file's order.
    pub examples: Vec<GradedExample>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GradedExample {
    /// Its line, its row in a spreadsheet, or its place in a list, counted from 1.
    pub line: usize,
    pub outcome: Grade,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_check: Option<String>,
}

impl Accuracy {
    /// `answers` has each with its example's line. `None` if there are none.
    pub fn of<'a>(answers: impl Iterator<Item = (usize, &'a Answer)>) -> Option<Self> {
        let graded = |(line, answer): (usize, &Answer)| GradedExample {
            line,
            outcome: answer.outcome,
            failed_check: answer.failed_check.clone(),
        };
        let examples: Vec<_> = answers.map(graded).collect();
        let count =
            |grade: Grade| examples.iter().filter(|example| example.outcome == grade).count();
        let passed = count(Grade::Right);
        let cut_off = count(Grade::CutOff);
        let total = examples.len();
        (total > 0).then(|| Self {
            passed,
            total,
            cut_off,
            rate: passed as f64 / total as f64,
            interval: shares::interval(passed, total),
            examples,
        })
    }
}
