//! Puts values into a shell script so that each stays text, inside quotes or outside them.

use crate::{Error, Result, text};

/// Joins pieces that are in turn code and a value. A value is refused where the script's quoting cannot be known.
pub fn join(pieces: &[&str]) -> Result<String> {
    let mut script = String::new();
    let mut scanner = Scanner::default();
    for (index, piece) in pieces.iter().enumerate() {
        let piece = if index % 2 == 0 { (*piece).to_owned() } else { scanner.quote(piece)? };
        scanner.read(&piece);
        script += &piece;
    }
    Ok(script)
}

/// Follows the quoting of a script as far as it has been read.
#[derive(Default)]
struct Scanner {
    /// What has been opened and not closed: quotes, parentheses, the brace of `${`, and a comment's `#`.
    open: Vec<char>,
    /// The last character, unless it was escaped.
    previous: Option<char>,
    /// The word that is being read.
    word: String,
    /// It has met something whose end it cannot find, such as a here-document.
    is_lost: bool,
}

impl Scanner {
    fn read(&mut self, code: &str) {
        for letter in code.chars() {
            self.previous = Some(self.step(letter));
        }
    }

    /// Returns the letter, or a harmless one in its place if it has no meaning where it stands.
    fn step(&mut self, letter: char) -> char {
        const HARMLESS: char = '_';
        let previous = self.previous.unwrap_or('\n');
        let inside = self.open.last().copied();
        if letter.is_alphanumeric() {
            self.word.push(letter);
        } else if std::mem::take(&mut self.word) == "case" && inside == Some('(') {
            // Its patterns close parentheses that they have not opened.
            self.is_lost = true;
        }
        match (inside, previous, letter) {
            (Some('\''), _, '\'') | (Some('#'), _, '\n') => drop(self.open.pop()),
            (Some('\'' | '#'), ..) => return HARMLESS,
            // The shell drops these two, and joins what is on either side.
            (_, '\\', '\n') => return '\r',
            (_, '\\', _) | (_, '$', '$') => return HARMLESS,
            (_, _, '`') | (_, '$', '[') | (_, '\r', '#' | '(' | '<') | (Some('{'), _, '"' | '\'') => {
                self.is_lost = true
            }
            (Some('"'), _, '"') | (Some('('), _, ')') | (Some('{'), _, '}') => {
                self.open.pop();
                return HARMLESS;
            }
            (_, '$', '(' | '{') => self.open.push(letter),
            (Some('"' | '{'), ..) => {}
            (_, '<', '<') | (_, '(', '(') | (_, '$', '\'') => self.is_lost = true,
            (_, _, '"' | '\'' | '(') => self.open.push(letter),
            (_, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(', '#') => self.open.push(letter),
            _ => {}
        }
        letter
    }

    fn quote(&self, value: &str) -> Result<String> {
        let word = text::shell_word(value);
        let inside = self.open.last().copied();
        let is_known =
            !self.is_lost && !matches!(self.previous, Some('\\' | '$')) && !matches!(inside, Some('{' | '#'));
        // Right after `$NAME`, even a plain value needs a quote to end the name.
        let is_apart = self.word.is_empty() && self.previous != Some('_') || !is_known;
        match inside {
            _ if word == value && is_apart => Ok(word),
            _ if !is_known => Err(Error::new(
                "a value needs quoting where that cannot be done: in a comment or `${…}`, right after `$` or `\\`, or \
                 anywhere after a here-document, a backtick or arithmetic",
            )
            .hint("start the command with name={{ name }}, and write \"$name\" there")),
            Some('\'') if word == value => Ok(word),
            Some(quote @ ('\'' | '"')) => Ok(format!("{quote}{word}{quote}")),
            _ if word == value => Ok(format!("'{word}'")),
            _ => Ok(word),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Command, Env};

    #[test]
    fn a_value_stays_text_in_any_quotes() {
        let values = ["plain", "", "a  b", "$(echo run)", "`echo run`", "it's \"so\" \\", "a\n#b", "*", "';echo run;'"];
        for (before, after) in [
            ("printf %s ", ""),
            ("printf %s \"", "\""),
            ("printf %s '", "'"),
            ("# it's a comment\nprintf %s \"$(printf %s ", ")\""),
            ("printf %s \"$(printf %s \"", "\")\""),
            ("x=\"\\\"'\" y=${x#a}; (printf %s \\\n ", ")"),
            ("printf %s \"$unset", "\""),
            ("printf %s $unset", ""),
        ] {
            for value in values {
                let script = join(&[before, value, after]).unwrap();
                let output = Command::shell(&script, &Env::default()).run().unwrap();
                assert_eq!(String::from_utf8_lossy(&output.stdout), value, "{script}");
            }
        }
    }

    #[test]
    fn only_a_plain_value_goes_where_the_quoting_is_unknown() {
        let scripts = ["cat <<E\n", "echo `echo ", "# ", "echo ${x:-", "echo $", "echo \\", "echo $((", "echo $'"];
        for before in scripts.into_iter().chain(["echo \"$(case a in a) echo "]) {
            assert!(join(&[before, "a b"]).is_err(), "{before}");
            assert_eq!(join(&[before, "v1.2"]).unwrap(), format!("{before}v1.2"));
        }
    }
}
