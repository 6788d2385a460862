//! Leases' names, their holders, and how a nested call finds the lease around it.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    os::unix::fs::MetadataExt,
    str::FromStr,
    sync::LazyLock,
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::host::process::{BOOT, Process};

/// The variable that lists the leases around a process, separated by commas.
pub const LEASE_VARIABLE: &str = "PREFLIGHT_QUOTA_LEASE";

/// The name of one call's lease: 13 hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaseId(pub(super) u64);

impl LeaseId {
    /// 52 bits, which any reader of JSON keeps exactly.
    fn from_bits(bits: u64) -> Self {
        Self(bits >> 12)
    }

    pub(super) fn random() -> Self {
        // A forked child has its parent's keys, but not its clock reading.
        Self::from_bits(RandomState::new().hash_one(std::time::Instant::now()))
    }

    /// The lease of a `quota run`, which whatever runs below that process can work out.
    pub(super) fn of(process: &Process) -> Self {
        Self::from_bits(digest(&format!("{} {} {} {}", *BOOT, *NAMESPACE, process.pid, process.started)))
    }

    /// The leases that this process may be running inside. Ancestors count as well as the variable, because an agent
    /// may strip the environment of its MCP servers.
    pub(super) fn outer_leases() -> Vec<Self> {
        let listed = std::env::var(LEASE_VARIABLE).unwrap_or_default();
        let mut line = Process::current().into_iter().flat_map(Process::ancestors);
        let own_name = line.next().map(|process| process.name);
        let wrappers = line.filter(|process| process.name == "preflight" || Some(&process.name) == own_name.as_ref());
        let mut ids: Vec<_> = listed.split(',').filter_map(|id| id.parse().ok()).collect();
        ids.extend(wrappers.map(|process| Self::of(&process)));
        ids.sort();
        ids.dedup();
        ids
    }
}

/// Returns a hash of `text` that is the same in every process and release.
pub(super) fn digest(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |bits, byte| bits << 8 | u64::from(*byte))
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:013x}", self.0)
    }
}

impl FromStr for LeaseId {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        let digits = Some(text.trim()).filter(|digits| digits.len() == 13);
        let id = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        id.map(Self)
            .ok_or_else(|| crate::Error::new("a lease is the 13 digits and letters that `quota acquire` prints"))
    }
}

/// The process that a call belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// As the holder's own pid namespace numbers it.
    pub pid: i32,
    /// The host's name, if the quota is shared between machines.
    pub host: Option<String>,
    /// Set if the lease follows a process other than the one that asked for it.
    pub(super) followed: Option<ProcessIdentity>,
}

/// What tells a process from any other with its pid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ProcessIdentity {
    started: u64,
    namespace: u64,
}

impl ProcessIdentity {
    pub(super) fn of(process: &Process) -> Self {
        Self { started: process.started, namespace: *NAMESPACE }
    }

    /// `None` from another pid namespace, where the number means something else.
    pub(super) fn is_running(self, pid: i32) -> Option<bool> {
        let runs = |process: Process| process.started == self.started && process.is_running();
        (self.namespace == *NAMESPACE).then(|| Process::find(pid).is_some_and(runs))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {}", self.pid)?;
        self.host.iter().try_for_each(|host| write!(f, " on {}", crate::text::printable(host)))
    }
}

static NAMESPACE: LazyLock<u64> = LazyLock::new(|| std::fs::metadata("/proc/self/ns/pid").map_or(0, |ns| ns.ino()));
