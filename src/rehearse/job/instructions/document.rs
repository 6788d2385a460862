//! A Markdown file of instructions, and how much of it a request holds.

use std::{collections::HashSet, path::Path, sync::LazyLock};

use itertools::Itertools;
use regex::{Captures, Regex};

use crate::{agent::imports, host::fs, text};

/// The text of a request.
pub struct SentText<'a> {
    texts: &'a [String],
    lines: HashSet<&'a str>,
}

impl<'a> SentText<'a> {
    pub fn new(texts: &'a [String]) -> Self {
        Self { texts, lines: texts.iter().flat_map(|text| text.lines()).map(str::trim).collect() }
    }

    pub fn contains(&self, part: &str) -> bool {
        self.texts.iter().any(|text| text.contains(part))
    }

    /// Returns the first line that holds `part`, and the line after it.
    pub fn passage(&self, part: &str) -> Option<String> {
        let text = self.texts.iter().find(|text| text.contains(part))?;
        let lines = text.lines().skip_while(|line| !line.contains(part)).take(2);
        Some(text::excerpt({ lines }.join("\n").as_bytes(), 2))
    }
}

pub struct Document {
    /// With its front matter and comments blanked, since an agent may leave them out.
    body: String,
    /// Whether its front matter says that it applies only to some paths.
    pub is_conditional: bool,
}

pub struct Coverage {
    /// How many lines were looked for.
    pub lines: usize,
    pub missing: usize,
    /// The number of the first line that is missing.
    pub first_missing: Option<usize>,
    starts_well: bool,
}

impl Coverage {
    /// A file that was left out may still share some lines with one that was sent.
    pub fn is_absent(&self) -> bool {
        self.missing * 2 > self.lines && !self.starts_well
    }
}

/// Returns the YAML at the start of a file, and the rest.
pub fn split_front_matter(text: &str) -> Option<(&str, &str)> {
    static FRONT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?ms)\A---[ \t\r]*\n(.*?)^---[ \t\r]*$(.*)").expect("the pattern is constant"));
    FRONT.captures(text).map(|found| found.extract()).map(|(_, [front, rest])| (front, rest))
}

impl Document {
    /// The error completes "It never reaches the model: …".
    pub fn read(path: &Path) -> Result<Self, String> {
        match (fs::read(path), fs::read_link(path)) {
            (Ok(Some(bytes)), _) if bytes.contains(&0) => Err("it is not text in UTF-8".into()),
            (Ok(Some(bytes)), _) => Ok(Self::parse(&String::from_utf8_lossy(&bytes))),
            (Ok(None), Some(target)) => Err(format!("it is a symlink to {}, which is missing", target.display())),
            (Ok(None), None) => Err("it is missing".into()),
            (Err(error), _) => Err(error.message),
        }
    }

    fn parse(text: &str) -> Self {
        static COMMENT: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?ms)^[^\n]*<!--.*?-->[^\n]*$").expect("the pattern is constant"));
        let text = text::without_bom(text);
        let (front, rest) = split_front_matter(text).unwrap_or(("", text));
        let blank = |part: &str| "\n".repeat(part.matches('\n').count());
        let body =
            blank(&text[..text.len() - rest.len()]) + &COMMENT.replace_all(rest, |found: &Captures| blank(&found[0]));
        Self { body, is_conditional: front.lines().any(|line| line.starts_with("paths:")) }
    }

    pub fn coverage(&self, sent: &SentText) -> Coverage {
        // An agent may put an import in place of its `@`, and decode a stray byte in another way.
        let is_kept = |line: &str| !line.is_empty() && !line.contains(['@', char::REPLACEMENT_CHARACTER]);
        let lines: Vec<_> = self.body.lines().map(str::trim).zip(1..).filter(|(line, _)| is_kept(line)).collect();
        // The first and the last may share a line with what the agent puts around them.
        let is_sent = |index: usize, line: &str| {
            sent.lines.contains(line) || ((index == 0 || index + 1 == lines.len()) && sent.contains(line))
        };
        let missing: Vec<_> = (0..lines.len()).filter(|&index| !is_sent(index, lines[index].0)).collect();
        Coverage {
            lines: lines.len(),
            missing: missing.len(),
            first_missing: missing.first().map(|&index| lines[index].1),
            starts_well: missing.first().is_none_or(|&index| index >= 10),
        }
    }

    /// Returns the paths that it imports, outside code.
    pub fn imports(&self) -> Vec<String> {
        static CODE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?s)```.*?```|~~~.*?~~~|`[^`\n]*`|\n\n(?:(?: {4}|\t)[^\n]*\n)+")
                .expect("the pattern is constant")
        });
        imports(CODE.replace_all(&self.body, " ").as_bytes()).unique().collect()
    }

    pub fn has_line(&self, wanted: &str) -> bool {
        self.body.lines().any(|line| line.trim() == wanted)
    }

    pub fn sole_word(&self) -> Option<&str> {
        self.body.split_whitespace().exactly_one().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_agent_may_leave_out_or_respell_is_not_missed() {
        let sent = ["<rules>One\nTwo\nSee the text of a.md\nThree</rules>".to_owned()];
        let clean = "---\ntitle: x\n---\nOne\n<!-- a\nnote -->\nTwo\nSee @a.md\nThree\n";
        for text in [clean.to_owned(), format!("\u{feff}{}", clean.replace('\n', "\r\n"))] {
            assert_eq!(Document::parse(&text).coverage(&SentText::new(&sent)).first_missing, None);
            let longer = text.replace("Two", "Two\nLost");
            assert_eq!(Document::parse(&longer).coverage(&SentText::new(&sent)).first_missing, Some(8));
        }
    }

    #[test]
    fn code_and_comments_import_nothing() {
        let text = "@a.md, `@b.md` me@c.md\n```\n@d.md\n```\n<!-- @e.md -->\n\n    @f.md\n\n- @g.md\n";
        assert_eq!(Document::parse(text).imports(), ["a.md", "g.md"]);
    }
}
