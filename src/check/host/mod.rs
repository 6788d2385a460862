//! What the kernel allows a run: memory, cores, descriptors and processes.

mod cpu;
mod limits;
mod memory;
mod reaper;

use super::{Cache, Check, CheckId, Context};
use crate::host::cgroup::Cgroups;

pub const CHECKS: &[Check] = &[
    Check::new(CheckId::HOST_LIMITS, limits::probes),
    Check::new(CheckId::HOST_MEMORY, memory::probes),
    Check::new(CheckId::HOST_CPU, cpu::probes),
    Check::new(CheckId::HOST_REAPER, reaper::probes),
];

fn cgroups(cx: &Context) -> &'static Cgroups {
    static CGROUPS: Cache<Cgroups> = Cache::new();
    cx.cached(&CGROUPS, (), Cgroups::current)
}
