//! Supervises a run: checks first, then the command under a lock, a deadline and a watchdog, then a receipt.

mod activity;
mod args;
mod commits;
mod conditions;
mod destination;
pub mod diff;
mod instructions;
pub(crate) mod invocation;
mod launch;
mod lock;
mod memory;
mod metering;
mod missed;
mod program;
mod progress;
mod providers;
mod readiness;
mod receipt;
mod receipt_writer;
mod settings;
mod shell;
mod stdin;
mod steps;
pub mod stored;
mod tools;
mod traces;
mod watchdog;
mod workdir;

pub use args::RunArgs;
pub use readiness::ReadinessCheck;
pub use receipt::{Ending, EndingKind, Meters, Paths, QuotaLimits, masked_labels};
pub use shell::{PrepareShell, shell};
pub use stdin::IdleInput;
pub use steps::run;
pub use traces::redirected_streams;
