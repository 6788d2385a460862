//! A limiter's saved state, or its deadline, would stall the run.

mod kitsoki;
mod own;

use super::{Check, CheckId, Context, Probe};
use crate::Result;

pub const CHECKS: &[Check] = &[Check::new(CheckId::QUOTA_STATE, probes)];

fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = own::probes(cx);
    probes.extend(kitsoki::probes(cx)?);
    Ok(probes)
}
