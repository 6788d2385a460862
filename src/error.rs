//! A foreseen error: what went wrong, where, and what to do next.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// One plain message and an optional hint. It is data, so it can cross from a worker to its parent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    /// What went wrong, and where.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// It ended work that may already have changed the host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) cut_short: bool,
    /// It is for callers in the same process, and is neither sent nor shown.
    #[serde(skip)]
    pub(crate) kind: ErrorKind,
}

/// The causes that some caller treats specially. Callers match on this, and never on the words of a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ErrorKind {
    /// A file that was given as a trace is something else.
    NotATrace,
    /// A wait for a turn on a quota ran out.
    QuotaTimeout,
    /// git or Docker refused the run's user, for who owns the repository or the daemon's socket.
    AccessRefused,
    /// A download failed in a way that another attempt may not.
    Passing,
    /// A server has nothing at that address.
    NotFound,
    #[default]
    Other,
}

/// What is said of a host whose apply or rollback did not come to its end.
pub const PARTLY_CHANGED: &str = "The host may be partly changed.";

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, cut_short: false, kind: ErrorKind::Other }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Adds the last `lines` of what a program printed, made safe to show.
    #[cfg(feature = "cli")]
    pub(crate) fn with_output(self, output: &[u8], lines: usize) -> Self {
        Self { message: format!("{}\n{}", self.message, crate::text::excerpt(output, lines)).trim_end().into(), ..self }
    }

    /// Adds that the host may be partly changed.
    pub(crate) fn after_changes(self) -> Self {
        Self { message: format!("{}\n{PARTLY_CHANGED}", self.message), cut_short: true, ..self }
    }

    /// Puts the place in front of the message, and keeps the hint.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns another library's error into ours by saying what was being done.
pub trait ErrorContext<T> {
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> ErrorContext<T> for Result<T, E> {
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error::new(format!("{}: {cause}", what())))
    }
}

/// Returns early with a formatted [`Error`].
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::Error::new(format!($($message)*))) };
}
pub(crate) use bail;
