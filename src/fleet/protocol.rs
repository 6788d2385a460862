//! The protocol: an [`EncodedRequest`] to the worker, and a [`WorkerMessage`] on each line that comes back.
//!
//! Over ssh the link may be cut unnoticed, so the caller answers heartbeats with empty lines.

use std::{io::Read, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, error::Elapsed, timeout_at},
};

use super::request::{Attachment, EncodedRequest};
use crate::{
    Error, Result,
    error::ErrorContext,
    fleet::WorkerResponse,
    host::{location::open_file, progress::bytes_of},
    text,
};

/// The longest that a healthy worker is silent.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

const MAX_LINE: usize = 256 << 20;
const ATTACHMENT_PIECE: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
#[serde(tag = "preflight", content = "says", rename_all = "lowercase")]
pub enum WorkerMessage<D> {
    /// The worker is alive, and busy with this.
    Heartbeat(Option<String>),
    Done(Box<Result<WorkerResponse<D>>>),
}

impl<D: DeserializeOwned> WorkerMessage<D> {
    pub fn parse(line: &[u8]) -> Result<Self> {
        serde_json::from_slice(line).context(|| "cannot understand the worker")
    }
}

/// How each message starts. All else is noise: a panic's report, or a login script's chatter.
const MARK: &[u8] = b"{\"preflight\":";

pub enum ExchangeError {
    /// The worker sent nothing for too long.
    Silent,
    /// The stream ended early. This is the last of its noise.
    Closed(Vec<u8>),
    Malformed(Error),
    /// The worker responded with this error, or an attachment could not be read.
    Failed(Error),
}

impl From<Elapsed> for ExchangeError {
    fn from(_: Elapsed) -> Self {
        Self::Silent
    }
}

/// Sends a worker its request and waits for the response, for as long as it is never silent for `timeout`.
/// The worker ends when `input` is closed.
pub async fn exchange<D: DeserializeOwned>(
    input: &mut (impl AsyncWrite + Unpin),
    output: &mut (impl AsyncBufRead + Unpin),
    request: &EncodedRequest,
    timeout: Duration,
    mut progress: impl FnMut(&str),
) -> Result<WorkerResponse<D>, ExchangeError> {
    let started = Instant::now();
    for piece in request.pieces() {
        if !send(input, piece, timeout).await? {
            break;
        }
    }
    send_attachments(input, &request.attachments, timeout, &mut progress).await?;
    // Buffers along the way still hold the end of a long request, and drain no faster than they filled.
    let mut deadline = Instant::now() + timeout + started.elapsed();
    let mut replied = started;
    let mut splitter = Splitter::default();
    loop {
        let bytes = timeout_at(deadline, output.fill_buf()).await?.unwrap_or_default();
        if bytes.is_empty() {
            return Err(ExchangeError::Closed(splitter.noise));
        }
        let (taken, line) = splitter.take(bytes);
        output.consume(taken);
        if line.is_some() || !splitter.partial.is_empty() {
            deadline = Instant::now() + timeout;
            if replied.elapsed() >= HEARTBEAT_INTERVAL / 2 {
                send(input, b"\n", timeout).await?;
                replied = Instant::now();
            }
        } else if Instant::now() >= deadline {
            return Err(ExchangeError::Silent);
        }
        let Some(line) = line else { continue };
        match WorkerMessage::parse(&line).map_err(ExchangeError::Malformed)? {
            WorkerMessage::Heartbeat(Some(activity)) => progress(&activity),
            WorkerMessage::Heartbeat(None) => {}
            WorkerMessage::Done(response) => return response.map_err(ExchangeError::Failed),
        }
    }
}

/// Stops early if the worker has ended, whose response then says why.
async fn send_attachments(
    input: &mut (impl AsyncWrite + Unpin),
    attachments: &[Attachment],
    timeout: Duration,
    mut progress: impl FnMut(&str),
) -> Result<(), ExchangeError> {
    let total = attachments.iter().map(|attachment| attachment.size).sum();
    let count = text::count(attachments.len(), "archive");
    let mut sent = 0;
    for (done, Attachment { path, size }) in attachments.iter().enumerate() {
        let mut file = open_file(path).map_err(ExchangeError::Failed)?;
        for offset in (0..*size).step_by(ATTACHMENT_PIECE) {
            let mut piece = vec![0; (size - offset).min(ATTACHMENT_PIECE as u64) as usize];
            file.read_exact(&mut piece)
                .context(|| format!("cannot read {}", path.display()))
                .map_err(ExchangeError::Failed)?;
            if !send(input, &piece, timeout).await? {
                return Ok(());
            }
            sent += piece.len() as u64;
            progress(&format!("pushing {done} of {count}, {}", bytes_of(sent, total)));
        }
    }
    Ok(())
}

/// Writes for as long as the reader never stalls for `timeout`, and says whether it took everything.
/// A broken pipe is no error here, since what the reader printed as it died says more.
pub async fn send(input: &mut (impl AsyncWrite + Unpin), bytes: &[u8], timeout: Duration) -> Result<bool, Elapsed> {
    for piece in bytes.chunks(64 << 10) {
        if tokio::time::timeout(timeout, input.write_all(piece)).await?.is_err() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Sorts a worker's output into messages and noise.
#[derive(Default)]
struct Splitter {
    noise: Vec<u8>,
    /// The start of the next message.
    partial: Vec<u8>,
}

impl Splitter {
    /// Takes bytes up to the first line end. Returns how many, and the message that they complete.
    fn take(&mut self, bytes: &[u8]) -> (usize, Option<Vec<u8>>) {
        let piece = &bytes[..memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1)];
        if self.partial.is_empty() {
            text::push_tail(&mut self.noise, piece);
            let recent = self.noise.len().saturating_sub(piece.len() + MARK.len());
            if let Some(start) = memchr::memmem::find(&self.noise[recent..], MARK) {
                self.partial = self.noise.split_off(recent + start);
            }
        } else {
            self.partial.extend(piece);
        }
        let complete = self.partial.ends_with(b"\n") || self.partial.len() > MAX_LINE;
        (piece.len(), complete.then(|| std::mem::take(&mut self.partial)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_found_amid_noise_however_the_bytes_arrive() {
        let output = b"hello\n{\"other\":1}\nno line end{\"preflight\":1}\n{\"preflight\":2}\nbye\n";
        for size in 1..=output.len() {
            let mut splitter = Splitter::default();
            let mut messages = Vec::new();
            for mut bytes in output.chunks(size) {
                while !bytes.is_empty() {
                    let (taken, message) = splitter.take(bytes);
                    bytes = &bytes[taken..];
                    messages.extend(message);
                }
            }
            assert_eq!(messages, [b"{\"preflight\":1}\n", b"{\"preflight\":2}\n"]);
            assert_eq!(splitter.noise, b"hello\n{\"other\":1}\nno line endbye\n");
        }
    }
}
