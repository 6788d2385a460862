//! `-H` and `--hosts`, against a real sshd on loopback. A host is an account there, with a home of its own.

mod binaries;
mod clones;
mod handover;
mod interruptions;
mod link;
mod logins;
mod push;
mod refusals;
mod work;

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;

use crate::support::{Machine, Ran, Sshd};

/// The checks of what a profile declares, which are all that these tests need.
const ONLY: &str = "--only=file,secret,command";

/// Both ends.
struct Lab {
    sshd: Sshd,
    here: Machine,
}

impl Lab {
    fn new() -> Self {
        Self::with(Sshd::start())
    }

    /// The host has no gzip, since compressing the binary would take longer than most tests do.
    fn with(sshd: Sshd) -> Self {
        sh("rm $(command -v gzip)");
        Self::with_gzip(sshd)
    }

    fn with_gzip(sshd: Sshd) -> Self {
        let mut here = Machine::new();
        here.profile("files.'~/note'.content = 'ready'");
        Self { sshd, here }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.sshd.command(&self.here);
        command.arg(ONLY).args(arguments);
        command
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// Each host's part of the report.
    #[track_caller]
    fn hosts(&self, status: i32, arguments: &[&str]) -> Vec<Value> {
        let ran = Ran::of(self.command(arguments).arg("--format=json")).expect(status);
        ran.json()["hosts"].as_array().unwrap().clone()
    }

    /// Why the one host failed, with the hint.
    #[track_caller]
    fn error(&self, arguments: &[&str]) -> String {
        self.hosts(2, arguments)[0]["error"].to_string()
    }

    /// Puts lines at the top of ssh's configuration, where they win.
    fn configure(&self, lines: &str) {
        let path = self.sshd.file("ssh_config");
        fs::write(&path, format!("{lines}\nHost *\n{}", fs::read_to_string(&path).unwrap())).unwrap();
    }
}

/// Runs a script as root on the throwaway machine, which is also the host.
#[track_caller]
fn sh(script: &str) -> String {
    Ran::of(Command::new("sh").args(["-ec", script])).expect(0).stdout
}

/// Makes an account, and returns its empty home.
fn account(name: &str, shell: &str) -> PathBuf {
    sh(&format!("useradd --create-home --skel /dev/null --password '*' --shell $(command -v {shell}) {name}"));
    PathBuf::from("/home").join(name)
}

fn read(path: impl AsRef<std::path::Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn note(home: &str) -> String {
    read(format!("{home}/note"))
}
