//! A worker on this machine.

use std::{
    io,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use super::{
    Task, WorkerRequest, WorkerResponse,
    progress::ProgressLine,
    protocol::{ExchangeError, exchange},
    request::EncodedRequest,
};
use crate::{Error, Result, error::ErrorContext, host::fs, text};

/// A worker sends a heartbeat every second even while a disk hangs, unless that disk holds its own executable.
const TIMEOUT: Duration = Duration::from_secs(9);

/// Has a worker do the task, and shows its progress on standard error. No thread outlives the call.
pub fn local<T: Task>(request: &WorkerRequest, task: &T) -> Result<WorkerResponse<T::Detail>> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context(|| "cannot start a worker")?;
    let mut progress = ProgressLine::default();
    runtime.block_on(perform(request, task, |activity| progress.show(activity)))
}

/// As [`local`], for a caller that has a runtime and shows the progress itself.
pub(super) async fn perform<T: Task>(
    request: &WorkerRequest,
    task: &T,
    progress: impl FnMut(&str),
) -> Result<WorkerResponse<T::Detail>> {
    let failed = || "cannot start a worker";
    let (mut worker, socket) = spawn(T::NAME).context(failed)?;
    socket.set_nonblocking(true).context(failed)?;
    let request = EncodedRequest::new(request, task)?;
    let mut socket = tokio::net::UnixStream::from_std(socket).context(failed)?;
    let (output, mut input) = socket.split();
    let mut output = BufReader::new(output);
    let response = exchange(&mut input, &mut output, &request, TIMEOUT, progress).await;
    // A worker with a thread stuck on a disk never closes its end, and cannot be waited for.
    let _ = input.shutdown().await;
    if tokio::time::timeout(Duration::from_millis(200), output.read_to_end(&mut Vec::new())).await.is_ok() {
        let _ = worker.wait();
    }
    response.map_err(|failure| {
        let error = match failure {
            ExchangeError::Failed(error) => return error,
            ExchangeError::Malformed(error) => error,
            ExchangeError::Silent => Error::new(format!("the worker has said nothing for {}", text::human(TIMEOUT))),
            ExchangeError::Closed(noise) => Error::new("the worker ended without an answer").with_output(&noise, 12),
        };
        if T::CHANGES_HOST { error.after_changes() } else { error }
    })
}

/// Starts a worker. The other end of the socket is all three of its standard streams.
pub(super) fn spawn(task: &str) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let theirs = OwnedFd::from(theirs);
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("preflight")
        .args(["worker", task])
        .stdin(theirs.try_clone()?)
        .stdout(theirs.try_clone()?)
        .stderr(theirs);
    match command.spawn() {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !fs::is_visible(Path::new("/proc/self")) => {
            Err(io::Error::other("/proc is not mounted; `mount -t proc proc /proc` mounts it"))
        }
        spawned => Ok((spawned?, ours)),
    }
}
