//! git is set to run a program that this machine lacks, as when another machine's settings were copied here.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{
    combine,
    config::{ConfigEntry, GitConfig},
    has_git, in_repository, index,
    prompts::{EDITOR, PAGER, first_set},
    run_git,
    script::{self, ScriptDependency},
    some_paths, status, top,
};
use crate::{
    Result,
    check::{Cache, Context, Finding, Probe, settings},
    text::shell_word,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    if !in_repository(cx) || !has_git(cx) {
        return Ok(Vec::new());
    }
    // It explains `git.responsive`, and so cannot also give way to that check by a dependency.
    let judge = || match observe(cx) {
        Err(_) if !status::output(cx).is_ok_and(|status| status.ok()) => {
            Ok(Finding::skip("It cannot be judged until `git status` works."))
        }
        other => other,
    };
    Ok(vec![Probe::new(cx.workspace_name(), judge).in_workspace(cx)])
}

fn observe(cx: &Context) -> Result<Finding> {
    let config = GitConfig::of(cx)?;
    let mut problems = Vec::new();
    for name in config.matching("filter.", "").filter_map(ConfigEntry::subsection).unique() {
        problems.extend(filter(cx, config, name)?);
    }
    problems.extend(credential_helper(cx, config));
    let mut others =
        vec![(&EDITOR[..], "`git rebase --continue` and a commit without -m", Some(("GIT_EDITOR", "true")))];
    if cx.profile.setting(&settings::git_prompts::TERMINAL)? {
        // git 2.39 goes on without the pager, and 2.56 stops.
        others.push((&PAGER, "With a recent git, `git log` and `git diff`", Some(("GIT_PAGER", "cat"))));
    }
    if config.matching("remote.", ".url").any(|remote| is_ssh(&remote.value)) {
        others.push((&["GIT_SSH_COMMAND", "core.sshcommand", "GIT_SSH"], "A fetch or a push", None));
    }
    for (names, commands, variable) in others {
        let Some((source, command)) = first_set(cx, config, names) else { continue };
        let Some(program) = missing_program(cx, command) else { continue };
        let finding = Finding::warn(format!("{commands} would fail: {source} is `{program}`, which is not found."));
        problems.push(match variable {
            Some(variable) => finding.fix(cx.export(&[variable]).disposable()),
            None => finding.advice(format!("install it, or unset {source}")),
        });
    }
    Ok(combine(problems, "The programs that git is set to run are installed."))
}

fn filter(cx: &Context, config: &GitConfig, name: &str) -> Result<Option<Finding>> {
    let get = |key: &str| config.get(&format!("filter.{name}.{key}")).filter(|entry| !entry.value.is_empty());
    let required = get("required").filter(|entry| entry.flag() == Some(true));
    let commands = match get("process") {
        Some(process) => vec![process],
        None => ["clean", "smudge"].into_iter().filter_map(get).collect(),
    };
    let missing = commands.iter().find_map(|entry| Some((entry, missing_program(cx, &entry.value)?)));
    let (reason, advice) = match (missing, required) {
        (Some((entry, program)), _) => (
            format!("{} runs `{program}`, which is not found", entry.describe(cx)),
            format!("install {program}, or remove the filter `{name}` from git's settings"),
        ),
        (None, Some(required)) if commands.is_empty() => (
            format!("{} is on, and the filter has no command", required.describe(cx)),
            format!("set the filter `{name}` up, or remove it from git's settings"),
        ),
        _ => return Ok(None),
    };
    let files = index::filtered_by(cx, name)?;
    if files.is_empty() {
        return Ok(None);
    }
    let effect = if required.is_some() { "would fail on" } else { "would fail on, or not convert," };
    let message = format!("A checkout, a new worktree or `git add` {effect} {}: {reason}.", some_paths(&files));
    Ok(Some(Finding::fail_if(required.is_some(), message).advice(advice)))
}

fn credential_helper(cx: &Context, config: &GitConfig) -> Option<Finding> {
    let remotes = config.matching("remote.", "url").filter_map(|remote| url::Url::parse(&remote.value).ok());
    let remotes: Vec<_> = remotes.filter(|url| url.scheme().starts_with("http") && url.password().is_none()).collect();
    for remote in &remotes {
        let host = remote.host_str()?;
        let for_host = |entry: &&ConfigEntry| entry.subsection().is_some_and(|scope| scope.contains(host));
        let helper = config.matching("credential.", ".helper").filter(for_host).last();
        let Some(helper) = helper.or(config.get("credential.helper")) else { continue };
        // These are the three forms in gitcredentials(7).
        let command = match helper.value.strip_prefix('!') {
            Some(script) => script.to_owned(),
            None if helper.value.is_empty() || helper.value.starts_with('/') => helper.value.clone(),
            None => format!("git-credential-{}", helper.value),
        };
        let is_built_in = matches!(helper.value.split(' ').next(), Some("store" | "cache"));
        if !is_built_in && let Some(program) = missing_program(cx, &command) {
            let source = helper.describe(cx);
            let message =
                format!("git would have no password for {host}: {source} runs `{program}`, which is not found.");
            return Some(Finding::warn(message).advice("install it, or name a helper that this machine has"));
        }
    }
    None
}

/// git takes `host:path` for ssh if no slash comes before the colon.
fn is_ssh(url: &str) -> bool {
    match url.split_once(':') {
        Some((scheme, rest)) if rest.starts_with("//") => scheme.contains("ssh"),
        Some((host, _)) => !host.contains('/'),
        None => false,
    }
}

/// Returns the program that a shell command from git's settings is sure to need, if it is not installed.
pub(super) fn missing_program(cx: &Context, command: &str) -> Option<String> {
    let command = match command.strip_prefix("~/") {
        Some(rest) => format!("{}/{rest}", shell_word(&cx.launch.user.home)),
        None => command.to_owned(),
    };
    match script::needs(&command, "", true).into_iter().next()? {
        ScriptDependency::Command(mut words) if !is_installed(cx, &words[0]) => Some(words.remove(0)),
        _ => None,
    }
}

/// Whether git would find a program. It puts its own directory of helpers before the run's PATH.
pub(super) fn is_installed(cx: &Context, program: &str) -> bool {
    static EXEC_PATH: Cache<Option<PathBuf>> = Cache::new();
    let env = &cx.launch.env;
    if env.which(program, &top(cx)).is_some() {
        return true;
    }
    let ask = || Some(run_git(cx, env, &["--exec-path"]).ok()?.success().ok()?.into());
    let is_in = |dir: &PathBuf| env.which(&dir.join(program).to_string_lossy(), Path::new("/")).is_some();
    !program.contains('/') && cx.cached(&EXEC_PATH, (), ask).as_ref().is_some_and(is_in)
}
