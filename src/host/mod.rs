//! The machine itself: files, commands, users and processes, each reached under a deadline.

// The limiter uses these, so they must need none of the others.
pub mod background;
pub mod credentials;
pub mod fs;
pub mod mounts;
pub mod process;
pub mod watch;
pub mod xdg;

cfg_if::cfg_if! {
    if #[cfg(feature = "cli")] {
        pub mod actor;
        pub mod apt;
        pub mod archive;
        pub mod cgroup;
        pub mod checkouts;
        pub mod clone;
        pub mod command;
        pub mod confinement;
        pub mod contents;
        pub mod download;
        mod env;
        pub mod forwarder;
        pub mod git_dirs;
        pub mod hardware;
        pub mod http;
        pub mod install;
        pub mod location;
        pub mod manifest;
        pub mod metered;
        pub mod npm;
pub mod npmrc;
        mod nss;
        mod owner;
        pub mod parallel;
        pub mod progress;
        pub mod relay;
        pub mod run_lock;
        pub mod sandbox;
        pub mod shebang;
        pub mod stdio;
        pub mod stored;
        pub mod submodule;
        pub mod supervisor;
        pub mod sweep;
        pub mod sys;
        pub mod systemd;
        mod user;
        pub mod validator;

        pub use actor::{Actor, Rights};
        pub use command::Command;
        pub use env::Env;
        pub use nss::disable_nss_modules;
        pub use user::User;
    }
}

pub fn name() -> String {
    nix::unistd::gethostname().map_or_else(|_| "localhost".into(), |name| name.to_string_lossy().into_owned())
}
