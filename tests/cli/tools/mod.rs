//! `[tools]` and the store.

pub mod channel;
mod conda;
mod faults;
mod gc;
mod real;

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

/// Runs a command for the `tool` check alone.
pub fn tool(m: &Machine, words: &[&str]) -> Ran {
    m.preflight(&[words, &["--only", "tool"]].concat())
}
