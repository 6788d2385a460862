//! A process stays in state D, where no signal reaches it and no error is raised.

use std::{path::PathBuf, time::Duration};

use crate::{
    Result,
    check::{Context, Finding, Probe, settings},
    host::{
        background::poll_until,
        mounts::{self, Mount},
        process::{Process, descendants},
    },
    text::human,
};

const KTHREADD: i32 = 2;

struct Stuck {
    process: Process,
    path: Option<PathBuf>,
    kernel_wait: Option<String>,
    /// It woke at least once, and went back to waiting.
    has_woken: bool,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let lasting = cx.profile.setting(&settings::process_stuck::LASTING)?.0;
    Ok(vec![Probe::new("processes", move || judge(cx, &watch(cx.processes(), lasting), lasting))])
}

/// Returns the tasks that stay in state D for all of `lasting`. On a healthy machine, one or two looks rule out all.
fn watch(processes: &[Process], lasting: Duration) -> Vec<Stuck> {
    let own = std::process::id() as i32;
    // Some kernel threads idle in this state. They have no executable, which tells them from a container's process 2.
    let is_kernel =
        |process: &Process| [process.pid, process.parent].contains(&KTHREADD) && process.link("exe").is_none();
    let tasks = processes.iter().filter(|process| process.pid != own).flat_map(Process::tasks);
    let waiting = tasks.filter(|task| task.state == 'D' && !is_kernel(task));
    let mut waiting: Vec<_> = waiting.map(|task| (wake_count(&task), task)).collect();
    if !waiting.is_empty() {
        let ours = descendants(own);
        waiting.retain(|(_, task)| !ours.contains(&task.pid));
    }
    poll_until(lasting, || {
        waiting.retain(|(_, task)| Process::find(task.pid).is_some_and(|now| now.state == 'D'));
        waiting.is_empty()
    });
    let mut stuck = Vec::new();
    for (before, task) in waiting {
        let kernel_wait = task.kernel_wait();
        // A parent waits in this state for a child of vfork, too.
        if !kernel_wait.as_deref().is_some_and(|wait| wait.contains("vfork") || wait == "kernel_clone") {
            let has_woken = wake_count(&task) != before;
            stuck.push(Stuck { has_woken, path: task.blocked_on(), kernel_wait, process: task });
        }
    }
    stuck
}

fn wake_count(task: &Process) -> Option<u64> {
    task.status()?.voluntary_ctxt_switches
}

fn judge(cx: &Context, stuck: &[Stuck], lasting: Duration) -> Result<Finding> {
    if stuck.is_empty() {
        return Ok(Finding::pass("None is stuck."));
    }
    let line = |stuck: &Stuck| {
        let on = stuck.path.as_ref().map(|path| format!(" on {}", path.display())).unwrap_or_default();
        let inside = stuck.kernel_wait.as_ref().map(|function| format!(", in {function}")).unwrap_or_default();
        format!("{} has been in state D for {}, waiting{on}{inside}.", stuck.process, human(lasting))
    };
    let mut lines: Vec<_> = stuck.iter().take(5).map(line).collect();
    if stuck.len() > 5 {
        lines.push(format!("{} more wait likewise.", stuck.len() - 5));
    }
    let mounts = mounts::all()?;
    let certain = stuck.iter().any(|stuck| !stuck.has_woken && shares_a_disk(cx, &mounts, stuck));
    Ok(Finding::fail_if(certain, lines.join("\n"))
        .advice("bring back the disk or mount that it waits on; no signal will end it"))
}

/// Whether it waits on a file system that the run uses. A path in another mount namespace means nothing here.
fn shares_a_disk(cx: &Context, mounts: &[Mount], stuck: &Stuck) -> bool {
    let launch = cx.launch;
    let same_view = stuck.process.link("ns/mnt") == std::fs::read_link("/proc/self/ns/mnt").ok();
    let used = [launch.workspace.clone(), launch.user.home.clone(), launch.temp_dir()];
    let shared = |path: &PathBuf| {
        used.iter().any(|used| path.starts_with(used) || mounts::holding(mounts, used) == mounts::holding(mounts, path))
    };
    same_view && stuck.path.as_ref().is_some_and(shared)
}
