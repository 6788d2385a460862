//! The directory that the command starts in.

use std::path::{Path, PathBuf};

use super::invocation::Invocation;
use crate::{agent::Launch, host::fs};

/// The directory that preflight was started in.
pub fn current() -> PathBuf {
    std::env::current_dir().unwrap_or_else(|_| "/".into())
}

/// Returns the workspace if the command must move there, since the current directory is outside it.
pub fn moves_to(launch: &Launch) -> Option<&Path> {
    let is_inside = current().starts_with(fs::canonical(&launch.workspace));
    if is_inside { None } else { Some(&launch.workspace) }
}

pub fn of_command(launch: &Launch) -> PathBuf {
    moves_to(launch).map_or_else(current, Path::to_owned)
}

/// The directory from which a relative path to the program starts. A wrapper looks for it once the command has moved.
pub fn of_program(invocation: &Invocation, start: &Path) -> PathBuf {
    if invocation.is_wrapped { start.into() } else { current() }
}
