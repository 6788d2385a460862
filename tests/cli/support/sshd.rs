//! A real sshd on loopback, for a test inside `throwaway`.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;

use super::{Machine, Ran, eventually};

/// As process 1 of new namespaces: turns an overlay of the root `$1` into the machine, and runs the rest there.
/// `$0` is sshd's folder, which keeps its path.
const BOOT: &str = r#"
    image=$1; shift
    mkdir "$0/upper" "$0/work" "$0/root"
    mount -t overlay -o "lowerdir=$image,upperdir=$0/upper,workdir=$0/work" none "$0/root"
    cd "$0/root"
    mount -t proc none proc
    mount -t sysfs -o ro none sys
    mount --rbind /dev dev
    mount -t tmpfs none dev/shm
    mkdir -p run/sshd ".$0"
    cp -p "$0"/*key* "$0/sshd_config" ".$0"
    pivot_root . mnt
    umount --lazy /mnt
    "$@" & wait
"#;

/// Lets in every user who has the test's key. Dropping it stops it.
pub struct Sshd {
    folder: TempDir,
    process: Child,
    pub port: u16,
}

impl Sshd {
    /// Serves the throwaway machine itself, whose `/root` and `/home` start empty.
    pub fn start() -> Self {
        Self::with("")
    }

    /// With these lines of `sshd_config`, which win over the usual ones.
    pub fn with(settings: &str) -> Self {
        Self::launch(settings, |_| Command::new("env"))
    }

    /// Serves a copy of a root file system that has openssh-server, as mmdebstrap makes. The copy has its own
    /// mounts, processes and name, and the test's network.
    pub fn in_copy_of(root: &Path) -> Self {
        Self::launch("", |folder| {
            let mut command = Command::new("unshare");
            command.args(["--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child", "sh", "-ec", BOOT]);
            command.args([folder, root]);
            command
        })
    }

    fn launch(settings: &str, launcher: impl FnOnce(&Path) -> Command) -> Self {
        assert!(std::env::var_os("PREFLIGHT_TEST_INSIDE").is_some(), "sshd is started only inside `throwaway`");
        fs::create_dir_all("/run/sshd").unwrap();
        let folder = tempfile::Builder::new().prefix("sshd").tempdir().unwrap();
        let (here, port) =
            (folder.path().display(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
        let keys =
            format!("cd {here}; chmod 755 .; for key in host_key key; do ssh-keygen -qt ed25519 -N '' -f $key; done");
        Ran::of(Command::new("sh").args(["-ec", &keys])).expect(0);
        let write = |name: &str, text: String| fs::write(folder.path().join(name), text).unwrap();
        write(
            "known_hosts",
            format!("[127.0.0.1]:{port} {}", fs::read_to_string(format!("{here}/host_key.pub")).unwrap()),
        );
        write(
            "sshd_config",
            format!(
                "{settings}\nListenAddress 127.0.0.1:{port}\nHostKey {here}/host_key\nAuthorizedKeysFile {here}/key.pub\n\
                 StrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\n\
                 LogLevel VERBOSE\n"
            ),
        );
        // The quickest key exchange, since the tests log in often.
        write(
            "ssh_config",
            format!(
                "HostName 127.0.0.1\nPort {port}\nUser root\nIdentityFile {here}/key\nIdentitiesOnly yes\n\
                 IdentityAgent none\nUserKnownHostsFile {here}/known_hosts\nGlobalKnownHostsFile none\n\
                 KexAlgorithms curve25519-sha256\n"
            ),
        );
        let mut command = launcher(folder.path());
        command.args(["/usr/sbin/sshd", "-D", "-e", "-f", &format!("{here}/sshd_config")]);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").stdin(Stdio::null()).stdout(Stdio::null());
        let process = command.stderr(File::create(folder.path().join("log")).unwrap()).spawn().unwrap();
        let sshd = Self { folder, process, port };
        assert!(eventually(Duration::from_secs(60), || sshd.log().contains("Server listening")), "{}", sshd.log());
        sshd
    }

    /// One of `ssh_config`, `known_hosts`, `key` and `host_key.pub`. To `ssh_config`, every name is this server and
    /// the default user is root.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Where the test finds a path that was made in a [copy](Self::in_copy_of).
    pub fn made(&self, path: &str) -> PathBuf {
        self.file("upper").join(path.trim_start_matches('/'))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.file("log")).unwrap()
    }

    /// `preflight` on `machine`, with ssh at hand and set up for this server. Add the command, and `-H vm`.
    pub fn command(&self, machine: &Machine) -> Command {
        machine.link(&which::which("ssh").unwrap());
        let mut command = machine.command(super::binary());
        command.arg("--ssh-config").arg(self.file("ssh_config"));
        command
    }

    /// Runs `preflight ARGUMENTS -H vm` on `machine`.
    pub fn preflight(&self, machine: &Machine, arguments: &[&str]) -> Ran {
        Ran::within(Duration::from_secs(600), self.command(machine).args(arguments).args(["-H", "vm"]))
    }

    /// Has root's shell on the server run `script`.
    pub fn sh(&self, script: &str) -> Ran {
        Ran::of(self.ssh(script).stdin(Stdio::null()))
    }

    /// The command that has root's shell on the server run `script`, with this command's standard input.
    pub fn ssh(&self, script: &str) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(self.file("ssh_config")).args(["-oBatchMode=yes", "vm", script]);
        ssh
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
