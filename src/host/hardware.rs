//! The machine's memory and cores, before any control group's limit.

use nix::{
    sched::{CpuSet, sched_getaffinity},
    unistd::{Pid, SysconfVar, sysconf},
};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::{Result, bail};

/// In bytes.
pub struct Memory {
    pub total: u64,
    pub available: u64,
}

pub fn memory() -> Result<Memory> {
    match System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram())) {
        Ok(system) if system.total_memory() > 0 => {
            Ok(Memory { total: system.total_memory(), available: system.available_memory() })
        }
        _ => bail!("cannot read the machine's memory in /proc/meminfo"),
    }
}

/// As many as a program sees that sizes its pool of threads. sysinfo counts those in `/proc/stat`, which may differ.
pub fn online_cores() -> usize {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as usize
}

/// The cores in this process's affinity mask. Unlike `available_parallelism`, this ignores a quota.
pub fn allowed_cores() -> usize {
    match sched_getaffinity(Pid::from_raw(0)) {
        Ok(mask) => (0..CpuSet::count()).filter(|&core| mask.is_set(core) == Ok(true)).count(),
        Err(_) => online_cores(),
    }
}
