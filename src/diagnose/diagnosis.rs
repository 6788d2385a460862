//! The diagnosis of one run. All text in it is safe to show: it holds no secrets and no terminal escapes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Not,
    path::PathBuf,
    sync::LazyLock,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::symptom::safe_line;
use crate::{
    catalogue::CheckId,
    host::parallel::OnceMap,
    trace::{FormatKind, Request, Tokens, TraceFormat},
};

/// Standard error, with nothing or no trace on standard output.
pub static STDERR: TraceFormat =
    TraceFormat { id: "stderr", title: "standard error", blind_spot: None, kind: FormatKind::Output(None) };
pub static NO_TRACE: TraceFormat =
    TraceFormat { id: "none", title: "no trace", blind_spot: None, kind: FormatKind::Output(None) };

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub path: String,
    pub format: &'static TraceFormat,
    pub verdict: Verdict,
    /// The verdict's reason, in a sentence.
    pub summary: String,
    /// What took the turn away, in the order that it happened. Empty unless the verdict is `infra`.
    pub causes: Vec<Cause>,
    /// What may have, though the trace does not settle it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Cause>,
    /// Faults that the run got past.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recovered: Vec<Cause>,
    #[serde(flatten)]
    pub activity: RunActivity,
    /// Whether the transcript of its session has been taken into account.
    #[serde(skip)]
    pub has_transcript: bool,
    /// The files that `survey` read it from, by their real names. The first is `path`.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The outcome is the model's own.
    Fair,
    /// The machine, the provider or the harness took the model's turn away.
    Infra,
    Unknown,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cause {
    /// The check that prevents it, and its page in `checks/`.
    pub id: CheckId,
    /// The file that `line` is in, if that is not the run's `path`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// 0 if the evidence is a receipt's, and has no line.
    pub line: u64,
    pub evidence: String,
}

/// How far the run got.
#[derive(Debug, Default, Serialize)]
pub struct RunActivity {
    /// Which run of its file it is, where one file holds many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<String>,
    /// What the logs of an eval and of its retries have in common.
    #[serde(skip)]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The sessions that were appended to the first.
    #[serde(skip)]
    pub later_sessions: BTreeSet<String>,
    /// The model's answers, or a harness's calls of its workers. Not every format shows them.
    pub model_calls: Option<u64>,
    pub tool_calls: u64,
    /// How many prompts have been answered, or have come to an end without an answer.
    #[serde(skip)]
    pub turns: u64,
    pub tokens: Option<Tokens>,
    /// Whether some of the run's tokens are known to be missing from `tokens`.
    #[serde(rename = "counted_in_part", skip_serializing_if = "Not::not")]
    pub is_counted_in_part: bool,
    /// Whether `tokens` and `cost` would include any earlier runs of its session.
    #[serde(rename = "running_total", skip_serializing_if = "Not::not")]
    pub is_running_total: bool,
    /// Whether a meter refused one of its requests over `--budget`.
    #[serde(rename = "over_budget", skip_serializing_if = "Not::not")]
    pub is_over_budget: bool,
    /// The models that answered, each with as much of `tokens` as is known to be its own.
    #[serde(skip)]
    pub models: BTreeMap<String, Tokens>,
    /// US dollars, by the agent's own record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The time spent waiting for a model, by the agent's own record.
    #[serde(skip)]
    pub model_seconds: Option<f64>,
    /// The requests, if there is a log of them.
    #[serde(skip)]
    pub requests: Vec<Request>,
    /// The time of the first event.
    #[serde(skip)]
    pub started: Option<Timestamp>,
    /// From the first event to the last, where events carry a time.
    pub seconds: Option<f64>,
    /// Records that could not be read. One, at the end, is what a kill leaves.
    pub damaged_lines: u64,
    /// The last state that a pipeline entered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// The first and last events, and those after the longest gaps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<TimelineEntry>,
}

#[derive(Debug, Serialize)]
pub struct TimelineEntry {
    pub line: u64,
    /// Seconds since the first event.
    pub at: Option<f64>,
    /// Seconds of silence since the event before, if that was among the longest.
    pub gap: Option<f64>,
    /// How many events before it are left out.
    pub omitted: u64,
    pub event: EventText,
}

/// An event in the trace's own words. Most are never shown, so they are masked and shortened only when they are.
#[derive(Debug)]
pub struct EventText(pub(super) String);

impl fmt::Display for EventText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&safe_line(&self.0, 88))
    }
}

impl Serialize for EventText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Diagnosis {
    /// Makes the diagnosis of a run that left nothing to read.
    pub fn without_trace() -> Self {
        Self {
            path: String::new(),
            format: &NO_TRACE,
            verdict: Verdict::Unknown,
            summary: "There is no trace and no request log.".into(),
            causes: Vec::new(),
            suspects: Vec::new(),
            recovered: Vec::new(),
            activity: RunActivity::default(),
            has_transcript: false,
            files: Vec::new(),
        }
    }

    /// Adds a cause that the trace cannot show by itself.
    pub fn blame(&mut self, cause: Cause) {
        self.causes.push(cause);
        self.verdict = Verdict::Infra;
        self.summary = format!("{}.", self.causes[0].title());
    }

    /// Has each cause name its file, before it is shown under another path than this one.
    pub fn name_files(&mut self) {
        for cause in self.causes.iter_mut().chain(&mut self.suspects).chain(&mut self.recovered) {
            cause.file.get_or_insert_with(|| self.path.clone());
        }
    }

    pub fn is_from_requests(&self) -> bool {
        matches!(self.format.kind, FormatKind::Requests)
    }

    /// Whether it rests on plain text alone.
    pub fn is_from_stderr(&self) -> bool {
        self.format.id == STDERR.id
    }
}

impl RunActivity {
    /// Adds the tokens and the cost of another part of the same run. A cost is known only if that of both parts is.
    pub fn add_spending(&mut self, mut more: Self) {
        self.cost = self.cost.zip(more.cost).map(|(a, b)| a + b);
        self.is_counted_in_part |= more.is_counted_in_part || self.tokens.is_some() != more.tokens.is_some();
        self.tokens = self.tokens.into_iter().chain(more.tokens).reduce(|a, b| a + b);
        self.is_over_budget |= more.is_over_budget;
        self.requests.append(&mut more.requests);
        for (model, tokens) in more.models {
            let sum = self.models.entry(model).or_default();
            *sum = *sum + tokens;
        }
    }
}

impl Cause {
    /// Returns the fault in a sentence.
    pub fn title(&self) -> String {
        static TITLES: LazyLock<OnceMap<CheckId, String>> = LazyLock::new(OnceMap::default);
        let read = || self.id.page().map_or_else(|| self.id.to_string(), |page| page.summary().title);
        TITLES.get_or_init(self.id, read)
    }

    /// Returns the first paragraph of the page's fix, on one line.
    pub fn fix(&self) -> String {
        let section = self.id.page().and_then(|page| page.body().split_once("## Fix"));
        let paragraph = section.and_then(|(_, rest)| rest.trim_start().split("\n\n").next());
        paragraph.unwrap_or_default().replace('\n', " ")
    }
}
