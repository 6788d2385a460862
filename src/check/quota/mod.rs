//! A limiter's saved state, or its deadline, would stall the run.

mod kitsoki;
mod own;

use super::{Context, Probe};
use crate::Result;

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = own::probes(cx);
    probes.extend(kitsoki::probes(cx)?);
    Ok(probes)
}
