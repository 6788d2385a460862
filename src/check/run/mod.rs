//! How the run is started and bounded.

pub mod exclusive;
mod stdin;
mod timeouts;

use super::{Check, CheckId};

pub const CHECKS: &[Check] = &[
    Check::new(CheckId::RUN_EXCLUSIVE, exclusive::probes),
    Check::new(CheckId::RUN_STDIN, stdin::probes),
    Check::new(CheckId::RUN_TIMEOUTS, timeouts::probes),
];
