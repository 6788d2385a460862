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
        watch,
    },
    profile::AgentName,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let exists = fs::metadata(&cx.launch.workspace)?.is_some_and(|found| found.is_dir());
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

/// Returns the folders that a run in `folder` locks: that one, and the top of its work tree. All the folders of a work
/// tree share an index and a HEAD.
pub fn locked_for(folder: &Path) -> BTreeSet<PathBuf> {
    BTreeSet::from([top_of(folder), fs::canonical(folder)])
}

/// The run that has locked a workspace, unless it is the one that is asking.
pub fn other_run_in(workspace: &Path) -> Result<Option<LockHolder>> {
    Ok(OtherRuns::among(&[]).holding(workspace)?.map(|(_, holder)| holder))
}

fn observe(cx: &Context) -> Result<Finding> {
    let others = OtherRuns::among(cx.processes());
    if let Some((folder, holder)) = others.holding(&cx.launch.workspace)? {
        return Ok(taken(&LockKey::Workspace(folder), &holder));
    }
    let checkout = &top_of(&cx.launch.workspace);
    if let Some(other) = others.working_in(checkout) {
        return Ok(Finding::warn(format!("Edits may be lost, since this checkout is also in use by {other}."))
            .advice("give each run a clone of its own"));
    }
    let worktrees = watch::on("a read", checkout, || worktrees(checkout)).unwrap_or_default();
    let mut siblings = worktrees.iter().map(|tree| fs::canonical(tree)).filter(|tree| tree != checkout);
    Ok(match siblings.find_map(|tree| Some((others.working_in(&tree)?, cx.show(&tree)))) {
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

/// The runs and agents on this host, apart from the one that called this check and those that the checks started.
struct OtherRuns {
    callers: Vec<i32>,
    /// Each with its working folder.
    agents: Vec<(Process, PathBuf)>,
}

impl OtherRuns {
    fn among(processes: &[Process]) -> Self {
        let lineage = |pid| Process::find(pid).into_iter().flat_map(Process::ancestors);
        let this = std::process::id() as i32;
        let callers: Vec<_> = lineage(this).map(|process| process.pid).collect();
        let agents = (processes.iter())
            .filter(|process| AgentName::ALL.iter().any(|agent| agent.as_str() == process.name))
            .filter(|agent| !callers.contains(&agent.pid) && lineage(agent.pid).all(|process| process.pid != this))
            .filter_map(|agent| agent.link("cwd").map(|folder| (agent.clone(), folder)))
            .collect();
        Self { callers, agents }
    }

    /// Finds a folder that a run in `workspace` would lock, and that somebody else holds.
    fn holding(&self, workspace: &Path) -> Result<Option<(PathBuf, LockHolder)>> {
        for folder in locked_for(workspace) {
            if let Some(holder) = self.holder_of(&folder)? {
                return Ok(Some((folder, holder)));
            }
        }
        Ok(None)
    }

    fn holder_of(&self, folder: &Path) -> Result<Option<LockHolder>> {
        let is_caller = |LockHolder(process): &LockHolder| {
            process.as_ref().is_some_and(|process| self.callers.contains(&process.pid))
        };
        Ok(run_lock::holder_of(folder)?.filter(|holder| !is_caller(holder)))
    }

    fn working_in(&self, checkout: &Path) -> Option<LockHolder> {
        let inside = |folder: &Path| folder.starts_with(checkout) && top_of(folder) == checkout;
        let agent =
            || self.agents.iter().find(|(_, folder)| inside(folder)).map(|(agent, _)| LockHolder(Some(agent.clone())));
        self.holder_of(checkout).ok().flatten().or_else(agent)
    }
}
