//! How a program ended, and what it wrote.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use derive_more::Display;
use nix::sys::signal::Signal;

use crate::{
    Error, Result, bail,
    text::{self, human},
};

/// Its text completes a sentence whose subject is the program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display)]
pub enum Exit {
    #[display("exited with status {_0}")]
    Exited(i32),
    #[display("was killed by {}", Signal::try_from(*_0).map_or("a signal", Signal::as_str))]
    Signalled(i32),
    #[display("did not finish in {}", human(*_0))]
    TimedOut(Duration),
    /// It has ended, and something else took its status, as the kernel does for a process that ignores SIGCHLD.
    #[display("ended with a status that could not be read")]
    Unseen,
}

impl Exit {
    /// The status that a shell would give, if the program was seen to end.
    pub fn status(self) -> Option<u8> {
        match self {
            Self::Exited(status) => Some(status as u8),
            Self::Signalled(number) => Some(128 + number as u8),
            Self::TimedOut(_) | Self::Unseen => None,
        }
    }
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or_else(|| Self::Signalled(status.signal().unwrap_or_default()), Self::Exited)
    }
}

pub struct Output {
    pub(super) program: String,
    pub exit: Exit,
    pub took: Duration,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    pub fn ok(&self) -> bool {
        self.exit == Exit::Exited(0)
    }

    pub fn timed_out(&self) -> bool {
        matches!(self.exit, Exit::TimedOut(_))
    }

    /// Returns an error unless it exited by itself, so that a timeout is not mistaken for a failing status.
    pub fn in_time(self) -> Result<Self> {
        match self.exit {
            Exit::Exited(_) => Ok(self),
            exit => bail!("{} {exit}", self.program),
        }
    }

    /// Its standard output, trimmed.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim().to_owned()
    }

    /// The end of its standard error, or else of its output, safe to show.
    pub fn stderr_tail(&self) -> String {
        text::excerpt(if self.stderr.trim_ascii().is_empty() { &self.stdout } else { &self.stderr }, 6)
    }

    /// Its [`text`](Self::text), or an error that quotes it.
    pub fn success(self) -> Result<String> {
        if self.ok() {
            return Ok(self.text());
        }
        Err(Error::new(format!("{} {}\n{}", self.program, self.exit, self.stderr_tail()).trim_end()))
    }
}
