//! The commands with which preflight starts its own parts. They have a parser of their own, so that they appear in no
//! help or completion, and a worker does not build the whole command line.

use std::process::ExitCode;

use crate::{
    Result, bail, converge, engine,
    fleet::{
        Task, bridge, push,
        worker::{serve, serve_in_sandbox},
    },
    host::sandbox,
    profile::AgentName,
    rehearse::{self, ProxyId, proxy},
    run,
};

#[derive(clap::Parser)]
pub enum InternalCommand {
    /// Do one task, speaking the worker's protocol on standard input and output
    Worker { task: String },
    /// Start a worker, and pass bytes between it and an ssh session
    Bridge { arguments: Vec<String> },
    /// Run a program in a throwaway copy of the machine, which the first line of standard input describes
    Sandbox { program: String, arguments: Vec<String> },
    /// Stand in front of one of an agent's MCP servers, in a rehearsal
    McpProxy {
        #[arg(value_parser = agent)]
        agent: AgentName,
        server: usize,
    },
}

impl InternalCommand {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Worker { task } => worker(&task)?,
            Self::Bridge { arguments } => bridge::run(&arguments)?,
            Self::Sandbox { program, arguments } => return Ok(sandbox::init::run(&program, &arguments)),
            Self::McpProxy { agent, server } => proxy::serve(ProxyId(agent, server))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn worker(task: &str) -> Result<()> {
    match task {
        engine::Inspect::NAME => serve::<engine::Inspect>(),
        engine::Plan::NAME => serve::<engine::Plan>(),
        engine::Apply::NAME => serve::<engine::Apply>(),
        engine::Generations::NAME => serve::<engine::Generations>(),
        engine::Rollback::NAME => serve::<engine::Rollback>(),
        engine::Gc::NAME => serve::<engine::Gc>(),
        engine::Init::NAME => serve::<engine::Init>(),
        engine::SaveProfile::NAME => serve::<engine::SaveProfile>(),
        engine::Pin::NAME => serve::<engine::Pin>(),
        push::Survey::NAME => serve::<push::Survey>(),
        push::Resolve::NAME => serve::<push::Resolve>(),
        push::Gather::NAME => serve::<push::Gather>(),
        push::Receive::NAME => serve::<push::Receive>(),
        run::ReadinessCheck::NAME => serve::<run::ReadinessCheck>(),
        run::PrepareShell::NAME => serve::<run::PrepareShell>(),
        converge::Converge::NAME => serve::<converge::Converge>(),
        converge::Trial::NAME => serve_in_sandbox::<converge::Trial>(),
        engine::Rehearse::NAME => serve::<engine::Rehearse>(),
        rehearse::SandboxedRehearsal::NAME => serve_in_sandbox::<rehearse::SandboxedRehearsal>(),
        _ => bail!("a worker has no task named `{task}`"),
    }
}

fn agent(name: &str) -> Result<AgentName, serde_json::Error> {
    serde_json::from_value(name.into())
}
