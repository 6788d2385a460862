//! `preflight quota run`

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    process::Command,
    time::Duration,
};

use nix::{
    sys::{
        prctl::{set_child_subreaper, set_pdeathsig},
        signal::Signal,
    },
    unistd::{getpid, getppid},
};
use rustix::io::{FdFlags, fcntl_setfd};

use super::{
    Turn,
    relay::Relay,
    supervisor::{Abort, Supervisor},
};
use crate::{
    Error, Result,
    cli::complain,
    error::Doing,
    host::{Env, command::Ending},
    meter::{History, Meter, RateLimited, Used},
    quota::{Owner, Permit, Presence, Quota},
    run::{errand::patiently, invocation::Invocation, tree::Tree},
};

/// How long the processes that outlive a stopped command get to end by themselves.
const GRACE: Duration = Duration::from_secs(2);

pub const NOT_STARTED: u8 = crate::run::Ending::NOT_STARTED;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    turn: Turn,
    /// The command and its arguments
    #[arg(required = true, last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Args {
    pub fn name(&self) -> &str {
        &self.turn.name
    }

    pub fn run(&self, supervisor: &Supervisor, quota: &Quota) -> Result<u8, Abort> {
        let permit = supervisor.acquire(quota, self.turn.request(Owner::Wrapper(supervisor.front_process.clone())))?;
        let _presence = Presence::admitted(self.name(), permit.lease());
        // A wrapper such as `env` may move the agent's folder.
        let mut env = Env::current();
        for change in Invocation::of(&self.command).env() {
            change.apply_to(&mut env);
        }
        let history = History::from_now(&env);
        supervisor.outlive_front();
        let (pid, mut relay) = match self.start(&permit) {
            Ok(started) => started,
            Err(error) => {
                permit.settle(0)?;
                return Err(error.into());
            }
        };
        supervisor.front.stand_aside();

        let mut meter = Meter::new(quota.settings().count_cached.unwrap_or(true));
        let hold = |limited: Option<RateLimited>| {
            limited.map_or(Ok(()), |RateLimited(time)| quota.hold(time)).unwrap_or_else(|error| quota.complain(error));
        };
        let ending = attend(supervisor, pid, &mut relay, &mut |output| hold(meter.feed(output)));
        // The command has run, so a failure from here on is said and does not replace its status.
        let (mut used, limited) = patiently(move || Ok(meter.finish(&history))).unwrap_or_else(|error| {
            quota.complain(error.into());
            (Used::default(), None)
        });
        hold(limited);
        // No request succeeds for nothing. A gateway that reports no usage leaves the agent printing zeros.
        if used.tokens() == 0 && matches!(ending, Ending::Exited(0)) {
            used.is_complete = false;
        }
        permit.settle_metered(used.parts, used.is_complete).unwrap_or_else(|error| quota.complain(error));

        let mut status = match ending {
            Ending::Exited(status) => status as u8,
            Ending::Signalled(signal) => 128 + signal as u8,
            Ending::TimedOut(_) | Ending::Unseen => 1,
        };
        supervisor.die_with_front();
        if let Err(error) = relay.finish(&supervisor.front.signals) {
            // The command's own write succeeded, so only we can say that the output was lost.
            complain(&Error::new(format!("cannot write the command's output: {error}")));
            status = status.max(1);
        }
        Ok(status)
    }

    /// Returns the command's pid.
    fn start(&self, permit: &Permit) -> Result<(i32, Relay)> {
        let failed = || format!("cannot start {}", self.command[0].display());
        let mut command = Command::new(&self.command[0]);
        permit.share_with(command.args(&self.command[1..]));
        // A program acts otherwise when it loses its terminal, so that is left to it unless it will print JSON.
        let asks_for_json = self.command.iter().any(|word| word.as_encoded_bytes().ends_with(b"json"));
        let relay = if asks_for_json || !io::stdout().is_terminal() {
            Relay::connect(&mut command).doing(failed)?
        } else {
            Relay::default()
        };
        set_child_subreaper(true).doing(failed)?;
        // If both of our processes are killed, nobody is left to end the tree. The command then gets a signal that a
        // launcher can pass on to the real agent, and whatever has inherited the witness keeps the slot until it ends.
        let witness = permit.witness()?;
        let supervisor = getpid();
        // SAFETY: these are plain system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                witness.iter().try_for_each(|file| fcntl_setfd(file, FdFlags::empty()))?;
                set_pdeathsig(Signal::SIGTERM)?;
                if getppid() == supervisor { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
            });
        }
        Ok((command.spawn().doing(failed)?.id() as i32, relay))
    }
}

/// Passes signals down and output up, until the command ends and all that it wrote has been `seen`. If the call is cut
/// short in any way, its whole tree has ended too: the command may be only a shell or a launcher around the agent.
fn attend(supervisor: &Supervisor, pid: i32, relay: &mut Relay, seen: &mut dyn FnMut(&[u8])) -> Ending {
    let signals = &supervisor.front.signals;
    let mut tree = Tree::new(pid, signals);
    let ending = loop {
        if !relay.step(signals, seen) {
            continue;
        }
        tree.tend(Duration::ZERO);
        if supervisor.is_orphan() {
            tree.end(Duration::ZERO);
            break Ending::Signalled(Signal::SIGKILL as i32);
        }
        if let Some(ending) = tree.ending {
            if tree.must_stop || matches!(ending, Ending::Signalled(_)) {
                tree.end(GRACE);
            }
            break ending;
        }
    };
    relay.drain(seen);
    ending
}
