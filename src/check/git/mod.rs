//! git, asked directly: only it knows what its includes, variables and version make of a configuration.

pub mod checkout;
mod config;
pub mod diff;
pub mod helpers;
pub mod history;
pub mod hooks;
pub mod identity;
mod index;
pub mod leak;
pub mod leftovers;
pub mod links;
pub mod lock;
pub mod ownership;
pub mod prompts;
pub mod responsive;
mod script;
pub mod signing;
mod status;

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{Cache, CheckId, Context, Finding, Probe, settings};
use crate::{
    Result,
    agent::workspace::repository_around,
    catalogue::Grade,
    change::{Fix, Stage},
    host::{
        Env, Rights,
        clone::Cloner,
        command::{FiltersOff, GuardedGit, Output},
        fs,
        git_dirs::GitDirs,
    },
    text,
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
    static FILTERS_OFF: Cache<FiltersOff> = Cache::new();
    let git = git_in(cx, env, &cx.launch.workspace).keep_users_filters(cx.launch.workspace_named);
    if *env == cx.launch.env { git.sharing(cx.cached(&FILTERS_OFF, (), FiltersOff::default).clone()) } else { git }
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
        .explained_by(CheckId::GIT_LINKS, &workspace)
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

/// Whether the profile says that the run's work is graded, and so must start from a checkout with nothing extra in it.
fn is_graded(cx: &Context) -> Result<bool> {
    Ok(cx.profile.setting(&settings::git_leak::GRADED)?
        || cx.profile.setting(&settings::git_diff::PATCHES)?
        || cx.profile.scorer.is_some())
}

/// A fix that runs `command` through `fetch`. git then starts what the checkout configures, so the profile must name
/// the workspace.
fn fetching(cx: &'static Context, command: &str, fetch: impl Fn(&Cloner) -> Result<()> + Send + Sync + 'static) -> Fix {
    let summary = format!("run `{command}`");
    if !cx.launch.workspace_named {
        return Fix::advice(summary);
    }
    cx.if_online(Fix::perform(summary, Stage::Clones, Rights::User, move || fetch(&Cloner::new(&cx.launch.env))))
}

/// Makes one finding of a check's problems, or a pass with the message `fine` if it has none. The fix is that of the
/// worst problems. Where `apply` can cure some of those, the advice for the rest waits for the next check.
fn combine(mut problems: Vec<Finding>, fine: &str) -> Finding {
    problems.sort_by_key(|problem| problem.status);
    let Some(worst) = problems.first().map(|problem| problem.status) else { return Finding::pass(fine) };
    let finding = Finding::new(worst, problems.iter().map(|problem| &problem.message).join("\n"));
    let fixes = problems.into_iter().filter(|problem| problem.status == worst).filter_map(|problem| problem.fix);
    let (advice, automatic): (Vec<_>, Vec<_>) = fixes.partition(|fix| fix.grade == Grade::Advice);
    finding.fix(Fix::all(if automatic.is_empty() { advice } else { automatic }))
}

/// Names the first few of some paths.
fn some_paths(paths: &[impl AsRef<Path>]) -> String {
    text::some_of(&paths.iter().map(|path| path.as_ref().display()).collect_vec(), 3)
}
