//! Finds the lines that name an error in what a program printed. They are seldom its last lines: a backtrace, a hint or
//! a summary usually follows.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::bytes::{RegexSet, RegexSetBuilder};
use serde_json::Value;

use super::{printable, safe, shorten, without_bom};

/// How many lines of one message are quoted, counting a wrapped line once.
const MESSAGE_LINES: usize = 3;
const MAX_LINE_CHARS: usize = 240;
const TRACEBACK: &str = "Traceback (most recent call last)";

/// How likely a message is to say why a program failed, the least likely first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// A warning, or a logger's line below the level of an error.
    Notice,
    Plain,
    /// An error in a log. Healthy programs log errors, and go on.
    Logged,
    /// It has words such as "cannot" or "denied".
    Complaint,
    /// It calls itself an error.
    Error,
    /// An exception that came with a backtrace, or a panic.
    Crash,
}

/// A line of output, with the lines that continue it. Its secrets are not yet masked.
#[derive(Debug, Clone)]
pub struct Message {
    pub severity: Severity,
    pub text: String,
}

/// Returns at most `lines` lines that say why a program failed, safe to show. If none names an error, they are the last.
pub fn error_excerpt(output: &[u8], lines: usize) -> String {
    quote(&messages(output), None, lines)
}

/// Splits output into messages, without backtraces, the borders of boxes, and JSON events that report no error.
pub fn messages(output: &[u8]) -> Vec<Message> {
    let text = String::from_utf8_lossy(output);
    let mut reader = Reader::default();
    match serde_json::from_str(without_bom(&text)) {
        Ok(document @ Value::Object(_)) => reader.json(&document),
        _ => without_bom(&text).lines().dedup().for_each(|line| reader.line(&printable(line))),
    }
    reader.messages
}

/// Whether no more than a hint or a summary follows the last exception.
pub fn ends_in_crash(messages: &[Message]) -> bool {
    messages.iter().rev().take(MESSAGE_LINES).any(|message| message.severity == Severity::Crash)
}

/// Quotes the gravest of `messages` in their own order, and always the one at the index `wanted`.
pub fn quote(messages: &[Message], wanted: Option<usize>, lines: usize) -> String {
    let worst = messages.iter().map(|message| message.severity).max().unwrap_or(Severity::Plain);
    let at = |severity| messages.iter().positions(move |message| message.severity == severity);
    // In a chain of exceptions, the last one ended the program and the first one caused it.
    let mut candidates = Vec::from_iter(wanted.into_iter().chain(at(worst).next_back()));
    if worst > Severity::Logged {
        candidates.extend(at(worst).next());
    }
    // A logger's lines are quoted only for want of anything better.
    let order = match worst {
        Severity::Crash => &[Severity::Crash][..],
        Severity::Error | Severity::Complaint => &[Severity::Error, Severity::Complaint, Severity::Plain],
        _ => &[Severity::Plain, Severity::Logged, worst],
    };
    candidates.extend(order.iter().flat_map(|&severity| at(severity).rev()));

    let mut quoted = Vec::new();
    let mut room = lines;
    for index in candidates.into_iter().unique_by(|&index| &messages[index].text) {
        if room == 0 {
            break;
        }
        let text = safe(&messages[index].text);
        let shown: Vec<_> = text.lines().take(room).map(|line| shorten(line, MAX_LINE_CHARS)).collect();
        room -= shown.len();
        quoted.push((index, shown.join("\n")));
    }
    quoted.into_iter().sorted().map(|(_, text)| text).join("\n")
}

#[derive(Default)]
struct Reader {
    messages: Vec<Message>,
    traceback: Traceback,
    /// Whether Python went on from this traceback's exception, as it does from one in a destructor.
    is_ignored: bool,
    /// Whether the next line may continue the last message.
    is_open: bool,
    /// Whether the last line was long enough to have been wrapped.
    was_full: bool,
}

/// Where the reader is in a Python traceback, which ends in the exception.
#[derive(Default, Clone, Copy, PartialEq)]
enum Traceback {
    #[default]
    Outside,
    /// Among frames that are indented further than this.
    Frames(usize),
    /// Among frames that rich has drawn in a box, whose corners are in this column.
    Boxed(usize),
    Ended,
}

impl Reader {
    fn line(&mut self, line: &str) {
        if self.is_in_traceback(line) {
            return;
        }
        let text = line.trim_matches(|c: char| c.is_whitespace() || is_border(c));
        // The exceptions of a group stand behind bars.
        let text = if self.traceback == Traceback::Ended { text.trim_start_matches(['|', ' ']) } else { text };
        if text.starts_with('{')
            && let Ok(event) = serde_json::from_str(text)
        {
            self.json(&event);
        } else if text.is_empty() {
            self.is_open = false;
        } else {
            self.text(text);
        }
    }

    fn is_in_traceback(&mut self, line: &str) -> bool {
        let column = |wanted: &[char]| line.chars().position(|c| wanted.contains(&c));
        let indent = line.len() - line.trim_start_matches([' ', '|', '+']).len();
        match self.traceback {
            Traceback::Boxed(corner) if column(&['╰', '└']) == Some(corner) => self.traceback = Traceback::Ended,
            Traceback::Boxed(_) if line.contains(is_border) => {}
            _ if line.contains(TRACEBACK) => {
                self.is_ignored = self.messages.last().is_some_and(|last| last.text.starts_with("Exception ignored "));
                self.traceback = column(&['╭', '┌']).map_or(Traceback::Frames(indent), Traceback::Boxed);
                self.is_open = false;
            }
            Traceback::Frames(outer) if indent > outer => {}
            Traceback::Frames(_) | Traceback::Boxed(_) => {
                self.traceback = Traceback::Ended;
                return false;
            }
            Traceback::Outside | Traceback::Ended => return false,
        }
        true
    }

    fn text(&mut self, text: &str) {
        let severity = match classify(text) {
            _ if std::mem::take(&mut self.traceback) == Traceback::Ended => {
                if self.is_ignored {
                    Severity::Notice
                } else {
                    Severity::Crash
                }
            }
            LineKind::Message(severity) => severity,
            LineKind::Frame => {
                // node prints the frames below the exception, and a long message may lie between.
                let mut latest = self.messages.iter_mut().rev().take(20);
                if let Some(thrown) = latest.find(|message| message.severity >= Severity::Error) {
                    thrown.severity = Severity::Crash;
                }
                self.is_open = false;
                return;
            }
            LineKind::Caret => return self.forget_source_line(),
            LineKind::Decoration => return self.is_open = false,
        };
        let is_logged = text.starts_with('[');
        let continues = self.is_open && !is_logged && matches!(severity, Severity::Plain | Severity::Complaint);
        match self.messages.last_mut() {
            Some(last) if continues && (self.was_full || last.text.lines().count() < MESSAGE_LINES) => {
                last.text.push(if self.was_full { ' ' } else { '\n' });
                last.text.push_str(text);
                self.is_open = last.text.len() < MESSAGE_LINES * MAX_LINE_CHARS;
            }
            _ => {
                self.messages.push(Message { severity, text: text.into() });
                self.is_open = severity >= Severity::Error;
            }
        }
        // Without a terminal, rich wraps at 80 columns.
        self.was_full = (60..=80).contains(&text.len()) && !text.ends_with(['.', ':', ')']);
    }

    /// node starts an uncaught exception with its file and line number, that line of the source, and a caret.
    fn forget_source_line(&mut self) {
        let is_place = |text: &str| text.rsplit_once(':').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
        if matches!(&self.messages[..], [.., place, _] if is_place(&place.text)) {
            self.messages.truncate(self.messages.len() - 2);
        }
        self.is_open = false;
    }

    /// Reads an event of an agent's stream, or a tool's result.
    fn json(&mut self, object: &Value) {
        let text_at = |pointer: &str| object.pointer(pointer)?.as_str().filter(|text| !text.trim().is_empty());
        let mut places = vec!["/error/data/message", "/error/message", "/error", "/errors/0", "/exception_info"];
        if object["is_error"] == true || object["type"] == "error" || object["level"] == "error" {
            places.extend(["/result", "/message", "/msg"]);
        }
        if object.get("type").is_none() {
            let outputs = ["/output", "/stdout", "/stderr", "/content/0/text"].into_iter().filter_map(text_at);
            outputs.flat_map(str::lines).for_each(|line| self.line(&printable(line)));
        }
        if let Some(error) = places.into_iter().find_map(text_at) {
            let text = printable(error).lines().filter(|line| !line.trim().is_empty()).take(MESSAGE_LINES).join("\n");
            self.messages.push(Message { severity: Severity::Error, text });
        }
        self.is_open = false;
    }
}

fn is_border(c: char) -> bool {
    matches!(c, '\u{2500}'..='\u{257f}')
}

#[derive(Clone, Copy)]
enum LineKind {
    Message(Severity),
    /// A frame of a backtrace from node or the JVM.
    Frame,
    Caret,
    /// It says nothing of the error beside it.
    Decoration,
}

/// The first pattern that matches a line decides what it is.
const LINE_KINDS: [(&str, LineKind); 10] = [
    (r"^at .*(:\d+\)?|<anonymous>\)|\(native\))( \{)?$", LineKind::Frame),
    (r"^\^+$", LineKind::Caret),
    (
        r"^(Node\.js v\d|During handling of the above|The above exception was|note: run with `RUST_BACK|[-+{} \d]{3,}$|[{}]$)",
        LineKind::Decoration,
    ),
    (r"^(thread '.*'.* panicked at |panic: )|Segmentation fault|core dumped", LineKind::Message(Severity::Crash)),
    (r"^[\d\[].{0,50}\b(ERROR|CRITICAL)\b", LineKind::Message(Severity::Logged)),
    (r"^[\d\[].{0,50}\b(WARN|WARNING|INFO|DEBUG|TRACE)\b", LineKind::Message(Severity::Notice)),
    (r"^((?i)(npm )?(warn|warning|info|debug)\b)|^.{0,200}\wWarning: ", LineKind::Message(Severity::Notice)),
    (r"^(Uncaught )?[\w.]*(Error|Exception)( \[\w+\])?:", LineKind::Message(Severity::Error)),
    (r"(?i)^\W{0,4}(\S+ ){0,2}(error|fatal)(:|\[|$)|^\W{0,4}(error|fatal)\b", LineKind::Message(Severity::Error)),
    (
        r"(?i)\b(can(no|')t|could not|failed|denied|not found|no such|not permitted|refused|invalid|unable to|read-only)\b",
        LineKind::Message(Severity::Complaint),
    ),
];

fn classify(line: &str) -> LineKind {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        let patterns = LINE_KINDS.map(|(pattern, _)| pattern);
        RegexSetBuilder::new(patterns).unicode(false).build().expect("the patterns are constant")
    });
    let first = PATTERNS.matches(line.as_bytes()).into_iter().next();
    first.map_or(LineKind::Message(Severity::Plain), |index| LINE_KINDS[index].1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_quotes(output: &str, wanted: &str) {
        assert_eq!(error_excerpt(output.as_bytes(), 4), wanted);
        assert_eq!(error_excerpt(format!("\u{feff}{}", output.replace('\n', "\r\n")).as_bytes(), 4), wanted);
    }

    #[test]
    fn python_gives_the_first_and_last_exceptions() {
        let output = "Traceback (most recent call last):\n  File \"a.py\", line 1\n    raise KeyError('failed')\n    ^^^^\n\
                      KeyError: 'model'\n\nDuring handling of the above exception, another exception occurred:\n\n\
                      Traceback (most recent call last):\n  File \"a.py\", line 3\nlab.Stop: no model\n\nbye\n";
        assert_quotes(output, "KeyError: 'model'\nlab.Stop: no model");
    }

    #[test]
    fn an_exception_in_a_destructor_is_no_crash() {
        let traceback =
            "Traceback (most recent call last):\n  File \"a.py\", line 1\nRuntimeError: Event loop is closed\n";
        assert!(ends_in_crash(&messages(traceback.as_bytes())));
        assert!(!ends_in_crash(&messages(format!("Exception ignored in: <function>\n{traceback}").as_bytes())));
    }

    #[test]
    fn a_group_gives_its_members() {
        let output = "  + Exception Group Traceback (most recent call last):\n  |   File \"a.py\", line 1\n  \
                      | ExceptionGroup: 1 task\n  +-+------- 1 -------\n    | Traceback (most recent call last):\n    \
                      |   File \"a.py\", line 2\n    | OSError: no disk\n    +---------------\n";
        assert_quotes(output, "ExceptionGroup: 1 task\nOSError: no disk");
    }

    #[test]
    fn rich_loses_its_boxes_and_its_wrapping() {
        let start = "RuntimeError: The price of this model is not in the table that the harness";
        let output = format!(
            "╭─ Traceback (most recent call last) ─╮\n│ ❱ 3 raise Error('failed') │\n│ ╭─ locals ─╮ │\n│ ╰─╯ │\n\
             │ ValueError: in the source │\n╰─╯\n{start} \nloaded.\n\nLog: a.log\n"
        );
        assert_quotes(&output, &format!("{start} loaded."));
        assert_quotes("╭─ Error ─╮\n│ No such option: --x │\n╰─╯\n", "Error\nNo such option: --x");
    }

    #[test]
    fn node_gives_the_message_above_the_frames() {
        let output = "file:///a.js:7\n  throw new Error(`failed`);\n  ^\n\nError: A package is missing.\nInstall it.\n\n    \
                      at run (file:///a.js:7:9)\n    at async file:///a.js:9:1 {\n  code: 1\n}\n\nNode.js v20.1.0\n";
        assert_quotes(output, "Error: A package is missing.\nInstall it.");
    }

    #[test]
    fn a_stream_gives_its_errors_and_a_result_its_output() {
        let output = "{\"type\":\"text\",\"text\":\"Error: only said\"}\n{\"type\":\"error\",\"message\":\"No key.\"}\n\
                      {\"type\":\"turn.failed\",\"error\":{\"message\":\"No key.\"}}\n{\"type\":\"usage\"}\n";
        assert_quotes(output, "No key.");
        assert_quotes("{\n\"returncode\": 1,\n\"output\": \"sh: x: not found\\n\"\n}", "sh: x: not found");
        assert_quotes(r#"{"content": [{"type": "text", "text": "timed out"}], "isError": true}"#, "timed out");
    }

    #[test]
    fn an_early_error_outranks_later_chatter() {
        let output = "fatal: no key sk-ant-abcdefghijklmnopqrstuv\n\n12:00:01 ERROR upload failed\na\nb\nc\nd\n";
        assert_quotes(output, "fatal: no key [redacted]\nb\nc\nd");
        assert_quotes("a\nb\nc\nd\ne\nWarning: old\n", "b\nc\nd\ne");
        assert_quotes("", "");
    }
}
