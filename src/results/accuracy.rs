//! Whether a case's answers were right.

use crate::stats::shares;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Right,
    Wrong,
    /// The reply reached `output_tokens` before it ended, and so does not pass.
    CutOff,
}

/// How one run's reply was graded against its example.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub outcome: Grade,
    /// The first check that a wrong answer failed: `text`, `json`, `call`, or an assertion's type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_check: Option<String>,
    /// The question, the expected answer and the reply. Left out if the examples are private.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub texts: Option<AnswerTexts>,
    /// The texts of a private example, which are kept only to be shown in the terminal.
    #[serde(skip)]
    pub unsaved_texts: Option<AnswerTexts>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AnswerTexts {
    /// The user's last message.
    pub question: String,
    /// What the failed check expected, or what all checks expected if none failed.
    pub expected: String,
    /// The reply without its reasoning, followed by any tool calls that a server sent separately.
    pub given: String,
}

/// The score on a set of examples. If each example ran more than once, only its first run counts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Accuracy {
    pub passed: usize,
    pub total: usize,
    /// How many examples failed because their replies were cut off.
    pub cut_off: usize,
    /// `passed` divided by `total`.
    pub rate: f64,
    /// Wilson's 95% interval, for the rate on other examples like these.
    pub interval: [f64; 2],
    /// The grade of each example, in the order of the examples' file.
    pub examples: Vec<GradedExample>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GradedExample {
    /// The example's line, its row in a spreadsheet, or its place in a list, counted from 1.
    pub line: usize,
    pub outcome: Grade,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_check: Option<String>,
}

impl Accuracy {
    /// Scores `answers`, each of which comes with its example's line. `None` if there are no
    /// answers.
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
