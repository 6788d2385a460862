//! The model's provider, asked something that costs nothing.

mod rate_limit;
mod reachable;
pub mod visit;

use super::{Check, CheckId};

pub const CHECKS: &[Check] = &[
    Check::new(CheckId::PROVIDER_REACHABLE, reachable::probes),
    Check::new(CheckId::PROVIDER_RATE_LIMIT, rate_limit::probes),
];
