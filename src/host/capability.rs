//! What this thread may do, as root or otherwise. A container's root lacks most capabilities.

use rustix::thread::{CapabilitySet, capabilities};

pub fn may_raise_limits() -> bool {
    capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_RESOURCE))
}

pub fn lacks_sys_admin() -> bool {
    capabilities(None).is_ok_and(|held| !held.effective.contains(CapabilitySet::SYS_ADMIN))
}
