//! `preflight bridge`: the process of an ssh session. It passes bytes to and from a worker, and touches no disk.
//!
//! sshd keeps a session open while anything holds its descriptors, as a worker that is stuck on a disk would.

use std::{
    io::{self, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    thread,
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{local, protocol::HEARTBEAT_INTERVAL};
use crate::{Result, bail, error::ErrorContext};

/// The protocol is private, so both ends must be the same release.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What follows `preflight bridge`.
pub(super) fn arguments(task: &str, timeout: Duration) -> String {
    format!("{VERSION} {task} {}", (timeout + HEARTBEAT_INTERVAL).as_millis())
}

/// Returns when the caller leaves or falls silent, as after a cut link. The worker ends once this process has.
pub fn run(arguments: &[String]) -> Result<()> {
    let (task, timeout) = match arguments {
        [version, task, millis] if version == VERSION => {
            (task, Duration::from_millis(millis.parse().context(|| "cannot understand the caller")?))
        }
        _ => bail!("this binary is preflight {VERSION}, and its caller is another version"),
    };
    let failed = || "cannot start a worker";
    let (_worker, mut socket) = local::spawn(task).context(failed)?;
    socket.set_write_timeout(Some(timeout)).context(failed)?;
    let from_worker = socket.try_clone().context(failed)?;
    thread::Builder::new().spawn(|| copy_to_stdout(from_worker)).context(failed)?;

    let stdin = io::stdin();
    let mut buffer = vec![0; 64 << 10];
    let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX);
    while poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], timeout) != Ok(0)
        && let Ok(length @ 1..) = nix::unistd::read(&stdin, &mut buffer)
    {
        // If the worker has ended, the other thread is still passing on the end of its output.
        let _ = socket.write_all(&buffer[..length]);
    }
    Ok(())
}

/// Exits the process once the worker's output has ended.
fn copy_to_stdout(mut from_worker: UnixStream) {
    let mut stdout = io::stdout().lock();
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from_worker.read(&mut buffer)
        && stdout.write_all(&buffer[..length]).and_then(|()| stdout.flush()).is_ok()
    {}
    std::process::exit(0)
}
