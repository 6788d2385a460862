//! The protocol: an [`Order`] to the worker, and lines of JSON back until it is done.
//!
//! The caller replies to what it hears with empty lines, so that each side can tell when the other has gone.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, error::Elapsed, timeout, timeout_at},
};

use super::order::Order;
use crate::{Error, Result, engine::Answer, error::Doing};

/// How often a worker speaks, at the least.
pub const PULSE: Duration = Duration::from_secs(1);

const LONGEST_LINE: usize = 256 << 20;
const NOISE_KEPT: usize = 64 << 10;

pub fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value).doing(|| "cannot put a message into words")?;
    line.push(b'\n');
    Ok(line)
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "preflight", content = "says", rename_all = "lowercase")]
pub enum Event<D> {
    /// It is alive, and perhaps busy with something new.
    Pulse(Option<String>),
    Done(Box<Result<Answer<D>>>),
}

/// How each event starts. All else is noise: a panic's report, or a login script's chatter.
const MARK: &[u8] = b"{\"preflight\":";

/// Why there is no answer.
pub enum Unanswered {
    Silent,
    /// With the last of its noise.
    Ended(Vec<u8>),
    /// What it said made no sense.
    Garbled(Error),
    /// Its answer was this error.
    Failed(Error),
}

impl From<Elapsed> for Unanswered {
    fn from(_: Elapsed) -> Self {
        Self::Silent
    }
}

/// Gives a worker its order and waits for the answer, for as long as it is never silent for `patience`.
/// The worker ends when `input` is closed.
pub async fn converse<D: DeserializeOwned>(
    (input, output): (&mut (impl AsyncWrite + Unpin), &mut (impl AsyncBufRead + Unpin)),
    order: &Order,
    patience: Duration,
    mut progress: impl FnMut(&str),
) -> Result<Answer<D>, Unanswered> {
    let started = Instant::now();
    for piece in order.pieces() {
        if !send(input, piece, patience).await? {
            break;
        }
    }
    // Buffers along the way still hold the end of a long order, and drain no faster than they filled.
    let (mut deadline, mut replied) = (Instant::now() + patience + started.elapsed(), started);
    let mut heard = Heard::default();
    loop {
        let bytes = timeout_at(deadline, output.fill_buf()).await?.unwrap_or_default();
        if bytes.is_empty() {
            return Err(Unanswered::Ended(heard.noise));
        }
        let (taken, event) = heard.take(bytes);
        output.consume(taken);
        if event.is_some() || !heard.event.is_empty() {
            deadline = Instant::now() + patience;
            if replied.elapsed() >= PULSE / 2 {
                send(input, b"\n", patience).await?;
                replied = Instant::now();
            }
        } else if Instant::now() >= deadline {
            return Err(Unanswered::Silent);
        }
        let understood = |line: Vec<u8>| serde_json::from_slice(&line).doing(|| "cannot understand the worker");
        match event.map(understood).transpose().map_err(Unanswered::Garbled)? {
            Some(Event::Pulse(Some(activity))) => progress(&activity),
            Some(Event::Done(answer)) => return answer.map_err(Unanswered::Failed),
            Some(Event::Pulse(None)) | None => {}
        }
    }
}

/// Writes for as long as the reader never stalls for `patience`, and says whether it took everything.
/// If it has died, its last words say more than the broken pipe would.
pub async fn send(input: &mut (impl AsyncWrite + Unpin), bytes: &[u8], patience: Duration) -> Result<bool, Elapsed> {
    for piece in bytes.chunks(64 << 10) {
        if timeout(patience, input.write_all(piece)).await?.is_err() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Adds to the last of what another program said, in bounded memory.
pub fn keep_last(kept: &mut Vec<u8>, bytes: &[u8]) {
    kept.drain(..kept.len().saturating_sub(NOISE_KEPT));
    kept.extend(bytes);
}

/// Sorts a worker's output into events and noise.
#[derive(Default)]
struct Heard {
    noise: Vec<u8>,
    /// As much as has come of the next one.
    event: Vec<u8>,
}

impl Heard {
    /// Takes bytes up to the first line end. Returns how many, and the event that they complete.
    fn take(&mut self, bytes: &[u8]) -> (usize, Option<Vec<u8>>) {
        let piece = &bytes[..memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1)];
        if self.event.is_empty() {
            keep_last(&mut self.noise, piece);
            let recent = self.noise.len().saturating_sub(piece.len() + MARK.len());
            if let Some(start) = memchr::memmem::find(&self.noise[recent..], MARK) {
                self.event = self.noise.split_off(recent + start);
            }
        } else {
            self.event.extend(piece);
        }
        let complete = self.event.ends_with(b"\n") || self.event.len() > LONGEST_LINE;
        (piece.len(), complete.then(|| std::mem::take(&mut self.event)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_found_amid_noise_however_the_bytes_arrive() {
        let output = b"hello\n{\"other\":1}\nno line end{\"preflight\":1}\n{\"preflight\":2}\nbye\n";
        for size in 1..=output.len() {
            let (mut heard, mut events) = (Heard::default(), Vec::new());
            for mut bytes in output.chunks(size) {
                while !bytes.is_empty() {
                    let (taken, event) = heard.take(bytes);
                    bytes = &bytes[taken..];
                    events.extend(event);
                }
            }
            assert_eq!(events, [b"{\"preflight\":1}\n", b"{\"preflight\":2}\n"]);
            assert_eq!(heard.noise, b"hello\n{\"other\":1}\nno line endbye\n");
        }
    }
}
