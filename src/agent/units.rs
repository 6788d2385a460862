//! Durations, to and from the numbers in a configuration.

use std::time::Duration;

/// A number of seconds or milliseconds from a configuration. One that would overflow a clock becomes ten years.
pub fn duration(number: f64, unit: Duration) -> Duration {
    unit.mul_f64(number.clamp(0.0, 1e12)).min(Duration::from_secs(10 * 365 * 24 * 3600))
}

/// The number of units, rounded up so that a limit is never set below the need.
pub fn whole(duration: Duration, unit: Duration) -> u64 {
    duration.as_nanos().div_ceil(unit.as_nanos()) as u64
}

pub const SECOND: Duration = Duration::from_secs(1);
pub const MILLISECOND: Duration = Duration::from_millis(1);
