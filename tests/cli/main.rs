//! Drives the real binary. Tests marked `#[ignore]` need root and the tools that `.ci/tools` installs.

#![expect(clippy::disallowed_methods, reason = "tests set up their machines directly")]

mod agents;
mod bakeoff;
mod cloud_init;
mod converge;
mod diagnose;
mod docs;
mod engine;
pub mod faults;
mod flake;
mod laptop;
mod lock;
mod meter;
mod provider;
mod provision;
mod quota;
mod rehearse;
mod relay;
mod remote;
mod report;
mod run;
mod stored;
pub mod support;
mod teams;
mod tools;
mod trust;
