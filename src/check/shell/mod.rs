//! What a run gets from the way it is started.

mod env;
mod launcher;
mod path;
mod programs;

use super::{Check, CheckId};

pub const CHECKS: &[Check] =
    &[Check::new(CheckId::SHELL_PATH, path::probes), Check::new(CheckId::SHELL_ENV, env::probes)];
