//! `[files]`.

use std::path::Path;

use crate::{
    Result,
    change::{Desired, Edit, Fix, Node},
    check::{Context, Finding, Probe, Status},
    profile::{Declaration, Mode},
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let files = cx.profile.files.iter().filter_map(|(path, file)| {
        if let Some(source) = &file.secret {
            return Some(super::secret::file_probe(cx, path, source));
        }
        let Some(content) = &file.content else { return super::download::probe(cx, path, file) };
        let content = content.bytes.clone();
        let want = Desired::File { content, mode: file.mode.map(|mode| mode.0) };
        Some(probe(cx, path, Edit::declared(cx.launch.user.expand(path), want, &cx.launch.actor)))
    });
    Ok(files.collect())
}

/// The probe of a declared file or directory. `declared` is its path as the profile writes it.
pub fn probe(cx: &'static Context, declared: &Path, edit: Edit) -> Probe {
    let wanted = edit.clone();
    let observe = move || {
        if cx.awaits_user(&edit.path) || edit.for_user && !cx.launch.user_exists {
            return Ok(Finding::skip("Its user does not exist yet."));
        }
        let found = cx.launch.actor.with(edit.rights).act(|| Node::read(&edit.path))?;
        Ok(judge(&found, edit, cx))
    };
    let probe = Probe::new(cx.show(&wanted.path), observe).declares(Declaration::Path(declared.into()), [&wanted]);
    super::after_enclosing(cx, &wanted.path, probe)
}

fn judge(found: &Node, edit: Edit, cx: &Context) -> Finding {
    match edit.want.is_met_by(found) {
        Ok(true) => return Finding::pass("It is as declared."),
        Ok(false) => {}
        Err(in_the_way) => return Finding::of_error(Status::Fail, in_the_way).advice("move it out of the way"),
    }
    let path = cx.show(&edit.path);
    let (message, summary) = match (found, &edit.want) {
        (Node::Absent, _) => ("It does not exist.".into(), format!("create {path}")),
        (Node::File { content: found, .. }, Desired::File { content, .. }) if found != content => {
            ("Its content is not as declared.".into(), format!("rewrite {path}"))
        }
        (found, want) => {
            let [found, wanted] = [found.mode(), want.mode()].map(|mode| Mode(mode.unwrap_or_default()));
            (format!("Its mode is {found}."), format!("set the mode of {path} to {wanted}"))
        }
    };
    Finding::fail(message).fix(Fix::safe(summary, [edit]))
}
