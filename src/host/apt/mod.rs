//! apt, never interactive. Pins and extra sources are given for one command, and leave nothing in `/etc/apt`.

mod busy;
pub mod config;
pub mod deb;
pub mod dpkg;
pub mod key;
mod status;
pub mod verify;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

pub use busy::Busy;
use itertools::Itertools;
use nix::unistd::geteuid;
use status::Status;
use tempfile::TempDir;

use super::{Command, Env, command::Output, fs, progress};
use crate::{Error, Result, error::ErrorContext, text};

/// Versions by package.
pub type Versions = BTreeMap<String, String>;

const INSTALL_TIMEOUT: Duration = Duration::from_secs(3600);
const QUERY_TIMEOUT: Duration = Duration::from_secs(600);

/// A configuration file that was changed on this machine is kept.
const KEEP_CONFIGURATION: [&str; 2] = ["--force-confdef", "--force-confold"];

const UNSYNCED: (&str, &str) = ("Dpkg::Options::", "--force-unsafe-io");

/// apt closes this descriptor for dpkg and the packages' scripts, so it cannot be standard output itself.
const STATUS_FD: &str = "-oAPT::Status-Fd=3";

pub struct Apt {
    env: Env,
    timeout: Duration,
    scratch: TempDir,
    options: BTreeMap<&'static str, String>,
    /// The directory of its configuration.
    etc: PathBuf,
    /// The files that stand for packages, by name.
    debs: BTreeMap<String, PathBuf>,
}

impl Apt {
    /// `timeout` is how long to wait for others who are installing.
    pub fn new(env: &Env, timeout: Duration) -> Result<Self> {
        // apt downloads as the user `_apt`, to whom the caller's own temp directory may be closed.
        let is_open = |dir| fs::stat(dir).is_ok_and(|found| found.mode() & 0o001 != 0);
        let own = fs::canonical(&env.temp_dir());
        let parent = if geteuid().is_root() && !own.ancestors().all(is_open) { Path::new("/tmp") } else { &own };
        let scratch =
            tempfile::Builder::new().prefix("preflight-apt.").tempdir_in(parent).context(|| "cannot prepare apt")?;
        fs::set_dir_mode(scratch.path(), 0o755)?;
        let mut env = env.with_system_path();
        env.extend([
            ("DEBIAN_FRONTEND", "noninteractive"),
            ("APT_LISTCHANGES_FRONTEND", "none"),
            ("NEEDRESTART_SUSPEND", "1"),
            ("UCF_FORCE_CONFFOLD", "1"),
            ("LC_ALL", "C"),
        ]);
        let options = [
            ("DPkg::Lock::Timeout", timeout.as_secs().to_string()),
            ("Dpkg::Use-Pty", "0".into()),
            ("Acquire::Retries", "3".into()),
            ("APT::Install-Recommends", "false".into()),
            // Otherwise a name that no package has is tried as a regular expression.
            ("APT::Cmd::Pattern-Only", "true".into()),
            ("APT::Update::Error-Mode", "any".into()),
        ];
        let etc = env.sysconf().join("apt");
        Ok(Self { env, timeout, scratch, options: options.into(), etc, debs: BTreeMap::new() })
    }

    /// Gives apt a file in place of one of its own, with `text` ahead of what that one holds.
    fn override_file(&mut self, option: &'static str, name: &str, text: String) -> Result<()> {
        let own = fs::read(&self.etc.join(name))?.unwrap_or_default();
        let path = self.scratch.path().join(name);
        fs::replace(&path, &[text.as_bytes(), b"\n", &own].concat(), Some(0o644))?;
        self.options.insert(option, path.display().to_string());
        Ok(())
    }

    /// From here on, keeps package lists of its own, from these sources and the machine's. That needs no root.
    pub fn use_own_lists(&mut self, sources: &[String]) -> Result<()> {
        let lists = self.scratch.path().join("lists");
        fs::create_open_dir(&lists.join("partial"))?;
        self.options
            .extend([("Dir::State::Lists", lists.display().to_string()), ("Acquire::Languages", "none".into())]);
        self.use_own_cache();
        self.override_file("Dir::Etc::SourceList", "sources.list", sources.join("\n"))
    }

    fn use_own_cache(&mut self) {
        self.options.extend([
            ("Dir::Cache::pkgcache", self.scratch.path().join("pkgcache.bin").display().to_string()),
            ("Dir::Cache::srcpkgcache", String::new()),
        ]);
    }

    /// From here on, an install is synced to the disk once, and not file by file. A power cut in the middle of it may
    /// then leave empty files in a package that dpkg calls installed.
    pub fn sync_once(&mut self) {
        self.options.insert(UNSYNCED.0, UNSYNCED.1.into());
    }

    /// Fetches the package list of the source in one file of `sources.list.d`, and keeps nothing.
    pub fn try_source(mut self, list: &OsStr) -> Result<()> {
        self.use_own_lists(&[])?;
        let list = self.etc.join("sources.list.d").join(list);
        self.options
            .extend([("Dir::Etc::SourceList", list.display().to_string()), ("Dir::Etc::SourceParts", "-".into())]);
        let output = self.run_update()?;
        // apt only warns of it.
        let warnings = String::from_utf8_lossy(&output.stderr);
        match warnings.lines().find(|line| line.contains("doesn't have the component")) {
            Some(warning) => Err(Error::new(text::safe(warning))),
            None => self.require_success(output),
        }
    }

    /// From here on, a package that is asked for is installed again if it is at its version already.
    pub fn reinstall(&mut self) {
        self.options.insert("APT::Get::ReInstall", "true".into());
    }

    /// From here on, acts as if nothing were installed, so that [`plan`](Self::plan) lists every dependency.
    pub fn start_from_nothing(&mut self) -> Result<()> {
        let status = self.scratch.path().join("status");
        fs::replace(&status, b"", Some(0o644))?;
        self.options.insert("Dir::State::status", status.display().to_string());
        Ok(())
    }

    /// Chooses these versions wherever they are served. Only those that pass `may_downgrade` replace a newer one.
    pub fn prefer(&mut self, versions: &Versions, may_downgrade: impl Fn(&str) -> bool) -> Result<()> {
        let stanza = |(name, version): (&String, &String)| {
            let priority = if may_downgrade(name) { 1001 } else { 999 };
            format!("Package: {name}\nPin: version {version}\nPin-Priority: {priority}\n\n")
        };
        self.override_file("Dir::Etc::Preferences", "preferences", versions.iter().map(stanza).collect())
    }

    fn command(&self, program: &str, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command<'_> {
        let options = self.options.iter().flat_map(|(name, value)| ["-o".into(), format!("{name}={value}")]);
        Command::new(program, &self.env).arg("-q").args(options).args(words).timeout(QUERY_TIMEOUT)
    }

    pub fn wait(&self) -> Result<()> {
        // Where the locks cannot be seen, apt itself waits for them or says why it cannot.
        Busy::wait_until_free(self.timeout, || Busy::now(&self.env).ok().flatten())
    }

    /// Fails if apt refuses its lists of sources, as all its commands then do. It asks no server.
    pub fn read_sources(&self) -> Result<()> {
        self.require_success(self.command("apt-get", ["indextargets", "--no-release-info"]).run()?)
    }

    /// The error quotes all of apt's complaints, since each may be about another source.
    fn require_success(&self, output: Output) -> Result<()> {
        if output.ok() || output.stderr.is_empty() || output.timed_out() {
            return output.success().map(drop);
        }
        let complaints = self.with_real_paths(&output.stderr).lines().unique().join("\n");
        let complaints = text::excerpt(complaints.as_bytes(), 20);
        Err(Error::new(format!("apt-get {}\n{complaints}", output.exit)))
    }

    pub fn update(&self) -> Result<()> {
        self.require_success(self.run_update()?)
    }

    fn run_update(&self) -> Result<Output> {
        let update = || {
            progress::say("reading apt's package lists");
            run_with_progress(self.command("apt-get", [STATUS_FD, "update"]))
        };
        // `DPkg::Lock::Timeout` does not cover the lock of the lists, which another may take just before us.
        let lost_race = |output: &Output| String::from_utf8_lossy(&output.stderr).contains("Could not get lock");
        let mut output = update()?;
        if lost_race(&output) {
            self.wait()?;
            output = update()?;
        }
        Ok(output)
    }

    /// Returns the packages that a source has in the given version.
    pub fn served(&self, versions: &Versions) -> Result<BTreeSet<String>> {
        self.offered(versions.keys(), |name, version, _| versions.get(name).is_some_and(|it| it == version))
    }

    /// Returns those of the packages for which `accepts` takes a name, a version and the description of its source.
    pub fn offered<'a>(
        &self,
        names: impl ExactSizeIterator<Item = &'a String>,
        accepts: impl Fn(&str, &str, &str) -> bool,
    ) -> Result<BTreeSet<String>> {
        if names.len() == 0 {
            return Ok(BTreeSet::new());
        }
        let table = self.command("apt-cache", ["madison", "--"]).args(names).run()?.success()?;
        let offered = |line: &str| match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
            [name, version, source] if source.ends_with("Packages") && accepts(name, version, source) => {
                Some(name.to_owned())
            }
            _ => None,
        };
        Ok(table.lines().filter_map(offered).collect())
    }

    fn install_command(&self, flags: &[&str], names: &BTreeSet<String>) -> Command<'_> {
        let keep = KEEP_CONFIGURATION.iter().flat_map(|flag| ["-o".into(), format!("Dpkg::Options::={flag}")]);
        let always = ["install", "--yes", "--no-remove", "--allow-downgrades"];
        let names = names.iter().map(|name| self.debs.get(name).map_or(OsStr::new(name), |file| file.as_os_str()));
        // A package may start its service.
        self.command("apt-get", always).args(keep).args(flags).arg("--").args(names).spare_daemons()
    }

    /// What installing these would install or replace.
    pub fn plan(&self, names: &BTreeSet<String>) -> Result<Versions> {
        let output = self.install_command(&["--simulate"], names).run()?;
        let steps = output.text();
        require_install(output)?;
        // "Inst jq [1.5-1] (1.6-2 Debian:12/stable [amd64])"
        let step = |line: &str| {
            let (name, rest) = line.strip_prefix("Inst ")?.split_once(' ')?;
            Some((name.to_owned(), rest.split_once('(')?.1.split(' ').next()?.to_owned()))
        };
        Ok(steps.lines().filter_map(step).collect())
    }

    /// apt marks all that it is asked for as wanted for its own sake. The `dependencies` keep the marks they had.
    pub fn install(&self, names: &BTreeSet<String>, dependencies: &BTreeSet<String>) -> Result<()> {
        let mark = |words: &[&str]| Command::new("apt-mark", &self.env).args(words).arg("--").timeout(QUERY_TIMEOUT);
        let automatic = match dependencies.is_empty() {
            true => String::new(),
            false => mark(&["showauto"]).args(dependencies).run()?.success()?,
        };
        let output = run_with_progress(self.install_command(&[STATUS_FD], names).timeout(INSTALL_TIMEOUT))?;
        if self.options.contains_key(UNSYNCED.0) {
            Command::new("sync", &self.env)
                .args(["-f", "/usr", "/etc", "/var"])
                .timeout(QUERY_TIMEOUT)
                .run()?
                .success()?;
        }
        require_install(output)?;
        if !automatic.is_empty() {
            mark(&["auto"]).args(automatic.lines()).run()?.success()?;
        }
        Ok(())
    }

    /// Finishes what an interrupted dpkg left, if it left anything.
    pub fn finish_interrupted(&self) -> Result<()> {
        let is_unfinished = || dpkg::Database::read(&self.env).map(|found| found.is_some_and(|it| it.is_unfinished()));
        if is_unfinished()? {
            progress::say("finishing an interrupted install");
            let configure = Command::new("dpkg", &self.env).args(KEEP_CONFIGURATION).args(["--configure", "--pending"]);
            // It fails where dependencies were not unpacked yet, and only apt can fetch those.
            configure.timeout(INSTALL_TIMEOUT).spare_daemons().run()?;
        }
        if is_unfinished()? {
            let updated = self.update();
            let mend = self.install_command(&[STATUS_FD, "--fix-broken"], &BTreeSet::new());
            let mended = run_with_progress(mend.timeout(INSTALL_TIMEOUT))?.success();
            mended.or_else(|error| updated.and(Err(error)))?;
        }
        Ok(())
    }
}

/// apt says which dependencies clash on standard output, and only that some do on standard error.
fn require_install(output: Output) -> Result<()> {
    let steps = output.text();
    let (_, clash) = steps.split_once("unmet dependencies:").unwrap_or_default();
    output.success().map(drop).map_err(|error| error.with_output(clash.as_bytes(), 6))
}

/// Runs an `apt-get` that was given [`STATUS_FD`], and says how far it has come. Only the end of its output is kept.
fn run_with_progress(command: Command) -> Result<Output> {
    let mut status = Status::default();
    let mut tail = Vec::new();
    let mut output = command.capture_third().start()?.stream(b'\n', |bytes| {
        let line = String::from_utf8_lossy(bytes);
        if let Some(activity) = status.read(&line) {
            progress::say(activity);
        }
        if !Status::is_status_line(&line) {
            text::push_tail(&mut tail, &[bytes, b"\n"].concat());
        }
    });
    output.stdout.splice(..0, tail);
    Ok(output)
}
