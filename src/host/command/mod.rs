//! Other programs, run under a deadline.

mod builder;
mod child;
mod exit;
mod git;
pub mod offline;
pub mod orphans;
mod setup;

pub use builder::Command;
pub use child::{Child, OUTPUT_LIMIT, Received};
pub use exit::{Exit, Output};
pub use git::{FiltersOff, GuardedGit};
pub use setup::ChildSetup;
