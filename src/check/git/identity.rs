//! git has no name or email to commit with, for the run or for a worker behind one of its servers.

use super::{ask, config::Config, git, has_git, in_repository, set_globally};
use crate::{
    Result, bail,
    change::{Edit, Fix},
    check::{CheckId, Context, Finding, Probe},
    host::{Env, command::Child},
    profile::{Declaration, Git, Work},
    text,
};

const PLACEHOLDER: Identity<&str> = Identity { name: "Coding Agent", email: "agent@localhost.invalid" };

#[derive(Clone, PartialEq)]
struct Identity<T = String> {
    name: T,
    email: T,
}

/// What git says in one environment.
struct View {
    /// Who has that environment; `None` for the run's first process.
    holder: Option<String>,
    /// The author and, where it may be another, the committer. Or else git's first line.
    identities: Result<Vec<Identity>, String>,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let Git { name, email } = &cx.profile.git;
    let declared = name.is_some() || email.is_some();
    let run = &cx.profile.run;
    let is_for_work = run.workspace.is_some() || run.work == Some(Work::Commit);
    let needed = declared || cx.agents().next().is_some() || is_for_work && in_repository(cx);
    if !has_git(cx) {
        let missing = Finding::fail_if(declared, "git is not on the run's PATH, so nothing can be committed.");
        let probe = super::probe(cx, || Ok(missing.advice("install git"))).explained_by_any(CheckId::PACKAGE);
        return Ok(Vec::from_iter(needed.then_some(probe)));
    }
    let claims = [(Declaration::GitName, "name", name), (Declaration::GitEmail, "email", email)];
    let claims = claims.map(|(declaration, key, value)| {
        (declaration, value.as_ref().map(|value| set_globally(cx, &["user", key], value)))
    });
    let probe = super::probe(cx, move || judge(cx, &views(cx)?, needed));
    Ok(vec![claims.into_iter().fold(probe, |probe, (declaration, edit)| probe.claims(declaration, &edit))])
}

/// One for each environment that differs in what git reads.
fn views(cx: &Context) -> Result<Vec<View>> {
    let agents = cx.agents().map(|agent| (Some(format!("{}'s commands", agent.name())), agent.env()));
    let servers = cx.servers().filter(|(_, server)| server.is_stdio() && server.trusted);
    let servers = servers.map(|(_, server)| (Some(format!("a worker behind {}", server.subject())), &server.env));
    let (mut seen, mut views) = (Vec::<Env>::new(), Vec::new());
    for (holder, env) in [(None, &cx.launch.env)].into_iter().chain(agents).chain(servers) {
        let read_by_git = env.filtered(|name| {
            matches!(name, "HOME" | "XDG_CONFIG_HOME" | "EMAIL")
                || (name.starts_with("GIT_") && !["PAGER", "EDITOR", "PROMPT"].iter().any(|end| name.ends_with(end)))
        });
        if !seen.contains(&read_by_git) {
            seen.push(read_by_git);
            let ask_for = |role| git(cx, env).command(&["var", role])?.start();
            let mut asked = vec![ask_for("GIT_AUTHOR_IDENT")?];
            if holder.is_some() || tells_roles_apart(cx) {
                asked.push(ask_for("GIT_COMMITTER_IDENT")?);
            }
            let identities: Vec<_> = asked.into_iter().map(identity).collect::<Result<_>>()?;
            views.push(View { holder, identities: identities.into_iter().collect() });
        }
    }
    Ok(views)
}

/// Whether the run's first process could have a committer other than its author.
fn tells_roles_apart(cx: &Context) -> bool {
    let is_of_a_role = |name: &str| name.starts_with("GIT_AUTHOR_") || name.starts_with("GIT_COMMITTER_");
    let has_key = |config: &Config| config.like("author.", "").chain(config.like("committer.", "")).next().is_some();
    cx.launch.env.iter().any(|(name, _)| is_of_a_role(name)) || Config::of(cx).is_ok_and(has_key)
}

/// The identity, or the first line of git's refusal.
fn identity(git_var: Child) -> Result<Result<Identity, String>> {
    let output = git_var.finish().in_time()?;
    let text = output.text();
    let parts = text.split_once('<').and_then(|(name, rest)| Some((name.trim(), rest.split_once('>')?.0)));
    let first_line = || text::excerpt(output.stderr.split(|&byte| byte == b'\n').next().unwrap_or_default(), 1);
    Ok(parts.map(|(name, email)| Identity { name: name.into(), email: email.into() }).ok_or_else(first_line))
}

fn judge(cx: &Context, views: &[View], needed: bool) -> Result<Finding> {
    let declared = &cx.profile.git;
    let by = |view: &View| view.holder.as_ref().map(|holder| format!(" by {holder}")).unwrap_or_default();
    if let Some((view, refusal)) = views.iter().find_map(|view| Some((view, view.identities.as_ref().err()?))) {
        let message = format!("A commit{} would stop with \"{refusal}\".", by(view));
        // A global identity would override those that the user's repositories have.
        if *declared == Git::default() && !in_repository(cx) && is_by_repository(cx) {
            return Ok(Finding::warn(format!("{message} Only some repositories have an identity, through includeIf."))
                .advice("check from the run's repository, or name it in run.workspace"));
        }
        let finding = Finding::fail_if(needed, message);
        let working = views.iter().find_map(|view| view.identities.as_ref().ok());
        return Ok(finding.fix(give(cx, working.and_then(|identities| identities.first()))?));
    }
    let differs =
        |wanted: &Option<String>, found: &str| wanted.as_deref().is_some_and(|wanted| bare(wanted) != bare(found));
    let mut identities =
        views.iter().flat_map(|view| view.identities.iter().flatten().map(move |identity| (view, identity)));
    let Some((_, first)) = identities.clone().next() else { bail!("git was not asked") };
    let stranger = identities.find(|(_, it)| differs(&declared.name, &it.name) || differs(&declared.email, &it.email));
    Ok(match stranger {
        Some((view, Identity { name, email })) => {
            Finding::fail(format!("Commits{} would be made as {name} <{email}>.", by(view))).fix(give(cx, Some(first))?)
        }
        None => Finding::pass(format!("Commits are made as {} <{}>.", first.name, first.email)),
    })
}

fn is_by_repository(cx: &Context) -> bool {
    Config::of(cx).is_ok_and(|config| config.like("includeif.", ".path").next().is_some())
}

/// git trims this punctuation from both ends of a name.
fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || ".,:;<>\"\\'".contains(c))
}

/// Each of the two from the profile, or else from an identity that works elsewhere in the run, or else a placeholder.
fn give(cx: &Context, working: Option<&Identity>) -> Result<Fix> {
    let declared = &cx.profile.git;
    let fields = [
        ("name", &declared.name, working.map(|working| &working.name), PLACEHOLDER.name),
        ("email", &declared.email, working.map(|working| &working.email), PLACEHOLDER.email),
    ];
    let (mut edits, mut keys, mut made_up) = (Vec::<Edit>::new(), Vec::new(), false);
    for (key, declared, working, placeholder) in fields {
        if declared.is_none() && is_configured(cx, key)? {
            continue;
        }
        let value = declared.as_ref().or(working);
        let edit = set_globally(cx, &["user", key], value.map_or(placeholder, String::as_str));
        if !cx.holds(&edit)? {
            made_up |= value.is_none();
            keys.push(format!("user.{key}"));
            edits.push(edit);
        }
    }
    let summary = format!("set {} in ~/.gitconfig", text::list(&keys));
    Ok(match () {
        _ if edits.is_empty() => Fix::advice(
            "remove what overrides ~/.gitconfig: a GIT_* variable, or what `git config --show-origin -l` shows",
        ),
        _ if made_up => Fix::safe(format!("{summary} to a placeholder"), edits).disposable(),
        _ => Fix::safe(summary, edits),
    })
}

/// Whether a process that keeps only HOME finds this key.
fn is_configured(cx: &Context, key: &str) -> Result<bool> {
    let env = cx.launch.env.filtered(|name| matches!(name, "HOME" | "PATH"));
    Ok(!ask(cx, &env, &["config", "--get", &format!("user.{key}")])?.text().is_empty())
}
