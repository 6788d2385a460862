//! Tools count the host's cores and start a thread for each, while the run may use only a few.

use super::cgroups;
use crate::{
    Result,
    check::{Context, Excuse, Finding, Probe, settings},
    host::hardware,
    text,
};

/// `nproc` obeys the first, and so does every `make -j$(nproc)`. `os.cpu_count()` obeys the second, from Python 3.13.
const CORE_COUNT_VARIABLES: [&str; 4] =
    ["OMP_NUM_THREADS", "PYTHON_CPU_COUNT", "PYTEST_XDIST_AUTO_NUM_WORKERS", "GOMAXPROCS"];

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(vec![Probe::new("cores", || observe(cx))])
}

fn observe(cx: &Context) -> Result<Finding> {
    let online = hardware::online_cores();
    let allowed = hardware::allowed_cores();
    let (share, bound) = match cgroups(cx).cpu_quota()? {
        Some(quota) if quota < allowed as f64 => (quota, "its control group's quota"),
        _ if allowed < online => (allowed as f64, "its CPU affinity"),
        _ => (allowed as f64, "the machine"),
    };
    let usable = share.ceil() as usize;
    let needed = cx.profile.setting(&settings::host_cpu::CORES)?;
    let has = format!("{bound} gives the run {share} of {}", text::count(online, "core"));
    if share < needed as f64 {
        return Ok(Finding::fail(format!("Tests could time out: {has}, and the profile asks for {needed}."))
            .advice("give the run more cores, or lengthen its timeouts")
            .excusable(Excuse::Machine));
    }
    let told = cx.launch.env.get(CORE_COUNT_VARIABLES[0]).and_then(|told| told.parse::<usize>().ok());
    if usable * 2 > online || told.is_some_and(|told| told <= usable) {
        return Ok(Finding::pass(text::sentence(&has)));
    }
    let usable = usable.to_string();
    // Those that are set already are somebody's choice, unless it is the one that was just found too high.
    let unset = CORE_COUNT_VARIABLES
        .into_iter()
        .filter(|&name| name == CORE_COUNT_VARIABLES[0] || cx.launch.env.get(name).is_none());
    let fix = cx.export(&unset.map(|name| (name, usable.as_str())).collect::<Vec<_>>());
    Ok(Finding::warn(format!("Builds and tests could crawl: {has}, but tools would start {online} threads.")).fix(fix))
}
