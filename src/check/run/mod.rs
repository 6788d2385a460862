//! How the run is started and bounded.

pub mod exclusive;
pub mod stdin;
pub mod timeouts;
