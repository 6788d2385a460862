//! git would wait for a person: in a pager, in an editor, or for a user name.

use std::path::Path;

use super::{config::GitConfig, config_probes, helpers::missing_program};
use crate::{
    Result,
    check::{Context, Finding, Probe, settings},
    host::fs,
    text,
};

/// Where git looks for its editor and its pager, in the order of git-var(1).
pub(super) const EDITOR: [&str; 4] = ["GIT_EDITOR", "core.editor", "VISUAL", "EDITOR"];
pub(super) const PAGER: [&str; 3] = ["GIT_PAGER", "core.pager", "PAGER"];

type Variable = (&'static str, &'static str);

/// One way in which git would wait.
struct GitPrompt {
    /// Completes "git would wait …".
    reason: String,
    /// It is only git's default, which waits for nobody unless there is a terminal.
    is_default: bool,
    /// The variable that stops it.
    variable: Variable,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    config_probes(cx, observe)
}

fn observe(cx: &Context) -> Result<Finding> {
    let config = GitConfig::of(cx)?;
    let terminal = cx.profile.setting(&settings::git_prompts::TERMINAL)?;
    let editor = first_set(cx, config, &EDITOR);
    let editor = waiting_in(cx, editor, &["editor", "vi"], ("GIT_EDITOR", "true"));
    let sequence_editor = first_set(cx, config, &["GIT_SEQUENCE_EDITOR", "sequence.editor"]);
    let sequence_editor = waiting_in(cx, sequence_editor, &[], ("GIT_SEQUENCE_EDITOR", "true"));
    let prompts = [pager(cx, config), editor, sequence_editor, credentials(cx, config)];
    let prompts: Vec<_> = prompts.into_iter().flatten().filter(|prompt| terminal || !prompt.is_default).collect();
    if prompts.is_empty() {
        return Ok(Finding::pass("Nothing is set that would have git wait for a person."));
    }
    let reasons = text::list(prompts.iter().map(|prompt| &prompt.reason));
    let lead = if terminal { "git would" } else { "Where an agent's commands have a terminal, git would" };
    let variables: Vec<_> = prompts.iter().map(|prompt| prompt.variable).collect();
    Ok(Finding::fail_if(terminal, format!("{lead} wait {reasons}.")).fix(cx.export(&variables).disposable()))
}

/// The first of these variables and keys that is set, with its name.
pub(super) fn first_set<'a>(cx: &'a Context, config: &'a GitConfig, names: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let value = |name: &str| match name.contains('.') {
        true => config.get(name).map(|entry| entry.value.as_str()),
        false => cx.launch.env.get(name),
    };
    names.iter().find_map(|&name| Some((name, value(name)?)))
}

/// Says where git would wait: in the command that is set, or else in the first default that is installed.
fn waiting_in(cx: &Context, set: Option<(&str, &str)>, defaults: &[&str], variable: Variable) -> Option<GitPrompt> {
    let Some((source, command)) = set else {
        let default = defaults.iter().find(|name| cx.launch.env.which(name, Path::new("/")).is_some())?;
        return Some(GitPrompt { reason: format!("in `{default}`"), is_default: true, variable });
    };
    // git does not wait for what it cannot start. That is for `git.helpers` to report.
    if missing_program(cx, command).is_some() {
        return None;
    }
    let program = command.split_whitespace().next()?.rsplit('/').next()?;
    let returns = matches!(program, "cat" | "true" | "false" | ":" | "echo" | "tee" | "touch" | "sed" | "head");
    let reason = format!("in `{}` ({source})", text::shorten(command, 60));
    (!returns || command.contains('|')).then_some(GitPrompt { reason, is_default: false, variable })
}

fn pager(cx: &Context, config: &GitConfig) -> Option<GitPrompt> {
    let cat = ("GIT_PAGER", "cat");
    let general = waiting_in(cx, first_set(cx, config, &PAGER), &["less", "pager"], cat);
    let of_commands =
        config.matching("pager.", "").filter(|set| set.flag().is_none() && cx.launch.env.get("GIT_PAGER").is_none());
    let of_commands = of_commands.filter_map(|set| waiting_in(cx, Some((&set.key, &set.value)), &[], cat));
    general.into_iter().chain(of_commands).min_by_key(|prompt| prompt.is_default)
}

fn credentials(cx: &Context, config: &GitConfig) -> Option<GitPrompt> {
    let env = &cx.launch.env;
    let mut remotes = config.matching("remote.", "url").filter_map(|remote| url::Url::parse(&remote.value).ok());
    let remote = remotes.find(|url| url.scheme().starts_with("http") && url.password().is_none())?;
    let host = remote.host_str()?;
    let helpers: Vec<_> = config.matching("credential.", "helper").filter(|helper| !helper.value.is_empty()).collect();
    let is_off = |value: Option<&str>| {
        matches!(value.map(str::to_lowercase).as_deref(), Some("0" | "false" | "never" | "no" | "off"))
    };
    let interactive = !is_off(first_set(cx, config, &["GCM_INTERACTIVE", "credential.interactive"]).map(|set| set.1));
    if interactive && helpers.iter().any(|helper| helper.value.contains("manager")) {
        let reason = format!("for a sign-in to {host} in Git Credential Manager");
        return Some(GitPrompt { reason, is_default: false, variable: ("GCM_INTERACTIVE", "never") });
    }
    let has_source = !helpers.is_empty()
        || first_set(cx, config, &["GIT_ASKPASS", "core.askpass"]).is_some()
        || config.matching("http.", "extraheader").chain(config.matching("url.", "insteadof")).next().is_some()
        || fs::is_visible(&cx.launch.user.home.join(".netrc"));
    if has_source || !interactive || is_off(env.get("GIT_TERMINAL_PROMPT")) {
        return None;
    }
    let reason = format!("for a user name if {host} asks for one");
    Some(GitPrompt { reason, is_default: false, variable: ("GIT_TERMINAL_PROMPT", "0") })
}
