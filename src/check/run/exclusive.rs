//! Another run is using the workspace, or the stash that all the worktrees of its repository share.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{
    Result,
    agent::workspace::top_of,
    check::{Context, Finding, Probe},
    host::{
        clone, fs,
        process::Process,
        run_lock::{self, LockHolder, LockKey},
        sandbox, watch,
    },
    profile::AgentName,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let exists = fs::is_dir(&cx.launch.workspace)?;
    Ok(if exists { vec![Probe::new(cx.workspace_name(), || observe(cx))] } else { Vec::new() })
}

/// The finding for a lock that somebody else holds.
pub fn taken(claim: &LockKey, holder: &LockHolder) -> Finding {
    let way_out = match claim {
        LockKey::Workspace(_) | LockKey::Path { .. } => "give each run a worktree or a clone of its own",
        LockKey::Name(_) => "lock another name",
    };
    Finding::fail(format!("Two runs would spoil each other's work: {claim} is held by {holder}."))
        .advice(format!("wait for that run to end, or {way_out}"))
}

/// Returns the directories that a run in `dir` locks: that one, and the top of its work tree. All the directories of a
/// work tree share an index and a HEAD.
pub fn locked_for(dir: &Path) -> BTreeSet<PathBuf> {
    BTreeSet::from([top_of(dir), fs::canonical(dir)])
}

/// The run that has locked a workspace, unless it is the one that is asking.
pub fn other_run_in(workspace: &Path) -> Result<Option<LockHolder>> {
    Ok(held_lock(workspace)?.map(|(_, holder)| holder))
}

fn observe(cx: &Context) -> Result<Finding> {
    if let Some((dir, holder)) = held_lock(&cx.launch.workspace)? {
        return Ok(taken(&LockKey::Workspace(dir), &holder));
    }
    let agents = other_agents(cx);
    let checkout = &top_of(&cx.launch.workspace);
    if let Some(other) = working_in(checkout, &agents) {
        return Ok(Finding::warn(format!("Edits may be lost, since this checkout is also in use by {other}."))
            .advice("give each run a clone of its own"));
    }
    let worktrees = watch::on("a read", checkout, || worktrees(checkout)).unwrap_or_default();
    let mut siblings = worktrees.iter().map(|tree| fs::canonical(tree)).filter(|tree| tree != checkout);
    Ok(match siblings.find_map(|tree| Some((working_in(&tree, &agents)?, cx.show(&tree)))) {
        Some((other, tree)) => Finding::warn(format!(
            "`git stash pop` may take another run's changes: the stash is shared with the worktree {tree}, \
             in use by {other}."
        ))
        .advice("give each run a clone of its own, in place of a worktree"),
        None => Finding::pass("No other run or agent is using it."),
    })
}

/// Lists the worktrees of a checkout's repository, the main one included.
fn worktrees(checkout: &Path) -> Option<Vec<PathBuf>> {
    let main = clone::open(clone::open(checkout).ok()?.commondir()).ok()?;
    let names = main.worktrees().ok()?;
    let linked = names.iter_bytes().filter_map(|name| main.find_worktree(str::from_utf8(name).ok()?).ok());
    Some(linked.map(|tree| tree.path().to_owned()).chain(main.workdir().map(Path::to_owned)).collect())
}

/// Whether the process `pid` is the process `ancestor`, or was started by it.
fn descends_from(pid: i32, ancestor: i32) -> bool {
    Process::find(pid).is_some_and(|process| process.ancestors().any(|process| process.pid == ancestor))
}

/// Lists the agents on this host with their working directories, apart from the one that called this check and those
/// that the checks started.
fn other_agents(cx: &Context) -> Vec<(&'static Process, PathBuf)> {
    let this = std::process::id() as i32;
    let is_agent = |process: &&Process| AgentName::ALL.iter().any(|agent| agent.as_str() == process.name);
    let agents = cx.processes().iter().filter(is_agent);
    let others = agents.filter(|agent| !descends_from(this, agent.pid) && !descends_from(agent.pid, this));
    // An agent in another check's rehearsal works on a copy.
    others.filter(|agent| !sandbox::holds(agent.pid)).filter_map(|agent| Some((agent, agent.link("cwd")?))).collect()
}

/// Finds a directory that a run in `workspace` would lock, and that somebody else holds.
fn held_lock(workspace: &Path) -> Result<Option<(PathBuf, LockHolder)>> {
    for dir in locked_for(workspace) {
        if let Some(holder) = other_holder(&dir)? {
            return Ok(Some((dir, holder)));
        }
    }
    Ok(None)
}

fn other_holder(dir: &Path) -> Result<Option<LockHolder>> {
    let is_caller = |process: &Process| descends_from(std::process::id() as i32, process.pid);
    Ok(run_lock::holder_of(dir)?.filter(|LockHolder(process)| !process.as_ref().is_some_and(is_caller)))
}

fn working_in(checkout: &Path, agents: &[(&Process, PathBuf)]) -> Option<LockHolder> {
    other_holder(checkout).ok().flatten().or_else(|| {
        let &(agent, _) = agents.iter().find(|(_, dir)| dir.starts_with(checkout) && top_of(dir) == checkout)?;
        Some(LockHolder(Some(agent.clone())))
    })
}
