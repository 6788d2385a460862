//! git, asked directly: only it knows what its includes, variables and version make of a configuration.

mod config;
pub mod diff;
pub mod hooks;
pub mod identity;
pub mod lock;
pub mod ownership;
pub mod prompts;
pub mod responsive;
mod script;
pub mod signing;

use std::path::{Path, PathBuf};

use super::{Cache, CheckId, Context, Finding, Probe};
use crate::{
    Result,
    agent::workspace::repository_around,
    host::{
        Env,
        command::{GuardedGit, Output},
        fs,
        git_dirs::GitDirs,
    },
};

/// The git on the run's PATH. Its servers' environments are judged with that one too.
fn program(cx: &Context) -> Option<&'static Path> {
    static GIT: Cache<Option<PathBuf>> = Cache::new();
    cx.cached(&GIT, (), || cx.launch.env.which("git", Path::new("/"))).as_deref()
}

fn has_git(cx: &Context) -> bool {
    program(cx).is_some()
}

/// The run's git in `dir`, with this environment.
fn git_in<'a>(cx: &Context, env: &'a Env, dir: &Path) -> GuardedGit<'a> {
    GuardedGit::new(program(cx).unwrap_or(Path::new("git")), env, dir)
}

/// The run's git in the workspace.
fn git<'a>(cx: &Context, env: &'a Env) -> GuardedGit<'a> {
    git_in(cx, env, &cx.launch.workspace).keep_users_filters(cx.launch.workspace_named)
}

/// Runs git in the workspace. A timeout is an error, and a non-zero status is not.
fn run_git(cx: &Context, env: &Env, arguments: &[&str]) -> Result<Output> {
    git(cx, env).command(arguments)?.run()?.in_time()
}

fn in_repository(cx: &Context) -> bool {
    static IN_REPOSITORY: Cache<bool> = Cache::new();
    *cx.cached(&IN_REPOSITORY, (), || GitDirs::exist(&cx.launch.env, &cx.launch.workspace))
}

/// Where git keeps the workspace's repository.
fn git_dirs(cx: &Context) -> Result<&'static GitDirs> {
    static DIRS: Cache<Result<GitDirs>> = Cache::new();
    let git = program(cx).unwrap_or(Path::new("git"));
    cx.try_cached(&DIRS, (), || GitDirs::find(git, &cx.launch.env, &cx.launch.workspace))
}

/// The top of the workspace's work tree, found without asking git, or else the workspace itself.
fn top(cx: &Context) -> PathBuf {
    let workspace = fs::canonical(&cx.launch.workspace);
    repository_around(&workspace).unwrap_or(&workspace).into()
}

/// A probe of the workspace, which needs git to be installed and to answer.
fn probe(cx: &Context, run: impl FnOnce() -> Result<Finding> + Send + 'static) -> Probe {
    let workspace = cx.workspace_name();
    Probe::new(&workspace, run)
        .in_workspace(cx)
        .explained_by(CheckId::PROGRAM, "git")
        .explained_by(CheckId::GIT_RESPONSIVE, &workspace)
}

/// The one probe of a check on git's settings, if the run is likely to use git at all.
fn config_probes(cx: &'static Context, judge: fn(&'static Context) -> Result<Finding>) -> Result<Vec<Probe>> {
    let is_used = has_git(cx) && (in_repository(cx) || cx.agents().next().is_some());
    Ok(if is_used { vec![probe(cx, move || judge(cx))] } else { Vec::new() })
}

/// The one probe of a check on the workspace's repository, if there is one.
fn repository_probes(cx: &'static Context, judge: fn(&'static Context) -> Result<Finding>) -> Result<Vec<Probe>> {
    let probes = if in_repository(cx) { config_probes(cx, judge)? } else { Vec::new() };
    Ok(probes.into_iter().map(|probe| probe.needs(CheckId::GIT_OWNERSHIP, cx.workspace_name())).collect())
}
