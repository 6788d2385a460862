//! Kitsoki, a harness that runs agents as the workers of a pipeline: its configuration, its limiter's state and its trace.
//! The facts are those of Kitsoki 7f89662a.

mod config;
mod state;
mod state_file;
mod trace;

pub use config::KitsokiConfig;
pub use state_file::StateFile;
pub use trace::TRACE_SOURCE;
