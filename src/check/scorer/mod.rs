//! What can be seen of a scorer without running it. `rehearse` runs it.

mod cache;
mod leftover;

pub use leftover::{REHEARSING, VerdictPaths};

use super::Check;

pub const CHECKS: &[Check] = &[Check::new(cache::ID, cache::probes)];
