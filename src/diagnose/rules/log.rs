//! Plain text: standard error, and lines astray in a trace. Healthy runs print errors too, so this text explains a
//! failure but seldom proves one.

use std::collections::VecDeque;

use crate::{
    catalogue::CheckId,
    diagnose::{
        signature::TextOrigin,
        sources,
        symptom::{Symptom, remember},
    },
    text,
};

/// Why a program stopped is among its last lines, though a backtrace may follow.
const TAIL: usize = 30;

/// How many lines may follow an error that a program stopped with, such as a hint or a count of tokens.
const EPILOGUE: usize = 2;
/// How the lines begin with which node follows an error: its backtrace and its fields.
const NODE_DETAILS: [&str; 10] =
    ["at ", "{", "}", "[cause]", "address:", "code:", "errno:", "port:", "status:", "syscall:"];

/// What is known of a run's standard output, when that is in no format that has a reader.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum UntracedOutput {
    #[default]
    Empty,
    /// It was not kept.
    Missing,
    Text,
    /// Records or data that may show anything, such as the stream of an agent that has no reader.
    Unread,
}

#[derive(Default)]
pub struct TextLog {
    tail: VecDeque<LogLine>,
    pub notices: Vec<Symptom>,
    /// A sign that the agent's sandbox may have denied commands.
    pub sandbox: Option<Symptom>,
}

/// The last error with a known cause.
pub struct LoggedError {
    /// It is sure if the program said it in its own voice: what it only logged, it may have got past.
    pub symptom: Symptom,
    /// Whether the program said that it would try again.
    retried: bool,
    lines_after: usize,
}

impl LoggedError {
    /// Whether it is of a kind that agents recover from.
    pub fn may_have_passed(&self) -> bool {
        self.retried || self.symptom.id.is_in("provider")
    }

    /// Whether it shows that the run failed, with no trace to say how that ended.
    pub fn is_fatal(&self, stdout: UntracedOutput) -> bool {
        let is_last_word = self.lines_after == 0 || self.lines_after <= EPILOGUE && !self.may_have_passed();
        match stdout {
            _ if self.retried => false,
            UntracedOutput::Empty => self.symptom.sure || !self.may_have_passed(),
            UntracedOutput::Missing => self.symptom.sure && is_last_word,
            // Beside other text on standard output, which may be the model's answer, standard error proves nothing.
            UntracedOutput::Text => self.symptom.sure && is_last_word && !self.symptom.in_stderr,
            UntracedOutput::Unread => false,
        }
    }
}

struct LogLine {
    number: u64,
    text: String,
    in_stderr: bool,
}

impl LogLine {
    fn symptom(&self, origin: TextOrigin) -> Option<Symptom> {
        let text = text::printable(&self.text);
        let found = origin.find(&text)?;
        // Other text may be a model's answer or a document, where an error is named in the middle of a sentence.
        let is_message = found.opens_line
            || level(&text).is_some()
            || text.starts_with("API Error")
            || text.split(' ').next().is_some_and(|speaker| speaker.ends_with(':'));
        (self.in_stderr || is_message)
            .then(|| Symptom { in_stderr: self.in_stderr, ..Symptom::matched(found, self.number) })
    }
}

/// Returns the level of a line from a logger, such as `2027-01-01T06:57:11Z ERROR api: …`.
fn level(line: &str) -> Option<&'static str> {
    let start = &line[..line.floor_char_boundary(60)];
    let is_stamped = start.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '[' | '\x1b'));
    ["ERROR", "WARN", "INFO", "DEBUG", "TRACE"].into_iter().find(|level| is_stamped && start.contains(level))
}

impl TextLog {
    pub fn read(&mut self, number: u64, text: &str, in_stderr: bool) {
        let text = &text[..text.floor_char_boundary(8 << 10)];
        self.notice(number, text, in_stderr);
        let mut sandbox_notices = sources::all().filter_map(|source| source.sandbox_notice);
        if self.sandbox.is_none() && sandbox_notices.any(|notice| text.contains(notice)) {
            let evidence = "the sandbox was on, and only the rollout shows every command that it denied";
            let symptom = Symptom::new(CheckId::AGENT_SANDBOX, number, evidence);
            self.sandbox = Some(Symptom { sure: false, in_stderr, ..symptom });
        }
        let is_warning = text.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("warning"));
        if !is_warning && matches!(level(text), None | Some("ERROR")) {
            if self.tail.len() == TAIL {
                self.tail.pop_front();
            }
            self.tail.push_back(LogLine { number, text: text.into(), in_stderr });
        }
    }

    pub fn notice(&mut self, number: u64, text: &str, in_stderr: bool) {
        if let Some(found) = TextOrigin::Notice.find(text) {
            remember(&mut self.notices, Symptom { in_stderr, ..Symptom::matched(found, number) });
        }
    }

    /// The model has answered, so the errors that stand before that in the trace are over.
    pub fn forget_errors(&mut self) {
        self.tail.clear();
    }

    pub fn error(&self) -> Option<LoggedError> {
        let said = |logged: bool| {
            let mut lines =
                self.tail.iter().enumerate().rev().filter(|(_, line)| level(&line.text).is_some() == logged);
            lines.find_map(|(index, line)| Some((index, line.symptom(TextOrigin::Error)?.sure_if(!logged))))
        };
        let (index, symptom) = said(false).or_else(|| said(true))?;
        // Details belong to the message above them.
        let is_detail = |line: &&LogLine| NODE_DETAILS.iter().any(|start| line.text.starts_with(start));
        let heading = self.tail.range(..=index).rfind(|line| !is_detail(line));
        let heading = heading.map(|line| line.text.to_lowercase()).unwrap_or_default();
        let retried = ["retrying", "reconnecting", "will retry"].iter().any(|words| heading.contains(words));
        Some(LoggedError { symptom, retried, lines_after: self.tail.len() - 1 - index })
    }

    /// Returns a fault that shows only in that its message is the last line.
    pub fn final_line(&self) -> Option<Symptom> {
        self.tail.iter().rfind(|line| level(&line.text).is_none())?.symptom(TextOrigin::Last)
    }

    /// Returns the line most likely to say why a program stopped, as a symptom of `id`. Only an error is sure: a
    /// program that prints its answer at the end, and is killed before then, leaves its usual chatter.
    pub fn reason_to_stop(&self, id: CheckId) -> Option<Symptom> {
        let is_error = |line: &&LogLine| {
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
        let symptom = Symptom::new(id, line.number, &line.text);
        Some(Symptom { sure: error.is_some(), in_stderr: line.in_stderr, ..symptom })
    }
}
