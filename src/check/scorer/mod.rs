//! What can be seen of a scorer without running it. `rehearse` runs it.

mod cache;
mod leftover;

pub use leftover::{REHEARSING, VerdictPaths};

use super::{Check, CheckId};

pub const CHECKS: &[Check] = &[Check::new(CheckId::SCORER_CACHE, cache::probes)];
