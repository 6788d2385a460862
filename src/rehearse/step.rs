//! The steps of a rehearsal, and how one went.

use crate::{
    check::{CheckId, Finding},
    text,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Start,
    Tools,
    Call,
    Shell,
    Write,
    Commit,
    Chain,
    Finish,
}

impl Step {
    pub const ALL: [Self; 8] =
        [Self::Start, Self::Tools, Self::Call, Self::Shell, Self::Write, Self::Commit, Self::Chain, Self::Finish];

    pub fn id(self) -> CheckId {
        match self {
            Self::Start => CheckId::REHEARSE_START,
            Self::Tools => CheckId::REHEARSE_TOOLS,
            Self::Call => CheckId::REHEARSE_CALL,
            Self::Shell => CheckId::REHEARSE_SHELL,
            Self::Write => CheckId::REHEARSE_WRITE,
            Self::Commit => CheckId::REHEARSE_COMMIT,
            Self::Chain => CheckId::REHEARSE_CHAIN,
            Self::Finish => CheckId::REHEARSE_FINISH,
        }
    }
}

impl Finding {
    /// Adds a tool's result, or what the agent said as it ended.
    pub(super) fn quoting(self, (Ok(words) | Err(words)): Result<String, String>) -> Self {
        self.append(&text::excerpt(words.as_bytes(), 16))
    }
}
