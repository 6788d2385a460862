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

cfg_if::cfg_if! {
    if #[cfg(feature = "cli")] {
        mod agent;
        mod api;
        mod bakeoff;
        mod catalogue;
        mod change;
        mod check;
        mod cli;
        mod converge;
        mod diagnose;
        mod engine;
        mod fleet;
        mod harness;
        mod kitsoki;
        mod meter;
        mod profile;
        mod rehearse;
        mod report;
        mod run;
        mod store;
        mod trace;
        mod usage;

        #[doc(hidden)]
        pub use cli::main;
    }
}

use error::{Error, Result, bail};
