//! Plain text: standard error, and lines astray in a trace. Healthy runs print errors too, so this text explains a
//! failure but seldom proves one.

use std::collections::VecDeque;

use crate::{
    diagnose::{
        sign::{Sign, remember},
        signature::Source,
    },
    text,
};

/// Why a program stopped is among its last lines, though a backtrace may follow.
const TAIL: usize = 30;

/// How many lines may follow an error that a program stopped with, such as a hint or a count of tokens.
const EPILOGUE: usize = 2;
const NODE_DETAILS: [&str; 10] =
    ["at ", "{", "}", "[cause]", "address:", "code:", "errno:", "port:", "status:", "syscall:"];
/// codex 0.177 prints this as it starts with its sandbox on.
const SANDBOXED: &str = "immediately rejects approval requests";

/// What is known of a run's standard output, when that is in no format that has a reader.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stdout {
    #[default]
    Empty,
    /// It was not kept.
    Missing,
    Text,
    /// Records or data that may show anything, such as gemini-cli's stream.
    Unread,
}

#[derive(Default)]
pub struct Log {
    tail: VecDeque<Line>,
    notices: Vec<Sign>,
    sandbox: Option<Sign>,
}

/// The last error with a known cause.
pub struct Complaint {
    /// It is sure if the program said it in its own voice: what it only logged, it may have got past.
    pub sign: Sign,
    /// Whether the program said that it would try again.
    retried: bool,
    lines_after: usize,
}

impl Complaint {
    /// Whether it is of a kind that agents ride out.
    pub fn may_have_passed(&self) -> bool {
        self.retried || self.sign.id.starts_with("provider.")
    }

    /// Whether it shows that the run failed, with no trace to say how that ended.
    pub fn is_fatal(&self, stdout: Stdout) -> bool {
        let is_last_word = self.lines_after <= if self.may_have_passed() { 0 } else { EPILOGUE };
        match stdout {
            _ if self.retried => false,
            Stdout::Empty => self.sign.sure || !self.may_have_passed(),
            Stdout::Missing => self.sign.sure && is_last_word,
            // Beside other text on standard output, which may be the model's answer, standard error proves nothing.
            Stdout::Text => self.sign.sure && is_last_word && !self.sign.in_stderr,
            Stdout::Unread => false,
        }
    }
}

struct Line {
    number: u64,
    text: String,
    in_stderr: bool,
}

impl Line {
    fn sign(&self, source: Source) -> Option<Sign> {
        let text = text::printable(&self.text);
        let found = source.find(&text)?;
        // Other text may be a model's answer or a document, where an error is named in the middle of a sentence.
        let is_message = found.opens_line
            || level(&text).is_some()
            || text.starts_with("API Error")
            || text.split(' ').next().is_some_and(|speaker| speaker.ends_with(':'));
        (self.in_stderr || is_message).then(|| Sign { in_stderr: self.in_stderr, ..Sign::matched(found, self.number) })
    }
}

/// The level of a line from a logger, such as `2027-01-01T06:57:11Z ERROR codex_api: …`.
fn level(line: &str) -> Option<&'static str> {
    let start = &line[..line.floor_char_boundary(60)];
    let is_stamped = start.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '[' | '\x1b'));
    ["ERROR", "WARN", "INFO", "DEBUG", "TRACE"].into_iter().find(|level| is_stamped && start.contains(level))
}

impl Log {
    pub fn read(&mut self, number: u64, text: &str, in_stderr: bool) {
        let text = &text[..text.floor_char_boundary(8 << 10)];
        self.notice(number, text, in_stderr);
        if self.sandbox.is_none() && text.contains(SANDBOXED) {
            let evidence = "the sandbox was on, and only the rollout shows every command that it denied";
            self.sandbox = Some(Sign { in_stderr, ..Sign::new("agent.sandbox", number, evidence).sure_if(false) });
        }
        let is_warning = text.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("warning"));
        if !is_warning && matches!(level(text), None | Some("ERROR")) {
            if self.tail.len() == TAIL {
                self.tail.pop_front();
            }
            self.tail.push_back(Line { number, text: text.into(), in_stderr });
        }
    }

    pub fn notice(&mut self, number: u64, text: &str, in_stderr: bool) {
        if let Some(found) = Source::Notice.find(text) {
            remember(&mut self.notices, Sign { in_stderr, ..Sign::matched(found, number) });
        }
    }

    pub fn notices(&self) -> &[Sign] {
        &self.notices
    }

    /// A sign that codex's sandbox may have denied commands.
    pub fn sandbox(&self) -> Option<Sign> {
        self.sandbox.clone()
    }

    /// The model has answered, so the errors that stand before that in the trace are over.
    pub fn forget_errors(&mut self) {
        self.tail.clear();
    }

    pub fn error(&self) -> Option<Complaint> {
        let said = |logged: bool| {
            let mut lines =
                self.tail.iter().enumerate().rev().filter(|(_, line)| level(&line.text).is_some() == logged);
            lines.find_map(|(index, line)| Some((index, line.sign(Source::Error)?.sure_if(!logged))))
        };
        let (index, sign) = said(false).or_else(|| said(true))?;
        // node follows an error with its backtrace and its fields, which belong to the message above them.
        let is_detail = |line: &&Line| NODE_DETAILS.iter().any(|start| line.text.starts_with(start));
        let heading = self.tail.range(..=index).rfind(|line| !is_detail(line));
        let heading = heading.map(|line| line.text.to_lowercase()).unwrap_or_default();
        let retried = ["retrying", "reconnecting", "will retry"].iter().any(|words| heading.contains(words));
        Some(Complaint { sign, retried, lines_after: self.tail.len() - 1 - index })
    }

    /// A fault that shows only by nothing following this line.
    pub fn last_words(&self) -> Option<Sign> {
        self.tail.iter().rfind(|line| level(&line.text).is_none())?.sign(Source::Last)
    }

    /// The line most likely to say why a program stopped, as a sign of `id`. It is sure only if it is an error: a
    /// program that prints its answer at the end, and is killed before then, leaves its usual chatter.
    pub fn reason_to_stop(&self, id: &'static str) -> Option<Sign> {
        let is_error = |line: &&Line| {
            let text = line.text.to_lowercase();
            let speaker = text.split(':').next().unwrap_or_default();
            level(&line.text).is_none()
                && !text.contains("retrying")
                && (text.starts_with("error")
                    || ["error", "exception", "fatal"].iter().any(|word| speaker.ends_with(word))
                    || text.contains("panicked at"))
        };
        let error = self.tail.iter().rfind(is_error);
        let line = error.or(self.tail.back())?;
        Some(Sign { in_stderr: line.in_stderr, ..Sign::new(id, line.number, &line.text).sure_if(error.is_some()) })
    }
}
