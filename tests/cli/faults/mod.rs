//! The table of faults, one file for each area.
//!
//! A case breaks a scratch machine. Then the check must find it and change nothing, `apply` must cure it, a second
//! `apply` must write nothing, and a rollback must bring back the old bytes. A fault with only advice is cured by hand.

/// `name: "check.id" => |machine| { …; fails() };` After `#[root]`, a case runs on a throwaway copy of this machine.
macro_rules! faults {
    ($($(#[$root:ident])? $name:ident: $id:literal => $stage:expr;)*) => {
        pub const COVERED: &[&str] = &[$($id),*];
        $(faults!(@case $($root)? ; $name, $id, $stage);)*
    };
    (@case ; $name:ident, $id:literal, $stage:expr) => {
        #[test]
        fn $name() {
            super::verify($id, $stage);
        }
    };
    (@case root ; $name:ident, $id:literal, $stage:expr) => {
        #[test]
        #[ignore = "needs root"]
        fn $name() {
            crate::support::throwaway(|| super::verify($id, $stage));
        }
    };
}

mod agent;
mod agent_access;
mod agent_install;
mod checkout;
mod declared;
mod docker;
mod fs;
mod git;
mod harmless;
mod healthy;
mod host;
mod limits;
mod limits_context;
mod mcp;
mod mcp_helpers;
mod mcp_placement;
mod mcp_remote;
mod mcp_start;
mod mcp_tools;
mod network;
mod provision;
mod quota;
mod repository;
mod run;
mod scorer;
mod shell;
mod together;
mod unseen;

const TABLE: &[&[&str]] = &[
    agent::COVERED,
    agent_access::COVERED,
    agent_install::COVERED,
    checkout::COVERED,
    declared::COVERED,
    docker::COVERED,
    fs::COVERED,
    git::COVERED,
    host::COVERED,
    limits::COVERED,
    limits_context::COVERED,
    mcp::COVERED,
    mcp_helpers::COVERED,
    mcp_placement::COVERED,
    mcp_remote::COVERED,
    mcp_start::COVERED,
    mcp_tools::COVERED,
    network::COVERED,
    provision::COVERED,
    quota::COVERED,
    repository::COVERED,
    run::COVERED,
    scorer::COVERED,
    shell::COVERED,
];

use std::any::Any;

use crate::support::{Machine, Ran, assert_same};

#[test]
fn the_table_covers_every_check() {
    let ids = crate::docs::checks::pages().into_iter().filter(|page| page.found_by.is_none()).map(|page| page.id);
    assert_eq!(ids.filter(|id| !TABLE.concat().contains(&id.as_str())).collect::<Vec<_>>(), [""; 0]);
}

type Cure = Box<dyn FnOnce(&mut Machine)>;

/// What a case expects of its broken machine.
pub struct Expected {
    status: &'static str,
    words: Vec<String>,
    disposable: bool,
    by_hand: Option<Cure>,
    proof: Option<Cure>,
    undone: bool,
    kept: Vec<Box<dyn Any>>,
}

pub fn fails() -> Expected {
    Expected {
        status: "fail",
        words: Vec::new(),
        disposable: false,
        by_hand: None,
        proof: None,
        undone: true,
        kept: Vec::new(),
    }
}

pub fn warns() -> Expected {
    Expected { status: "warn", ..fails() }
}

/// For a machine that only looks broken.
pub fn passes() -> Expected {
    Expected { status: "pass", ..fails() }
}

impl Expected {
    /// The finding's message holds this, such as a path or a line.
    pub fn naming(mut self, words: impl ToString) -> Self {
        self.words.push(words.to_string());
        self
    }

    /// Its fix is made only with `--disposable`.
    pub fn disposable(self) -> Self {
        Self { disposable: true, ..self }
    }

    /// It has only advice, and this follows it.
    pub fn by_hand(self, cure: impl FnOnce(&mut Machine) + 'static) -> Self {
        Self { by_hand: Some(Box::new(cure)), ..self }
    }

    /// Shows, without asking preflight, that the cured machine works.
    pub fn then(self, proof: impl FnOnce(&mut Machine) + 'static) -> Self {
        Self { proof: Some(Box::new(proof)), ..self }
    }

    /// Its fix is one that a rollback leaves in place.
    pub fn not_undone(self) -> Self {
        Self { undone: false, ..self }
    }

    /// Keeps a server, a mount or a process until the case ends.
    pub fn keeping(mut self, guard: impl Any) -> Self {
        self.kept.push(Box::new(guard));
        self
    }
}

fn verify(id: &str, stage: impl FnOnce(&mut Machine) -> Expected) {
    let mut machine = Machine::new();
    let expected = stage(&mut machine);
    let run =
        |machine: &Machine, words: &[&str]| machine.preflight(&[words, &["--only", id, "--format", "json"]].concat());
    let sees = |ran: Ran, status: &str| {
        assert_eq!(ran.status_of(id), status, "{}", ran.stdout);
        ran.expect(i32::from(status == "fail"))
    };
    let broken = machine.picture();
    let finding = sees(run(&machine, &["check"]), expected.status).findings(id).remove(0);
    for words in &expected.words {
        assert!(finding["message"].as_str().unwrap().contains(words), "{finding:#} does not name {words}");
    }
    sees(run(&machine, &["plan", "--disposable"]), expected.status);
    assert_same(&broken, &machine.picture(), "in a check and a plan");
    if expected.status == "pass" {
        return;
    }
    if let Some(cure) = expected.by_hand {
        assert!(finding["fix"].is_null() || finding["fix"]["grade"] == "advice", "{finding:#}");
        cure(&mut machine);
        sees(run(&machine, &["check"]), "pass");
        return;
    }

    assert_eq!(finding["fix"]["grade"], if expected.disposable { "disposable" } else { "safe" }, "{finding:#}");
    if expected.disposable && finding["fix"]["due"] == false {
        sees(run(&machine, &["apply"]), expected.status);
        assert_same(&broken, &machine.picture(), "in an apply without --disposable");
    }
    let apply = if expected.disposable { &["apply", "--disposable"][..] } else { &["apply"] };
    assert_ne!(sees(run(&machine, apply), "pass").json()["hosts"][0]["changed"], 0);
    let cured = machine.stamps();
    assert_eq!(sees(run(&machine, apply), "pass").json()["hosts"][0]["changed"], 0);
    assert_same(&cured, &machine.stamps(), "in a second apply");
    let before_proof = machine.picture();
    if let Some(proof) = expected.proof {
        proof(&mut machine);
    }
    let proof_wrote = machine.picture() != before_proof;

    machine.preflight(&["rollback", "0"]).expect(0);
    sees(run(&machine, &["check"]), if expected.undone { expected.status } else { "pass" });
    if expected.undone && !proof_wrote {
        assert_same(&broken, &machine.picture(), "after a rollback");
    }
}
