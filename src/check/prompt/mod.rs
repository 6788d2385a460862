//! The text of the tasks.

mod mentions;
mod paths;
mod size;

use super::{Check, CheckId};

pub const CHECKS: &[Check] =
    &[Check::new(CheckId::PROMPT_PATHS, paths::probes), Check::new(CheckId::PROMPT_SIZE, size::probes)];
