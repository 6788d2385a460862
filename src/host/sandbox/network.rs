//! A network for one process tree within a sandbox, which shows whether that tree tried to reach anything.

use std::fs;

use nix::{
    sched::CloneFlags,
    sys::wait::{WaitStatus, waitpid},
    unistd::ForkResult,
};

use super::{namespaces, system};
use crate::host::sys;

pub struct PrivateNetwork(());

impl PrivateNetwork {
    /// Moves this process, which must have one thread, to a new loopback interface. `None` if that is not allowed.
    pub fn enter() -> Option<Self> {
        let attempt = || namespaces::enter(CloneFlags::CLONE_NEWNET).is_ok() && system::raise_loopback().is_ok();
        // AppArmor lets a process into a user namespace and then denies it everything there, so a child tries first.
        match sys::fork().ok()? {
            ForkResult::Child => std::process::exit(if attempt() { 0 } else { 1 }),
            ForkResult::Parent { child } => {
                (waitpid(child, None) == Ok(WaitStatus::Exited(child, 0)) && attempt()).then_some(Self(()))
            }
        }
    }

    /// Whether a name was looked up or a connection was tried, in vain. The kernel counts these for each network, so
    /// the answer holds for a program in any language.
    pub fn was_missed(&self) -> bool {
        let table = fs::read_to_string("/proc/self/net/snmp").unwrap_or_default();
        let rows: Vec<_> = table.lines().map(str::split_whitespace).collect();
        let mut counters = rows.chunks_exact(2).flat_map(|pair| pair[0].clone().zip(pair[1].clone()));
        counters.any(|(name, count)| matches!(name, "OutNoRoutes" | "NoPorts" | "AttemptFails") && count != "0")
    }
}
