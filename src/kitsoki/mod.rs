//! Kitsoki, a harness that runs agents as the workers of a pipeline: its configuration and its limiter's state.
//! The facts are those of Kitsoki 7f89662a.

mod config;
mod state;
mod state_file;

pub use config::Config;
pub use state_file::StateFile;
