//! Tasks on one host: log in, send the binary if the host lacks it, and wait for each worker's response.

use std::{cell::Cell, time::Duration};

use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::{
    binary::{Binary, Encoding},
    client::SshClient,
    connection::{Connection, RemoteCommand, Stderr, read_tail},
    script,
};
use crate::{
    Error, Result, bail,
    fleet::WorkerResponse,
    fleet::{
        bridge,
        protocol::{ExchangeError, exchange, send},
        request::EncodedRequest,
    },
    host::progress::bytes_of,
    text::human,
};

const AGAIN: &str = "run the same command again: it does what is left";

/// A refused session is asked for again after ever longer pauses, up to this one.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct RemoteHost<'a> {
    client: &'a SshClient,
    connection: &'a Connection,
    timeout: Duration,
    pub progress: &'a dyn Fn(&str),
    in_flight: &'a Cell<bool>,
}

/// Does `work` over one connection. `in_flight` is left true if a worker may have taken a request that changes the host
/// and has not responded, even if this is cancelled.
pub async fn with_host<R>(
    client: &SshClient,
    destination: &str,
    progress: &dyn Fn(&str),
    in_flight: &Cell<bool>,
    work: impl AsyncFnOnce(&RemoteHost) -> Result<R>,
) -> Result<R> {
    progress("connecting");
    let connection = Connection::open(client, destination).await?;
    let host =
        RemoteHost { client, connection: &connection, timeout: client.options.host_timeout.0, progress, in_flight };
    let response = work(&host).await;
    connection.close().await;
    response
}

impl RemoteHost<'_> {
    pub async fn perform<D: DeserializeOwned>(&self, request: &EncodedRequest) -> Result<WorkerResponse<D>> {
        let bridge = bridge::arguments(request.task, self.timeout);
        let mut has_uploaded = false;
        loop {
            (self.progress)("working");
            let arguments = ["start", &bridge].into_iter().chain(self.client.binaries.identities()?);
            let RemoteCommand { mut input, mut output, stderr } = self.start(arguments).await?;
            self.in_flight.set(request.changes_host);
            let noise = match exchange(&mut input, &mut output, request, self.timeout, self.progress).await {
                Ok(response) => return Ok(response),
                Err(ExchangeError::Failed(error)) => {
                    self.in_flight.set(false);
                    return Err(error);
                }
                Err(ExchangeError::Malformed(error)) => return Err(error),
                Err(ExchangeError::Silent) => return Err(self.silent()),
                Err(ExchangeError::Closed(noise)) => noise,
            };
            // A host that has no intact copy of preflight says so, with the form that it takes one in and its
            // `uname -s -m`.
            let status = script::status(&noise).unwrap_or_default();
            let Some((form, system)) = status.strip_prefix("absent ").and_then(|rest| rest.split_once(' ')) else {
                return Err(self.ended(&noise, stderr).await);
            };
            self.in_flight.set(false);
            if has_uploaded {
                bail!("the copy of preflight on the host was gone as soon as it was sent");
            }
            // The host may allow only one session at a time.
            drop((input, output, stderr));
            let encoding = if form == "gzip" { Encoding::Gzip } else { Encoding::Plain };
            self.upload(self.client.binaries.for_system(system)?, encoding).await?;
            has_uploaded = true;
        }
    }

    async fn upload(&self, binary: &Binary, encoding: Encoding) -> Result<()> {
        (self.progress)("sending preflight");
        let filter: &[&str] = match encoding {
            Encoding::Plain => &["cat"],
            Encoding::Gzip => &["gzip", "-d"],
        };
        let arguments = [&["keep", binary.identity()?], filter].concat();
        let RemoteCommand { mut input, output, stderr } = self.start(arguments).await?;
        let started = Instant::now();
        let count = binary.piece_count(encoding);
        let mut sent = 0;
        for index in 0..count {
            let piece = binary.piece(encoding, index).await?;
            if !send(&mut input, &piece, self.timeout).await.map_err(|_| self.silent())? {
                break;
            }
            sent += piece.len() as u64;
            (self.progress)(&format!("sending preflight, {}%, {}", (index + 1) * 100 / count, bytes_of(sent, 0)));
        }
        drop(input);
        // Buffers along the way still hold the end of it, and drain no faster than they filled.
        let stdout = timeout(self.timeout + started.elapsed(), read_tail(output)).await.map_err(|_| self.silent())?;
        let error = match script::status(&stdout).as_deref() {
            Some("kept") => return Ok(()),
            Some("damaged") => Error::new("preflight did not reach the host's disk whole").hint(AGAIN),
            Some("unfit") => Error::new(format!("{} cannot run on the host; nothing was changed", binary.name)).hint(
                "`cargo install` makes a static build, given libc.a: run that one, or send it with --binary FILE",
            ),
            Some(_) => Error::new("the host has no folder where preflight can be kept and run")
                .hint("one of ~/.cache, /var/tmp and /dev/shm must be writable, and not mounted noexec"),
            None => return Err(self.ended(&stdout, stderr).await),
        };
        Err(error.with_output(&stderr.tail().await, 12))
    }

    async fn start<'w>(&self, arguments: impl IntoIterator<Item = &'w str>) -> Result<RemoteCommand<'_>> {
        let command = script::command(self.client.options.sudo, arguments);
        let mut pause = Duration::from_millis(10);
        loop {
            match timeout(self.timeout, self.connection.start(&command)).await.map_err(|_| self.silent())? {
                Err(_) if self.connection.is_lost().await => return Err(lost()),
                // A host that allows one session at a time may not yet have seen the last one end.
                Err(_) if pause < LONGEST_PAUSE => sleep(pause).await,
                started => return started,
            }
            pause *= 2;
        }
    }

    fn silent(&self) -> Error {
        Error::new(format!("the host has said nothing for {}", human(self.timeout)))
            .hint(format!("{AGAIN}; if the host is only slow, raise --host-timeout"))
    }

    /// Explains why a session ended early.
    async fn ended(&self, output: &[u8], stderr: Stderr<'_>) -> Error {
        let stderr = stderr.tail().await;
        let complaints = String::from_utf8_lossy(&stderr);
        let from_sudo = |line: &&str| {
            ["sudo: ", "sudo-rs: ", "sudoers"].iter().any(|word| line.contains(word)) || line.starts_with("Sorry, ")
        };
        if self.connection.is_lost().await {
            lost()
        } else if self.client.options.sudo
            && let Some(line) = complaints.lines().rfind(from_sudo)
        {
            self.in_flight.set(false);
            Error::new("sudo did not make the login root")
                .hint("--sudo needs sudo on the host, and a NOPASSWD rule for the login; or log in as root")
                .with_output(line.as_bytes(), 12)
        } else {
            Error::new("the session ended without an answer").with_output(&[output, b"\n", &stderr].concat(), 12)
        }
    }
}

fn lost() -> Error {
    Error::new("the connection was lost").hint(AGAIN)
}
