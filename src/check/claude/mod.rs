//! Faults that claude-code alone has.

mod root_sandbox;

use super::{Check, CheckId};

pub const CHECKS: &[Check] = &[Check::new(CheckId::CLAUDE_ROOT_SANDBOX, root_sandbox::probes)];
