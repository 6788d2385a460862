//! What a check, or a step of `rehearse` or `converge`, found.

use serde::{Deserialize, Serialize};

use super::Excuse;
use crate::{
    Error,
    catalogue::CheckId,
    change::Fix,
    profile::{AgentName, Level},
    text::{self, secret},
};

/// In the order of a report: the worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Fail,
    /// The probe got no answer, which is never a pass.
    Unknown,
    /// It might hurt, and the profile does not say that it will.
    Warn,
    /// It could not be judged, because of another finding or by request.
    Skip,
    Pass,
}

impl Status {
    /// Whether it keeps a host from being ready.
    pub fn blocks(self) -> bool {
        matches!(self, Self::Fail | Self::Unknown)
    }

    /// What it becomes at the level that the profile sets for its check.
    pub fn at(self, level: Option<Level>) -> Self {
        match (level, self) {
            (Some(Level::Warn), Self::Fail | Self::Unknown) => Self::Warn,
            (Some(Level::Fail), Self::Warn) => Self::Fail,
            _ => self,
        }
    }
}

/// It is made from a status and a message, and then [given its id and subject](Self::of). The engine does that for the
/// findings of a [`Probe`](super::Probe).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding {
    pub status: Status,
    pub id: CheckId,
    pub subject: String,
    /// In whole sentences: what will happen, and why.
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
    /// For a step of a rehearsal: the check that explains its failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<CheckId>,
    /// For a step of a rehearsal: what was on the wire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<serde_json::Value>,
    /// For a step of a rehearsal: all that was printed, on its way from the sandbox to a file. No report has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// Why `converge` does not hold it against the profile. No other command's report has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excuse: Option<Excuse>,
    /// The step of a rehearsal that cannot pass if this finding is right.
    #[serde(skip)]
    pub predicts: Option<CheckId>,
    /// It fails for want of something that one of the profile's commands may bring, so it holds no command back.
    #[serde(skip)]
    pub may_await_command: bool,
}

impl Finding {
    pub fn new(status: Status, message: impl AsRef<str>) -> Self {
        let message = message.as_ref().trim_end().into();
        Self {
            status,
            id: CheckId::default(),
            subject: String::new(),
            message,
            fix: None,
            cause: None,
            seen: None,
            output: None,
            excuse: None,
            predicts: None,
            may_await_command: false,
        }
    }

    pub fn pass(message: impl AsRef<str>) -> Self {
        Self::new(Status::Pass, message)
    }

    pub fn skip(message: impl AsRef<str>) -> Self {
        Self::new(Status::Skip, message)
    }

    pub fn warn(message: impl AsRef<str>) -> Self {
        Self::new(Status::Warn, message)
    }

    pub fn unknown(message: impl AsRef<str>) -> Self {
        Self::new(Status::Unknown, message)
    }

    pub fn fail(message: impl AsRef<str>) -> Self {
        Self::new(Status::Fail, message)
    }

    /// A failure if the harm is certain, and otherwise a warning.
    pub fn fail_if(certain: bool, message: impl AsRef<str>) -> Self {
        Self::new(if certain { Status::Fail } else { Status::Warn }, message)
    }

    /// Reports an error, with its hint as the advice.
    pub fn of_error(status: Status, error: Error) -> Self {
        Self { fix: error.hint.map(Fix::advice), ..Self::new(status, text::sentence(&error.message)) }
    }

    /// Says which check found it, and about what.
    pub fn of(self, id: CheckId, subject: impl ToString) -> Self {
        Self { id, subject: subject.to_string(), ..self }
    }

    pub fn fix(self, fix: Fix) -> Self {
        Self { fix: Some(fix), ..self }
    }

    /// Adds what a person must do.
    pub fn advice(self, summary: impl Into<String>) -> Self {
        self.fix(Fix::advice(summary))
    }

    pub fn cause(self, check: impl Into<Option<CheckId>>) -> Self {
        Self { cause: check.into(), ..self }
    }

    pub fn seen(self, seen: serde_json::Value) -> Self {
        Self { seen: Some(seen), ..self }
    }

    pub fn predicts(self, step: impl Into<Option<CheckId>>) -> Self {
        Self { predicts: step.into(), ..self }
    }

    pub fn may_await_command(self) -> Self {
        Self { may_await_command: true, ..self }
    }

    /// Marks it as one that CI cannot help, should it fail there. An earlier mark stands, and a pass or a skip takes none.
    pub fn excusable(self, excuse: impl Into<Option<Excuse>>) -> Self {
        if self.status >= Status::Skip {
            return self;
        }
        Self { excuse: self.excuse.or(excuse.into()), ..self }
    }

    /// Adds lines to the end of the message.
    pub fn append(self, lines: &str) -> Self {
        Self { message: format!("{}\n{lines}", self.message).trim_end().into(), ..self }
    }

    /// Its id and subject, as a message names it.
    pub fn label(&self) -> String {
        format!("{} {}", self.id, self.subject)
    }

    /// Whether it is the cause that a step of a rehearsal names.
    pub fn explains(&self, step: &Self) -> bool {
        let is_of_agent = AgentName::ALL.iter().any(|name| self.subject.split('/').next() == Some(name.as_str()));
        // A chain's subject is a server, and its cause may lie with the agent behind that.
        let is_of_child = step.id == CheckId::REHEARSE_CHAIN && !self.subject.contains('/');
        step.cause == Some(self.id) && (self.subject == step.subject || !is_of_agent || is_of_child)
    }

    /// Its fix, if `apply` is to make it.
    pub fn due_fix(&self) -> Option<&Fix> {
        self.fix.as_ref().filter(|fix| fix.due)
    }

    /// Removes secrets and terminal escapes. Every finding goes through this before it is shown or stored.
    pub fn masked(self) -> Self {
        self.masked_by(secret::redact)
    }

    /// The same for a probe's finding. Its pass quotes no other program, which spares a healthy machine the search for
    /// keys by their shape.
    pub fn masked_from_probe(self) -> Self {
        let may_quote = self.status != Status::Pass || self.message.contains("://");
        self.masked_by(if may_quote { secret::redact } else { secret::redact_known })
    }

    fn masked_by(mut self, redact: fn(&str) -> String) -> Self {
        self.output = None;
        let summary = self.fix.as_mut().map(|fix| &mut fix.summary);
        for field in [&mut self.subject, &mut self.message].into_iter().chain(summary) {
            *field = redact(&text::printable(field.trim_end()));
        }
        self
    }

    /// Sorts them as a report lists them: the worst first.
    pub fn sort(findings: &mut [Self]) {
        findings.sort_by(|a, b| {
            let [a, b] = [a, b].map(|it| (it.status, it.id, &it.subject, &it.message));
            a.cmp(&b)
        });
    }
}
