//! Makes a Linux machine ready for a headless coding-agent run, and proves it before any token is spent.
//!
//! [`quota`] is the supported library interface. The other modules serve the `preflight` command and may change in
//! any release; `docs/architecture.md` shows how they fit together.

#![deny(unsafe_code)]
#![cfg_attr(test, allow(clippy::disallowed_methods))]

#[cfg(not(target_os = "linux"))]
compile_error!("preflight runs on Linux only");

pub mod agent;
pub mod api;
pub mod catalogue;
pub mod change;
pub mod check;
pub mod cli;
pub mod converge;
pub mod diagnose;
pub mod engine;
pub mod error;
pub mod fleet;
#[allow(unsafe_code)]
pub mod host;
pub mod kitsoki;
pub mod meter;
pub mod profile;
pub mod quota;
pub mod rehearse;
pub mod report;
pub mod run;
pub mod text;
pub mod trace;

#[doc(hidden)]
pub use cli::main;
pub use error::{Error, Result};
