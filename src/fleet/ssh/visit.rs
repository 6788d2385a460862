//! One task on one host: log in, send the binary if the host lacks it, and hear the worker out.

use std::{cell::Cell, time::Duration};

use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use super::{
    Client,
    binary::Binary,
    connection::{Channel, Connection, Errors, last_of},
    script,
};
use crate::{
    Error, Result,
    engine::Answer,
    fleet::{
        conversation::{Unanswered, converse, send},
        order::Order,
        relay,
    },
    text::{excerpt, human},
};

const AGAIN: &str = "run the same command again: it does what is left";

pub struct Visit<'a> {
    client: &'a Client,
    connection: &'a Connection,
    patience: Duration,
    progress: &'a dyn Fn(&str),
    /// True while a worker may have taken the order and has not answered. It outlives a visit that is interrupted.
    unanswered: &'a Cell<bool>,
}

enum Reply<D> {
    Answer(Box<Answer<D>>),
    /// The host has no intact copy of preflight. With its `uname -s -m`.
    Absent(String),
}

impl Visit<'_> {
    pub async fn pay<D: DeserializeOwned>(
        client: &Client,
        destination: &str,
        order: &Order,
        progress: &dyn Fn(&str),
        unanswered: &Cell<bool>,
    ) -> Result<Answer<D>> {
        progress("connecting");
        let connection = Connection::open(client, destination).await?;
        let visit = Visit { client, connection: &connection, patience: client.access.patience, progress, unanswered };
        let answer = visit.perform(order).await;
        connection.close().await;
        answer
    }

    async fn perform<D: DeserializeOwned>(&self, order: &Order) -> Result<Answer<D>> {
        match self.ask(order).await? {
            Reply::Answer(answer) => return Ok(*answer),
            Reply::Absent(system) => self.upload(self.client.binaries.for_system(&system)?).await?,
        }
        match self.ask(order).await? {
            Reply::Answer(answer) => Ok(*answer),
            Reply::Absent(_) => Err(Error::new("the copy of preflight on the host was gone as soon as it was sent")),
        }
    }

    async fn ask<D: DeserializeOwned>(&self, order: &Order) -> Result<Reply<D>> {
        (self.progress)("working");
        let relay = relay::arguments(order.task, self.patience);
        let arguments = ["start", &relay].into_iter().chain(self.client.binaries.identities()?);
        let Channel { mut input, mut output, errors } = self.start(arguments).await?;
        self.unanswered.set(true);
        match converse((&mut input, &mut output), order, self.patience, self.progress).await {
            Ok(answer) => Ok(Reply::Answer(Box::new(answer))),
            Err(Unanswered::Failed(error)) => {
                self.unanswered.set(false);
                Err(error)
            }
            Err(Unanswered::Garbled(error)) => Err(error),
            Err(Unanswered::Silent) => Err(self.silent()),
            Err(Unanswered::Ended(noise)) => {
                match script::verdict(&noise).unwrap_or_default().strip_prefix("absent ") {
                    Some(system) => {
                        self.unanswered.set(false);
                        Ok(Reply::Absent(system.into()))
                    }
                    None => Err(self.ended(&noise, errors).await),
                }
            }
        }
    }

    async fn upload(&self, binary: &Binary) -> Result<()> {
        (self.progress)("sending preflight");
        let Channel { mut input, output, errors } = self.start(["keep", binary.identity()?]).await?;
        let started = Instant::now();
        for piece in binary.pieces() {
            if !send(&mut input, &piece?, self.patience).await.map_err(|_| self.silent())? {
                break;
            }
        }
        drop(input);
        // Buffers along the way still hold the end of it, and drain no faster than they filled.
        let said = timeout(self.patience + started.elapsed(), last_of(output)).await.map_err(|_| self.silent())?;
        let error = match script::verdict(&said).as_deref() {
            Some("kept") => return Ok(()),
            Some("damaged") => Error::new("preflight did not reach the host's disk whole").hint(AGAIN),
            Some("unfit") => Error::new(format!("{} cannot run on the host; nothing was changed", binary.name)).hint(
                "`cargo install` makes a static build, given libc.a: run that one, or send it with --binary FILE",
            ),
            Some(_) => Error::new("the host has no folder where preflight can be kept and run")
                .hint("one of ~/.cache, /var/tmp and /dev/shm must be writable, and not mounted noexec"),
            None => return Err(self.ended(&said, errors).await),
        };
        Err(quoting(error, &errors.last().await))
    }

    async fn start<'w>(&self, arguments: impl IntoIterator<Item = &'w str>) -> Result<Channel<'_>> {
        let command = script::command(self.client.access.sudo, arguments);
        match timeout(self.patience, self.connection.start(&command)).await.map_err(|_| self.silent())? {
            Err(_) if self.connection.is_lost().await => Err(lost()),
            started => started,
        }
    }

    fn silent(&self) -> Error {
        Error::new(format!("the host has said nothing for {}", human(self.patience)))
            .hint(format!("{AGAIN}; if the host is only slow, raise --host-timeout"))
    }

    /// Why a session ended before its time.
    async fn ended(&self, output: &[u8], errors: Errors<'_>) -> Error {
        let errors = errors.last().await;
        let complaints = String::from_utf8_lossy(&errors);
        let from_sudo =
            |line: &&str| line.contains("sudo: ") || line.contains("sudoers") || line.starts_with("Sorry, ");
        if self.connection.is_lost().await {
            lost()
        } else if let Some(line) = complaints.lines().rfind(from_sudo).filter(|_| self.client.access.sudo) {
            self.unanswered.set(false);
            let error = Error::new("sudo did not make the login root")
                .hint("--sudo needs sudo on the host, and a NOPASSWD rule for the login; or log in as root");
            quoting(error, line.as_bytes())
        } else {
            quoting(Error::new("the session ended without an answer"), &[output, b"\n", &errors].concat())
        }
    }
}

fn lost() -> Error {
    Error::new("the connection was lost").hint(AGAIN)
}

fn quoting(error: Error, words: &[u8]) -> Error {
    Error { message: format!("{}\n{}", error.message, excerpt(words, 12)).trim_end().into(), ..error }
}
