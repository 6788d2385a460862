//! What the kernel allows a run: memory, cores, descriptors, devices and processes.

pub mod basics;
pub mod cpu;
pub mod limits;
pub mod memory;
pub mod reaper;

use super::{Cache, Context};
use crate::host::cgroup::Cgroups;

fn cgroups(cx: &Context) -> &'static Cgroups {
    static CGROUPS: Cache<Cgroups> = Cache::new();
    cx.cached(&CGROUPS, (), Cgroups::current)
}
