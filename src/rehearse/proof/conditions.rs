//! What a rehearsal depends on that is not a file, as hashes.

use std::{collections::BTreeMap, path::Path};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::staleness::{Change, Condition, Staleness};
use crate::{
    check::Context,
    host::{fs, process},
    profile::AgentName,
    rehearse::{cast::Cast, setup},
    text,
};

/// A shell sets these for itself.
const SHELL_VARIABLES: &str = "_ OLDPWD PWD SHLVL";
/// These only tell one login, service or timed command from the next. It counts whether each is set, since bash reads
/// other files under ssh, and not what it holds.
const SESSION_VARIABLES: &str = "SSH_AUTH_SOCK SSH_CLIENT SSH_CONNECTION SSH_TTY XDG_SESSION_ID SUDO_COMMAND INVOCATION_ID \
                                 JOURNAL_STREAM SYSTEMD_EXEC_PID HYPERFINE_ITERATION \
                                 HYPERFINE_RANDOMIZED_ENVIRONMENT_OFFSET";
/// The lines of `/proc/self/status` that a child inherits.
const INHERITED: &str = "Umask: Uid: Gid: Groups: CapEff: CapBnd: NoNewPrivs: Seccomp:";
/// The files in `/proc` that say what a process may use, whether an agent's own sandbox can start, and of what name git
/// would make an address.
const LIMIT_FILES: [&str; 8] = [
    "sys/kernel/hostname",
    "self/limits",
    "sys/fs/inotify/max_user_instances",
    "sys/fs/inotify/max_user_watches",
    "sys/kernel/apparmor_restrict_unprivileged_userns",
    "sys/kernel/unprivileged_userns_clone",
    "sys/user/max_user_namespaces",
    "sys/vm/overcommit_memory",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Conditions {
    general: BTreeMap<Condition, String>,
    variables: BTreeMap<String, String>,
}

impl Conditions {
    pub fn of(cast: &Cast, cx: &Context, profile_hash: &str) -> Self {
        let workspace = cast.is_in_workspace().then_some(&cx.launch.workspace);
        let flags = cast.agents.iter().map(|&agent| setup::launchers_arguments(agent, cx)).collect_vec();
        let program = |&agent: &AgentName| (agent, &cx.install(agent).program);
        let general = [
            (Condition::Boot, hash(b"")),
            (Condition::Preflight, hash_of(own_program())),
            (Condition::Workspace, hash_of((workspace, cx.launch.workspace_named, &cx.launch.user.name))),
            (Condition::Profile, hash_of(profile_hash)),
            (Condition::Flags, hash_of(flags)),
            (Condition::Agents, hash_of(cast.agents.iter().map(program).collect_vec())),
            (Condition::Limits, hash_of(limits())),
        ];
        let mut variables = BTreeMap::new();
        for (name, value) in cx.launch.env.raw() {
            let name = name.to_string_lossy();
            if !text::is_among(SHELL_VARIABLES, &name) {
                let value = if text::is_among(SESSION_VARIABLES, &name) { b"" } else { value.as_encoded_bytes() };
                variables.insert(name.into(), hash(value));
            }
        }
        Self { general: general.into(), variables }
    }

    /// One hash of them all, for a file's name.
    pub fn key(&self) -> String {
        hash_of(serde_json::json!(self).to_string())
    }

    /// Returns the first difference from `earlier` ones.
    pub fn since(&self, earlier: &Self) -> Option<Staleness> {
        if let Some((condition, _)) = Change::first(&earlier.general, &self.general) {
            return Some(Staleness::Condition(*condition));
        }
        let (name, change) = Change::first(&earlier.variables, &self.variables)?;
        Some(Staleness::Variable(name.clone(), change))
    }
}

/// It is salted with this boot's id, so that a key cannot be looked up by its hash, and no hash outlasts the boot.
fn hash(bytes: &[u8]) -> String {
    text::sha256(&[process::BOOT.as_bytes(), bytes].concat())[..16].into()
}

fn hash_of(value: impl std::fmt::Debug) -> String {
    hash(format!("{value:?}").as_bytes())
}

fn own_program() -> impl std::fmt::Debug {
    let found = std::fs::metadata("/proc/self/exe").ok();
    (env!("CARGO_PKG_VERSION"), found.map(|found| (found.len(), found.modified().ok())))
}

fn limits() -> Vec<String> {
    let read = |name: &str| fs::read_text(&Path::new("/proc").join(name)).ok().flatten().unwrap_or_default();
    let is_inherited = |line: &&str| line.split_whitespace().next().is_some_and(|name| text::is_among(INHERITED, name));
    let status = read("thread-self/status").lines().filter(is_inherited).join("\n");
    LIMIT_FILES.into_iter().map(read).chain([status]).collect()
}
