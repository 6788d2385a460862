//! What ordinary work would meet in the agent's shell, seen by a script that runs there, under its sandbox.

mod programs;
mod python;
mod toolchain;
mod variables;

use std::path::Path;

use itertools::Itertools;
use programs::Terminal;
use toolchain::{FETCHED, Project, Toolchain};

use super::{folder::Folder, remedy};
use crate::{
    Result,
    agent::driver::Remedy,
    change::Format,
    check::Finding,
    host::{Command, Env, fs},
    profile::Work,
    rehearse::scenario::AgentSetup,
    text,
};

pub struct Survey<'a> {
    /// Runs the script in the shell itself, so that it meets that shell's functions, aliases and options.
    pub command: String,
    setup: &'a AgentSetup,
    /// The environment in which the agent was started.
    env: &'a Env,
    project: Project,
    toolchains: Vec<(&'static Toolchain, &'static str)>,
    terminal: Option<Terminal>,
}

/// What the script printed: the kind, name and value of each fact.
struct Facts<'a>(Vec<(&'a str, &'a str, &'a str)>);

impl<'a> Facts<'a> {
    fn parse(printed: &'a str) -> Self {
        let fact = |line: &'a str| line.split_once("pf|")?.1.splitn(3, '|').collect_tuple();
        Self(printed.lines().filter_map(fact).collect())
    }

    fn all(&self, kind: &str, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |fact| fact.0 == kind && fact.1 == name).map(|fact| fact.2)
    }

    /// `None` if it is empty.
    fn get(&self, kind: &str, name: &str) -> Option<&'a str> {
        self.all(kind, name).next().filter(|value| !value.is_empty())
    }

    /// Whether it has the script's first fact and its last.
    fn are_whole(&self) -> bool {
        self.all("alias", "cp").next().is_some() && self.get("survey", "end").is_some()
    }

    fn variable(&self, name: &str) -> Option<&'a str> {
        self.get("variable", name)
    }
}

impl<'a> Survey<'a> {
    /// Puts the script in `folder`.
    pub fn start(setup: &'a AgentSetup, env: &'a Env, folder: &Folder) -> Result<Self> {
        let project = Project::around(&setup.dir);
        let toolchains = project.toolchains();
        let terminal = if toolchains.is_empty() { None } else { Terminal::start(setup, env) };
        let survey =
            Self { command: format!(". ./{}/survey.sh", folder.name), setup, env, project, toolchains, terminal };
        let mut lines = vec![include_str!("survey.sh").to_owned()];
        lines.extend(survey.variable_lines());
        lines.extend(survey.program_lines());
        lines.extend(survey.python_line(folder)?);
        lines.extend(survey.cache_lines());
        lines.push("pf_say survey end yes\n".into());
        folder.add("survey.sh", &lines.join("\n"))?;
        Ok(survey)
    }

    /// `printed` is what the agent's shell made of the script. If the agent was not allowed to run it, a plain shell with
    /// the same environment does, which can show a fault but not rule one out.
    pub fn judge(mut self, printed: &str) -> Vec<Finding> {
        let facts = Facts::parse(printed);
        if facts.are_whole() {
            return self.warnings(&facts).unwrap_or_else(|| {
                vec![Finding::pass("Its shell has the variables, programs and caches that the project needs.")]
            });
        }
        let plain = Command::shell(&self.command, self.env).dir(&self.setup.dir).in_sandbox().run();
        let printed = plain.map(|output| output.text()).unwrap_or_default();
        let facts = Facts::parse(&printed);
        let warnings = if facts.are_whole() { self.warnings(&facts) } else { None };
        warnings.unwrap_or_else(|| vec![Finding::skip("It did not run the script that looks at its shell.")])
    }

    fn warnings(&mut self, facts: &Facts) -> Option<Vec<Finding>> {
        let terminal = self.terminal.take().map(Terminal::finish).unwrap_or_default();
        let terminal = &Facts::parse(&terminal);
        let mut findings = self.judge_variables(facts);
        findings.extend(self.judge_missing_variables(facts, terminal));
        findings.extend(self.judge_programs(facts, terminal));
        findings.extend(self.judge_python(facts));
        if self.setup.job.may_need(Work::Edit) && facts.get("unwritable", "workspace").is_none() {
            findings.extend(self.judge_caches(facts));
            findings.extend(self.judge_network(facts));
            findings.extend(judge_overwriting(facts));
        }
        (!findings.is_empty()).then_some(findings)
    }

    fn cache_lines(&self) -> Vec<String> {
        let mut lines = vec!["pf_cache workspace .".into(), r#"pf_cache cache "${TMPDIR:-/tmp}""#.into()];
        let caches = self.toolchains.iter().flat_map(|(toolchain, _)| toolchain.caches);
        lines.extend(caches.map(|cache| format!(r#"pf_cache cache "{}" {}"#, cache.dir, cache.ask)));
        lines.extend(FETCHED.map(|(lock, _, dir)| format!(r#"[ -d "{dir}" ] || pf_say unfetched {lock} yes"#)));
        lines
    }

    fn judge_caches(&self, facts: &Facts) -> Option<Finding> {
        let dirs: Vec<_> = facts.all("unwritable", "cache").unique().collect();
        if dirs.is_empty() {
            return None;
        }
        let shown = text::list(dirs.iter().map(|dir| self.show(dir)));
        let message =
            format!("Its commands cannot write {shown}, so what needs a cache or a temporary file there will fail.");
        let is_open_outside = |dir: &&str| Path::new(dir).is_absolute() && fs::may_write_under(Path::new(dir));
        if !dirs.iter().all(is_open_outside) {
            return Some(
                Finding::warn(message)
                    .advice(format!("let {} write there, or move the cache", self.setup.job.user.name)),
            );
        }
        let warning =
            Finding::warn(message).advice("let its sandbox write there, or move the cache into the workspace");
        Some(remedy::carrying(warning, Remedy::WritableDirs(dirs.into_iter().map(Into::into).collect())))
    }

    /// A sandbox without a network is usual, and hurts only while something has yet to be fetched.
    fn judge_network(&self, facts: &Facts) -> Option<Finding> {
        facts.variable(self.setup.agent.spec().driver.offline_variable?)?;
        let package = self.project.tree("package.json", Format::Json);
        let has_packages = ["dependencies", "devDependencies"].iter().any(|key| {
            let mut wanted = package[key].as_object().into_iter().flat_map(|table| table.values());
            wanted.any(|source| source.as_str().is_some_and(|source| !source.starts_with("file:")))
        });
        let is_unfetched = |(lock, remote, _): &&(&str, &str, &str)| {
            facts.get("unfetched", lock).is_some()
                && self.project.text(lock).is_some_and(|listed| listed.contains(remote))
                && self.project.find("vendor").is_none()
        };
        let lacking =
            if has_packages && ["node_modules", ".pnp.cjs"].iter().all(|name| self.project.find(name).is_none()) {
                "what package.json depends on".into()
            } else if let Some((lock, ..)) = FETCHED.iter().find(is_unfetched) {
                format!("what {lock} lists")
            } else {
                python::missing_distribution(facts)?.into()
            };
        let warning = Finding::warn(format!("Its sandbox has no network, and {lacking} is not installed."));
        Some(remedy::carrying(warning.advice("install the project's dependencies before the run"), Remedy::Network))
    }

    fn show(&self, path: impl AsRef<Path>) -> String {
        self.setup.job.user.shorten(path.as_ref())
    }
}

/// Finds the guards against overwriting that a person keeps in their shell, and that an agent copies into its own.
fn judge_overwriting(facts: &Facts) -> Option<Finding> {
    let asks = |name: &&str| {
        let mut words = facts.get("alias", name).unwrap_or_default().split([' ', '\'']);
        words.any(|word| {
            word == "--interactive" || (word.starts_with('-') && !word.starts_with("--") && word.contains('i'))
        })
    };
    let asking: Vec<_> = ["cp", "mv", "rm"].into_iter().filter(asks).collect();
    let mut lines = Vec::new();
    if !asking.is_empty() {
        lines.push(format!("In its shell an alias makes {} ask first, and nobody will answer.", text::list(asking)));
    }
    if facts.get("shell", "options").is_some_and(|options| options.contains('C')) {
        lines.push("Its shell has noclobber set, so `>` fails on a file that exists.".into());
    }
    let advice = "in the shell's start-up files, set that only for an interactive shell";
    (!lines.is_empty()).then(|| Finding::warn(lines.join("\n")).advice(advice))
}
