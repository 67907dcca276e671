//! One runner for each kind of workload.

mod cold;
mod examples;
mod fixed;
mod reply_parts;
mod runner;
mod sustained;
mod visible;

use crate::workload::Kind;
pub use runner::{LoadedWorker, RunContext, Runner};

pub fn of(kind: Kind) -> &'static dyn Runner {
    match kind {
        Kind::Fixed => &fixed::FixedRunner,
        Kind::Visible => &visible::VisibleRunner,
        Kind::Examples | Kind::FreshPrompts => &examples::ExamplesRunner,
        Kind::Cold => &cold::ColdRunner,
        Kind::Sustained { .. } => &sustained::SustainedRunner,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::record::{CHUNKS_COUNTED, CHUNKS_EVEN, CHUNKS_TOKENIZED, LATE_FIRST_TOKEN};
    use crate::measure::{Job, record};
    use crate::protocol::Generated;
    use crate::results::Case;
    use crate::testing::stand_in_metadata;
    use crate::tokenizer::Tokenizer;
    use crate::worker::Task;

    /// The case after one run of 12 tokens, of which 8 came at 200 ms and the rest at 100 a second.
    fn chunked(job: &Job, first_text: &str, tokens_so_far: &[usize], kind: Kind) -> Case {
        let generated = Generated {
            pieces: [first_text, "a", "b"].map(str::to_owned).into(),
            token_ms: vec![200.0, 220.0, 240.0],
            tokens: Some(12),
            tokens_so_far: tokens_so_far.iter().copied().map(Some).collect(),
            ..Generated::default()
        };
        let mut case = Case::default();
        let task = Task::default();
        let run = of(kind).figures(job, &task, &generated);
        record::run(&mut case, job, &task, run, generated);
        case
    }

    #[test]
    fn chunks_are_counted_by_the_engine_or_the_tokenizer_and_the_case_says_which() {
        let tokenizer = Tokenizer::new(&stand_in_metadata(3000)).unwrap();
        let eight_tokens = "<|im_end|>".repeat(8);
        let with_tokenizer = Job { tokenizer: Some(tokenizer.into()), ..Job::default() };
        for (job, counts, tps, words) in [
            (&Job::default(), &[8, 10, 12][..], 100.0, CHUNKS_COUNTED),
            (&with_tokenizer, &[], 100.0, CHUNKS_TOKENIZED),
            (&Job::default(), &[], 200.0, CHUNKS_EVEN),
        ] {
            let case = chunked(job, &eight_tokens, counts, Kind::Fixed);
            let caveats = &case.backend.runtime.caveats;
            assert_eq!((case.runs[0].decode_tps, caveats[1].as_str()), (Some(tps), words));
            assert_eq!(caveats.iter().any(|words| words == LATE_FIRST_TOKEN), tps == 100.0);
        }
        let visible = chunked(&Job::default(), "text", &[8, 10, 12], Kind::Visible);
        assert_eq!(visible.runs[0].reply.as_ref().unwrap().visible_tps, Some(100.0));
    }
}
