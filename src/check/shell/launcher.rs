//! The ways in which a run gets started, and the PATH that each gives it.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::{
    Error, Result,
    check::{Cache, Context, settings::Launcher},
    host::{Command, Env, fs},
    text,
};

impl Launcher {
    /// Whether this host could start a run that way.
    pub fn is_present(self, cx: &Context) -> bool {
        match self {
            Self::Ssh => fs::is_visible(&cx.launch.sysconf.join("ssh/sshd_config")) && family(cx).is_some(),
            Self::Login | Self::Terminal => family(cx).is_some(),
            Self::Service => true,
        }
    }

    /// Whether it reads a file to which `change::shell::hooks` adds its line.
    pub fn reads_snippet(self, cx: &Context) -> bool {
        match family(cx) {
            Some(ShellFamily::Bash | ShellFamily::Zsh) => self != Self::Service,
            Some(ShellFamily::Posix) => self == Self::Login,
            Some(ShellFamily::Fish) | None => false,
        }
    }

    /// The user's start-up file that it reads last, if it [reads the snippet](Self::reads_snippet).
    pub fn last_file(self, cx: &Context) -> Option<PathBuf> {
        let (preferred, usual): (&[&str], _) = match (family(cx)?, self) {
            _ if !self.reads_snippet(cx) => return None,
            (ShellFamily::Bash, Self::Login) => (&[".bash_profile", ".bash_login"], ".profile"),
            (ShellFamily::Bash, _) => (&[], ".bashrc"),
            (ShellFamily::Zsh, Self::Login) => (&[".zlogin", ".zprofile"], ".zshenv"),
            (ShellFamily::Zsh, Self::Terminal) => (&[".zshrc"], ".zshenv"),
            (ShellFamily::Zsh, _) => (&[], ".zshenv"),
            _ => (&[], ".profile"),
        };
        let home = &cx.launch.user.home;
        Some(preferred.iter().map(|name| home.join(name)).find(|file| fs::is_visible(file)).unwrap_or(home.join(usual)))
    }

    /// An environment whose PATH is the one that this launcher gives.
    pub fn env(self, cx: &Context) -> Result<&'static Env> {
        static ENVS: Cache<Result<Env>, Launcher> = Cache::new();
        let ask = || match self {
            Self::Service => Ok(Env::default().with("PATH", system_path(cx, true))),
            Self::Login | Self::Ssh => self.start(cx, &session_env(cx)),
            // An interactive bash trims its history file as it starts.
            Self::Terminal => self.start(cx, &Self::Login.env(cx)?.clone().with("HISTFILE", "/dev/null")),
        };
        cx.try_cached(&ENVS, self, ask)
    }

    /// `env`, with the PATH that the user's shell ends up with when it is started this way.
    pub fn start(self, cx: &Context, env: &Env) -> Result<Env> {
        let Some(family) = family(cx) else { return Ok(env.clone()) };
        let home = &cx.launch.user.home;
        let moved = cx.launch.sysconf != Path::new("/etc") && matches!(family, ShellFamily::Bash | ShellFamily::Posix);
        let (flags, files): (&[&str], Vec<PathBuf>) = match (self, family) {
            // A shell cannot be told of another /etc, so it is handed the files that it would read.
            (Self::Login, _) if moved => {
                let own = [".bash_profile", ".bash_login", ".profile"].map(|name| home.join(name));
                let own = own
                    .into_iter()
                    .skip(if family == ShellFamily::Bash { 0 } else { 2 })
                    .find(|own| fs::is_visible(own));
                (&[], [cx.launch.sysconf.join("profile")].into_iter().chain(own).collect())
            }
            (Self::Terminal, ShellFamily::Bash) if !fs::is_visible(&home.join(".bashrc")) => (&[], Vec::new()),
            (Self::Terminal, ShellFamily::Bash) if moved => (&["--norc", "-i"], vec![home.join(".bashrc")]),
            (Self::Login, _) => (&["-l"], Vec::new()),
            (Self::Terminal, _) => (&["-i"], Vec::new()),
            // bash reads it when it sees that sshd started it, though it is not interactive.
            (_, ShellFamily::Bash) => (&[], vec![home.join(".bashrc")]),
            _ => (&[], Vec::new()),
        };
        let files = files.iter().filter(|file| fs::is_visible(file));
        let reads: String = files.map(|file| format!(". {}\n", text::shell_word(file))).collect();
        if flags.is_empty() && reads.is_empty() && matches!(family, ShellFamily::Bash | ShellFamily::Posix) {
            return Ok(env.clone());
        }
        // Start-up files may print anything, before and after.
        let script = format!(r#"{reads}printf '\000PATH=%s\000' "$PATH""#);
        let output = Command::new(shell(cx), env).args(flags).args(["-c", &script]).run()?;
        match output.text().split('\0').find_map(|field| field.strip_prefix("PATH=")) {
            Some(path) => Ok(env.clone().with("PATH", path)),
            None => {
                let shell = shell(cx).display();
                Err(Error::new(format!("{shell} never gets to its command {self}: it {}", output.exit))
                    .hint("keep whatever waits, exits or starts another shell out of its start-up files"))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ShellFamily {
    Bash,
    Zsh,
    Fish,
    Posix,
}

fn shell(cx: &Context) -> &Path {
    cx.launch.env.non_empty("SHELL").map_or(&cx.launch.user.shell, Path::new)
}

/// `None` for `nologin`, and for a shell whose flags we do not know.
fn family(cx: &Context) -> Option<ShellFamily> {
    let family = match shell(cx).file_name()?.to_str()? {
        "bash" => ShellFamily::Bash,
        "zsh" => ShellFamily::Zsh,
        "fish" => ShellFamily::Fish,
        "sh" | "dash" | "ash" | "ksh" | "mksh" => ShellFamily::Posix,
        _ => return None,
    };
    fs::is_visible(shell(cx)).then_some(family)
}

/// systemd's PATH, which is also what sshd and login give to root. Other users get no `sbin`.
fn system_path(cx: &Context, with_sbin: bool) -> String {
    let dirs = ["usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin", "sbin", "bin"].into_iter();
    let dirs = dirs.filter(|dir| with_sbin || !dir.ends_with("sbin"));
    dirs.map(|dir| cx.launch.system_dir(dir).display().to_string()).join(":")
}

/// What sshd or login hands to the shell. PAM adds `/etc/environment`.
fn session_env(cx: &Context) -> Env {
    let user = &cx.launch.user;
    let mut env = Env::default().with("PATH", system_path(cx, user.is_root())).with("SHELL", shell(cx));
    let added = fs::read(&cx.launch.sysconf.join("environment")).ok().flatten().unwrap_or_default();
    // pam_env drops comments and quotes, and expands nothing: `PATH="$PATH:/opt/bin"` loses the system's directories.
    for line in String::from_utf8_lossy(&added).split('\n') {
        let line = line.split('#').next().unwrap_or_default().trim_start();
        let assignment = line.trim_start_matches("export ").split_once('=');
        env.extend(assignment.map(|(name, value)| (name, value.trim_end_matches(' ').trim_matches(['"', '\'']))));
    }
    env.with("HOME", &user.home).with("USER", &user.name).with("LOGNAME", &user.name)
}
