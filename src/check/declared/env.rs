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
    let mut probes: Vec<_> = (cx.profile.env.iter())
        .map(|(name, value)| {
            let summary = format!("export {name} in {}", shell::SNIPPET);
            let edits = vec![shell::export(user, name, value.as_str())];
            probe(cx, name, Declaration::Variable(name.clone()), Fix::safe(summary, edits), "this value")
        })
        .collect();
    if !cx.profile.run.path.is_empty() {
        let folders: Vec<_> =
            cx.profile.run.path.iter().map(|folder| user.expand(folder).display().to_string()).collect();
        let summary = format!("put {} first on PATH in {}", text::list(&folders), shell::SNIPPET);
        let fix = Fix::safe(summary, [shell::export(user, PATH_PREFIX, folders.join(":"))]);
        probes.push(probe(cx, "PATH", Declaration::SearchPath, fix, "the folders of run.path"));
    }
    if cx.profile.declares(&Declaration::Shell) {
        let hooks = shell::hooks(user);
        let files = text::list(hooks.iter().map(|hook| cx.show(&hook.path)));
        let fix = Fix::safe(format!("read {} from {files}", shell::SNIPPET), hooks);
        probes.push(probe(cx, "start-up files", Declaration::Shell, fix, "the profile's variables"));
    }
    Ok(probes)
}

fn probe(cx: &'static Context, subject: &str, declaration: Declaration, fix: Fix, what: &'static str) -> Probe {
    let edits: Vec<Edit> = fix.edits().cloned().collect();
    let judge = move || {
        Ok(match cx.are_met(fix.edits())? {
            true => Finding::pass(format!("New shells get {what}.")),
            false => {
                let message = format!("Login shells and `ssh host cmd` would not get {what}.");
                Finding::fail_if(!cx.options.run_provides_env, message).fix(fix)
            }
        })
    };
    Probe::new(subject, judge).declares(declaration, &edits)
}
