//! What an agent or a harness provides so that its traces can be read.

use serde::{Serialize, Serializer};

use super::{event::EventSink, json::JsonObject, transcripts::Transcripts};
use crate::catalogue::CheckId;

/// Turns the records of one trace into events, and judges nothing.
pub trait TraceReader: Send {
    /// Returns the key of the object that holds most of a record, which [`read`](Self::read) gets as `body`.
    fn body_key(&self) -> &'static str;

    /// Reads one record. It ignores any that it does not know.
    fn read(&mut self, record: &JsonObject, body: &JsonObject, sink: &mut dyn EventSink);

    /// Emits what only the end of the trace can show.
    fn finish(&mut self, _sink: &mut dyn EventSink) {}

    /// Returns the format of the records so far.
    fn format(&self) -> &'static TraceFormat;
}

/// A program whose traces `diagnose` reads.
pub struct TraceSource {
    pub name: &'static str,
    /// The command that prints a trace, for a hint.
    pub command: Option<&'static str>,
    /// Returns the reader for a trace that holds this record, if the record is particular to one of its formats.
    pub recognise: fn(&JsonObject) -> Option<Box<dyn TraceReader>>,
    /// The words on standard error which show that its sandbox is on, if its stream may then hide denied commands.
    pub sandbox_notice: Option<&'static str>,
    /// The fault and its evidence, if it runs as root outside a sandbox and exits with no output.
    pub root_refusal: Option<(CheckId, &'static str)>,
}

#[derive(Debug)]
pub struct TraceFormat {
    /// Its name in JSON.
    pub id: &'static str,
    /// Its name for people.
    pub title: &'static str,
    /// The faults that leave no mark in it, and that `fair` therefore says nothing of.
    pub blind_spot: Option<&'static str>,
    pub kind: FormatKind,
}

#[derive(Debug)]
pub enum FormatKind {
    /// What an agent printed, and where it keeps its own record of the same session.
    Output(Option<&'static Transcripts>),
    /// An agent's own record of a session.
    Transcript {
        /// Whether a request that is being retried leaves no record.
        hides_retries: bool,
        /// The name of the directories that hold its subagents' transcripts, which are no runs of their own.
        subagents_dir: Option<&'static str>,
    },
    /// A harness's record of a pipeline. Its workers' traces are beside it in `workers_dir`.
    Pipeline { workers_dir: &'static str },
    /// A harness's record of its own runs, in one JSON document or an archive of them.
    Log,
    /// The meter's log of a run's requests, which may lie beside that run's own trace.
    Requests,
}

impl TraceFormat {
    pub fn is_transcript(&self) -> bool {
        matches!(self.kind, FormatKind::Transcript { .. })
    }

    pub fn transcripts(&self) -> Option<&'static Transcripts> {
        if let FormatKind::Output(transcripts) = self.kind { transcripts } else { None }
    }
}

impl Serialize for TraceFormat {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id)
    }
}

/// The words with which a harness says where it has written its log.
pub struct LogNotice {
    pub start: &'static str,
    /// Returns the path in the words after those, once they are whole.
    pub path: fn(&str) -> Option<&str>,
}
