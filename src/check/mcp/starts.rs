//! A server does not start, or starts too late for the first request.

use std::time::Duration;

use super::{
    handshake::{self, Handshake, HandshakeError},
    is_needed,
    runner::PackageRunner,
    start_failure,
};
use crate::{
    Result,
    agent::{Adjustment, Agent, Server, Transport},
    change::Fix,
    check::{CheckId, Context, Finding, Probe, Status},
    text::{self, human},
};

/// What a download on a fresh machine should be allowed.
const COLD_START: Duration = Duration::from_secs(120);

const IN_SCRATCH: &str =
    "It was started in an empty scratch repository, since run.workspace does not name this folder.";

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |(agent, server): (&'static dyn Agent, &'static Server)| {
        let probe = Probe::new(server.subject(), move || observe(cx, agent, server)).of_server(cx, server);
        let program = if let Transport::Stdio { command, .. } = &server.transport { command.as_str() } else { "" };
        let secrets = cx.profile.mcp.get(&server.name).into_iter().flat_map(|declared| &declared.secrets);
        let probe = secrets.fold(probe.in_workspace(cx), |probe, name| probe.explained_by(CheckId::SECRET, name));
        probe
            .explained_by(CheckId::MCP_ENV, server.subject())
            .explained_by(CheckId::PROGRAM, program)
            .explained_by(CheckId::SHELL_PATH, program)
    };
    Ok(cx.servers().map(probe).collect())
}

fn observe(cx: &Context, agent: &dyn Agent, server: &'static Server) -> Result<Finding> {
    let attempt = handshake::of(cx, server)?;
    let finding = match &attempt.result {
        Ok(handshake) => judge(cx, agent, server, handshake),
        Err(problem) => explain(cx, agent, server, problem, attempt.in_scratch),
    };
    Ok(if attempt.in_scratch && !matches!(finding.status, Status::Skip | Status::Warn) {
        finding.append(IN_SCRATCH)
    } else {
        finding
    })
}

fn explain(cx: &Context, agent: &dyn Agent, server: &Server, problem: &HandshakeError, in_scratch: bool) -> Finding {
    let name = agent.name();
    let limit = &server.start_timeout;
    let mut advice = format!("mend the server, or take it out of {name}'s configuration");
    let (status, why) = match problem {
        HandshakeError::Skipped(why) => return Finding::skip(why),
        HandshakeError::TimedOut(_, waited, _) if *waited < limit.value => {
            let message =
                format!("It has not answered after {}, though {name} would wait for {limit}.", human(*waited));
            return Finding::unknown(message).advice(advice + ", or raise checks.\"mcp.starts\".patience");
        }
        HandshakeError::TimedOut(method, _, said) => {
            if let Some(PackageRunner { command, .. }) = PackageRunner::of(server) {
                advice = format!("install it beforehand, so that {command} need not download it as it starts");
            }
            (Status::Fail, format!("it did not answer `{method}` within {limit}.\n{said}"))
        }
        // The network may come back.
        HandshakeError::Unreachable(why) if !is_needed(cx, server) => (Status::Warn, why.clone()),
        HandshakeError::Unreachable(why) | HandshakeError::Refused(why) | HandshakeError::Failed(why) => {
            (Status::Fail, why.clone())
        }
    };
    let cause = start_failure::find(cx, server, in_scratch);
    let why = cause.as_ref().map_or_else(|| text::sentence(why.trim_end()), |cause| cause.message.clone());
    let finding = Finding::new(status, format!("{name} would run without its tools. {why}"));
    match cause.and_then(|cause| cause.path) {
        Some(path) => finding.fix(agent.adjust(&server.name, Adjustment::Set { variable: "PATH", value: &path })),
        None => finding.advice(advice),
    }
}

fn judge(cx: &Context, agent: &dyn Agent, server: &Server, handshake: &Handshake) -> Finding {
    let name = agent.name();
    let took = handshake.own_time();
    let limit = &server.start_timeout;
    let is_needed = is_needed(cx, server);
    let time = if took < handshake.took {
        format!("{} ({} with a core to itself)", human(handshake.took), human(took))
    } else {
        human(took)
    };
    let allow_start = |wanted: Duration| {
        let raise = (limit.value < wanted).then_some(Adjustment::StartTimeout(wanted));
        let adjustments = server.grace.as_ref().map(|_| Adjustment::Await).into_iter().chain(raise);
        Fix::all(adjustments.map(|adjustment| agent.adjust(&server.name, adjustment)))
    };
    let ample = (took * 4).max(Duration::from_secs(30));
    let floating = PackageRunner::of(server).and_then(|runner| runner.floating);
    let first_limit = server.grace.as_ref().unwrap_or(limit);
    let gives_up = format!("It takes {time} to start, and {name} gives up after {limit}.");
    match (&server.grace, floating) {
        _ if took >= limit.value => Finding::fail(gives_up).fix(allow_start(ample)),
        (Some(grace), floating) if handshake.took >= grace.value || is_needed && took > grace.value / 2 => {
            let message =
                format!("It takes {time} to start, and after {grace} the first request goes out without its tools.");
            // An agent keeps one connection where this makes several, so a remote server may just be in time.
            Finding::fail_if(took >= grace.value && server.is_stdio() && is_needed, message)
                .fix(allow_start(floating.map_or(ample, |_| COLD_START)))
        }
        (grace, Some(package)) if grace.is_some() || limit.value < COLD_START => {
            let message = format!("It may download {package} at any start, and {name} waits only {first_limit}.");
            Finding::warn(message + " Pin a version.").fix(allow_start(COLD_START))
        }
        _ if handshake.took >= limit.value || took > limit.value / 2 => Finding::warn(gives_up).fix(allow_start(ample)),
        _ => Finding::pass(format!("It starts in {time}, with {}.", text::count(handshake.tools.len(), "tool"))),
    }
}
