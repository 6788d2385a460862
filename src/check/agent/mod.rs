//! An agent's own installation and configuration.

pub mod config;
pub mod permissions;
pub mod problems;
pub mod root_guard;
pub mod sandbox;
pub mod state_dir;
mod stray_servers;
pub mod trust;
pub mod version;
