//! The other processes on the machine.

mod stuck;

use super::{Check, CheckId};

pub const CHECKS: &[Check] = &[Check::new(CheckId::PROCESS_STUCK, stuck::probes).of_machine()];
