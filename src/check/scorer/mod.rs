//! What can be seen of a scorer without running it. `rehearse` runs it.

pub mod cache;
mod leftover;

pub use leftover::{REHEARSING, VerdictPaths};
