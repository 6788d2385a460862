//! `check`, `plan`, `apply` and `rollback`, beyond what the table of faults shows.

mod crashes;
mod damage;
mod dropped;
mod files;
mod gc;
mod hangs;
mod large;
mod odd_files;
mod plans;
mod profiles;
mod reports;
mod rollback;
mod secrets;
mod withheld;

use crate::support::{Machine, Ran};

/// Only what a profile declares, so that nothing about the real machine has a say.
const DECLARED: &str = "file,dir,env,secret,setting,command,program,agent.config,mcp.env,mcp.tool-timeout";

const STATE: &str = "~/.local/state/preflight";

impl Machine {
    fn declared(&self, words: &[&str]) -> Ran {
        self.preflight(&[words, &["--only", DECLARED, "--format", "json"]].concat())
    }

    #[track_caller]
    fn apply(&mut self, profile: &str) -> Ran {
        self.profile(profile);
        self.declared(&["apply"]).expect(0)
    }
}
