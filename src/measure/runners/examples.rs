//! Visible replies to a set of prompts. Where a prompt is an example, its reply is checked against
//! the expected answer.

use super::reply_parts::ReplyParts;
use super::runner::Runner;
use super::visible::VisibleRunner;
use crate::measure::Job;
use crate::protocol::Generated;
use crate::results::{Answer, AnswerTexts, Grade, Run};
use crate::worker::Task;
use crate::workload::{Answered, Example, calls, calls_in_words};

pub struct ExamplesRunner;

impl Runner for ExamplesRunner {
    fn figures(&self, job: &Job, task: &Task, generated: &Generated) -> Run {
        let parts = ReplyParts::of(job, task, generated);
        let has_schema = job.record.workload.schema_sha256.is_some();
        let answer =
            task.example.as_ref().map(|example| check(example, &parts, generated, has_schema));
        Run {
            answer,
            category: task.category.clone(),
            ..VisibleRunner.figures(job, task, generated)
        }
    }
}

fn check(example: &Example, parts: &ReplyParts, generated: &Generated, has_schema: bool) -> Answer {
    let text = parts.pieces.concat();
    let calls = match &generated.calls[..] {
        [] => calls::find(&parts.with_markers, &example.conversation.tools),
        given => given.to_vec(),
    };
    let failed = example.failed_check(&Answered { text: &text, calls: &calls, has_schema });
    let grade = match failed {
        _ if generated.ended_ms.is_none() => Grade::CutOff,
        Some(_) => Grade::Wrong,
        None => Grade::Right,
    };
    let texts = AnswerTexts {
        question: example.question().to_owned(),
        expected: failed.map_or_else(|| example.wanted(), |check| check.wanted.clone()),
        given: text + &calls_in_words(&generated.calls),
    };
    let failed_check = failed.filter(|_| grade == Grade::Wrong).map(|check| check.kind.clone());
    Answer { outcome: grade, failed_check, texts: Some(texts), unsaved_texts: None }
}
