//! Makes a Linux machine ready for a headless coding-agent run, and proves it before any token is spent.
//!
//! As a library it offers [`quota`], the limiter. All else serves the `preflight` command, and `docs/architecture.md`
//! shows how that fits together.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` (default) | The command, `Builder::from_profile`, and `redis` |
//! | `redis` | Quotas that machines share through Redis, with TLS |
//!
//! With `default-features = false`, the limiter has its local store alone, and needs no C compiler.

#![deny(unsafe_code)]
// The limiter uses only a part of the modules that it shares with the command.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
#![cfg_attr(test, allow(clippy::disallowed_methods))]

#[cfg(not(target_os = "linux"))]
compile_error!("preflight runs on Linux only");

mod error;
#[allow(unsafe_code)]
mod host;
pub mod quota;
mod text;

#[cfg(feature = "cli")]
mod agent;
#[cfg(feature = "cli")]
mod api;
#[cfg(feature = "cli")]
mod catalogue;
#[cfg(feature = "cli")]
mod change;
#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod converge;
#[cfg(feature = "cli")]
mod diagnose;
#[cfg(feature = "cli")]
mod engine;
#[cfg(feature = "cli")]
mod fleet;
#[cfg(feature = "cli")]
mod kitsoki;
#[cfg(feature = "cli")]
mod meter;
#[cfg(feature = "cli")]
mod profile;
#[cfg(feature = "cli")]
mod rehearse;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod run;
#[cfg(feature = "cli")]
mod trace;

#[doc(hidden)]
#[cfg(feature = "cli")]
pub use cli::main;
use error::{Error, Result, bail};
