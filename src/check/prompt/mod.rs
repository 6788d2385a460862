//! The text of the tasks.

mod mentions;
pub mod paths;
pub mod size;
