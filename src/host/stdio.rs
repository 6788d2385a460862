//! This process's standard streams, any of which may be a full pipe or a file on a hung disk.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    path::Path,
    time::Duration,
};

use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::{background::Background, fs};
use crate::text;

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// Returns a descriptor of its own. A write that is stuck on it does not keep the lock of `Stdout` or `Stderr`.
    pub fn duplicate(self) -> io::Result<File> {
        let descriptor = match self {
            Self::Stdout => io::stdout().as_fd().try_clone_to_owned(),
            Self::Stderr => io::stderr().as_fd().try_clone_to_owned(),
        };
        descriptor.map(File::from)
    }

    /// Writes `text`, with colour only where it is wanted, and waits a second for that at most.
    pub fn print(self, text: String) {
        let Ok(file) = self.duplicate() else { return };
        let write = move || anstream::AutoStream::auto(file).write_all(text.as_bytes());
        let _ = Background::spawn(write).and_then(|writing| writing.wait(Duration::from_secs(1)));
    }
}

/// Prints a message of preflight's own on standard error, among those of the command that it supervises.
pub fn say(message: &str) {
    Stream::Stderr.print(format!("preflight: {}\n", text::safe(message)));
}

/// Lets go of all three streams, since whoever reads a pipe waits until every copy of it is closed.
pub fn redirect_to_null() {
    if let Ok(null) = fs::open(Path::new("/dev/null"), fs::OFlags::RDWR) {
        let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
    }
}
