//! Base directories, by the XDG specification.

use std::path::{Path, PathBuf};

/// The directory that an `XDG_…_HOME` variable names, which counts only if it is absolute, or else `default` under `home`.
pub fn base_dir(variable: Option<&str>, home: &Path, default: &str) -> PathBuf {
    variable.map(PathBuf::from).filter(|path| path.is_absolute()).unwrap_or_else(|| home.join(default))
}

/// Where preflight keeps generations, quota state and receipts.
pub fn state_dir(xdg_state_home: Option<&str>, home: &Path) -> PathBuf {
    base_dir(xdg_state_home, home, ".local/state").join("preflight")
}
