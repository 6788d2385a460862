//! Reads the files of one run, and has the rules judge it.

use std::{io::BufRead, path::Path};

use super::{
    diagnosis::{Diagnosis, NO_TRACE},
    rules::{RunState, UntracedOutput},
    sources,
};
use crate::{
    Result,
    harness::inspect::archive,
    text::{self, json},
    trace::{CallKind, Event, EventSink, FormatKind, JsonObject, TraceFormat, TraceReader, TurnEnd, input, torn},
};

/// After so many records of no known format, a file is some other data.
const MAX_UNKNOWN_RECORDS: u64 = 10_000;

/// Diagnoses the runs in a trace (`-` is standard input), with their standard error. There is at least one: a file that
/// is no trace gets [`NO_TRACE`] and the verdict `unknown`. One that cannot be read is an error.
pub fn file(trace: &Path, stderr: Option<&Path>) -> Result<Vec<Diagnosis>> {
    let mut reading = Reading::default();
    archive::records(trace, &mut |number, line| reading.line(number, line, false))?;
    if let Some(stderr) = stderr {
        reading.stderr(input::open(stderr)?).map_err(|error| error.at(stderr.display()))?;
    }
    Ok(reading.judge_all(&name(trace), &stderr.map(name).unwrap_or_default()))
}

/// Diagnoses one run from what it printed. Its `path` is `stdout`, and a cause's `file` may be `stderr`.
pub fn output(stdout: &[u8], stderr: &[u8]) -> Diagnosis {
    let mut reading = Reading::default();
    // Output that is not text holds no evidence, and the other stream still may.
    if reading.trace(stdout, false).is_err() {
        reading.stdout = UntracedOutput::Unread;
    }
    let _ = reading.stderr(stderr);
    reading.judge("stdout", "stderr")
}

/// Diagnoses a run from a trace that is in memory, and is saved at `path`.
pub fn saved(trace: &[u8], path: &Path) -> Result<Diagnosis> {
    let mut reading = Reading::default();
    reading.trace(trace, false)?;
    Ok(reading.judge(&name(path), ""))
}

/// Diagnoses a run of which only standard error is left.
pub fn stderr(path: &Path) -> Result<Diagnosis> {
    let mut reading = Reading { stdout: UntracedOutput::Missing, has_stderr: true, ..Reading::default() };
    reading.trace(input::open(path)?, true).map_err(|error| error.at(path.display()))?;
    Ok(reading.judge(&name(path), &name(path)))
}

/// Returns a path as one printable line.
pub fn name(path: &Path) -> String {
    text::printable(&path.to_string_lossy()).replace(['\n', '\t'], " ")
}

#[derive(Default)]
struct Reading {
    run: RunState,
    reader: Option<Box<dyn TraceReader>>,
    /// What the trace holds, if no reader knows it.
    stdout: UntracedOutput,
    has_stderr: bool,
    /// Whether the only record came on standard error.
    is_trace_in_stderr: bool,
    /// How many records were of no known format.
    other_records: u64,
    /// The runs of a harness's log that have been read to their end.
    finished: Vec<Diagnosis>,
}

/// Passes events on to the run that is being read, and judges each run of a harness's log as it ends.
struct RunSink<'a> {
    run: &'a mut RunState,
    finished: &'a mut Vec<Diagnosis>,
    format: &'static TraceFormat,
    /// What is left of the record, and the number of the line on which that begins.
    rest: &'a str,
    line: u64,
}

impl EventSink for RunSink<'_> {
    fn emit(&mut self, event: Event) {
        match event {
            Event::At(part) => {
                let offset = part.as_ptr().addr().wrapping_sub(self.rest.as_ptr().addr());
                let Some((passed, rest)) = self.rest.split_at_checked(offset) else { return };
                self.line += memchr::memchr_iter(b'\n', passed.as_bytes()).count() as u64;
                self.rest = rest;
                self.run.at_line(self.line);
            }
            Event::RunOver { .. } => {
                self.run.emit(event);
                self.finished.push(std::mem::take(self.run).judge(self.format, ""));
                self.run.at_line(self.line);
            }
            // A transcript holds the ids of the sessions that it was forked from.
            Event::Session(id) if matches!(self.format.kind, FormatKind::Output(_)) => {
                self.run.enter_session(id, self.format);
                self.run.emit(event);
            }
            _ => self.run.emit(event),
        }
    }

    fn open_call(&self, id: &str) -> Option<CallKind> {
        self.run.open_call(id)
    }

    fn turn_end(&self) -> Option<TurnEnd> {
        self.run.turn_end()
    }

    fn model_spoke(&self) -> bool {
        self.run.model_spoke()
    }
}

enum LineKind {
    Record,
    OtherJson,
    Text,
}

impl Reading {
    /// Reads a trace. `is_stderr` says that any plain text in it is standard error.
    fn trace(&mut self, input: impl BufRead, is_stderr: bool) -> Result<()> {
        input::records(input, &mut |number, line| self.line(number, line, is_stderr))
    }

    /// Returns whether to go on.
    fn line(&mut self, number: u64, line: &str, is_stderr: bool) -> bool {
        // JSON that is damaged, or of no known format, may hold anybody's words.
        match self.record(number, line) {
            LineKind::Record => {}
            _ if is_stderr => self.log(number, line),
            _ if !line.starts_with(['{', '"']) => {
                self.stdout = self.stdout.max(UntracedOutput::Text);
                self.run.log(number, line, false);
            }
            LineKind::OtherJson => {
                self.stdout = UntracedOutput::Unread;
                self.other_records += 1;
            }
            LineKind::Text => {
                self.stdout = UntracedOutput::Unread;
                self.run.torn_record();
                self.torn_log(number, line);
            }
        }
        self.reader.is_some() || self.other_records < MAX_UNKNOWN_RECORDS
    }

    /// Reads the whole part of a harness's log that breaks off. Half of any other record might pass for all of it.
    fn torn_log(&mut self, number: u64, text: &str) {
        if self.reader.is_none()
            && let Some(whole) = torn::whole_part(text)
            && let Some(reader) = JsonObject::parse(&whole).as_ref().and_then(sources::reader_of)
            && matches!(reader.format().kind, FormatKind::Log)
        {
            self.parse(number, &whole, false);
        }
    }

    /// Reads standard error, of which a piece of JSON may take several lines.
    fn log(&mut self, number: u64, text: &str) {
        for (number, line) in (number..).zip(text.lines()) {
            self.run.log(number, line.trim_ascii(), true);
        }
    }

    /// A record may follow other text on its line: a logger's time stamp, or half a line of standard error.
    fn record(&mut self, number: u64, line: &str) -> LineKind {
        let start = match line.as_bytes() {
            [b'{', ..] => Some(0),
            [.., b'}'] => line.find("{\""),
            _ => None,
        };
        let Some((before, record)) = start.map(|start| line.split_at(start)) else { return LineKind::Text };
        let after_words = before.contains(char::is_lowercase);
        let kind = self.parse(number, record, after_words).or_else(|| {
            // A harness that saves a trace again may write what JSON forbids.
            self.parse(number, &json::without_raw_controls(&json::without_non_finite_numbers(record)), after_words)
        });
        kind.unwrap_or(LineKind::Text)
    }

    /// Returns `None` if `text` does not begin with a JSON object.
    fn parse(&mut self, number: u64, text: &str, after_words: bool) -> Option<LineKind> {
        // After words, JSON may be no more than the body of an error.
        let (record, body) = match &self.reader {
            Some(reader) if !after_words => JsonObject::parse_with_body(text, reader.body_key())?,
            _ => {
                let record = JsonObject::parse(text)?;
                let Some(reader) = sources::reader_of(&record) else { return Some(LineKind::OtherJson) };
                let body = record.get(self.reader.get_or_insert(reader).body_key()).object();
                (record, body)
            }
        };
        let reader = self.reader.as_mut()?;
        self.run.at_line(number);
        let (run, finished) = (&mut self.run, &mut self.finished);
        reader.read(&record, &body, &mut RunSink { run, finished, format: reader.format(), rest: text, line: number });
        Some(LineKind::Record)
    }

    fn stderr(&mut self, input: impl BufRead) -> Result<()> {
        input::records(input, &mut |number, line| {
            self.has_stderr = true;
            // An agent that fails may print its one object here, laid out for reading.
            let may_be_trace = self.reader.is_none() && self.stdout == UntracedOutput::Empty && line.starts_with("{\n");
            if may_be_trace && matches!(self.record(number, line), LineKind::Record) {
                self.is_trace_in_stderr = true;
            } else {
                self.log(number, line);
            }
            true
        })
    }

    /// Judges every run, of which there is at least one.
    fn judge_all(mut self, path: &str, stderr: &str) -> Vec<Diagnosis> {
        if let Some(reader) = &mut self.reader {
            let (run, finished) = (&mut self.run, &mut self.finished);
            reader.finish(&mut RunSink { run, finished, format: reader.format(), rest: "", line: 1 });
        }
        let mut runs = std::mem::take(&mut self.finished);
        if runs.is_empty() {
            runs.push(self.judge_only_run(path, stderr));
        }
        runs.into_iter().map(|run| Diagnosis { path: path.into(), ..run }).collect()
    }

    /// Judges output that holds one run.
    fn judge(self, path: &str, stderr: &str) -> Diagnosis {
        self.judge_all(path, stderr).swap_remove(0)
    }

    fn judge_only_run(self, path: &str, stderr: &str) -> Diagnosis {
        let mut diagnosis = match self.reader {
            Some(reader) => self.run.judge(reader.format(), stderr),
            None => self.run.judge_log(self.stdout, stderr),
        };
        let found_nothing = diagnosis.causes.is_empty() && diagnosis.suspects.is_empty();
        if diagnosis.is_from_stderr() && found_nothing && !self.has_stderr {
            diagnosis.format = &NO_TRACE;
            diagnosis.summary = sources::not_a_trace();
        }
        for cause in diagnosis.causes.iter_mut().chain(&mut diagnosis.suspects) {
            if self.is_trace_in_stderr {
                cause.file = Some(stderr.into());
            }
            cause.file.take_if(|file| file == path);
        }
        diagnosis
    }
}
