//! A variable that a server needs does not reach it.

use std::collections::BTreeMap;

use crate::{
    Result,
    agent::{Adjustment, Agent, Server, UnexpandedVar},
    change::Fix,
    check::{Context, Finding, Probe},
    profile::{Declaration, Mcp, TOOLS_VARIABLE},
};

/// One variable that must arrive.
struct RequiredVariable {
    variable: String,
    /// Why it does not; `None` if it does.
    problem: Option<String>,
    certain: bool,
    declared: bool,
    fix: Fix,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |(agent, server): (&dyn Agent, &Server)| {
        let mut needs = declared(cx, agent, server);
        let unexpanded = server.unexpanded.iter().map(|unexpanded| repair(agent, server, unexpanded));
        for need in sandbox(cx, agent, server).into_iter().chain(unexpanded) {
            if needs.iter().all(|known| known.variable != need.variable) {
                needs.push(need);
            }
        }
        let mut probe = Probe::judged(server.subject(), judge(&needs)).of_server(cx, server);
        for need in needs.iter().filter(|need| need.declared) {
            let declaration = Declaration::ServerVariable(server.agent, server.name.clone(), need.variable.clone());
            probe = probe.declares(declaration, need.fix.edits());
        }
        probe
    };
    Ok(cx.servers().filter(|(_, server)| server.is_stdio() || !server.unexpanded.is_empty()).map(probe).collect())
}

/// The variables of `[env]` and `[tools]`, and the server's own `env` and `secrets`, for a server that the profile names.
fn declared(cx: &Context, agent: &dyn Agent, server: &Server) -> Vec<RequiredVariable> {
    let is_for_it = |declared: &&Mcp| declared.is_for(server.agent) && server.is_stdio();
    let Some(declared) = cx.profile.mcp.get(&server.name).filter(is_for_it) else { return Vec::new() };
    let need = |variable: &String, wanted: &str, adjustment| RequiredVariable {
        variable: variable.clone(),
        problem: match server.env.get(variable) {
            Some(found) if found == wanted => None,
            Some(_) => Some("arrives with another value".into()),
            None => Some(dropped(agent, variable)),
        },
        certain: true,
        declared: true,
        fix: agent.adjust(&server.name, adjustment),
    };
    let values: BTreeMap<_, _> = cx.profile.env.iter().chain(&declared.env).collect();
    let values = values.into_iter().map(|(variable, value)| need(variable, value, Adjustment::Set { variable, value }));
    // A secret with no value is for the `secret` check to report.
    let secrets = declared
        .secrets
        .iter()
        .filter_map(|name| Some(need(name, cx.launch.secrets.get(name)?.expose(), Adjustment::Forward(name))));
    // PATH arrives, but a login shell that the server starts would go back to the tools in force.
    let tools = cx.launch.toolset.as_ref().and(cx.launch.env.get(TOOLS_VARIABLE)).map(|dir| RequiredVariable {
        certain: !cx.options.run_provides_env,
        ..need(&TOOLS_VARIABLE.into(), dir, Adjustment::Forward(TOOLS_VARIABLE))
    });
    values.chain(secrets).chain(tools).collect()
}

fn dropped(agent: &dyn Agent, variable: &str) -> String {
    match agent.env().get(variable) {
        Some(_) => format!("does not arrive, since {} does not pass it on", agent.name()),
        None => "does not arrive".into(),
    }
}

/// As root, any server may start an agent that refuses to run as root unless a variable allows it.
fn sandbox(cx: &Context, agent: &dyn Agent, server: &Server) -> Option<RequiredVariable> {
    if !cx.launch.user.is_root() || !server.is_stdio() {
        return None;
    }
    let (worker, guard) = cx.agents().find_map(|worker| Some((worker.name(), worker.permissions().root_guard?)))?;
    // The worker's own servers inherit the variable once the worker itself has it.
    if worker == server.agent && !guard.is_satisfied() {
        return None;
    }
    let variable = guard.variable;
    let value = guard.value;
    if let Some(declared) = cx.profile.mcp.get(&server.name)
        && (declared.env.contains_key(variable) || cx.profile.env.contains_key(variable))
    {
        return None;
    }
    let only_exported = guard.found.as_ref().is_some_and(|found| found.is_inherited()) && guard.is_satisfied();
    let problem = format!("{}, so {worker} may refuse to run as this server's worker", dropped(agent, variable));
    Some(RequiredVariable {
        variable: format!("{variable}={value}"),
        problem: (server.env.get(variable) != Some(value)).then_some(problem),
        certain: only_exported || cx.relies_on(worker),
        declared: false,
        fix: agent.adjust(&server.name, Adjustment::Set { variable, value }).disposable(),
    })
}

fn repair(agent: &dyn Agent, server: &Server, unexpanded: &UnexpandedVar) -> RequiredVariable {
    let variable = &unexpanded.variable;
    RequiredVariable {
        variable: variable.clone(),
        problem: Some(unexpanded.reason.clone()),
        certain: unexpanded.certain,
        declared: false,
        fix: match &unexpanded.advice {
            Some(advice) => Fix::advice(advice),
            None => agent.adjust(&server.name, Adjustment::Forward(variable)),
        },
    }
}

fn judge(needs: &[RequiredVariable]) -> Finding {
    let mut unmet: Vec<_> = needs.iter().filter_map(|need| Some((need, need.problem.as_ref()?))).collect();
    // Uncertain faults are reported only once the certain ones are cured, so that their fixes hold none back.
    let certain = unmet.iter().any(|(need, _)| need.certain);
    unmet.retain(|(need, _)| need.certain == certain);
    let Some(grade) = unmet.iter().map(|(need, _)| need.fix.grade).min() else {
        return Finding::pass("Every variable that it is known to need arrives.");
    };
    let lines: Vec<_> = unmet.iter().map(|(need, problem)| format!("{} {problem}.", need.variable)).collect();
    let fixes = unmet.iter().map(|(need, _)| need.fix.clone()).filter(|fix| fix.grade == grade);
    Finding::fail_if(certain, lines.join("\n")).fix(Fix::all(fixes))
}
