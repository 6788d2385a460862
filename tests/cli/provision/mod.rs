//! What a fresh machine needs: packages, a user, clones and downloads.

mod accounts;
mod apt;
mod apt_sources;
mod bare;
mod commands;
mod downloads;
mod examples;
pub mod fixtures;
mod lockout;
mod npm;
mod owners;
mod paths;
mod repos;
mod rotation;
mod services;
mod user;

use crate::support::{Machine, Ran};

impl Machine {
    /// A command on what a profile declares, with a JSON report.
    pub fn provision(&self, command: &str) -> Ran {
        let words = command.split(' ').chain(["--only", "package,apt,user,repo,file,dir,command", "--format", "json"]);
        self.preflight(&words.collect::<Vec<_>>())
    }
}

impl Ran {
    pub fn changed(&self) -> u64 {
        self.json()["hosts"][0]["changed"].as_u64().unwrap()
    }

    /// The worst finding of a check has this status, and these words in its message.
    #[track_caller]
    pub fn has(self, id: &str, status: &str, words: &str) -> Self {
        let finding = self.findings(id).into_iter().next().unwrap_or_default();
        assert!(finding["status"] == status && finding["message"].as_str().unwrap().contains(words), "{}", self.stdout);
        self
    }
}

#[test]
fn a_login_file_is_never_shown_journalled_exported_or_overwritten() {
    let mut machine = Machine::new();
    machine.set("LOGIN", "an unguessable value");
    machine.profile("files.'~/auth.json'.secret.env = 'LOGIN'\nenv.A = 'b'");
    let said = ["plan", "apply"].map(|command| machine.preflight(&[command, "--only", "file,env"]).stdout).concat();
    assert!(said.contains("auth.json") && !said.contains("unguessable"), "{said}");
    assert_eq!(
        machine.sh("cd; grep -rl unguessable .; ls -l auth.json | cut -c-10").stdout,
        "./auth.json\n-rw-------\n"
    );
    machine.write("~/auth.json", "renewed");
    assert_eq!(machine.provision("apply").expect(0).changed(), 0);
    machine.profile("files.'~/auth.json'.secret = 'an unguessable slip'");
    assert!(!machine.provision("check").expect(2).stderr.contains("unguessable"));
}
