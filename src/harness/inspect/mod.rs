//! inspect-ai's logs, as of 0.3.299. Each epoch of each sample is a run. Scores are never read.
//!
//! A `.json` log is one record, which holds the samples. An `.eval` log is a record for its header and one for each sample.

pub mod archive;
mod sample;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use crate::{
    catalogue::CheckId,
    trace::{
        Event, EventSink, FormatKind, Json, JsonObject, LogNotice, TraceFormat, TraceReader, TraceSource, TurnEnd,
    },
};

pub static TRACE_SOURCE: TraceSource =
    TraceSource { name: "inspect-ai", command: None, recognise, sandbox_notice: None, root_refusal: None };

static FORMAT: TraceFormat = TraceFormat {
    id: "inspect",
    title: "inspect-ai log",
    blind_spot: Some("what a bridged agent's own tools did"),
    kind: FormatKind::Log,
};

/// It prints this for each task, however that has ended.
pub static LOG_NOTICE: LogNotice = LogNotice { start: "Log:", path: printed_path };

/// `--display plain` cuts a path short at the terminal's width, and ends it with this.
pub const CUT: char = '…';

/// How many of the samples that a log lacks are listed.
const MAX_MISSING: usize = 100_000;

fn printed_path(words: &str) -> Option<&str> {
    (words.ends_with(".eval") || words.ends_with(".json") || words.ends_with(CUT)).then_some(words)
}

/// Returns the logs that a record of `inspect eval --json` names.
pub fn reported_paths(record: &JsonObject) -> Vec<PathBuf> {
    if record.get("event").word() != "done" {
        return Vec::new();
    }
    record.get("logs").objects().iter().map(|log| PathBuf::from(&*log.get("location").text())).collect()
}

/// Returns what the names of a task's logs have in common, which is all after their time.
pub fn task_in_name(log: &Path) -> Option<&str> {
    let (time, task) = log.file_name()?.to_str()?.split_once('_')?;
    (time.len() >= "2027-01-01T00-00-00".len()
        && time.bytes().all(|byte| byte.is_ascii_digit() || b"T+-".contains(&byte)))
    .then_some(task)
}

fn recognise(record: &JsonObject) -> Option<Box<dyn TraceReader>> {
    let eval = record.get("eval").object();
    let is_log = ["task", "run_id", "dataset"].iter().all(|key| eval.get(key).is_some());
    is_log.then(|| Box::new(LogReader::default()) as _)
}

#[derive(Default)]
struct LogReader {
    header: Header,
    seen: HashSet<String>,
}

#[derive(Default)]
struct Header {
    task_id: String,
    status: String,
    error: String,
    /// The samples that the eval set out to run.
    sample_ids: Vec<String>,
    epochs: u64,
    omits_samples: bool,
    /// The JSON of the whole eval's times and usage.
    stats: String,
}

impl TraceReader for LogReader {
    fn body_key(&self) -> &'static str {
        "eval"
    }

    fn read(&mut self, record: &JsonObject, eval: &JsonObject, sink: &mut dyn EventSink) {
        if eval.get("task").is_some() {
            self.header = Header::of(record, eval);
            record.get("samples").objects().iter().for_each(|sample| self.sample(sample, sink));
        } else {
            self.sample(record, sink);
        }
    }

    fn finish(&mut self, sink: &mut dyn EventSink) {
        let header = &self.header;
        let stats = JsonObject::parse(&header.stats).unwrap_or_default();
        if matches!(header.status.as_str(), "success" | "error") && stats.get("model_usage").is_some() {
            sink.emit(Event::TaskTotal(sample::total(stats.get("model_usage"))));
        }
        if header.omits_samples && self.seen.is_empty() {
            sink.emit(Event::Time(stats.get("started_at").time()));
            sample::usage(stats.get("model_usage"), sink);
            sink.emit(Event::Unsettled("The log was written without its samples."));
            sink.emit(Event::End(if header.status == "success" { TurnEnd::Concluded } else { TurnEnd::Unrecorded }));
            return sink.emit(Event::RunOver { sample: None });
        }
        let planned = header.sample_ids.iter().flat_map(|id| (1..=header.epochs).map(move |epoch| name(id, epoch)));
        for name in planned.filter(|name| !self.seen.contains(name)).take(MAX_MISSING) {
            header.missing(Some(&name), sink);
        }
        // Older logs do not list their samples, so one run stands for all that may be missing.
        let is_listed = !header.sample_ids.is_empty();
        if !is_listed && (header.status != "success" || self.seen.is_empty()) {
            header.missing(None, sink);
        }
    }

    fn format(&self) -> &'static TraceFormat {
        &FORMAT
    }
}

impl LogReader {
    fn sample(&mut self, sample: &JsonObject, sink: &mut dyn EventSink) {
        let Some(epoch) = sample.get("epoch").number::<f64>() else { return };
        let name = name(&id_of(sample.get("id")), epoch as u64);
        sink.emit(Event::Task(&self.header.task_id));
        sample::read(sample, sink);
        sink.emit(Event::RunOver { sample: Some(&name) });
        self.seen.insert(name);
    }
}

impl Header {
    fn of(log: &JsonObject, eval: &JsonObject) -> Self {
        let config = eval.get("config").object();
        Self {
            task_id: eval.get("task_id").word().into(),
            status: log.get("status").word().into(),
            error: log.get("error").text().into(),
            sample_ids: eval.get("dataset").get("sample_ids").items().into_iter().map(id_of).collect(),
            epochs: config.get("epochs").count().max(1),
            omits_samples: config.get("log_samples").raw() == "false",
            stats: log.get("stats").raw().into(),
        }
    }

    /// Emits a run of which the log has no record.
    fn missing(&self, sample: Option<&str>, sink: &mut dyn EventSink) {
        sink.emit(Event::Task(&self.task_id));
        if self.status == "error" {
            let evidence = &format!("the eval failed before this sample had run: {}", self.error);
            sink.emit(Event::Fault { id: CheckId::RUN_NEVER_STARTED, evidence });
            sink.emit(Event::End(TurnEnd::Failed));
        } else {
            sink.emit(Event::Unsettled(match self.status.as_str() {
                "success" => "The log has no readable record of this sample.",
                "cancelled" => "The eval was cancelled before this sample was logged.",
                _ => "This sample is not logged yet: the eval was killed, or is still going.",
            }));
        }
        sink.emit(Event::RunOver { sample });
    }
}

/// An id is a string or a number.
fn id_of(id: Json) -> String {
    id.text().into()
}

/// Returns inspect's own name for one epoch of a sample.
fn name(id: &str, epoch: u64) -> String {
    format!("{id}_epoch_{epoch}")
}
