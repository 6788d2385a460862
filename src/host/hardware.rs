//! The machine's memory and cores, before any control group's limit.

use nix::{
    sched::{CpuSet, sched_getaffinity},
    unistd::Pid,
};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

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

pub fn online_cores() -> usize {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    system.map_or(1, |system| system.cpus().len().max(1))
}

/// The cores in this process's affinity mask. Unlike `available_parallelism`, this ignores a quota.
pub fn allowed_cores() -> usize {
    match sched_getaffinity(Pid::from_raw(0)) {
        Ok(mask) => (0..CpuSet::count()).filter(|&core| mask.is_set(core) == Ok(true)).count(),
        Err(_) => online_cores(),
    }
}
