//! Describes a program whose output is captured, and starts it.

use std::{
    borrow::Cow,
    ffi::{OsStr, OsString},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Stdio},
    time::Duration,
};

use super::{
    child::Child,
    exit::Output,
    offline,
    orphans::CommandGuard,
    setup::{ChildSetup, OwnNetwork},
};
use crate::{
    Result, bail,
    host::{Env, fs},
};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// A program to start with exactly the given environment, no terminal, and five seconds unless told otherwise.
/// It runs as the [actor](Env::actor) whose environment that is.
/// What it leaves running ends with it: its process group always, and its daemons as [`orphans`](super::orphans) describes.
pub struct Command<'a> {
    program: String,
    arguments: Vec<OsString>,
    env: Cow<'a, Env>,
    dir: PathBuf,
    input: Vec<u8>,
    timeout: Duration,
    subreaper: bool,
    spare_daemons: bool,
    stdout_as_third: bool,
    without_network: bool,
}

impl<'a> Command<'a> {
    pub fn new(program: impl AsRef<OsStr>, env: &'a Env) -> Self {
        let program = program.as_ref().to_string_lossy().into_owned();
        Self {
            program,
            arguments: Vec::new(),
            env: Cow::Borrowed(env),
            dir: "/".into(),
            input: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            subreaper: true,
            spare_daemons: false,
            stdout_as_third: false,
            without_network: false,
        }
    }

    pub fn shell(script: &str, env: &'a Env) -> Self {
        Self::new("/bin/sh", env).args(["-c", script])
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub fn variable(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.to_mut().set(name, value);
        self
    }

    pub fn without_variable(mut self, name: &str) -> Self {
        self.env.to_mut().remove(name);
        self
    }

    /// The working directory; `/` by default.
    pub fn dir(self, dir: &Path) -> Self {
        Self { dir: dir.into(), ..self }
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Leaves its orphans to process 1, as in a real run, and out of a kill's reach. This is for a sandbox, which
    /// ends them. Otherwise they stay below it, as zombies if it does not reap them.
    pub fn in_sandbox(self) -> Self {
        Self { subreaper: false, ..self }.spare_daemons()
    }

    /// If it exits in time, what it has left running stays. This is for a fix that may mean to start a service, and so
    /// never runs beside a check.
    pub fn spare_daemons(self) -> Self {
        Self { spare_daemons: true, ..self }
    }

    /// Captures what it writes to descriptor 3 along with its standard output.
    pub fn capture_third(self) -> Self {
        Self { stdout_as_third: true, ..self }
    }

    /// Gives it an empty network of its own, where the machine allows a namespace.
    pub fn without_network(self) -> Self {
        Self { without_network: true, ..self }
    }

    /// Runs it to its own exit, whoever still holds its output. At the deadline its whole tree is killed.
    /// An error means that it could not be started.
    pub fn run(self) -> Result<Output> {
        Ok(self.start()?.finish())
    }

    /// Starts it, so that the caller can exchange lines with it until the timeout.
    pub fn start(self) -> Result<Child> {
        self.env.actor().clone().act(|| self.spawn())
    }

    fn spawn(mut self) -> Result<Child> {
        for (name, value) in offline::variables() {
            self = self.variable(name, value);
        }
        let Some(path) = self.env.which(&self.program, &self.dir) else {
            if self.program.contains('/') {
                bail!("{} is not an executable file", self.program);
            }
            bail!("`{}` is not on PATH", self.program);
        };
        if !fs::is_dir(&self.dir)? {
            bail!("cannot start {} in {}: there is no such folder", self.program, self.dir.display());
        }
        let mut command = process::Command::new(&path);
        command.args(&self.arguments).env_clear().envs(self.env.raw()).current_dir(&self.dir);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let guard = CommandGuard::begin(self.spare_daemons);
        // A worker has no terminal, and adopts daemons itself. With no setup std need not fork, which in a large process
        // costs more than most commands do.
        let setup = if guard.leaves_daemons && !self.spare_daemons && !self.stdout_as_third && !self.without_network {
            command.process_group(0);
            None
        } else {
            Some(ChildSetup {
                new_session: true,
                subreaper: self.subreaper,
                stdout_as_third: self.stdout_as_third,
                own_network: self.without_network.then(OwnNetwork::new),
                ..ChildSetup::default()
            })
        };
        let mut child = fs::attempt("start", "a program's start", &path, || Child::spawn(command, setup))?;
        child.name = self.program;
        child.timeout = self.timeout;
        child.guard = Some(guard);
        child.send(&self.input);
        Ok(child)
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::signal::Signal;

    use super::*;
    use crate::host::{
        background::poll_until,
        command::{Exit, OUTPUT_LIMIT},
        process::{Process, signal},
    };

    fn run(script: &str, timeout: Duration) -> Output {
        Command::shell(script, &Env::default()).timeout(timeout).input(vec![b'x'; 1 << 20]).run().unwrap()
    }

    #[test]
    fn large_input_and_output_do_not_deadlock() {
        assert_eq!(run("cat", Duration::from_secs(30)).stdout.len(), 1 << 20);
    }

    #[test]
    fn a_program_that_cannot_start_is_an_error_and_one_without_a_shebang_runs() {
        let dir = tempfile::tempdir().unwrap();
        let env = Env::default();
        let make = "echo '#!/no/such/shell' >broken; echo 'echo $1' >plain; chmod +x broken plain";
        assert!(Command::shell(make, &env).dir(dir.path()).run().unwrap().ok());
        let run = |name| Command::new(name, &env).arg("a b").dir(dir.path()).run();
        assert!(run("./broken").is_err_and(|error| error.message.contains("No such file")));
        assert_eq!(run("./plain").unwrap().text(), "a b");
    }

    /// Whether the process whose id a script printed comes to an end.
    fn ends(output: &Output) -> bool {
        let pid = output.text().parse().unwrap();
        poll_until(Duration::from_secs(30), || !Process::find(pid).is_some_and(|process| process.is_running()))
    }

    #[test]
    fn a_grandchild_that_holds_the_output_is_no_timeout_and_is_ended() {
        let output = run("sleep 600 & echo $!", Duration::from_secs(30));
        assert!(output.ok() && ends(&output));
    }

    #[test]
    fn a_spared_grandchild_stays() {
        let output = Command::shell("sleep 600 & echo $!", &Env::default()).spare_daemons().run().unwrap();
        let pid = output.text().parse().unwrap();
        let stayed = Process::find(pid).is_some_and(|process| process.is_running());
        signal(pid, Signal::SIGKILL);
        assert!(stayed);
    }

    #[test]
    fn the_deadline_kills_a_daemonised_grandchild() {
        let output = run("(setsid sleep 600 & echo $!); sleep 600", Duration::from_secs(1));
        assert!(output.timed_out() && ends(&output));
    }

    #[test]
    fn a_child_that_another_has_reaped_is_not_waited_for() {
        let child = Command::shell("exit 0", &Env::default()).timeout(Duration::from_secs(30)).start().unwrap();
        nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(child.pid()), None).unwrap();
        assert_eq!(child.finish().exit, Exit::Unseen);
    }

    #[test]
    fn a_flood_ends_at_the_deadline_in_bounded_memory() {
        let output = run("yes", Duration::from_millis(300));
        assert!(output.timed_out() && output.stdout.len() <= OUTPUT_LIMIT);
    }
}
