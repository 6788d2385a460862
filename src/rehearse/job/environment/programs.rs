//! Whether the agent's shell has the project's programs, and the same ones as the run and a person's terminal.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use itertools::Itertools;

use super::{
    Facts, Survey,
    toolchain::{NODE, PYTHON, Toolchain},
    variables::NEEDED,
};
use crate::{
    agent::driver::Remedy,
    change::Format,
    check::Finding,
    host::{Command, Env, command::Child, fs},
    rehearse::{job::remedy, scenario::AgentSetup},
    text,
};

/// How long the terminal's shell may still take once the agent has done its work.
const TERMINAL_TIMEOUT: Duration = Duration::from_secs(2);
/// The status of `timeout` once it has stopped a program.
const TIMED_OUT: &str = "124";
const SYSTEM_DIRS: [&str; 4] = ["/bin", "/usr/bin", "/usr/local/bin", "/usr/sbin"];
/// Each names the environment that somebody chose for the run.
pub const CHOICES: [&str; 3] = ["VIRTUAL_ENV", "CONDA_PREFIX", "NVM_BIN"];

/// The shell that a person gets, which starts while the agent works.
pub struct Terminal(Child);

impl Terminal {
    pub fn start(setup: &AgentSetup, env: &Env) -> Option<Self> {
        let shell = env.non_empty("SHELL").map_or(&*setup.job.user.shell, Path::new);
        // Start-up files may print anything, before and after.
        let mut print = String::from(r#"printf '\npf|terminal|PATH|%s\n' "$PATH""#);
        for name in NEEDED.split_whitespace() {
            print += &format!(r#"; [ -z "${{{name}-}}" ] || echo 'pf|terminal|{name}|set'"#);
        }
        let command = Command::new(shell, env).args(["-l", "-c", r#"exec "$0" -i -c "$1""#]).arg(shell).arg(print);
        command.variable("HISTFILE", "/dev/null").dir(&setup.dir).in_sandbox().start().ok().map(Self)
    }

    /// Returns the facts that it printed.
    pub fn finish(mut self) -> String {
        self.0.set_timeout(TERMINAL_TIMEOUT);
        self.0.finish().text()
    }
}

impl Survey<'_> {
    pub(super) fn program_lines(&self) -> Vec<String> {
        let names = self.toolchains.iter().flat_map(|(toolchain, _)| toolchain.programs).unique();
        let trials =
            self.toolchains.iter().filter_map(|(toolchain, _)| Some((toolchain.programs[0], toolchain.trial?)));
        let trials = trials.map(|(program, arguments)| format!("pf_try {program} {program} {arguments}"));
        names.map(|name| format!("pf_find {name}")).chain(trials).collect()
    }

    pub(super) fn judge_programs(&self, facts: &Facts, terminal: &Facts) -> Vec<Finding> {
        let terminal = terminal.get("terminal", "PATH").map(|path| self.env.clone().with("PATH", path));
        let mut findings = Vec::new();
        for (toolchain, marker) in self.toolchains.iter().unique_by(|(toolchain, _)| toolchain.programs) {
            if toolchain.programs == PYTHON.programs && self.own_venv().is_some() {
                continue;
            }
            let name = toolchain.programs[0];
            let finding = self.misplaced(toolchain, marker, facts, terminal.as_ref());
            let finding = finding.or_else(|| facts.get("program", name).and_then(|_| failed_start(name, facts)));
            // npm comes and goes with node.
            if name != "npm" || findings.is_empty() {
                findings.extend(finding);
            }
        }
        if findings.is_empty() {
            findings.extend(self.judge_node_version(facts));
        }
        findings
    }

    fn misplaced(&self, toolchain: &Toolchain, marker: &str, facts: &Facts, terminal: Option<&Env>) -> Option<Finding> {
        let name = toolchain.programs[0];
        let on = |env: &Env| toolchain.programs.iter().find_map(|name| env.which(name, &self.setup.dir));
        let of_run = on(self.env);
        if let Some(of_terminal) = terminal.and_then(on)
            && self.is_passed_over(&of_terminal, of_run.as_deref())
        {
            let here = of_run.map_or("none".into(), |program| self.show(program));
            let message = format!(
                "At a terminal `{name}` is {}, and the run has {here}: only the shell's start-up files, such as ~/.bashrc, put it on PATH.",
                self.show(&of_terminal)
            );
            let dir = fs::dir_of(&of_terminal);
            let warning = Finding::warn(message).advice(format!("name {} in run.path", self.show(dir)));
            return Some(remedy::carrying(warning, Remedy::PathDir(dir.into())));
        }
        let of_shell = toolchain.programs.iter().find_map(|name| facts.get("program", name)).map(PathBuf::from);
        let instead = match (&of_run, of_shell) {
            (None, None) => {
                let warning = Finding::warn(format!("The project has {marker}, and its shell finds no `{name}`."));
                return Some(warning.advice(format!("install {name}, or name its folder in run.path")));
            }
            (Some(_), None) => "none".into(),
            (Some(of_run), Some(of_shell)) if is_system(&of_shell) && differs(of_run, &of_shell) => self.show(of_shell),
            _ => return None,
        };
        let warning =
            Finding::warn(format!("The run's `{name}` is {}, and its shell has {instead}.", self.show(of_run?)));
        Some(warning.advice("keep the agent's settings and the shell's start-up files from resetting PATH"))
    }

    /// Whether the run lacks a program that was prepared for a person, and not because it was given another on purpose.
    fn is_passed_over(&self, prepared: &Path, of_run: Option<&Path>) -> bool {
        let Some(of_run) = of_run else { return true };
        let is_chosen = CHOICES.iter().filter_map(|name| self.env.non_empty(name)).any(|dir| of_run.starts_with(dir));
        let is_outranked = !is_system(of_run) && self.env.path().iter().any(|dir| dir == fs::dir_of(prepared));
        differs(prepared, of_run) && !is_chosen && !is_outranked && !is_in_venv(of_run)
    }

    fn judge_node_version(&self, facts: &Facts) -> Option<Finding> {
        let found = facts.all("output", NODE.programs[0]).find_map(|line| nodejs_semver::Version::parse(line).ok())?;
        let engines = self.project.tree("package.json", Format::Json)["engines"]["node"].as_str().map(str::to_owned);
        // A file that pins a release is seldom meant to the digit.
        let pinned = [".nvmrc", ".node-version"].into_iter().find_map(|file| {
            let major: u64 = self.project.text(file)?.trim().trim_start_matches('v').split('.').next()?.parse().ok()?;
            Some((file, major.to_string()))
        });
        let mut wanted = engines.map(|range| ("package.json", range)).into_iter().chain(pinned);
        let (file, range) =
            wanted.find(|(_, range)| nodejs_semver::Range::parse(range).is_ok_and(|range| !range.satisfies(&found)))?;
        let warning = Finding::warn(format!("Its shell has node {found}, and {file} asks for {range}."));
        Some(warning.advice("name the folder of that version in run.path"))
    }
}

/// Reports a program whose trial failed, unless it may have wanted to fetch itself, which only a rehearsal cannot.
pub(super) fn failed_start(name: &str, facts: &Facts) -> Option<Finding> {
    let output = facts.all("output", name).join("\n");
    if ["0", TIMED_OUT].contains(&facts.get("status", name)?)
        || output.contains("download")
        || output.contains("syncing channel")
    {
        return None;
    }
    let is_error = |line: &&str| line.to_ascii_lowercase().contains("error") && !line.contains("throw");
    let quote = output.lines().find(is_error).unwrap_or(&output);
    let warning =
        Finding::warn(format!("In its shell, `{name}` cannot start.")).append(&text::excerpt(quote.as_bytes(), 3));
    Some(warning.advice("repair that install, or unset the variable that misleads it"))
}

fn is_system(program: &Path) -> bool {
    SYSTEM_DIRS.iter().any(|dir| fs::dir_of(program) == Path::new(dir))
}

fn is_in_venv(program: &Path) -> bool {
    fs::is_visible(&fs::dir_of(program).with_file_name("pyvenv.cfg"))
}

/// Whether `prepared` is not the system's, and is another program than `other`. A venv's python is a link to the
/// system's, and yet has other packages.
fn differs(prepared: &Path, other: &Path) -> bool {
    !is_system(prepared)
        && prepared != other
        && (is_in_venv(prepared) || fs::canonical(prepared) != fs::canonical(other))
}
