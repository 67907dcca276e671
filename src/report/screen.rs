//! The terminal that text is laid out for.

use crate::support::text::printable;

#[derive(Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    pub has_colour: bool,
}

impl Screen {
    /// What a pipe or a file gets.
    pub const PLAIN: Self = Self { columns: 80, has_colour: false };

    /// Wraps each line at spaces, and ends it with a line feed. What is wrapped keeps its indent.
    pub fn wrap(self, text: &str) -> String {
        let wrapped = |line: &str| {
            let words = line.trim_start_matches(' ');
            let indent = &line[..line.len() - words.len()];
            self.wrap_after(indent, words)
        };
        printable(text).lines().map(wrapped).collect()
    }

    /// One line of `text` that follows `lead`, and goes on below itself.
    pub fn wrap_after(self, lead: &str, text: &str) -> String {
        let indent = " ".repeat(textwrap::core::display_width(lead));
        let options = at_spaces(self.columns).initial_indent(lead).subsequent_indent(&indent);
        textwrap::fill(&printable(text), options).trim_end().to_owned() + "\n"
    }
}

/// A hyphen is no place to break, since flags and models' names are full of them.
pub fn at_spaces(columns: usize) -> textwrap::Options<'static> {
    textwrap::Options::new(columns).word_splitter(textwrap::WordSplitter::NoHyphenation)
}
