//! The events of a run. Each format's reader makes them, and their consumers know no format.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    json::{Escaped, Json},
    tokens::Tokens,
};
use crate::catalogue::CheckId;

/// Consumes a trace's events. One that follows the run's course also answers a reader's questions about it.
pub trait EventSink {
    fn emit(&mut self, event: Event);

    /// Returns the kind of the call `id`, if it is still open.
    fn open_call(&self, _id: &str) -> Option<CallKind> {
        None
    }

    /// Returns how the latest turn ended, if it has.
    fn turn_end(&self) -> Option<TurnEnd> {
        None
    }

    /// Whether the model has produced anything since its turn last came.
    fn model_spoke(&self) -> bool {
        false
    }
}

impl<F: FnMut(Event)> EventSink for F {
    fn emit(&mut self, event: Event) {
        self(event);
    }
}

pub enum Event<'a> {
    /// The time of the record that is being read, if it states one.
    Time(Option<Timestamp>),
    /// The events that follow come from this slice of a record that has many lines. Slices come in order.
    At(&'a str),
    /// The id of the session.
    Session(&'a str),
    /// A turn begins, with the words of the user or the harness if the format keeps them.
    Prompt(&'a str),
    /// A model answered a request, or a harness called a worker.
    ModelCall,
    /// The model said something.
    Reply(&'a str),
    /// A model gave a whole answer, of which only the kind is known. It ends no fault that another conversation still has.
    Answer { model: &'a str, is_call: bool, ends_faults: bool },
    /// The model is at work, but the trace does not say on what: reasoning, or a worker's own steps.
    Progress,
    /// A call of the shell. Its command line says what kind of call it is.
    Command { id: &'a str, tool: &'a str, line: &'a str },
    /// A call of any other tool. An MCP tool is named `server/tool`, and `input` is the arguments as JSON.
    Call { id: &'a str, tool: &'a str, kind: CallKind, input: &'a str },
    /// The call `id` is over.
    Result { id: &'a str, failed: bool, output: Escaped<'a> },
    /// The call `id` is over, and the format does not say whether a command failed.
    Returned { id: &'a str, output: Escaped<'a> },
    /// The start of a tool's result that the format marks neither as a success nor as an error.
    UnmarkedResult(&'a str),
    /// An error that may say that the model called a tool which the agent does not have.
    MissingTool(&'a str),
    /// The agent denied this call for want of a permission. It may say so long after the call's result.
    Denied { id: &'a str, tool: &'a str },
    /// From here on, a command that the sandbox denies may be left out of the trace.
    MayHideDenials,
    /// The model's latest output stopped at the token cap. The text says how that shows.
    Truncated(&'a str),
    /// A report of usage as the agent made it. Reports may overlap, so only a ledger can add them up.
    Usage(Usage<'a>),
    /// A model that answered, and more tokens that it is known to have used. They are zero if the format does not say.
    Model { name: &'a str, tokens: Tokens },
    /// More US dollars that the agent says it has spent. A reader emits none for a model whose price the agent guessed.
    Cost(f64),
    /// More time that the agent says it has waited for its model.
    ModelTime(Duration),
    /// The run used more tokens than it reports.
    Uncounted,
    /// The meter refused a request over `--budget`.
    OverBudget,
    /// The run is a sample of this task, whose retries have the same id.
    Task(&'a str),
    /// A log is complete, and says that its task used this much in all, also in the logs that it retries.
    TaskTotal(Tokens),
    /// A request that the meter saw.
    Request(Request),
    /// The provider answered 429, and asked for this delay if the agent says.
    RateLimited(Option<Duration>),
    /// What the agent says of one of its MCP servers.
    Server { name: &'a str, state: ServerState, detail: &'a str },
    /// The agent's own error, as opposed to a tool's.
    Error(Severity, &'a str),
    /// The turn was lost to a fault that shows in fields which only this format has.
    Fault { id: CheckId, evidence: &'a str },
    /// As `Fault`, for one that fits a fair run too.
    Doubt { id: CheckId, evidence: &'a str },
    /// The latest call that is still open may have run into this fault, though it fits a fair run too.
    Suspect { id: CheckId, evidence: &'a str },
    /// The pipeline entered a state.
    Stage(&'a str),
    /// The turn is over. Another may follow.
    End(TurnEnd),
    /// The trace cannot show the run to be fair, for the reason in this sentence.
    Unsettled(&'static str),
    /// All of one run in a harness's log has been emitted. Any further events are of another.
    RunOver { sample: Option<&'a str> },
}

#[derive(Debug, Clone, Copy)]
pub struct Request {
    /// When it reached the meter.
    pub started: Timestamp,
    /// When its wait for a turn on the quota was over.
    pub sent: Timestamp,
    pub ended: Timestamp,
    pub tokens: Tokens,
}

/// A `total` is a session's running total, which includes its earlier runs.
pub enum Usage<'a> {
    /// A run starts whose later records will not name its session.
    RunStarted { session: &'a str },
    /// Such a run starts its only turn.
    TurnStarted,
    /// Such a run ends. One that failed has no total.
    RunEnded { total: Option<Tokens> },
    /// What one message used, until its turn is summed up. It may be repeated.
    Message { session: &'a str, id: &'a str, tokens: Tokens },
    /// What a turn used. `total` is given where `tokens` may leave out subagents.
    Turn { session: &'a str, tokens: Tokens, total: Option<Tokens> },
    /// A total in a transcript, and the share of the last request if it says.
    Recorded { total: Tokens, last: Option<Tokens> },
}

/// What a call sets out to do. That decides whether its output can be evidence, and what makes up for its failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallKind {
    /// A shell command that only prints what is there. An error message in its output is somebody else's.
    Read,
    /// A shell command that runs tests, which provoke and quote errors on purpose.
    Test,
    /// Any other shell command.
    Command,
    Edit,
    Mcp,
    /// A poll of something slow, which may rightly be repeated.
    Wait,
    /// Any other of the agent's own tools.
    Other,
    /// A harness's call of a whole agent.
    Worker,
    /// A step that a harness takes itself.
    Step,
}

impl CallKind {
    pub fn is_shell(self) -> bool {
        matches!(self, Self::Read | Self::Test | Self::Command | Self::Wait)
    }

    pub fn changes_files(self) -> bool {
        matches!(self, Self::Command | Self::Edit)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerState {
    Up,
    Starting,
    Down,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// Healthy runs have these too.
    Warning,
    /// A request failed, and the agent will try again.
    Retry,
    /// Something failed that may not matter if the run reaches its end.
    NonFatal,
    /// The model's turn was lost.
    Fatal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TurnEnd {
    /// The model ended its turn.
    Completed,
    /// A harness or a hook ended the run as planned, so no last reply from the model is due.
    Concluded,
    /// The model used up the turns or the money that it was given.
    Exhausted,
    /// The agent gave up.
    Failed,
    /// A signal stopped the agent.
    Interrupted,
    /// The trace stops where a finished, a failed and a killed run would look alike.
    Unrecorded,
}

/// Returns `server/tool` for the `mcp__server__tool` that a model sees.
pub fn mcp_tool(name: &str) -> Option<String> {
    Some(name.strip_prefix("mcp__")?.replacen("__", "/", 1))
}

/// Returns an error's message followed by the codes that came with it, which change less between versions.
pub fn with_codes(message: &str, status: Json, codes: &[Json]) -> String {
    let status = status.number::<u16>().map(|status| format!("status {status}"));
    let mut codes: Vec<_> = status.as_deref().into_iter().chain(codes.iter().map(|code| code.word())).collect();
    codes.retain(|code| !matches!(*code, "" | "unknown" | "other"));
    codes.dedup();
    let message = message.trim().replace('\n', " ");
    if codes.is_empty() { message } else { format!("{message} ({})", codes.join(", ")) }
}
