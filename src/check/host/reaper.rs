//! Process 1 never collects orphans, so they stay as zombies until no process can start.

use std::time::Duration;

use crate::{
    Result,
    check::{Context, Finding, Probe},
    host::{background::poll_until, command::orphans, process::Process},
    text,
};

/// Programs that often are a container's process 1, and wait only for their own children.
const NON_REAPERS: [&str; 8] = ["sleep", "tail", "cat", "node", "python", "java", "npm", "uv"];

/// Any other process 1 is tested too once it has this many zombies.
const MANY_ZOMBIES: usize = 32;

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(vec![Probe::new("process 1", || observe(cx))])
}

/// Some sound inits collect only every few seconds, so an orphan is made only where there is cause for doubt.
fn observe(cx: &Context) -> Result<Finding> {
    let Some(init) = Process::find(1) else { return Ok(Finding::skip("It is hidden from this user.")) };
    let zombies = cx.processes().iter().filter(|process| process.parent == 1 && !process.is_running()).count();
    let family = init.name.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
    let timeout = if NON_REAPERS.contains(&family) {
        Duration::from_millis(100)
    } else if zombies >= MANY_ZOMBIES {
        Duration::from_secs(3)
    } else {
        return Ok(Finding::pass(format!("It is {}, and no zombies pile up under it.", init.name)));
    };
    let orphan = orphans::make_one()?;
    // Under a subreaper, such as `preflight run`, the orphan never gets to process 1.
    if poll_until(timeout, || Process::find(orphan).is_none_or(|orphan| orphan.parent != 1)) {
        return Ok(Finding::pass("An orphan was collected."));
    }
    let name = &init.name;
    let zombies = text::count(zombies + 1, "zombie");
    let message =
        format!("In a long run `fork` could start to fail: {name} does not collect orphans, and has {zombies} so far.");
    Ok(Finding::warn(message)
        .advice("start the container with `--init`, or the run with `preflight run`, which collects its own"))
}
