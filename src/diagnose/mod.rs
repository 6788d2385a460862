//! Was it the model or the machine? Reads an agent's trace and says whether the model had a fair turn.
//!
//! `input` cuts a file into records, a reader in `format` turns them into the events of `event`, and `rules` judges
//! those with the signatures from the pages in `checks/`. Nothing holds more than a line of the trace.

mod diagnosis;
mod event;
mod folder;
mod format;
mod input;
mod json;
mod rules;
mod sign;
mod signature;
mod timeline;
mod transcript;
mod work;

use std::{io::Read, path::Path};

pub use diagnosis::{Activity, Cause, Diagnosis, Format, Moment, Tokens, Verdict};
pub use folder::{Skipped, Survey, survey, survey_only};
pub use signature::Source;

use self::{
    format::Reader,
    json::Index,
    rules::{Run, Stdout},
};
use crate::{Result, text};

/// After so many records of no known format, a file is some other data.
const PREAMBLE: u64 = 10_000;

/// Diagnoses one run from its trace (`-` is standard input) and its standard error. A file that is no trace gets
/// [`Format::None`] and the verdict `unknown`; one that cannot be read is an error.
pub fn file(trace: &Path, stderr: Option<&Path>) -> Result<Diagnosis> {
    let mut reading = Reading::default();
    reading.trace(input::open(trace)?, false).map_err(|error| error.at(trace.display()))?;
    if let Some(stderr) = stderr {
        reading.stderr(input::open(stderr)?).map_err(|error| error.at(stderr.display()))?;
    }
    Ok(reading.judge(&name(trace), &stderr.map(name).unwrap_or_default()))
}

/// Diagnoses one run from what it printed. Its `path` is `stdout`, and a cause's `file` may be `stderr`.
pub fn output(stdout: &[u8], stderr: &[u8]) -> Diagnosis {
    let mut reading = Reading::default();
    // Output that is not text holds no evidence, and the other stream still may.
    if reading.trace(stdout, false).is_err() {
        reading.stdout = Stdout::Unread;
    }
    let _ = reading.stderr(stderr);
    reading.judge("stdout", "stderr")
}

/// Diagnoses a run of which only standard error is left.
pub fn stderr(path: &Path) -> Result<Diagnosis> {
    let mut reading = Reading { stdout: Stdout::Missing, has_stderr: true, ..Reading::default() };
    reading.trace(input::open(path)?, true).map_err(|error| error.at(path.display()))?;
    Ok(reading.judge(&name(path), &name(path)))
}

fn name(path: &Path) -> String {
    text::printable(&path.to_string_lossy()).replace(['\n', '\t'], " ")
}

#[derive(Default)]
struct Reading {
    run: Run,
    reader: Option<Box<dyn Reader>>,
    index: Index,
    /// What the trace holds, if no reader knows it.
    stdout: Stdout,
    has_stderr: bool,
}

enum Found {
    Record,
    OtherJson,
    Text,
}

impl Reading {
    /// `is_stderr` says whose any plain text in it is.
    fn trace(&mut self, input: impl Read, is_stderr: bool) -> Result<()> {
        let mut other_records = 0;
        input::records(input, &mut |number, line| {
            // JSON that is damaged, or of no known format, may hold anybody's words.
            match self.record(number, line) {
                Found::Record => {}
                _ if is_stderr => self.run.log(number, line, true),
                _ if !line.starts_with(['{', '"']) => {
                    self.stdout = self.stdout.max(Stdout::Text);
                    self.run.log(number, line, false);
                }
                Found::OtherJson => {
                    self.stdout = Stdout::Unread;
                    other_records += 1;
                }
                Found::Text => {
                    self.stdout = Stdout::Unread;
                    self.run.torn_record();
                }
            }
            self.reader.is_some() || other_records < PREAMBLE
        })
    }

    /// A record may follow other text on its line: a logger's time stamp, or half a line of standard error.
    fn record(&mut self, number: u64, line: &str) -> Found {
        let start = if line.starts_with('{') { Some(0) } else { line.find("{\"").filter(|_| line.ends_with('}')) };
        let Some((before, record)) = start.map(|start| line.split_at(start)) else { return Found::Text };
        let Some(record) = self.index.of(record) else { return Found::Text };
        // After words, JSON may be no more than the body of an error.
        if self.reader.is_none() || before.contains(char::is_lowercase) {
            let Some(reader) = format::recognise(record) else { return Found::OtherJson };
            self.reader.get_or_insert(reader);
        }
        self.run.at_line(number);
        self.reader.iter_mut().for_each(|reader| reader.read(record, &mut self.run));
        Found::Record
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
                let format = reader.finish(&mut self.run);
                self.run.judge(format, stderr)
            }
            None => self.run.judge_log(self.stdout, stderr),
        };
        let found_nothing = diagnosis.causes.is_empty() && diagnosis.suspects.is_empty();
        if diagnosis.format == Format::Stderr && found_nothing && !self.has_stderr {
            diagnosis.format = Format::None;
            diagnosis.summary = "not a trace of codex, claude-code or Kitsoki, nor an agent's error message".into();
        }
        for cause in diagnosis.causes.iter_mut().chain(&mut diagnosis.suspects) {
            cause.file.take_if(|file| file == path);
        }
        Diagnosis { path: path.into(), ..diagnosis }
    }
}
