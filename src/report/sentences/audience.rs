//! Who reads a sentence, which decides what it leaves out.

/// How the remedy that ends a warning or an error may start, where it names no option.
const REMEDY_VERBS: [&str; 18] = [
    "add", "build", "check", "close", "free", "give", "install", "keep", "leave", "let", "make",
    "measure", "plug", "raise", "run", "try", "turn", "use",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// The person who ran `bench`, and can run it again with other options.
    Terminal,
    /// The reader of a report, who finds intervals in its tables and has no use for options.
    Page,
}

impl Audience {
    /// `words`, if this is the terminal.
    pub fn in_terminal<T>(self, words: T) -> Option<T> {
        (self == Self::Terminal).then_some(words)
    }
}

/// A message of the form "cause; remedy" without its remedy.
pub fn without_remedy(message: &str) -> &str {
    let is_remedy = |clause: &str| {
        let mut words = clause.split(' ');
        words.clone().any(|word| word.starts_with("--"))
            || words.next().is_some_and(|verb| REMEDY_VERBS.contains(&verb))
    };
    match message.rsplit_once("; ") {
        Some((cause, last)) if is_remedy(last) => without_remedy(cause),
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_remedy_is_cut_from_a_message() {
        for (message, kept) in [
            ("it was busy; close other programs", "it was busy"),
            ("it is held twice; --engine-option a=b stops that", "it is held twice"),
            ("it reasoned; that is timed", "it reasoned; that is timed"),
            ("--cooldown did not wait; give it a time", "--cooldown did not wait"),
        ] {
            assert_eq!(without_remedy(message), kept);
        }
    }
}
