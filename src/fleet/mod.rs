//! Reaching workers, here or over ssh.
//!
//! A thread that is stuck on a disk keeps its whole process from exiting. So all work on a host is done by a worker
//! process that holds none of the caller's descriptors, and its parent only keeps time.

mod conversation;
mod hosts;
mod local;
pub mod order;
mod progress;
pub mod relay;
mod remote;
mod ssh;
pub mod user_data;
pub mod worker;

pub use hosts::Host;
pub use local::local;
pub use remote::remote;
pub use ssh::{Access, Binary};

use crate::{Result, engine::Answer};

/// What one host answered, or why it did not.
pub struct HostResult<D> {
    /// As the user named it; `local` for this machine.
    pub host: String,
    pub answer: Result<Answer<D>>,
}

impl<D> HostResult<D> {
    /// How many paths and actions were changed, or would be. `None` if the work was cut short, so that nobody knows.
    pub fn changed(&self) -> Option<usize> {
        match &self.answer {
            Ok(answer) if !answer.changes.cut_short => Some(answer.changes.count()),
            Err(error) if !error.cut_short => Some(0),
            _ => None,
        }
    }
}

pub const LOCAL: &str = "local";
