//! Brings the lines from both sides of a proxy to one thread.

use std::{
    io::{BufRead, BufReader, Read},
    sync::mpsc::SyncSender,
};

use crate::{
    Result,
    host::{background::Background, command::OUTPUT_LIMIT},
};

/// `None` is the end of the stream.
pub enum Incoming {
    FromAgent(Option<Vec<u8>>),
    FromServer(Option<Vec<u8>>),
}

/// Starts a thread that sends each line of `from`.
pub fn forward(
    from: impl Read + Send + 'static,
    event: fn(Option<Vec<u8>>) -> Incoming,
    to: SyncSender<Incoming>,
) -> Result<()> {
    Background::spawn(move || {
        let mut from = BufReader::new(from);
        loop {
            let mut line = Vec::new();
            let read = from.by_ref().take(OUTPUT_LIMIT as u64).read_until(b'\n', &mut line).unwrap_or(0);
            if to.send(event((read > 0).then_some(line))).is_err() || read == 0 {
                return;
            }
        }
    })?;
    Ok(())
}
