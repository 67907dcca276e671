//! Tells a model's reasoning from its answer.

/// The texts that open and end the reasoning of one family of models.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Marks {
    pub start: &'static str,
    pub end: &'static str,
}

const ALL: [Marks; 3] = [
    Marks { start: "<think>", end: "</think>" },
    Marks { start: "[THINK]", end: "[/THINK]" },
    Marks { start: "<|channel>thought", end: "<channel|>" },
];

impl Marks {
    /// The marks that a chat template has in its source.
    pub fn in_template(source: &str) -> Option<Self> {
        ALL.into_iter().find(|marks| source.contains(marks.end))
    }

    /// The marks of the reasoning that the end of `prompt` has opened, if it has.
    pub fn left_open_by(prompt: &str) -> Option<Self> {
        ALL.into_iter().find(|marks| prompt.trim_end().ends_with(marks.start))
    }
}

/// How many bytes at the start of `reply` are reasoning, with its marks and the white space after it.
/// `is_open` says that the prompt began it.
pub fn length_in(reply: &str, is_open: bool) -> usize {
    let is_begun = |marks: &Marks| is_open || reply.trim_start().starts_with(marks.start);
    // A server whose template opens the reasoning sends only its end.
    let is_only_ended = |marks: &Marks| !reply.contains(marks.start);
    let answer = (ALL.iter().filter(|marks| is_begun(marks) || is_only_ended(marks)))
        .find_map(|marks| Some(reply.split_once(marks.end)?.1.trim_start()));
    match answer {
        Some(answer) => reply.len() - answer.len(),
        None if ALL.iter().any(is_begun) => reply.len(),
        None => 0,
    }
}

/// The text of the reasoning, without its marks.
pub fn words_of(reasoning: &str) -> String {
    let marks = ALL.iter().flat_map(|marks| [marks.start, marks.end]);
    marks.fold(reasoning.to_owned(), |text, mark| text.replace(mark, "")).trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_what_follows_the_reasoning() {
        for (reply, is_open, answer) in [
            ("\n<think>a</think>\n\nyes", false, "yes"),
            ("a</think> yes", true, "yes"),
            ("a</think>yes", false, "yes"),
            ("[THINK]a[/THINK]yes", false, "yes"),
            ("<|channel>thought\na<channel|>yes", false, "yes"),
            ("<think>cut off", false, ""),
            ("cut off", true, ""),
            (" yes", false, " yes"),
            ("Write <think> and </think>.", false, "Write <think> and </think>."),
        ] {
            assert_eq!(&reply[length_in(reply, is_open)..], answer);
        }
    }
}
