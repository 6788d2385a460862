//! The answer. All text in it is safe to show: it holds no secrets and no terminal escapes.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::catalogue::Page;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub path: String,
    pub format: Format,
    pub verdict: Verdict,
    /// The verdict's reason, in a sentence.
    pub summary: String,
    /// What took the turn away, in the order that it happened. Empty unless the verdict is `infra`.
    pub causes: Vec<Cause>,
    /// What may have, though the trace does not settle it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Cause>,
    /// Faults that the run got past.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recovered: Vec<Cause>,
    #[serde(flatten)]
    pub activity: Activity,
    /// Whether the transcript of its session has been taken into account.
    #[serde(skip)]
    pub has_transcript: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The outcome is the model's own.
    Fair,
    /// The machine, the provider or the harness took the model's turn away.
    Infra,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    CodexExec,
    CodexRollout,
    ClaudeStream,
    ClaudeJson,
    ClaudeTranscript,
    Kitsoki,
    /// Standard error, with nothing or no trace on standard output.
    Stderr,
    /// Not a trace.
    None,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    /// The check that prevents it, and its page in `checks/`.
    pub id: String,
    /// The file that `line` is in, if that is not the run's `path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub line: u64,
    pub evidence: String,
}

/// How far the run got.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The model's answers, or a harness's calls of its workers. `codex exec` does not show them.
    pub model_calls: Option<u64>,
    pub tool_calls: u64,
    /// How many prompts the model has answered.
    #[serde(skip)]
    pub turns: u64,
    pub tokens: Option<Tokens>,
    /// From the first event to the last, where events carry a time.
    pub seconds: Option<f64>,
    /// Records that could not be read. One, at the end, is what a kill leaves.
    pub damaged_lines: u64,
    /// The last state that a pipeline entered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// The first and last events, and those after the longest gaps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Moment>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// All input, cached or not.
    pub input: u64,
    /// The part of `input` that was read from a cache.
    pub cached: u64,
    /// All output, reasoning included.
    pub output: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub line: u64,
    /// Seconds since the first event.
    pub at: Option<f64>,
    /// Seconds of silence since the event before, if that was among the longest.
    pub gap: Option<f64>,
    /// How many events before it are left out.
    pub omitted: u64,
    pub event: String,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fair => "fair",
            Self::Infra => "infra",
            Self::Unknown => "unknown",
        }
    }
}

impl Format {
    pub fn describe(self) -> &'static str {
        match self {
            Self::CodexExec => "codex exec --json",
            Self::CodexRollout => "codex rollout",
            Self::ClaudeStream => "claude stream-json",
            Self::ClaudeJson => "claude json",
            Self::ClaudeTranscript => "claude transcript",
            Self::Kitsoki => "Kitsoki trace",
            Self::Stderr => "standard error",
            Self::None => "no trace",
        }
    }

    /// The faults that leave no mark in this format, and that `fair` therefore says nothing of.
    pub fn blind_spot(self) -> Option<&'static str> {
        match self {
            Self::CodexExec => Some("an optional MCP server that did not start, or some denied commands"),
            Self::CodexRollout => Some("an optional MCP server that did not start"),
            Self::ClaudeJson => Some("a tool that failed"),
            Self::Kitsoki => Some("what a worker's own tools did"),
            Self::ClaudeStream | Self::ClaudeTranscript | Self::Stderr | Self::None => None,
        }
    }

    /// Whether it is the agent's own record of a session, kept apart from what the agent printed.
    pub fn is_transcript(self) -> bool {
        matches!(self, Self::CodexRollout | Self::ClaudeTranscript)
    }
}

impl Cause {
    /// The fault in a sentence.
    pub fn title(&self) -> String {
        Page::find(&self.id).map_or_else(|| self.id.clone(), |page| page.summary().title)
    }

    /// The first paragraph of the page's fix, on one line.
    pub fn fix(&self) -> String {
        let section = Page::find(&self.id).and_then(|page| page.body().split_once("## Fix"));
        let paragraph = section.and_then(|(_, rest)| rest.trim_start().split("\n\n").next());
        paragraph.unwrap_or_default().replace('\n', " ")
    }
}

impl Tokens {
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }

    pub(super) fn since(self, earlier: Self) -> Self {
        Self {
            input: self.input.saturating_sub(earlier.input),
            cached: self.cached.saturating_sub(earlier.cached),
            output: self.output.saturating_sub(earlier.output),
        }
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, more: Self) {
        self.input = self.input.saturating_add(more.input);
        self.cached = self.cached.saturating_add(more.cached);
        self.output = self.output.saturating_add(more.output);
    }
}
