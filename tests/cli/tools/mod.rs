//! `[tools]` and the store.

pub mod channel;
mod conda;
mod faults;
mod gc;
mod npm;
mod pypi;
mod reach;
mod real;
mod registry;
mod shell;

use std::path::PathBuf;

pub use channel::Channel;

use crate::support::{Machine, Ran};

/// A machine with a channel that has `alpha` 1.0 and 2.0, which need `base`, and `beta` 1.0.
pub fn machine() -> (Machine, Channel) {
    let mut m = Machine::new();
    let channel = Channel::new(&mut m);
    channel.publish("base", "1.0", &[]);
    channel.publish("alpha", "1.0", &["base"]);
    channel.publish("alpha", "2.0", &["base"]);
    channel.publish("beta", "1.0", &[]);
    (m, channel)
}

/// The store of whoever runs the tests.
pub fn store(m: &Machine) -> PathBuf {
    if nix::unistd::geteuid().is_root() { m.root().join("opt/preflight") } else { m.path("~/.local/share/preflight") }
}

/// The folder of the programs in force, if there is one.
pub fn current_bin(m: &Machine) -> Option<PathBuf> {
    Some(std::fs::read_dir(store(m).join("current")).ok()?.next()?.unwrap().path().join("bin"))
}

/// What a program in force prints, or nothing if there is none of that name.
pub fn answer(m: &Machine, program: &str) -> String {
    let path = current_bin(m).map(|bin| bin.join(program)).filter(|path| path.exists());
    path.map(|path| Ran::of(&mut m.command(path)).expect(0).stdout.trim().to_owned()).unwrap_or_default()
}

/// Makes bash the user's shell, on a machine with sshd whose `/etc/profile` resets PATH, as Debian's does.
pub fn with_shells(m: &mut Machine) {
    m.set("SHELL", "/bin/bash");
    m.write(m.root().join("etc/profile"), format!("PATH={}/bin\n", m.root().display()));
    m.write(m.root().join("etc/ssh/sshd_config"), "");
}

/// What a script prints in a new login shell, in an interactive one, and in one that sshd starts.
pub fn in_new_shells(m: &Machine, script: &str) -> [String; 3] {
    let rc = m.path("~/.bashrc").display().to_string();
    let over_ssh = format!(". ~/.bashrc; {script}");
    [&["-lc", script][..], &["--rcfile", &rc, "-ic", script], &["-c", &over_ssh]]
        .map(|words| Ran::of(m.command("/bin/bash").env("HISTFILE", "/dev/null").args(words)).stdout.trim().to_owned())
}

/// Runs a command for the `tool` check alone.
pub fn tool(m: &Machine, words: &[&str]) -> Ran {
    m.preflight(&[words, &["--only", "tool"]].concat())
}
