//! The run would use up its open files, its inotify allowance or its processes.

use nix::{
    errno::Errno,
    sys::{
        inotify::{AddWatchFlags, InitFlags, Inotify},
        resource::{Resource, getrlimit},
    },
};
use procfs::{Current, LoadAverage};

use super::cgroups;
use crate::{
    Result, bail,
    check::{
        Context, Excuse, Finding, Probe,
        settings::host_limits::{FILES, HARD_FILES, PROCESSES},
    },
    error::ErrorContext,
    host::{cgroup::Allowance, credentials, process::Process},
};

/// Below these, an agent and one command barely start. Each stdio server takes three pipes more.
const MIN_FILES: u64 = 64;
const MIN_TASKS: u64 = 32;

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(vec![
        Probe::new("inotify", inotify),
        Probe::new("open files", || open_files(cx)),
        Probe::new("processes", || processes(cx)),
    ])
}

fn open_files(cx: &Context) -> Result<Finding> {
    let ways_to_allow = |files| format!("LimitNOFILE={files} in a unit, or `docker run --ulimit nofile={files}`");
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).context(|| "cannot read the limit on open files")?;
    let ceiling = cx.profile.setting(&HARD_FILES)?;
    if hard < ceiling && !credentials::may_raise_limits() {
        let message = format!("A harness could not raise its limit to {ceiling}: the hard limit is {hard}.");
        return Ok(Finding::fail(message)
            .advice(format!("raise it: {}", ways_to_allow(ceiling)))
            .excusable(Excuse::Machine));
    }
    let servers = cx.agents().map(|agent| agent.servers().iter().filter(|server| server.is_stdio()).count()).max();
    let least = (MIN_FILES + 3 * servers.unwrap_or(0) as u64).max(cx.profile.stated(&FILES)?.unwrap_or(0));
    let wanted = least.max(cx.profile.setting(&FILES)?);
    if soft >= wanted {
        return Ok(Finding::pass(format!("A process may have {soft}.")));
    }
    let advice = match hard >= wanted {
        true => format!("start the run after `ulimit -n {wanted}`, or with LimitNOFILE={wanted} in its unit"),
        false => format!("raise the hard limit of {hard}: {}", ways_to_allow(wanted)),
    };
    let message =
        format!("Commands could fail with \"Too many open files\": the limit is {soft}, and should be {wanted}.");
    Ok(Finding::fail_if(soft < least, message).advice(advice).excusable(Excuse::Machine))
}

/// The allowance is the user's across all containers, so only the kernel knows what is left.
fn inotify() -> Result<Finding> {
    let tried = Inotify::init(InitFlags::IN_CLOEXEC).and_then(|instance| {
        instance.rm_watch(instance.add_watch("/proc", AddWatchFlags::IN_DELETE_SELF)?)?;
        // Closing waits some 10 ms for the kernel to retire the watch.
        let _ = std::thread::Builder::new().spawn(move || drop(instance));
        Ok(())
    });
    let (what, setting) = match tried {
        Ok(()) => return Ok(Finding::pass("A file can be watched.")),
        Err(Errno::EMFILE) => ("instances", "max_user_instances=1024"),
        Err(Errno::ENOSPC) => ("watches", "max_user_watches=524288"),
        Err(why @ (Errno::ENOSYS | Errno::EPERM | Errno::EACCES)) => {
            return Ok(Finding::skip(format!("It is not offered here: {}.", why.desc())));
        }
        Err(other) => bail!("cannot watch a file: {}", other.desc()),
    };
    let message = format!("An agent or a test runner that watches files would crash: this user has no {what} left.");
    Ok(Finding::fail(message)
        .advice(format!("on the host, run `sudo sysctl fs.inotify.{setting}`, and keep it in /etc/sysctl.d"))
        .excusable(Excuse::Machine))
}

fn processes(cx: &Context) -> Result<Finding> {
    let wanted = cx.profile.setting(&PROCESSES)?;
    let stated = cx.profile.stated(&PROCESSES)?;
    let group = cgroups(cx).tasks()?.map(|tasks| (tasks, "the control group's pids.max"));
    let own = own_allowance(cx, wanted).map(|tasks| (tasks, "`ulimit -u`"));
    // preflight's own threads and children will be gone.
    let own_threads = Process::current().map_or(0, |process| process.threads.into());
    let left = |tasks: &Allowance| tasks.limit.saturating_sub(tasks.used.saturating_sub(own_threads));
    let tightest = group.into_iter().chain(own).map(|(tasks, bound)| (left(&tasks), tasks.limit, bound)).min();
    Ok(match tightest {
        Some((left, limit, bound)) if left < wanted => {
            let message =
                format!("`fork` could fail: {bound} allows {limit} processes and threads, and {left} are left.");
            Finding::fail_if(left < stated.unwrap_or(MIN_TASKS), message)
                .advice("raise it: TasksMax= or LimitNPROC= in a unit, or `docker run --pids-limit`")
                .excusable(Excuse::Machine)
        }
        _ => Finding::pass(format!("At least {wanted} more can start.")),
    })
}

/// The user's `ulimit -u`. It is `None` where it cannot matter: for root, or when it would leave room even if every
/// thread on the host were the user's.
fn own_allowance(cx: &Context, wanted: u64) -> Option<Allowance> {
    if cx.launch.user.is_root() {
        return None;
    }
    let (limit, _) = getrlimit(Resource::RLIMIT_NPROC).ok()?;
    if LoadAverage::current().is_ok_and(|load| limit >= wanted.saturating_add(load.max.into())) {
        return None;
    }
    let is_users = |process: &&Process| process.status().is_some_and(|status| status.ruid == cx.launch.user.uid);
    let used = cx.processes().iter().filter(is_users).map(|process| u64::from(process.threads)).sum();
    Some(Allowance { limit, used })
}
