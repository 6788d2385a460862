//! git has no name or email to commit with, for the run or for a worker behind one of its servers.

use super::{config::GitConfig, git, has_git, in_repository, run_git};
use crate::{
    Result,
    agent::Agent,
    bail,
    change::{Edit, Fix, Format},
    check::{
        CheckId, Context, Finding, Probe,
        auth::usage::{self, Usage},
    },
    host::{Env, command::Output},
    profile::{Declaration, Git, Work},
    text,
};

struct GitIdentity {
    name: String,
    email: String,
}

/// What git says in one environment.
struct IdentityView {
    /// Who has that environment; `None` for the run's first process.
    holder: Option<String>,
    /// The author and the committer, or else the first line of git's refusal.
    identities: Result<Vec<GitIdentity>, String>,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let Git { name, email } = &cx.profile.git;
    let declared = name.is_some() || email.is_some();
    let run = &cx.profile.run;
    let is_for_work = run.workspace.is_some() || run.work == Some(Work::Commit);
    // A new machine has the store's agents before anybody means to use one.
    let is_idle = |agent: &dyn Agent| {
        cx.launch.has_tool(agent.name().as_str()) && matches!(usage::of(cx, agent), Ok(Usage::None))
    };
    let needed = declared || !cx.agents().all(is_idle) || is_for_work && in_repository(cx);
    if !has_git(cx) {
        let missing = Finding::fail_if(declared, "git is not on the run's PATH, so nothing can be committed.");
        let probe = super::probe(cx, || Ok(missing.advice("install git")))
            .explained_by_any(CheckId::PACKAGE)
            .explained_by_any(CheckId::TOOL);
        return Ok(if needed { vec![probe] } else { Vec::new() });
    }
    let edit = |key, value: &Option<String>| value.as_ref().map(|value| set_globally(cx, key, value));
    let probe = super::probe(cx, move || observe(cx, needed))
        .declares(Declaration::GitName, &edit("name", name))
        .declares(Declaration::GitEmail, &edit("email", email));
    Ok(vec![probe])
}

/// Asks git for its identity in each environment that differs in what git reads.
fn views(cx: &Context) -> Result<Vec<IdentityView>> {
    let agents = cx.agents().map(|agent| (Some(format!("{}'s commands", agent.name())), agent.env()));
    let servers = cx.servers().filter(|(_, server)| server.is_stdio() && server.trusted);
    let servers = servers.map(|(_, server)| (Some(format!("a worker behind {}", server.subject())), &server.env));
    let mut seen = Vec::new();
    let mut views = Vec::new();
    for (holder, env) in [(None, &cx.launch.env)].into_iter().chain(agents).chain(servers) {
        let read_by_git = env.filtered(|name| {
            matches!(name, "HOME" | "XDG_CONFIG_HOME" | "EMAIL")
                || (name.starts_with("GIT_") && !["PAGER", "EDITOR", "PROMPT"].iter().any(|end| name.ends_with(end)))
        });
        if !seen.contains(&read_by_git) {
            seen.push(read_by_git);
            let ask_for = |role: &&str| git(cx, env).command(&["var", role])?.start();
            let roles = if roles_may_differ(cx, env) { &ROLES[..] } else { &ROLES[..1] };
            let asked = roles.iter().map(ask_for).collect::<Result<Vec<_>>>()?;
            let outputs = asked.into_iter().map(|child| child.finish().in_time()).collect::<Result<Vec<_>>>()?;
            views.push(IdentityView { holder, identities: outputs.iter().map(parse_identity).collect() });
        }
    }
    Ok(views)
}

const ROLES: [&str; 2] = ["GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"];

/// Whether anything may be set for the author or the committer alone. Otherwise one answer serves for both.
fn roles_may_differ(cx: &Context, env: &Env) -> bool {
    let has_none =
        |config: &GitConfig| ["author.", "committer."].iter().all(|role| config.matching(role, "").next().is_none());
    *env != cx.launch.env
        || env.iter().any(|(name, _)| {
            name.starts_with("GIT_AUTHOR_") || name.starts_with("GIT_COMMITTER_") || name == "GIT_CONFIG"
        })
        || !GitConfig::of(cx).is_ok_and(has_none)
}

/// The identity, or the first line of git's refusal.
fn parse_identity(output: &Output) -> Result<GitIdentity, String> {
    let text = output.text();
    let parts = text.split_once('<').and_then(|(name, rest)| Some((name.trim(), rest.split_once('>')?.0)));
    let first_line = || text::excerpt(output.stderr.split(|&byte| byte == b'\n').next().unwrap_or_default(), 1);
    parts.map(|(name, email)| GitIdentity { name: name.into(), email: email.into() }).ok_or_else(first_line)
}

fn observe(cx: &Context, needed: bool) -> Result<Finding> {
    let views = views(cx)?;
    let declared = &cx.profile.git;
    let by = |view: &IdentityView| view.holder.as_ref().map(|holder| format!(" by {holder}")).unwrap_or_default();
    if let Some((view, refusal)) = views.iter().find_map(|view| Some((view, view.identities.as_ref().err()?))) {
        let message = format!("A commit{} would stop with \"{refusal}\".", by(view));
        // A global identity would override those that the user's repositories have.
        if *declared == Git::default() && !in_repository(cx) && is_by_repository(cx) {
            return Ok(Finding::warn(format!("{message} Only some repositories have an identity, through includeIf."))
                .advice("check from the run's repository, or name it in run.workspace"));
        }
        let finding = Finding::fail_if(needed, message);
        let working = views.iter().find_map(|view| view.identities.as_ref().ok());
        return Ok(finding.fix(set_identity(cx, working.and_then(|identities| identities.first()))?));
    }
    let differs = |wanted: &Option<String>, found: &str| {
        wanted.as_deref().is_some_and(|wanted| trim_name(wanted) != trim_name(found))
    };
    let mut identities =
        views.iter().flat_map(|view| view.identities.iter().flatten().map(move |identity| (view, identity)));
    let Some((_, first)) = identities.clone().next() else { bail!("git was not asked") };
    let undeclared =
        identities.find(|(_, it)| differs(&declared.name, &it.name) || differs(&declared.email, &it.email));
    Ok(match undeclared {
        Some((view, GitIdentity { name, email })) => {
            Finding::fail(format!("Commits{} would be made as {name} <{email}>.", by(view)))
                .fix(set_identity(cx, Some(first))?)
        }
        None => Finding::pass(format!("Commits are made as {} <{}>.", first.name, first.email)),
    })
}

fn is_by_repository(cx: &Context) -> bool {
    GitConfig::of(cx).is_ok_and(|config| config.matching("includeif.", ".path").next().is_some())
}

/// git trims this punctuation from both ends of a name.
fn trim_name(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || ".,:;<>\"\\'".contains(c))
}

/// Sets the name and email from the profile, or else from an identity that works elsewhere, or else to placeholders.
fn set_identity(cx: &Context, working: Option<&GitIdentity>) -> Result<Fix> {
    let declared = &cx.profile.git;
    let fields = [
        ("name", &declared.name, working.map(|working| &working.name), "Coding Agent"),
        ("email", &declared.email, working.map(|working| &working.email), "agent@localhost.invalid"),
    ];
    let mut edits = Vec::new();
    let mut keys = Vec::new();
    let mut made_up = false;
    for (key, declared, working, placeholder) in fields {
        if declared.is_none() && is_configured(cx, key)? {
            continue;
        }
        let value = declared.as_ref().or(working);
        let edit = set_globally(cx, key, value.map_or(placeholder, String::as_str));
        if !cx.is_met(&edit)? {
            made_up |= value.is_none();
            keys.push(format!("user.{key}"));
            edits.push(edit);
        }
    }
    if edits.is_empty() {
        let advice =
            "remove what overrides ~/.gitconfig: a GIT_* variable, or what `git config --show-origin -l` shows";
        return Ok(Fix::advice(advice));
    }
    let summary = format!("set {} in ~/.gitconfig", text::list(&keys));
    Ok(if made_up { Fix::safe(summary + " to a placeholder", edits).disposable() } else { Fix::safe(summary, edits) })
}

/// Whether a process that keeps only HOME finds this key.
fn is_configured(cx: &Context, key: &str) -> Result<bool> {
    let env = cx.launch.env.filtered(|name| matches!(name, "HOME" | "PATH"));
    Ok(!run_git(cx, &env, &["config", "--get", &format!("user.{key}")])?.text().is_empty())
}

/// Sets `user.KEY` in the one file that every process with this HOME reads.
fn set_globally(cx: &Context, key: &str, value: &str) -> Edit {
    Edit::key(&cx.launch.user.home.join(".gitconfig"), Format::Git, &["user", key], value)
}
