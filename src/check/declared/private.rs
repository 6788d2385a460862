//! A file with no `mode`, whose `source` or `template` others cannot read. Its copy is not opened to them unasked.

use std::path::Path;

use super::file;
use crate::{
    change::{Desired, Edit, Node},
    check::{Context, Finding, Probe, Status},
    host::fs::{self, Owner},
    profile::Content,
};

const ADVICE: &str = "give it a `mode`, or open its source with `chmod o+rX`";

pub fn probe(cx: &'static Context, declared: &Path, content: &Content, owner: Option<Owner>) -> Probe {
    let path = cx.launch.user.expand(declared);
    // What keeps it from being read is reported when it is compared.
    let found = cx.actor_at(&path).act(|| Node::read(&path)).unwrap_or(Node::Absent);
    let want = Desired::File { content: content.bytes.clone(), mode: (found == Node::Absent).then_some(0o600) };
    let probe = file::probe(cx, declared, Edit { owner, ..Edit::declared(&path, want, &cx.launch.actor) });

    // To close a file that is there could break those who need it, as all do /etc/hosts.
    if matches!(&found, Node::File { content: held, mode } if *held != content.bytes && mode & 0o004 != 0) {
        let message = "Its content is not as declared, and anybody may read it, though its source is private.";
        return Probe { run: Box::new(move || Ok(Finding::fail(message).advice(ADVICE))), ..probe };
    }
    let compare = probe.run;
    let run = move || {
        let finding = compare()?;
        if finding.status == Status::Pass && owner.is_none() && cx.launch.actor.act(|| fs::read(&path)).is_err() {
            let message = "It is as declared, but the run's user cannot read it, since its source is private.";
            return Ok(Finding::warn(message).advice("give it a `mode` or an `owner`"));
        }
        Ok(finding)
    };
    Probe { run: Box::new(run), ..probe }
}
