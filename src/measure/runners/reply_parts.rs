//! A visible reply, split into its reasoning and its answer.

use crate::measure::Job;
use crate::protocol::Generated;
use crate::worker::Task;
use crate::workload::reasoning;

pub struct ReplyParts {
    /// For each entry of the reply's `token_ms`, the text of the answer that came then.
    pub pieces: Vec<String>,
    /// The whole answer, with its control tokens written out.
    pub with_markers: String,
    /// The text of the reasoning. Empty if the model did not reason.
    pub reasoning: String,
    /// How many entries of the reply's `token_ms` belong to the reasoning, its opening and closing
    /// marks included.
    pub reasoning_pieces: usize,
}

impl ReplyParts {
    pub fn of(job: &Job, task: &Task, generated: &Generated) -> Self {
        let tokenizer =
            job.tokenizer.as_ref().filter(|_| generated.ids.len() == generated.pieces.len());
        let marked: Vec<&str> = (generated.pieces.iter().enumerate())
            .map(|(place, piece)| {
                let marker = tokenizer
                    .filter(|_| piece.is_empty())
                    .and_then(|tokenizer| tokenizer.marker(generated.ids[place]));
                marker.unwrap_or(piece)
            })
            .collect();
        let whole = marked.concat();
        let (thought, with_markers) =
            whole.split_at(reasoning::length_in(&whole, task.opens_reasoning));

        let mut pieces = Vec::new();
        let mut left_bytes = thought.len();
        let mut reasoning_pieces = 0;
        for (piece, marked) in generated.pieces.iter().zip(marked) {
            let skipped_bytes = left_bytes.min(marked.len());
            reasoning_pieces += usize::from(left_bytes > 0 && skipped_bytes == marked.len());
            left_bytes -= skipped_bytes;
            pieces.push(piece.get(skipped_bytes..).unwrap_or_default().to_owned());
        }
        let sent_apart = generated
            .thoughts
            .iter()
            .rposition(|thought| !thought.is_empty())
            .map_or(0, |last| last + 1);
        Self {
            reasoning_pieces: reasoning_pieces.max(sent_apart).min(pieces.len()),
            pieces,
            with_markers: with_markers.to_owned(),
            reasoning: reasoning::words_of(&(generated.thoughts.concat() + thought)),
        }
    }
}
