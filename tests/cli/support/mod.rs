//! A scratch machine for each test.

pub mod agents;
#[path = "../../../src/api/mod.rs"]
pub mod api;
mod disk;
pub mod http;
mod model;
mod picture;
pub mod process;
mod sshd;
mod systemd;
mod throwaway;

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    io::{Read, Seek},
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::ExitStatusExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

pub use disk::Disk;
pub use model::Model;
pub use picture::{Picture, assert_same};
use serde_json::Value;
use sha2::{Digest, Sha256};
pub use sshd::Sshd;
pub use systemd::Systemd;
use tempfile::TempDir;
pub use throwaway::{Network, throwaway, throwaway_with, tools};

/// The binary under test. CI points this at the installed, static build.
pub fn binary() -> PathBuf {
    std::env::var_os("PREFLIGHT_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_preflight").into(), PathBuf::from)
}

/// The names of the profiles that are built into it.
pub fn built_in_profiles() -> Vec<String> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles")).unwrap();
    let mut names: Vec<_> = files.map(|file| file.unwrap().path().file_stem().unwrap().display().to_string()).collect();
    names.sort();
    names
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// All that a scratch machine has on its PATH, besides git: an agent on the real PATH must stay out of sight.
const PROGRAMS: &str = "sh bash cat chmod cp cut date dirname echo env false grep head id kill ln ls mkdir mv printenv \
                        printf rm sed setsid sleep sort tail test touch tr true wc yes";

/// An empty home, a workspace, a private `/etc` and PATH, and an otherwise empty environment.
///
/// In paths given to its methods, `~/` is the home and a relative path starts at the workspace.
pub struct Machine {
    root: TempDir,
    pub env: BTreeMap<String, OsString>,
    /// A shell script that starts preflight as `"$@"`, under a limit or as another user.
    pub through: Option<String>,
}

impl Default for Machine {
    fn default() -> Self {
        Self::new()
    }
}

impl Machine {
    pub fn new() -> Self {
        let root = tempfile::Builder::new().prefix("pf").tempdir().unwrap();
        let mut machine = Self { root, env: BTreeMap::new(), through: None };
        fs::create_dir(machine.root().join("work")).unwrap();
        for (name, folder) in [("HOME", "home"), ("PATH", "bin"), ("TMPDIR", "tmp"), ("PREFLIGHT_SYSCONFDIR", "etc")] {
            let folder = machine.root().join(folder);
            fs::create_dir(&folder).unwrap();
            machine.set(name, folder);
        }
        PROGRAMS.split_whitespace().for_each(|name| machine.link(&which::which(name).unwrap()));
        machine.link(&binary());
        // Or `host.cpu` would warn wherever the tests have only a share of the cores.
        machine.set("OMP_NUM_THREADS", "1");
        // A wrapper, since agents do not pass git's variables on to their servers.
        let git = which::which("git").unwrap();
        machine.program("git", &format!("GIT_CONFIG_NOSYSTEM=1 exec '{}' \"$@\"", git.display()));
        machine
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("~")
            .map_or_else(|_| self.root().join("work").join(path), |rest| self.root().join("home").join(rest))
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Writes an executable. A child process writes it: a descriptor of ours, inherited by another test's child,
    /// would make it "text file busy".
    pub fn executable(&self, path: impl AsRef<Path>, content: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        Ran::of(Command::new("/bin/sh").env_clear().args(["-c", "printf %s \"$1\" >\"$0\""]).arg(&path).arg(content))
            .expect(0);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Puts a shell script on PATH.
    pub fn program(&self, name: &str, script: &str) -> PathBuf {
        self.executable(self.root().join("bin").join(name), &format!("#!/bin/sh\n{script}\n"))
    }

    /// Puts a real program on PATH.
    pub fn link(&self, program: &Path) {
        let link = self.root().join("bin").join(program.file_name().unwrap());
        let _ = fs::remove_file(&link);
        symlink(program, link).unwrap();
    }

    /// Any program, in this machine's environment and workspace.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    /// Runs preflight. It leaves out the rehearsal if an agent is only [laid out](Self::agent), and so cannot work.
    pub fn preflight(&self, arguments: &[&str]) -> Ran {
        let is_laid_out = self.root().join("lib/node_modules").exists() && !arguments.contains(&"rehearse");
        let arguments = [if is_laid_out { &["--skip", "rehearse"][..] } else { &[] }, arguments].concat();
        match &self.through {
            Some(script) => Ran::of(self.command("/bin/sh").args(["-ec", script, "-"]).arg(binary()).args(arguments)),
            None => Ran::of(self.command(binary()).args(arguments)),
        }
    }

    /// What preflight shows on a terminal of this width, without colour.
    pub fn on_terminal(&self, columns: u16, arguments: &[&str]) -> String {
        let size = nix::pty::Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = nix::pty::openpty(&size, None).unwrap();
        let mut command = self.command("/bin/sh");
        command.args(["-ec", self.through.as_deref().unwrap_or("exec \"$@\""), "-"]).arg(binary()).args(arguments);
        let mut child = command.env("NO_COLOR", "1").stdout(terminal.slave).spawn().unwrap();
        drop(command);
        let mut shown = Vec::new();
        // The end of a terminal's output is an error.
        let _ = fs::File::from(terminal.master).read_to_end(&mut shown);
        child.wait().unwrap();
        String::from_utf8_lossy(&shown).replace('\r', "")
    }

    /// Runs a bash script with the system's own tools, such as `mount`.
    pub fn as_administrator(&self, script: &str) {
        assert!(std::env::var_os("PREFLIGHT_TEST_INSIDE").is_some(), "the system is changed only inside `throwaway`");
        Ran::of(self.command("/bin/bash").env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").args(["-ec", script])).expect(0);
    }

    pub fn sh(&self, script: &str) -> Ran {
        Ran::of(self.command("/bin/sh").args(["-ec", script]))
    }

    /// Writes `~/profile.toml` and makes it the profile of every later command.
    pub fn profile(&mut self, text: &str) {
        let path = self.write("~/profile.toml", text);
        self.set("PREFLIGHT_PROFILE", path);
    }
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    /// 128 plus the signal, if one ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        Self::within(Duration::from_secs(120), command)
    }

    pub fn within(deadline: Duration, command: &mut Command) -> Self {
        let mut files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let mut child =
            command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap()).spawn().unwrap();
        let finished = eventually(deadline, || child.try_wait().unwrap().is_some());
        let _ = child.kill();
        let status = child.wait().unwrap();
        let [stdout, stderr] = files.each_mut().map(|file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        assert!(finished, "{command:?} did not finish\n{stdout}\n{stderr}");
        Self { status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()), stdout, stderr }
    }

    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }

    /// The first host's findings with this id, from a JSON report; the worst comes first.
    #[track_caller]
    pub fn findings(&self, id: &str) -> Vec<Value> {
        let report = self.json();
        let findings = report["hosts"][0]["findings"].as_array().unwrap_or_else(|| panic!("{report:#}"));
        findings.iter().filter(|finding| finding["id"] == id).cloned().collect()
    }

    /// The worst status of a check, or "absent".
    #[track_caller]
    pub fn status_of(&self, id: &str) -> String {
        self.findings(id).first().map_or("absent", |finding| finding["status"].as_str().unwrap()).to_owned()
    }
}

/// Waits until `holds`, and says whether it came to hold in time.
pub fn eventually(deadline: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > deadline {
            return false;
        }
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
}
