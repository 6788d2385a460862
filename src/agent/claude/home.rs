//! Where it keeps its settings and its sessions.

use std::path::{Path, PathBuf};

use crate::host::Env;

/// The path may be relative to the directory in which the agent starts.
pub fn home(env: &Env, user_home: &Path) -> PathBuf {
    env.non_empty("CLAUDE_CONFIG_DIR").map_or_else(|| user_home.join(".claude"), PathBuf::from)
}
