//! The agent's sandbox cannot start on this host, or forbids the work.

use super::problems;
use crate::{
    Result,
    agent::{Agent, Fails, Origin, Problem, Requirement, Sandbox},
    change::Fix,
    check::{Cache, CheckId, Context, Excuse, Finding, Probe},
    host::confinement,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |agent: &'static dyn Agent| {
        let observe = move || {
            let Some(sandbox) = agent.sandbox() else { return Ok(Finding::pass("It runs without one.")) };
            let problem = unmet(cx, agent, &sandbox)?.or(sandbox.forbids.map(|problem| (problem, None)));
            let finding = problem
                .and_then(|(problem, excuse)| Some(problems::judge(cx, agent.name(), problem)?.excusable(excuse)));
            Ok(finding
                .unwrap_or_else(|| Finding::pass("It starts, and forbids nothing that the run is known to need.")))
        };
        Probe::new(agent.name(), observe).of_agent(agent.name())
    };
    Ok(cx.agents().map(probe).collect())
}

/// The first thing that the sandbox needs and this host lacks, with an excuse if that lies with the kernel.
fn unmet(cx: &Context, agent: &dyn Agent, sandbox: &Sandbox) -> Result<Option<(Problem, Option<Excuse>)>> {
    let name = agent.name();
    let origin = &sandbox.origin;
    let on_path = |program| agent.env().which(program, &cx.launch.workspace);
    let fails = if matches!(origin, Origin::Default(_)) { Fails::UnlessFlagged } else { Fails::IfUsed };
    let broken = |why: &str| {
        let message = format!("Every command will fail, since {name}'s sandbox ({origin}) cannot start.\n{why}");
        Problem::new(fails, message, sandbox.turn_off.clone())
    };
    for need in &sandbox.needs {
        let problem = match need {
            Requirement::Program(any) => any.iter().all(|program| on_path(program).is_none()).then(|| {
                let missing = any.join(" or ");
                let (fails, effect) =
                    if sandbox.optional { (Fails::Never, "go without a sandbox") } else { (fails, "fail") };
                let message =
                    format!("{name} will {effect}: its sandbox ({origin}) needs {missing}, which is not on PATH.");
                Problem::new(fails, message, Fix::advice(format!("install {missing}, or turn the sandbox off")))
                    .stops(CheckId::REHEARSE_SHELL)
            }),
            Requirement::Namespaces { bundled, mounts_proc } => {
                // It is run, so a relative entry of PATH must not find it in the workspace.
                let bwrap = agent.env().which("bwrap", "/".as_ref()).or(bundled.clone());
                static REFUSALS: Cache<Result<Option<String>>, (Option<std::path::PathBuf>, bool)> = Cache::new();
                let refusal = cx.cached(&REFUSALS, (bwrap.clone(), *mounts_proc), || {
                    confinement::namespace_refusal(bwrap.as_deref(), *mounts_proc)
                });
                // A rehearsal has a `/proc` of its own, and so cannot tell whether this one is in the way.
                let stops = (!mounts_proc).then_some(CheckId::REHEARSE_SHELL);
                refusal.clone()?.map(|why| Problem { stops, ..broken(&why) })
            }
            Requirement::Landlock => (!confinement::has_landlock()).then(|| {
                broken("This kernel has no Landlock. A newer kernel has, and a newer agent does not need it.")
                    .stops(CheckId::REHEARSE_SHELL)
            }),
        };
        if let Some(problem) = problem {
            let is_kernels = !matches!(need, Requirement::Program(_));
            return Ok(Some((problem, is_kernels.then_some(Excuse::Machine))));
        }
    }
    Ok(None)
}
