//! `preflight quota run`

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    process::Command,
    sync::Arc,
    time::Duration,
};

use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::acquire::TurnArgs;
use crate::{
    Error, Result,
    cli::print_error,
    error::ErrorContext,
    host::{
        Env,
        background::with_timeout,
        command::{Child, ChildSetup, Exit},
        process::Process,
        relay::Relay,
        stdio::Stream,
        supervisor::{Abort, ProcessTree, Supervisor},
    },
    quota::{LeaseOwner, Permit, Presence, Quota},
    run::invocation::{Invocation, WrapperStep},
    usage::{History, Logs, OutputUsage, RateLimited, Used},
};

/// How long the processes that outlive a stopped command get to end by themselves.
const GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub turn: TurnArgs,
    /// The command and its arguments
    #[arg(required = true, last = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

impl Args {
    pub fn run(&self, supervisor: &Supervisor, this: Process, quota: &Quota) -> Result<u8, Abort> {
        let permit = self.turn.acquire(supervisor, quota, LeaseOwner::Wrapper(this))?;
        let _presence = Presence::admitted(&self.turn.name, permit.lease());
        // A wrapper such as `env` may move the agent's directory.
        let mut env = Env::current();
        let invocation = Invocation::of(&self.command);
        for change in invocation.env() {
            change.apply_to(&mut env);
        }
        let history = History::from_now(&env);
        let moves = invocation
            .steps
            .iter()
            .filter_map(|step| if let WrapperStep::Chdir(dir) = step { Some(dir) } else { None });
        let logs = Logs::of_command(invocation.name(), &invocation.arguments, moves.collect());
        let usage = Arc::new(Mutex::new(OutputUsage::new(quota.settings().count_cached.unwrap_or(true), logs)));
        supervisor.outlive_parent();
        let (tree, mut relay) = match supervisor.start(|| self.spawn(quota, &permit, &usage)) {
            Ok(started) => started,
            Err(error) => {
                permit.settle(0)?;
                return Err(error.into());
            }
        };
        let exit = await_exit(supervisor, tree);
        relay.close();

        let usage = std::mem::take(&mut *usage.lock());
        // The command has run, so a failure from here on is said and does not replace its status.
        let (mut used, limited) = with_timeout(move || Ok(usage.finish(&history))).unwrap_or_else(|error| {
            quota.warn(error);
            (Used::default(), None)
        });
        hold(quota, limited);
        // No request succeeds for nothing. A gateway that reports no usage leaves the agent printing zeros.
        if used.tokens() == 0 && matches!(exit, Exit::Exited(0)) {
            used.is_complete = false;
        }
        if used.lacks_log {
            quota.warn(Error::new("the call's log was not found, so its usage is not known; give `inspect` --json, or `mini` an -o of its own"));
        }
        permit.settle_metered(used.parts, used.is_complete);

        let status = exit.status().unwrap_or(1);
        supervisor.die_with_parent();
        // A signal that came after the command's end counts only if the reader is behind.
        let is_delivered = relay.flush(Duration::from_secs(1));
        let hand_over = move || relay.hand_over().map_err(|error| Error::new(error.to_string()));
        let handed_over = if is_delivered { hand_over().map_err(Abort::Error) } else { supervisor.wait(hand_over) };
        let failure = match handed_over {
            Ok(()) => return Ok(status),
            Err(Abort::Error(error)) => error.message,
            Err(Abort::Signal(_)) => io::ErrorKind::Interrupted.to_string(),
        };
        // The command's own write succeeded, so only we can say that the output was lost.
        print_error(&Error::new(format!("cannot write the command's output: {failure}")));
        Ok(status.max(1))
    }

    fn spawn(&self, quota: &Quota, permit: &Permit, usage: &Arc<Mutex<OutputUsage>>) -> Result<(Child, Relay)> {
        let mut command = Command::new(&self.command[0]);
        permit.share_with(command.args(&self.command[1..]));
        // A program acts otherwise when it loses its terminal, so that is left to it unless it will print JSON.
        let asks_for_json = self.command.iter().any(|word| word.as_encoded_bytes().ends_with(b"json"));
        let relayed: &[_] = if asks_for_json || !io::stdout().is_terminal() { &[Stream::Stdout] } else { &[] };
        let quota = quota.clone();
        let usage = usage.clone();
        let tap = move |output: &[u8]| hold(&quota, usage.lock().feed(output));
        let relay = Relay::connect(&mut command, relayed, tap)?;
        // If both of our processes are killed, nobody is left to end the tree. The command then gets a signal that a
        // launcher can pass on to the real agent, and whatever has inherited this file keeps the slot until it ends.
        let inherited = permit.liveness_file()?.into_iter().map(Into::into).collect();
        let setup = ChildSetup { death_signal: Some(Signal::SIGTERM), inherited, ..ChildSetup::default() };
        let child = Child::spawn(command, setup).context(|| format!("cannot start {}", self.command[0].display()))?;
        Ok((child, relay))
    }
}

/// Holds every caller back if the command has reported a 429.
fn hold(quota: &Quota, limited: Option<RateLimited>) {
    if let Some(RateLimited(retry_after)) = limited {
        quota.hold_or_warn(retry_after);
    }
}

/// If the call is cut short in any way, its whole tree is ended: the command may be only a launcher around the agent.
fn await_exit(supervisor: &Supervisor, mut tree: ProcessTree) -> Exit {
    loop {
        tree.poll(Duration::MAX);
        if supervisor.is_orphan() {
            tree.end(Duration::ZERO);
            return Exit::Signalled(Signal::SIGKILL as i32);
        }
        if let Some(exit) = tree.exit {
            if tree.must_stop || matches!(exit, Exit::Signalled(_)) {
                tree.end(GRACE);
            }
            return exit;
        }
    }
}
