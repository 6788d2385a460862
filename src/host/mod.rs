//! The machine itself: files, commands, users and processes, each reached under a deadline.

// The limiter uses these, so they must need none of the others.
pub mod background;
pub mod credentials;
pub mod fs;
pub mod mounts;
pub mod process;
pub mod watch;
pub mod xdg;

#[cfg(feature = "cli")]
pub mod actor;
#[cfg(feature = "cli")]
pub mod apt;
#[cfg(feature = "cli")]
pub mod archive;
#[cfg(feature = "cli")]
pub mod cgroup;
#[cfg(feature = "cli")]
pub mod clone;
#[cfg(feature = "cli")]
pub mod command;
#[cfg(feature = "cli")]
pub mod confinement;
#[cfg(feature = "cli")]
pub mod contents;
#[cfg(feature = "cli")]
pub mod download;
#[cfg(feature = "cli")]
mod env;
#[cfg(feature = "cli")]
pub mod forwarder;
#[cfg(feature = "cli")]
pub mod git_dirs;
#[cfg(feature = "cli")]
pub mod hardware;
#[cfg(feature = "cli")]
pub mod http;
#[cfg(feature = "cli")]
pub mod npm;
#[cfg(feature = "cli")]
mod nss;
#[cfg(feature = "cli")]
pub mod parallel;
#[cfg(feature = "cli")]
pub mod progress;
#[cfg(feature = "cli")]
pub mod relay;
#[cfg(feature = "cli")]
pub mod run_lock;
#[cfg(feature = "cli")]
pub mod sandbox;
#[cfg(feature = "cli")]
pub mod shebang;
#[cfg(feature = "cli")]
pub mod stdio;
#[cfg(feature = "cli")]
pub mod stored;
#[cfg(feature = "cli")]
pub mod supervisor;
#[cfg(feature = "cli")]
pub mod sys;
#[cfg(feature = "cli")]
mod user;

#[cfg(feature = "cli")]
pub use actor::{Actor, Rights};
#[cfg(feature = "cli")]
pub use command::Command;
#[cfg(feature = "cli")]
pub use env::Env;
#[cfg(feature = "cli")]
pub use nss::disable_nss_modules;
#[cfg(feature = "cli")]
pub use user::User;

pub fn name() -> String {
    nix::unistd::gethostname().map_or_else(|_| "localhost".into(), |name| name.to_string_lossy().into_owned())
}
