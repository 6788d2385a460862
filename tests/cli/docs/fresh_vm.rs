//! The first commands that a newcomer types work as they are written, on machines that have only sshd.
//!
//! They need the network for the registries. Nobody has logged in, so an agent is started only for its version.

use std::{
    fs::{self, File},
    path::Path,
    time::Duration,
};

use regex::Regex;

use crate::support::{Network, Ran, Sshd, binary, throwaway_with, tools};

/// The first block in this language that follows `heading` in a page.
fn block(page: &str, heading: &str, language: &str) -> String {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let block = Regex::new(&format!(r"(?ms)^```{language}\n(.*?)^```$")).unwrap();
    block.captures(text.split_once(heading).unwrap().1).unwrap()[1].into()
}

fn bare() -> Sshd {
    Sshd::in_copy_of(&tools().join("bare"))
}

/// A bare machine with preflight, sudo, and the account `ops` that may use it.
struct Operator(Sshd);

impl Operator {
    fn new() -> Self {
        let machine = bare();
        let set_up = "set -e; install /dev/stdin /usr/local/bin/preflight; useradd -ms /bin/bash ops
                      apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qqy sudo
                      echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops";
        Ran::within(Duration::from_secs(300), machine.ssh(set_up).stdin(File::open(binary()).unwrap())).expect(0);
        Self(machine)
    }

    /// Runs a script in a login shell of `ops`. Each of its commands must succeed.
    fn run(&self, script: &str) -> Ran {
        let quoted = script.replace('\'', r"'\''");
        let mut ssh = self.0.ssh(&format!("su - ops -c 'set -e\n{quoted}'"));
        Ran::within(Duration::from_secs(600), ssh.stdin(std::process::Stdio::null())).expect(0)
    }

    fn write(&self, path: &str, content: &str) {
        self.run(&format!("mkdir -p $(dirname {path}); cat >>{path} <<'END'\n{content}\nEND\nchmod 600 {path}"));
    }

    /// Gives the host a name in ssh's configuration. Its own key stays unknown.
    fn name(&self, name: &str, host: &Sshd) {
        let (key, port) = (format!(".ssh/{name}"), host.port);
        self.write(&key, &fs::read_to_string(host.file("key")).unwrap());
        self.write(".ssh/config", &format!("Host {name}\nHostName 127.0.0.1\nPort {port}\nIdentityFile ~/{key}"));
    }
}

#[test]
#[ignore = "needs root, sshd, the bare root, and the network for the registries"]
fn the_readme_and_the_page_on_provisioning_open_with_commands_that_work() {
    throwaway_with(Network::Kept, || {
        let operator = Operator::new();
        let has_agents = "su - agent -c 'codex --version && claude --version'";

        let host = bare();
        operator.name("new-vm", &host);
        operator.write("team.toml", &block("README.md", "**A fresh VM.**", "toml"));
        operator.run(&block("README.md", "**A fresh VM.**", "sh"));
        host.sh(&format!("{has_agents} && su - agent -c 'python3 --version && git config user.email'")).expect(0);
        drop(host);

        let report = operator.run(&block("README.md", "**In CI.**", "sh")).stdout;
        for passed in ["converge.apply all", "converge.again all", "rehearse.start claude", "rehearse.start codex"] {
            assert!(report.contains(&format!("name=\"{passed}\"")), "{report}");
        }
        operator.0.sh("! id agent").expect(0);

        let host = bare();
        operator.name("vm", &host);
        operator.run(&format!("mkdir other; cd other\n{}", block("docs/provision.md", "# Provisioning", "sh")));
        host.sh(has_agents).expect(0);
    });
}
