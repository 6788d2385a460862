//! Breaks lines between words, for a terminal.

use std::{os::fd::AsFd, sync::LazyLock};

use regex::Regex;
use textwrap::{Options, WordSeparator, WordSplitter, core::Word};

/// The columns of a terminal. Output that goes anywhere else has none, and its lines stay whole.
#[derive(Clone, Copy, Default)]
pub struct Width(Option<usize>);

impl Width {
    pub fn of(stream: impl AsFd) -> Self {
        Self(terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into()))
    }

    /// This width, or that of a usual terminal if it has none.
    pub fn or_usual(self) -> Self {
        Self(self.0.or(Some(100)))
    }

    /// Returns `text` after `lead`, with a line end. Every line but the first starts with `indent` spaces.
    ///
    /// A path or a command in backticks is never broken, so that it can be pasted.
    pub fn fill(self, lead: &str, indent: usize, text: &str) -> String {
        let indent = " ".repeat(indent);
        let options = Options::new(self.0.unwrap_or(usize::MAX))
            .initial_indent(lead)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation)
            .word_separator(WordSeparator::Custom(words));
        textwrap::fill(text, options) + "\n"
    }
}

fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(" *(?:`[^`]*`|[^ ])+ *").expect("it is constant"));
    Box::new(WORD.find_iter(line).map(|word| Word::from(word.as_str())))
}

#[cfg(test)]
mod tests {
    use super::Width;

    #[test]
    fn lines_break_between_words_and_outside_commands() {
        let text = "see /a/very-long/path and run `preflight apply -p x` now\n  quoted";
        let wrapped =
            "\x1b[1mfix:\x1b[0m see\n  /a/very-long/path\n  and run\n  `preflight apply -p x`\n  now\n    quoted\n";
        assert_eq!(Width(Some(14)).fill("\x1b[1mfix:\x1b[0m ", 2, text), wrapped);
        assert_eq!(Width(None).fill("", 0, text), format!("{text}\n"));
    }
}
