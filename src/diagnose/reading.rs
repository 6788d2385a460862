//! Reads the files of one run, and has the rules judge it.

use std::{io::Read, path::Path};

use super::{
    diagnosis::{Diagnosis, NO_TRACE},
    rules::{RunState, UntracedOutput},
    sources,
};
use crate::{
    Result,
    text::{self, json},
    trace::{JsonObject, TraceReader, input},
};

/// After so many records of no known format, a file is some other data.
const MAX_UNKNOWN_RECORDS: u64 = 10_000;

/// Diagnoses the runs in a trace (`-` is standard input), with their standard error. There is at least one: a file that
/// is no trace gets [`NO_TRACE`] and the verdict `unknown`. One that cannot be read is an error.
pub fn file(trace: &Path, stderr: Option<&Path>) -> Result<Vec<Diagnosis>> {
    let mut reading = Reading::default();
    reading.trace(input::open(trace)?, false).map_err(|error| error.at(trace.display()))?;
    if let Some(stderr) = stderr {
        reading.stderr(input::open(stderr)?).map_err(|error| error.at(stderr.display()))?;
    }
    Ok(vec![reading.judge(&name(trace), &stderr.map(name).unwrap_or_default())])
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
}

enum LineKind {
    Record,
    OtherJson,
    Text,
}

impl Reading {
    /// Reads a trace. `is_stderr` says that any plain text in it is standard error.
    fn trace(&mut self, input: impl Read, is_stderr: bool) -> Result<()> {
        let mut other_records = 0;
        input::records(input, &mut |number, line| {
            // JSON that is damaged, or of no known format, may hold anybody's words.
            match self.record(number, line) {
                LineKind::Record => {}
                _ if is_stderr => self.run.log(number, line, true),
                _ if !line.starts_with(['{', '"']) => {
                    self.stdout = self.stdout.max(UntracedOutput::Text);
                    self.run.log(number, line, false);
                }
                LineKind::OtherJson => {
                    self.stdout = UntracedOutput::Unread;
                    other_records += 1;
                }
                LineKind::Text => {
                    self.stdout = UntracedOutput::Unread;
                    self.run.torn_record();
                }
            }
            self.reader.is_some() || other_records < MAX_UNKNOWN_RECORDS
        })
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
        if self.reader.is_none() || after_words {
            let record = JsonObject::parse(text)?;
            let Some(reader) = sources::all().find_map(|source| (source.recognise)(&record)) else {
                return Some(LineKind::OtherJson);
            };
            self.reader.get_or_insert(reader);
        }
        let reader = self.reader.as_mut()?;
        let (record, body) = JsonObject::parse_with_body(text, reader.body_key())?;
        self.run.at_line(number);
        reader.read(&record, &body, &mut self.run);
        Some(LineKind::Record)
    }

    fn stderr(&mut self, input: impl Read) -> Result<()> {
        input::records(input, &mut |number, line| {
            self.has_stderr = true;
            self.run.log(number, line, true);
            true
        })
    }

    fn judge(mut self, path: &str, stderr: &str) -> Diagnosis {
        let mut diagnosis = match self.reader {
            Some(mut reader) => {
                reader.finish(&mut self.run);
                self.run.judge(reader.format(), stderr)
            }
            None => self.run.judge_log(self.stdout, stderr),
        };
        let found_nothing = diagnosis.causes.is_empty() && diagnosis.suspects.is_empty();
        if diagnosis.is_from_stderr() && found_nothing && !self.has_stderr {
            diagnosis.format = &NO_TRACE;
            diagnosis.summary = sources::not_a_trace();
        }
        for cause in diagnosis.causes.iter_mut().chain(&mut diagnosis.suspects) {
            cause.file.take_if(|file| file == path);
        }
        Diagnosis { path: path.into(), ..diagnosis }
    }
}
