//! Lines that a shell's start-up files print before every command. They say nothing of why one command failed.

use std::borrow::Cow;

use crate::trace::Escaped;

/// How much of the start of an output is compared.
const HEAD: usize = 512;

/// A shorter line, such as `ok`, may well repeat by chance.
const MIN_LINE: usize = 16;

/// The start of the output of the last two shell commands that succeeded, still escaped.
#[derive(Default)]
pub struct ShellNoise([String; 2]);

impl ShellNoise {
    pub fn succeeded(&mut self, output: Escaped) {
        self.0.swap(0, 1);
        self.0[0].clear();
        self.0[0].push_str(&output.0[..output.0.floor_char_boundary(HEAD)]);
    }

    /// Removes the lines that both of those outputs start with.
    pub fn remove_from<'a>(&self, output: &'a str) -> Cow<'a, str> {
        let [latest, earlier] = self.0.each_ref().map(|head| Escaped(head).head(HEAD - 1));
        let shared = latest.lines().zip(earlier.lines()).take_while(|(one, other)| one == other);
        let mut rest = Cow::Borrowed(output);
        for (line, _) in shared.filter(|(line, _)| line.len() >= MIN_LINE) {
            rest = rest.replacen(line, "", 1).into();
        }
        rest
    }
}
