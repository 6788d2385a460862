//! One logged-in connection, and its sessions.
//!
//! The master is started here rather than by the openssh crate, whose master is a daemon that can outlive us, and
//! whose command line always overrides the user's `StrictHostKeyChecking`.

use std::{process::Stdio, time::Duration};

use nix::sys::signal::Signal;
use openssh::{ChildStdin, ChildStdout, RemoteChild, Session};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    process::{Child, Command},
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep, timeout},
};

use super::{client::SshClient, refusal};
use crate::{
    Error, Result,
    error::ErrorContext,
    host::{command::ChildSetup, fs, process},
    text,
    text::human,
};

/// How long what has already happened at the far end may take to show here.
const GRACE: Duration = Duration::from_millis(500);
const ATTEMPTS: u32 = 5;

/// Dropping it ends ssh, and with it every session.
pub struct Connection {
    master: Master,
    mux: Session,
}

impl Connection {
    pub async fn open(client: &SshClient, destination: &str) -> Result<Self> {
        refusal::validate_destination(destination)?;
        let login = async {
            for attempt in 1.. {
                let mut master = Master::start(client, destination)?;
                // The other hosts' logins start first, so that the binaries are hashed while they are under way.
                tokio::task::yield_now().await;
                client.binaries.identities()?;
                let logged_in = master.wait_for_login().await;
                let log = master.log();
                if logged_in {
                    return refusal::changed_key(&log).map_or(Ok(master), Err);
                } else if attempt == ATTEMPTS || !refusal::is_transient(&log) {
                    return Err(refusal::explain(&log));
                }
                sleep(Duration::from_millis(fastrand::u64(50..150) << attempt)).await;
            }
            unreachable!("the last attempt returns")
        };
        let master = timeout(client.options.host_timeout.0, login).await.map_err(|_| {
            Error::new(format!("the host did not let us log in within {}", human(client.options.host_timeout.0)))
                .hint("see that it is up; if it is only slow, raise --host-timeout")
        })??;
        Ok(Self { mux: Session::resume_mux(master.socket().into(), None), master })
    }

    /// Has the host's login shell run `command`.
    pub async fn start(&self, command: &str) -> Result<RemoteCommand<'_>> {
        let piped = openssh::Stdio::piped;
        let started = self.mux.raw_command(command).stdin(piped()).stdout(piped()).stderr(piped()).spawn().await;
        let mut child = started.context(|| "the host refused a session")?;
        let expect = "it was asked for as a pipe";
        Ok(RemoteCommand {
            input: child.stdin().take().expect(expect),
            output: BufReader::new(child.stdout().take().expect(expect)),
            stderr: Stderr { text: spawn_local(read_tail(child.stderr().take().expect(expect))), _child: child },
        })
    }

    pub async fn is_lost(&self) -> bool {
        !matches!(timeout(GRACE, self.mux.check()).await, Ok(Ok(())))
    }

    /// Gives ssh time to disconnect cleanly, which dropping it would not.
    pub async fn close(mut self) {
        self.master.terminate();
        let _ = timeout(GRACE, self.master.process.wait()).await;
    }
}

/// A running command's streams.
pub struct RemoteCommand<'a> {
    pub input: ChildStdin,
    pub output: BufReader<ChildStdout>,
    pub stderr: Stderr<'a>,
}

/// Standard error, which is read all along so that it never fills up.
pub struct Stderr<'a> {
    text: JoinHandle<Vec<u8>>,
    /// ssh closes the session when this is dropped.
    _child: RemoteChild<'a>,
}

impl Stderr<'_> {
    /// Returns its last bytes, once the command has ended.
    pub async fn tail(self) -> Vec<u8> {
        timeout(GRACE, self.text).await.ok().and_then(Result::ok).unwrap_or_default()
    }
}

/// Reads a stream to its end, and keeps the last of it.
pub async fn read_tail(stream: impl AsyncRead + Unpin) -> Vec<u8> {
    let (mut stream, mut kept) = (BufReader::new(stream), Vec::new());
    while let Ok(bytes @ [_, ..]) = stream.fill_buf().await {
        let length = bytes.len();
        text::push_tail(&mut kept, bytes);
        stream.consume(length);
    }
    kept
}

struct Master {
    process: Child,
    dir: TempDir,
}

impl Master {
    fn start(SshClient { ssh, options, dir, .. }: &SshClient, destination: &str) -> Result<Self> {
        let failed = || "cannot start ssh";
        let dir = tempfile::tempdir_in(dir).context(failed)?;
        let mut command = Command::new(ssh);
        if let Some(path) = &options.ssh_config {
            command.arg("-F").arg(path);
        }
        command.args(["-N", "-oControlMaster=yes", "-oControlPersist=no", "-oBatchMode=yes", "-oLogLevel=ERROR"]);
        if options.accept_new_hosts {
            command.arg("-oStrictHostKeyChecking=accept-new");
        }
        command.arg("-S").arg(dir.path().join("socket")).args(["--", destination]);
        let log = fs::create_new(&dir.path().join("log"), 0o600)?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).kill_on_drop(true);
        // Without our terminal, no jump host can prompt. And it ends with us even if we are killed.
        let setup = ChildSetup { new_session: true, death_signal: Some(Signal::SIGTERM), ..ChildSetup::default() };
        setup.apply(command.as_std_mut());
        Ok(Self { process: command.spawn().context(failed)?, dir })
    }

    fn socket(&self) -> std::path::PathBuf {
        self.dir.path().join("socket")
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.dir.path().join("log")).unwrap_or_default()).into_owned()
    }

    /// Returns false if ssh exits first. It makes its socket once it has logged in.
    async fn wait_for_login(&mut self) -> bool {
        let started = Instant::now();
        let socket = self.socket();
        while !socket.exists() {
            let interval = (started.elapsed() / 100).clamp(Duration::from_millis(1), Duration::from_millis(50));
            if timeout(interval, self.process.wait()).await.is_ok() {
                return false;
            }
        }
        true
    }

    /// Signals its whole process group, which holds any `ProxyCommand`.
    fn terminate(&self) {
        if let Some(pid) = self.process.id() {
            process::signal(-(pid as i32), Signal::SIGTERM);
        }
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        self.terminate();
    }
}
