//! Programs that npm has installed.

pub mod program;
