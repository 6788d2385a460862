//! The kernel would kill a task for memory, and the task would be scored as failed.

use bytesize::ByteSize;
use nix::sys::resource::{Resource, getrlimit};

use super::cgroups;
use crate::{
    Result,
    check::{Context, Excuse, Finding, Probe, settings},
    host::{Command, Env, cgroup::Allowance, hardware},
};

/// Set aside for each worker's agent, which lives under the same limit as its task.
const AGENT_MEMORY: ByteSize = ByteSize::mb(200);

struct Supply {
    available: ByteSize,
    /// Completes "… is available".
    bound: String,
}

struct Demand {
    task: ByteSize,
    workers: u64,
    headroom: u64,
    stated: bool,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let observe = || {
        let demand = Demand {
            task: cx.profile.setting(&settings::host_memory::TASK)?,
            workers: cx.profile.setting(&settings::host_memory::WORKERS)?,
            headroom: cx.profile.setting(&settings::host_memory::HEADROOM)?,
            stated: cx.profile.states(&settings::host_memory::TASK),
        };
        Ok(judge(&supply(cx)?, &demand).excusable(Excuse::Machine))
    };
    let mut probes = vec![Probe::new("memory", observe)];
    if let Some((unit, manager)) = cgroups(cx).service()
        && cx.launch.env.which("systemctl", "/".as_ref()).is_some()
    {
        probes.push(Probe::new(unit, move || oom_policy(&cx.launch.env, unit, manager)));
    }
    Ok(probes)
}

/// The tightest of the machine's memory, the control group's limit and this process's own.
fn supply(cx: &Context) -> Result<Supply> {
    let memory = hardware::memory()?;
    let show = |bytes| ByteSize(bytes).display().si();
    let unseen = if cgroups(cx).is_mounted("memory") { "" } else { ", with no control group in sight" };
    let machine = (memory.available, format!("of the machine's {}{unseen}", show(memory.total)));
    let group = cgroups(cx).memory()?.map(|Allowance { limit, used }| {
        (limit.saturating_sub(used), format!("under the control group's limit of {}", show(limit)))
    });
    let own = [(Resource::RLIMIT_AS, 'v'), (Resource::RLIMIT_DATA, 'd')]
        .map(|(resource, flag)| Some((getrlimit(resource).ok()?.0, format!("under `ulimit -{flag}`"))));
    let (available, bound) = [group].into_iter().chain(own).flatten().fold(machine, Ord::min);
    Ok(Supply { available: ByteSize(available), bound })
}

fn judge(Supply { available, bound }: &Supply, demand: &Demand) -> Finding {
    let total = |task: u64| ByteSize(task.saturating_add(AGENT_MEMORY.0).saturating_mul(demand.workers));
    let least = total(demand.task.0);
    let ample = total(demand.task.0.saturating_mul(demand.headroom));
    let has = format!("{} is available {bound}", available.display().si());
    let advice = "give the run more memory, or fewer workers; either changes what is measured, so record it";
    if *available < least {
        let who = match demand.workers {
            1 => "a task and its agent need".into(),
            workers => format!("{workers} workers need"),
        };
        let message = format!("A task could be killed with status 137: {has}, and {who} {}.", least.display().si());
        Finding::fail_if(demand.stated || *available < AGENT_MEMORY, message).advice(advice)
    } else if demand.stated && *available < ample {
        let ample = ample.display().si();
        let times = demand.headroom;
        Finding::warn(format!("A spike could get a task killed: {has}, and {times} times the need takes {ample}."))
            .advice(advice)
    } else {
        Finding::pass(format!("{has}."))
    }
}

/// By default systemd stops a whole service when the kernel kills any one of its processes.
fn oom_policy(env: &Env, unit: &str, manager: &str) -> Result<Finding> {
    let question = [manager, "show", "--property=OOMPolicy", "--value", "--", unit];
    let asked = Command::new("systemctl", env).args(question).run()?.in_time()?;
    Ok(match asked.text().as_str() {
        policy @ ("stop" | "kill") => Finding::warn(format!(
            "One process that runs out of memory would end every session: OOMPolicy is `{policy}`."
        ))
        .advice(format!("set OOMPolicy=continue with `systemctl {manager} edit {unit}`, and restart it")),
        "continue" => Finding::pass("It carries on when one of its processes is killed for memory."),
        _ => Finding::skip("systemd did not name its policy."),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::Status;

    #[test]
    fn the_agent_and_a_spike_must_fit_beside_the_task() {
        for (megabytes, workers, stated, status) in [
            (1000, 1, true, Status::Fail),
            (1000, 1, false, Status::Warn),
            (100, 1, false, Status::Fail),
            (2000, 1, true, Status::Warn),
            (2000, 1, false, Status::Pass),
            (4000, 1, true, Status::Pass),
            (4000, 4, true, Status::Fail),
            (4000, u64::MAX, true, Status::Fail),
        ] {
            let supply = Supply { available: ByteSize::mb(megabytes), bound: String::new() };
            let demand = Demand { task: ByteSize::gb(1), workers, headroom: 3, stated };
            assert_eq!(judge(&supply, &demand).status, status, "{megabytes} MB for {workers}");
        }
    }
}
