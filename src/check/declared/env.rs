//! `[env]` and `run.path`: what the user's shells are given.

use crate::{
    Result,
    change::{Edit, Fix, format::PATH_PREFIX, shell},
    check::{Context, Finding, Probe},
    profile::Declaration,
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let user = &cx.launch.user;
    let probe = |subject: &str, declaration, fix, what: &str| {
        let unmet = format!("Login shells and `ssh host cmd` would not get {what}.");
        shell_probe(cx, subject, declaration, fix, format!("New shells get {what}."), unmet)
    };
    let mut probes = Vec::new();
    for (name, value) in &cx.profile.env {
        let fix =
            Fix::safe(format!("export {name} in {}", shell::SNIPPET), [shell::export(user, name, value.as_str())]);
        probes.push(probe(name, Declaration::Variable(name.clone()), fix, "this value"));
    }
    if !cx.profile.run.path.is_empty() {
        let dirs: Vec<_> = cx.profile.run.path.iter().map(|dir| user.expand(dir).display().to_string()).collect();
        let summary = format!("put {} first on PATH in {}", text::list(&dirs), shell::SNIPPET);
        let fix = Fix::safe(summary, [shell::export(user, PATH_PREFIX, dirs.join(":"))]);
        probes.push(probe("PATH", Declaration::SearchPath, fix, "the folders of run.path"));
    }
    if cx.profile.declares(&Declaration::Shell) {
        let hooks = shell::hooks(user);
        let files = text::list(hooks.iter().map(|hook| cx.show(&hook.path)));
        let fix = Fix::safe(format!("read {} from {files}", shell::SNIPPET), hooks);
        probes.push(probe("start-up files", Declaration::Shell, fix, "the profile's variables"));
    }
    Ok(probes)
}

/// The probe of something that `fix` gives to the user's shells, with a message for each case.
pub fn shell_probe(
    cx: &'static Context,
    subject: &str,
    declaration: Declaration,
    fix: Fix,
    met: String,
    unmet: String,
) -> Probe {
    let edits: Vec<Edit> = fix.edits().cloned().collect();
    let judge = move || {
        Ok(match cx.are_met(fix.edits())? {
            true => Finding::pass(met),
            false if cx.options.run_provides_env => Finding::pass("`preflight run` hands it to the command."),
            false => Finding::fail(unmet).fix(fix),
        })
    };
    Probe::new(subject, judge).declares(declaration, &edits)
}
