//! A local quota's state as its file holds it, and how that file is written.

use std::{fs::File, io, os::unix::fs::FileExt};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{FORMAT, StateFlaw, decode, lock::QuotaLock};
use crate::{
    host::process::BOOT,
    quota::rule::{Micros, State, micros},
};

/// A kill can cut a write short, but only between pages.
pub const PAGE: usize = 4096;

#[derive(Serialize, Deserialize)]
pub struct StoredState {
    schema: u32,
    boot: String,
    pub swept: Micros,
    pub state: State,
}

impl StoredState {
    pub fn fresh() -> Self {
        Self { schema: FORMAT, boot: BOOT.clone(), swept: 0, state: State::default() }
    }

    /// Reads the `stored` state, unless a writer that was killed has left a whole `spare` copy of a later one.
    pub fn latest([stored, spare]: [Option<Vec<u8>>; 2]) -> Result<Self, StateFlaw> {
        match spare.map(|bytes| Self::decode(&bytes)) {
            Some(Ok(record)) => Ok(record),
            _ => stored.map_or_else(|| Ok(Self::fresh()), |bytes| Self::decode(&bytes)),
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self, StateFlaw> {
        match decode(bytes, |record: &Self| record.schema)? {
            record if record.boot != *BOOT => Err(StateFlaw::OtherBoot),
            record if record.state.stamp > now() => Err(StateFlaw::Future),
            record => Ok(Self { schema: FORMAT, ..record }),
        }
    }
}

pub fn now() -> Micros {
    micros(clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has had this clock since 2.6.39").into())
}

/// Overwrites the `length` bytes of `file`, such that a kill at any point leaves the old state or the new. Returns
/// the file's content.
pub fn write(
    file: &File,
    length: usize,
    lock: &QuotaLock,
    has_spare: bool,
    record: &StoredState,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(PAGE);
    serde_json::to_writer(&mut bytes, record)?;
    let needed = bytes.len() + 1;
    // Spaces cover the old tail, which saves a second system call unless there are many.
    bytes.resize(needed.max(length) - 1, b' ');
    bytes.push(b'\n');
    let needs_spare = bytes.len() > PAGE && !has_spare;
    if needs_spare {
        lock.file.write_all_at(&bytes, 0)?;
    }
    file.write_all_at(&bytes, 0)?;
    if bytes.len() > needed + PAGE / 4 {
        file.set_len(needed as u64)?;
        bytes.truncate(needed);
    }
    if needs_spare || has_spare {
        lock.file.set_len(0)?;
    }
    Ok(bytes)
}
