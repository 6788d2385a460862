//! The state directory's `proofs/`: one record for each agent and set of conditions.

use std::{
    cmp::Reverse,
    fs::File,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{conditions::Conditions, inputs::Inputs, staleness::Staleness};
use crate::{
    Result,
    check::Finding,
    host::{
        fs,
        stored::{self, AnyPath, Stored},
    },
    profile::AgentName,
};

const SCHEMA: u32 = 1;
/// How many records are kept for each agent. A sweep has one for each of its work trees and sets of flags.
const MAX_RECORDS: usize = 128;
/// How much they may take in all. One takes under 100 kB, and as much again for each 700 files of the work tree.
const MAX_BYTES: u64 = 64 << 20;

/// One rehearsal of one agent.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub started: SystemTime,
    pub ended: SystemTime,
    pub findings: Vec<Finding>,
    pub conditions: Conditions,
    pub written_mounts: Vec<AnyPath>,
    /// The error says why they are not known for certain.
    pub inputs: Result<Inputs, Staleness>,
}

/// Where the record for one agent and one set of conditions is kept. Records only save time, so one that cannot be read
/// counts as missing.
pub struct Slot {
    agent: AgentName,
    path: PathBuf,
}

impl Slot {
    pub fn new(state: &Path, agent: AgentName, conditions: &Conditions) -> Self {
        Self { agent, path: state.join(format!("proofs/{agent}-{}.json", conditions.key())) }
    }

    pub fn read(&self) -> Option<Record> {
        read(&self.path)
    }

    /// Returns this agent's newest record, whatever its conditions.
    pub fn newest_of_agent(&self) -> Option<Record> {
        read(self.records_of_agent().first()?)
    }

    /// Waits until nobody else rehearses for this slot. `None` if that takes too long, or nothing can be stored here.
    pub fn lock(&self, timeout: Duration) -> Option<LockedSlot<'_>> {
        let dir = fs::dir_of(&self.path);
        stored::require_trusted(fs::dir_of(dir)).and_then(|()| fs::create_private_dir(dir)).ok()?;
        Some(LockedSlot { slot: self, _lock: fs::lock(&self.lock_path(), timeout).ok()?? })
    }

    fn lock_path(&self) -> PathBuf {
        self.path.with_extension("lock")
    }

    /// The newest first.
    fn records_of_agent(&self) -> Vec<PathBuf> {
        let prefix = format!("{}-", self.agent);
        let is_its_record = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(&prefix) && name.ends_with(".json")
        };
        let records = fs::list(fs::dir_of(&self.path)).unwrap_or_default().into_iter().filter(is_its_record);
        records.sorted_by_cached_key(|path| Reverse(fs::stat(path).ok().and_then(|it| it.modified().ok()))).collect()
    }
}

pub struct LockedSlot<'a> {
    slot: &'a Slot,
    _lock: File,
}

impl LockedSlot<'_> {
    /// If the record cannot be written, the earlier one goes all the same, since it may hold a pass that this disproves.
    pub fn write(&self, record: &Record) {
        let path = &self.slot.path;
        if fs::replace(path, &stored::encode(record, SCHEMA), Some(0o600)).is_err() {
            let _ = fs::remove(path);
        }
        let mut bytes = 0;
        for (newer, record) in self.slot.records_of_agent().iter().enumerate() {
            bytes += fs::stat(record).map_or(0, |found| found.len());
            if newer >= MAX_RECORDS || bytes > MAX_BYTES {
                let _ = fs::remove(record);
            }
        }
    }
}

impl Drop for LockedSlot<'_> {
    fn drop(&mut self) {
        let _ = fs::remove(&self.slot.lock_path());
    }
}

fn read(path: &Path) -> Option<Record> {
    match stored::read_state(path, SCHEMA) {
        Ok(Stored::Whole(record)) => Some(record),
        _ => None,
    }
}
