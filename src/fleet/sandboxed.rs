//! A worker in a throwaway copy of this machine.

use std::time::Duration;

use super::{Task, WorkerRequest, WorkerResponse, protocol::WorkerMessage, request::EncodedRequest};
use crate::{
    Error, Result, bail,
    error::ErrorContext,
    host::{
        Command, Env,
        command::{Child, Exit, Received},
        sandbox::{BINARY, SandboxSpec},
    },
};

const BUILD_TIMEOUT: Duration = Duration::from_secs(30);

/// Dropping it, or the end of the thread that started it, ends everything in the sandbox.
pub struct SandboxedWorker<T> {
    task: T,
    child: Child,
}

impl<T: Task> SandboxedWorker<T> {
    /// Builds the sandbox, or says why that cannot be done here. The worker in it has `timeout` to respond.
    pub fn start(task: T, sandbox: &SandboxSpec, env: &Env, timeout: Duration) -> Result<Self> {
        // This path works even if the binary has been replaced, or lies in a directory that this user cannot enter.
        let preflight = Command::new("/proc/self/exe", env).args(["sandbox", "--", BINARY, "worker", T::NAME]);
        let spec = serde_json::to_string(sandbox).context(|| "cannot describe the throwaway copy")?;
        let mut child = preflight.input(spec + "\n").timeout(BUILD_TIMEOUT).start()?;
        let report = next_line(&mut child, |exit| {
            Error::new(format!("making a throwaway copy of the machine {exit}"))
                .hint("every mount is copied, so one that hangs stops it; `findmnt` lists them")
        })?;
        serde_json::from_slice::<Result<()>>(&report).context(|| "the throwaway copy failed")??;
        child.set_timeout(timeout);
        Ok(Self { task, child })
    }

    /// Sends the request and waits for the response. `describe_exit` words the error for a worker that gives none.
    pub fn perform(
        mut self,
        request: &WorkerRequest,
        mut progress: impl FnMut(&str),
        describe_exit: impl Fn(Exit) -> String,
    ) -> Result<WorkerResponse<T::Detail>> {
        for piece in EncodedRequest::new(request, &self.task)?.pieces() {
            self.child.send(piece);
        }
        loop {
            match WorkerMessage::parse(&next_line(&mut self.child, |exit| Error::new(describe_exit(exit)))?)? {
                WorkerMessage::Heartbeat(Some(activity)) => progress(&activity),
                WorkerMessage::Heartbeat(None) => {}
                WorkerMessage::Done(response) => return *response,
            }
        }
    }
}

fn next_line(child: &mut Child, on_exit: impl FnOnce(Exit) -> Error) -> Result<Vec<u8>> {
    match child.receive() {
        Received::Line(line) => Ok(line),
        Received::Flooded => bail!("the throwaway copy said more than can be read"),
        Received::Ended(exit) => Err(on_exit(exit).with_output(child.stderr(), 4)),
    }
}
