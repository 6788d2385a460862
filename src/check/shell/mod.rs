//! What a run gets from the way it is started.

pub mod env;
mod launcher;
pub mod path;
mod programs;
