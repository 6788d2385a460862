//! A worker in a throwaway copy of this machine.

use std::time::Duration;

use super::{protocol::WorkerMessage, request::EncodedRequest};
use crate::{
    Error, Result, bail,
    engine::{Task, WorkerRequest, WorkerResponse},
    host::{
        Env,
        command::{Child, Exit, Received},
        sandbox::{BINARY, SandboxSpec},
    },
    text,
};

/// Dropping it ends everything in the sandbox.
pub struct SandboxedWorker<T> {
    task: T,
    child: Child,
}

impl<T: Task> SandboxedWorker<T> {
    /// Builds the sandbox, and starts a worker there that has `timeout` to respond.
    pub fn start(task: T, sandbox: &SandboxSpec, env: &Env, timeout: Duration) -> Result<Self> {
        Ok(Self { task, child: sandbox.start(&[BINARY, "worker", T::NAME], env, timeout)? })
    }

    /// Sends the request and waits for the response. `describe_exit` words the error for a worker that gives none.
    pub fn perform(
        mut self,
        request: &WorkerRequest,
        mut progress: impl FnMut(&str),
        describe_exit: impl FnOnce(Exit) -> String,
    ) -> Result<WorkerResponse<T::Detail>> {
        for piece in EncodedRequest::new(request, &self.task)?.pieces() {
            self.child.send(piece);
        }
        loop {
            match self.child.receive() {
                Received::Line(line) => match WorkerMessage::parse(&line)? {
                    WorkerMessage::Heartbeat(Some(activity)) => progress(&activity),
                    WorkerMessage::Heartbeat(None) => {}
                    WorkerMessage::Done(response) => return *response,
                },
                Received::Flooded => bail!("the throwaway copy said more than can be read"),
                Received::Ended(exit) => {
                    let stderr = text::excerpt(self.child.stderr(), 4);
                    return Err(Error::new(format!("{}\n{stderr}", describe_exit(exit)).trim_end()));
                }
            }
        }
    }
}
