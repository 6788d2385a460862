//! The words by which a fault shows in a trace: the `[[trace]]` tables of its page in `checks/`.

use std::sync::{LazyLock, OnceLock};

use itertools::Itertools;
use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};
use serde::Deserialize;

use crate::catalogue::{CheckId, Page};

/// Where words must stand to count. The same words anywhere else are only being read or talked about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TextOrigin {
    /// The agent's own error, in the trace or on the standard error of a run that failed.
    Error,
    /// A warning that counts even if the run ends well.
    Notice,
    /// The last line of standard error, when nothing came on standard output.
    Last,
    /// What the agent answered in place of running a tool.
    Refusal,
    /// The output of a failed shell command that neither only reads nor runs tests.
    Command,
    /// The output of tests that failed. They may have provoked the error on purpose.
    Test,
    /// The error of an MCP call.
    Mcp,
    /// The error of a call to an MCP tool that the agent does not have.
    Missing,
    /// Another program's error, passed on by a failed MCP tool or a harness's step.
    Relayed,
    /// The model's last reply, where the format leaves out denied commands.
    Reply,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    #[serde(skip)]
    pub id: CheckId,
    #[serde(rename = "in")]
    origins: Vec<TextOrigin>,
    #[serde(rename = "match")]
    words: Pattern,
    /// The commands that run into the fault. Their output counts whatever their status, which a pipe may hide, and only
    /// the success of one of them makes up for it.
    #[serde(rename = "while")]
    pub command: Option<Pattern>,
    /// Once a tool has shown the model these words, a reply does not count, and a command's output is only a suspect.
    pub unless_read: Option<Pattern>,
    /// The commands and edits by which a model causes the fault itself. From then on, it is only a suspect.
    pub unless_ran: Option<Pattern>,
    /// The commands whose success shows that the machine does not have the fault. From then on, it is only a suspect.
    pub unless_worked: Option<Pattern>,
    /// When several match, the narrowest wins.
    #[serde(default)]
    breadth: u8,
    /// False if the words fit a fair run too. The verdict is then `unknown`.
    #[serde(default = "yes")]
    pub sure: bool,
}

fn yes() -> bool {
    true
}

/// Regular expressions on bytes, any of which may match; `^` and `$` are those of a line. Compiled on first use.
#[derive(Debug, Deserialize)]
#[serde(from = "PatternText")]
pub struct Pattern {
    text: String,
    compiled: OnceLock<Regex>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum PatternText {
    One(String),
    Any(Vec<String>),
}

impl From<PatternText> for Pattern {
    fn from(written: PatternText) -> Self {
        let text = match written {
            PatternText::One(text) => text,
            PatternText::Any(texts) => format!("(?:{})", texts.join(")|(?:")),
        };
        Self { text: format!("(?m){text}"), compiled: OnceLock::new() }
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Pattern {
    fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| RegexBuilder::new(&self.text).unicode(false).build().expect("a tested pattern"))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_match(text.as_bytes())
    }
}

/// A signature, and the line of text that it matched.
#[derive(Clone, Copy)]
pub struct SignatureMatch<'a> {
    pub signature: &'static Signature,
    pub line: &'a str,
    pub opens_line: bool,
}

impl Signature {
    fn find<'a>(&'static self, text: &'a str) -> Option<SignatureMatch<'a>> {
        let found = self.words.regex().find(text.as_bytes())?;
        let (start, end) = (text.floor_char_boundary(found.start()), text.ceil_char_boundary(found.end()));
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[end..].find('\n').map_or(text.len(), |at| end + at);
        // In a long line, begin at the match: a cut anywhere before it could fall inside a secret and unmask the rest.
        let from = if start - line_start > 160 { start } else { line_start };
        Some(SignatureMatch { signature: self, line: &text[from..line_end], opens_line: start == line_start })
    }
}

static ALL: LazyLock<Vec<Signature>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct FrontMatter {
        #[serde(default)]
        trace: Vec<Signature>,
    }
    let of =
        |page: Page| page.front_matter::<FrontMatter>().trace.into_iter().map(move |s| Signature { id: page.id, ..s });
    Page::all().flat_map(of).sorted_by_key(|signature| signature.breadth).collect()
});

/// One origin's signatures, the narrowest first, and one automaton for them all.
struct SignatureSet {
    signatures: Vec<&'static Signature>,
    any: RegexSet,
}

impl TextOrigin {
    fn signature_set(self) -> &'static SignatureSet {
        static SETS: [OnceLock<SignatureSet>; TextOrigin::Reply as usize + 1] = [const { OnceLock::new() }; _];
        SETS[self as usize].get_or_init(|| {
            let signatures: Vec<_> = ALL.iter().filter(|signature| signature.origins.contains(&self)).collect();
            let patterns = signatures.iter().map(|signature| &signature.words.text);
            let any = RegexSetBuilder::new(patterns).unicode(false).build().expect("tested patterns");
            SignatureSet { signatures, any }
        })
    }

    pub fn signatures(self) -> &'static [&'static Signature] {
        &self.signature_set().signatures
    }

    pub fn find(self, text: &str) -> Option<SignatureMatch<'_>> {
        let SignatureSet { signatures, any } = self.signature_set();
        // Most text has no match, which `is_match` finds out sooner.
        if !any.is_match(text.as_bytes()) {
            return None;
        }
        let first = any.matches(text.as_bytes()).into_iter().next()?;
        signatures[first].find(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles_and_needs_some_text() {
        for signature in ALL.iter() {
            let optional =
                [&signature.command, &signature.unless_read, &signature.unless_ran, &signature.unless_worked];
            assert!(
                optional.into_iter().flatten().chain([&signature.words]).all(|pattern| !pattern.is_match("")),
                "{}",
                signature.id
            );
        }
    }

    #[test]
    fn the_narrowest_signature_names_an_error() {
        for (error, id) in [
            ("stream disconnected before completion: reason: max_output_tokens", Some(CheckId::MODEL_OUTPUT_CAP)),
            ("API Error: 401 OAuth token has expired", Some(CheckId::AUTH_EXPIRY)),
            ("unexpected status 400 Bad Request: prompt is too long", Some(CheckId::MODEL_CONTEXT)),
            ("API Error: 400 tools.12.custom.input_schema: oneOf is not supported", Some(CheckId::MCP_TOOLS)),
            ("error sending request: invalid peer certificate: UnknownIssuer", Some(CheckId::NET_CERTIFICATES)),
            ("API Error: 529 Overloaded", Some(CheckId::PROVIDER_REACHABLE)),
            ("/usr/bin/env: ‘node’: No such file or directory", Some(CheckId::SHELL_PATH)),
            ("panicked at src/main.rs:429:5, after 401 ms", None),
        ] {
            assert_eq!(TextOrigin::Error.find(error).map(|found| found.signature.id), id, "{error}");
        }
    }
}
