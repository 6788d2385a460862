//! What the shell's Python makes of the project.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::Value;

use super::{Facts, Survey, programs::failed_start, toolchain::PYTHON};
use crate::{
    Result, agent::find_version, change::Format, check::Finding, host::fs, rehearse::job::folder::Folder,
    text::shell_word,
};

const NAME: &str = "python";
const MAX_DISTRIBUTIONS: usize = 20;

impl Survey<'_> {
    pub(super) fn own_venv(&self) -> Option<PathBuf> {
        let config = self.project.find(".venv/pyvenv.cfg").or_else(|| self.project.find("venv/pyvenv.cfg"))?;
        Some(fs::dir_of(&config).into())
    }

    /// Returns the directories of the project's own packages: all in `src`, or else the one that has its name.
    fn packages(&self) -> Vec<PathBuf> {
        let named = self.project.tree("pyproject.toml", Format::Toml)["project"]["name"]
            .as_str()
            .map(|name| name.replace('-', "_"));
        let mut dirs = self.project.find("src").and_then(|src| fs::list(&src).ok()).unwrap_or_default();
        dirs.extend(named.and_then(|name| self.project.find(&name)));
        dirs.retain(|dir| dir.extension().is_none() && fs::is_visible(&dir.join("__init__.py")));
        dirs
    }

    /// Returns the names of what the project always depends on.
    fn distributions(&self) -> Vec<String> {
        let project = self.project.tree("pyproject.toml", Format::Toml);
        let listed = self.project.text("requirements.txt").unwrap_or_default();
        let declared = project["project"]["dependencies"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let always = declared.chain(listed.lines()).filter(|line| !line.contains([';', '/']));
        let names =
            always.filter_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).next());
        names.filter(|name| name.starts_with(char::is_alphanumeric)).take(MAX_DISTRIBUTIONS).map(Into::into).collect()
    }

    pub(super) fn python_line(&self, folder: &Folder) -> Result<Option<String>> {
        if self.project.marker(&PYTHON).is_none() {
            return Ok(None);
        }
        folder.add("survey.py", include_str!("python.py"))?;
        let packages = self.packages().iter().filter_map(|dir| dir.file_name().map(shell_word)).join(" ");
        // Whether they are installed matters only where they cannot be fetched.
        let distributions = match self.setup.agent.spec().driver.offline_variable {
            Some(offline) => self.distributions().iter().map(|name| format!("${{{offline}:+{name}}}")).join(" "),
            None => String::new(),
        };
        let run =
            |python: &str| format!("pf_try {NAME} {python} -B {}/survey.py {packages} -- {distributions}", folder.name);
        Ok(Some(match self.own_venv() {
            Some(venv) => run(&shell_word(venv.join("bin/python"))),
            None => format!(
                "if command -v python3 >/dev/null; then {}; elif command -v python >/dev/null; then {}; fi",
                run("python3"),
                run("python")
            ),
        }))
    }

    pub(super) fn judge_python(&self, facts: &Facts) -> Vec<Finding> {
        if let Some(failure) = failed_start(NAME, facts) {
            return vec![failure];
        }
        let mut findings = Vec::from_iter(self.judge_python_version(facts));
        findings.extend(self.packages().into_iter().find_map(|package| self.judge_origin(package, facts)));
        if let Some(encoding) = said(facts, "encoding").filter(|encoding| !encoding.eq_ignore_ascii_case("utf-8")) {
            let warning =
                Finding::warn(format!("In its shell, Python reads and prints text as {encoding}, and fails on UTF-8."));
            findings.push(warning.advice("set LC_ALL = \"C.UTF-8\" under [env]"));
        }
        findings
    }

    fn judge_python_version(&self, facts: &Facts) -> Option<Finding> {
        // These choose an interpreter for themselves.
        if self.own_venv().is_none() && ["uv.lock", "poetry.lock"].iter().any(|lock| self.project.find(lock).is_some())
        {
            return None;
        }
        let found = find_version(said(facts, "version")?)?;
        let project = self.project.tree("pyproject.toml", Format::Toml);
        let wanted = project["project"]["requires-python"].as_str()?;
        // Python's comparisons mean what Cargo's do, and its other operators do not parse.
        if semver::VersionReq::parse(wanted).ok()?.matches(&found) {
            return None;
        }
        let warning = Finding::warn(format!("Its shell has Python {found}, and pyproject.toml asks for {wanted}."));
        Some(warning.advice("name the folder of that version in run.path"))
    }

    fn judge_origin(&self, package: PathBuf, facts: &Facts) -> Option<Finding> {
        let name = package.file_name()?.to_str()?;
        let origin = said(facts, &format!("origin {name}"))?;
        let is_installed_copy = origin.contains("-packages/");
        // Outside `src`, the directory itself usually wins over an installed copy.
        let is_stale = if is_installed_copy { fs::dir_of(&package).ends_with("src") } else { self.is_foreign(origin) };
        let message =
            format!("Python imports {name} from {}, so tests will not see the agent's edits.", self.show(origin));
        is_stale.then(|| {
            Finding::warn(message).advice("give this checkout an environment of its own, with `pip install -e .`")
        })
    }
}

pub(super) fn missing_distribution<'a>(facts: &Facts<'a>) -> Option<&'a str> {
    said(facts, "missing")
}

/// Returns the rest of the line that the script began with `key`.
fn said<'a>(facts: &Facts<'a>, key: &str) -> Option<&'a str> {
    facts.all("output", NAME).find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))
}
