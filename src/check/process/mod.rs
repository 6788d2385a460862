//! The other processes on the machine.

pub mod stuck;
