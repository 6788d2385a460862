//! A hook needs something that this checkout lacks, so finished work is lost at the commit. No hook is ever run.

use std::path::Path;

use nix::unistd::{AccessFlags, access};

use super::{
    config::{ConfigEntry, GitConfig},
    git_dirs,
    helpers::missing_program,
    repository_probes, run_git,
    script::{self, ScriptDependency},
};
use crate::{
    Result,
    change::{Edit, Fix, Format},
    check::{Context, Finding, Probe},
    host::{Env, fs, git_dirs::GitDirs, shebang},
    text,
};

/// The hooks whose failure fails a command, in githooks(5), with that command. The first three stop every commit.
const BLOCKING_HOOKS: [(&str, &str); 7] = [
    ("pre-commit", "commit"),
    ("prepare-commit-msg", "commit"),
    ("commit-msg", "commit"),
    ("pre-merge-commit", "merge"),
    ("pre-rebase", "rebase"),
    ("post-checkout", "checkout"),
    ("pre-push", "push"),
];

/// What a hook needs, and does not have.
enum Missing {
    /// Completes a sentence that starts with the hook.
    Certain(String),
    /// A package manager, with no packages installed. It may fetch what it is asked to run.
    Packages(String),
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    repository_probes(cx, observe)
}

/// A hook that lacks something.
struct BrokenHook {
    /// The git command that it can stop.
    command: &'static str,
    shown: String,
    /// Its NAME, if it is not a file and comes from `hook.NAME.command`.
    configured: Option<String>,
    missing: Missing,
}

fn observe(cx: &Context) -> Result<Finding> {
    let repository = git_dirs(cx)?;
    let config = GitConfig::of(cx)?;
    let env = &cx.launch.env;
    let mut active = Vec::new();
    let mut broken = Vec::new();
    for (event, command) in BLOCKING_HOOKS {
        for (name, entry) in configured_hooks(cx, config, event)? {
            let missing = missing_program(cx, &entry.value).map(|program| not_found(&program));
            if let Some(missing) = missing.or_else(|| unmet(&entry.value, &repository.top, true, &repository.top, env))
            {
                broken.push(BrokenHook { command, shown: entry.describe(cx), configured: Some(name), missing });
            }
            active.push(event);
        }
        // git passes over a hook that is not executable.
        let Some(hook) = env.which(&repository.hooks.join(event).to_string_lossy(), &repository.top) else { continue };
        // An unreadable hook would seem to lack nothing, so it is an error.
        fs::attempt("read", "a read", &hook, || Ok(access(&hook, AccessFlags::R_OK)?))?;
        if let Some(missing) = find_missing(&hook, &repository.top, env) {
            broken.push(BrokenHook { command, shown: cx.show(&hook), configured: None, missing });
        }
        active.push(event);
    }
    active.dedup();
    let Some(worst) = broken.iter().min_by_key(|hook| matches!(hook.missing, Missing::Packages(_))) else {
        return Ok(match config.get("core.hookspath") {
            Some(set) if !set.value.is_empty() && fs::exists(&repository.hooks) == Ok(false) => {
                let dir = cx.show(&repository.hooks);
                Finding::warn(format!(
                    "git would pass over every hook: {} is {dir}, which is not there.",
                    set.describe(cx)
                ))
                .advice("install the hooks, or set it to /dev/null if none should run")
            }
            _ if active.is_empty() => Finding::pass("No hook can stop a commit."),
            _ => Finding::pass(format!("Nothing is seen to be missing for {}.", text::list(active))),
        });
    };
    let BrokenHook { command, shown, missing, .. } = worst;
    Ok(match missing {
        Missing::Packages(manager) => {
            Finding::warn(format!("`git {command}` may fail: {shown} runs {manager}, and there is no node_modules."))
                .advice("install the repository's packages before the run")
        }
        Missing::Certain(reason) if *command == "commit" => {
            let fatal = broken.iter().filter(|it| it.command == "commit" && matches!(it.missing, Missing::Certain(_)));
            let fixes = fatal.map(|hook| turn_off(cx, config, repository, hook));
            Finding::fail(format!("`git commit` would fail: {shown} {reason}.")).fix(Fix::all(fixes))
        }
        // Turning hooks off takes them all, which is too much for one that the run may never meet.
        Missing::Certain(reason) => {
            Finding::warn(format!("`git {command}` would fail: {shown} {reason}.")).advice("install what it needs")
        }
    })
}

/// Returns the name and the command of each hook that the settings attach to an event. A git that does not run such
/// hooks, such as 2.39, cannot list them either.
fn configured_hooks<'a>(cx: &Context, config: &'a GitConfig, event: &str) -> Result<Vec<(String, &'a ConfigEntry)>> {
    if config.matching("hook.", ".command").next().is_none() {
        return Ok(Vec::new());
    }
    let listing = run_git(cx, &cx.launch.env, &["hook", "list", "-z", event])?.text();
    // One that is turned off has a word before its name, and so matches no key.
    let with_command = |name: &str| Some((name.to_owned(), config.get(&format!("hook.{name}.command"))?));
    Ok(listing.split('\0').filter_map(with_command).collect())
}

fn find_missing(hook: &Path, top: &Path, env: &Env) -> Option<Missing> {
    let interpreters = shebang::interpreters(hook);
    if let Some(missing) = interpreters.iter().find(|name| env.which(name, top).is_none()) {
        return Some(Missing::Certain(format!("starts with `{}`, which is not found", missing.escape_debug())));
    }
    // git hands a file with no first line to sh.
    let is_shell = |name: &String| ["sh", "bash", "dash", "zsh"].iter().any(|shell| Path::new(name).ends_with(shell));
    let text = fs::read_text(hook).ok()??;
    if !interpreters.last().is_none_or(is_shell) || text.contains('\0') {
        return None;
    }
    let dir = fs::dir_of(hook);
    if let Some(program) = generated_for(&text, top, env) {
        return env.which(program, top).is_none().then(|| not_found(program));
    }
    // husky 9 keeps stubs in `_`. They run the file of the same name one directory up, with `sh -e` and the packages'
    // programs.
    if dir.ends_with("_") && fs::is_visible(&dir.join("h")) {
        let real = dir.with_file_name(hook.file_name()?);
        // The user's init.sh may change PATH, or turn husky off.
        let init = env.xdg("CONFIG", Path::new(env.get("HOME").unwrap_or("/")), ".config").join("husky/init.sh");
        if env.get("HUSKY") == Some("0") || fs::is_visible(&init) {
            return None;
        }
        let text = fs::read_text(&real).ok()??;
        let path = std::env::join_paths([top.join("node_modules/.bin")].into_iter().chain(env.path())).ok()?;
        return unmet(&text, fs::dir_of(&real), true, top, &env.clone().with("PATH", path));
    }
    let strict = text.lines().next().is_some_and(|first| first.starts_with("#!") && first.contains(" -e"));
    unmet(&text, dir, strict, top, env)
}

/// The program without which a hook that a well-known tool wrote exits with an error.
fn generated_for(text: &str, top: &Path, env: &Env) -> Option<&'static str> {
    if text.contains("File generated by pre-commit") {
        let python = shlex::split(text.lines().find_map(|line| line.strip_prefix("INSTALL_PYTHON="))?)?.pop()?;
        return env.which(&python, top).is_none().then_some("pre-commit");
    }
    text.lines().any(|line| line.starts_with("command -v git-lfs") && line.contains("exit 2")).then_some("git-lfs")
}

fn unmet(text: &str, dir: &Path, strict: bool, top: &Path, env: &Env) -> Option<Missing> {
    // Only the first counts, since a package manager may install what a later line runs.
    script::needs(text, &dir.to_string_lossy(), strict).into_iter().find_map(|need| match need {
        ScriptDependency::Sourced(file) => {
            (!fs::is_visible(&top.join(&file))).then(|| Missing::Certain(format!("reads {file}, which is missing")))
        }
        // git puts its own directory of helpers on a hook's PATH.
        ScriptDependency::Command(words) if words[0] == "git" || words[0].starts_with("git-") => None,
        ScriptDependency::Command(words) if env.which(&words[0], top).is_none() => Some(not_found(&words[0])),
        ScriptDependency::Command(mut words) => {
            let is_bare = || fs::is_visible(&top.join("package.json")) && !fs::is_visible(&top.join("node_modules"));
            let is_manager = matches!(words[0].as_str(), "npm" | "npx" | "pnpm" | "yarn" | "bun" | "bunx");
            (is_manager && is_bare() && !fs::is_visible(&top.join(".pnp.cjs")))
                .then(|| Missing::Packages(words.remove(0)))
        }
    })
}

fn not_found(program: &str) -> Missing {
    Missing::Certain(format!("runs `{program}`, which is not found"))
}

/// Turns hooks off for this repository alone. Hooks may be policy, so only on a disposable host.
fn turn_off(cx: &Context, config: &GitConfig, repository: &GitDirs, hook: &BrokenHook) -> Fix {
    // `core.hooksPath` has no effect on a configured hook.
    let (key, value) = match &hook.configured {
        Some(name) => (vec!["hook", name, "enabled"], "false"),
        None => (vec!["core", "hookspath"], "/dev/null"),
    };
    let name = key.join(".");
    if let Some(set) = config.get(&name).filter(|set| set.file.as_ref().is_none_or(|file| repository.holds(file))) {
        return set.change(cx, Some(value));
    }
    let file = repository.common.join("config");
    let summary = format!("set {name} in {} to {value}", cx.show(&file));
    Fix::safe(summary, [Edit::key(&file, Format::Git, &key, value)]).disposable()
}
