//! Variables that reach the agent's commands and should not, or should and do not.

use std::path::Path;

use itertools::Itertools;

use super::{Facts, Survey, programs::CHOICES, toolchain::PYTHON};
use crate::{change::Format, check::Finding, host::fs, text};

/// Each makes a package manager leave out devDependencies, when it has this value.
const NO_DEV_PACKAGES: [(&str, &str); 8] = [
    ("NODE_ENV", "production"),
    ("NPM_CONFIG_PRODUCTION", "true"),
    ("npm_config_production", "true"),
    ("NPM_CONFIG_OMIT", "dev"),
    ("npm_config_omit", "dev"),
    ("NPM_CONFIG_ONLY", "production"),
    ("npm_config_only", "production"),
    ("YARN_PRODUCTION", "true"),
];
/// Each overrides all of those.
const DEV_PACKAGES: [&str; 2] = ["NPM_CONFIG_INCLUDE", "npm_config_include"];
/// A file of the project, and a variable with the value that aims its tasks at production.
const PRODUCTION: [(&str, &str, &str); 3] =
    [("Gemfile", "RAILS_ENV", "production"), ("Gemfile", "RACK_ENV", "production"), ("mix.exs", "MIX_ENV", "prod")];
/// git sets these for its hooks, and obeys them in any directory.
const GIT_PLACES: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];
const PYTHON_PLACES: [&str; 3] = ["VIRTUAL_ENV", "PYTHONPATH", "PYTHONOPTIMIZE"];
/// What a run has only if its commands need it.
pub const NEEDED: &str = "HOME HTTPS_PROXY https_proxy HTTP_PROXY http_proxy SSL_CERT_FILE NODE_EXTRA_CA_CERTS \
    REQUESTS_CA_BUNDLE LD_LIBRARY_PATH VIRTUAL_ENV CONDA_PREFIX PYTHONPATH JAVA_HOME GOPATH GOPROXY GOFLAGS CARGO_HOME \
    RUSTUP_HOME DOCKER_HOST PIP_INDEX_URL PREFLIGHT_TOOLS";

impl Survey<'_> {
    /// The variables that its commands should get, if the run has them.
    fn needed(&self) -> impl Iterator<Item = &str> {
        let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let names = NEEDED.split_whitespace().chain(self.setup.job.declared_variables.iter().map(String::as_str));
        names.filter(is_name).unique()
    }

    pub(super) fn variable_lines(&self) -> Vec<String> {
        let read = NO_DEV_PACKAGES.map(|(name, _)| name).into_iter().chain(PRODUCTION.map(|(_, name, _)| name));
        let read = read.chain(DEV_PACKAGES).chain(GIT_PLACES).chain(PYTHON_PLACES);
        let read = read.chain(self.setup.agent.spec().driver.offline_variable);
        let values = read.map(|name| format!(r#"[ -z "${{{name}-}}" ] || pf_say variable {name} "${name}""#));
        values
            .chain(self.needed().map(|name| format!(r#"[ -n "${{{name}+set}}" ] || pf_say unset variable {name}"#)))
            .collect()
    }

    pub(super) fn judge_variables(&self, facts: &Facts) -> Vec<Finding> {
        let mut harms = Vec::new();
        let package = self.project.tree("package.json", Format::Json);
        if package["devDependencies"].as_object().is_some_and(|packages| !packages.is_empty())
            && !DEV_PACKAGES.iter().any(|name| facts.variable(name).is_some_and(|kinds| kinds.contains("dev")))
            && let Some((name, _)) = NO_DEV_PACKAGES.iter().find(|(name, value)| facts.variable(name) == Some(value))
        {
            harms.push((*name, "so an install leaves out devDependencies, and with them the tools that test"));
        }
        for (file, name, value) in PRODUCTION {
            if facts.variable(name) == Some(value) && self.project.find(file).is_some() {
                harms.push((name, "so the project's tasks act on production"));
            }
        }
        if let Some(name) =
            GIT_PLACES.into_iter().find(|name| facts.variable(name).is_some_and(|path| self.is_foreign(path)))
        {
            harms.push((name, "so git acts on another repository, whatever the directory"));
        }
        if self.project.marker(&PYTHON).is_some() {
            harms.extend(self.python_harms(facts));
        }
        // What the profile declares is meant.
        harms.retain(|(name, _)| !self.setup.job.declared_variables.iter().any(|declared| declared == name));
        let warn = |(name, harm): (&str, &str)| {
            let source = match self.env.get(name) {
                Some(_) => format!("start the run with `env -u {name}`"),
                None => format!("take {name} out of the agent's settings, a .env file or the shell's start-up files"),
            };
            Finding::warn(format!("Its commands get {name}={}, {harm}.", facts.variable(name).unwrap_or_default()))
                .advice(source)
        };
        harms.into_iter().map(warn).collect()
    }

    pub(super) fn judge_missing_variables(&self, facts: &Facts, terminal: &Facts) -> Vec<Finding> {
        let (lost, mut others): (Vec<_>, Vec<_>) =
            facts.all("unset", "variable").partition(|name| self.env.non_empty(name).is_some());
        let mut findings = Vec::new();
        // An environment that is not activated shows in its programs.
        others.retain(|name| terminal.get("terminal", name).is_some() && !CHOICES.contains(name));
        if !others.is_empty() {
            let names = text::list(others);
            let message =
                format!("Only the shell's start-up files, such as ~/.bashrc, set {names}, which its commands lack.");
            findings.push(Finding::warn(message).advice("declare what the run needs under [env]"));
        }
        if !lost.is_empty() {
            let warning = Finding::warn(format!("The run has {}, and its commands do not.", text::list(lost)));
            findings.push(warning.advice("look for the setting that filters the environment of the agent's shell"));
        }
        findings
    }

    fn python_harms(&self, facts: &Facts) -> Vec<(&'static str, &'static str)> {
        let mut harms = Vec::new();
        if let Some(active) = facts.variable("VIRTUAL_ENV").map(Path::new) {
            if !fs::is_visible(active) {
                harms.push(("VIRTUAL_ENV", "which does not exist"));
            } else if self.own_venv().is_some_and(|own| fs::canonical(&own) != fs::canonical(active)) {
                harms
                    .push(("VIRTUAL_ENV", "so packages are installed there, and not in the project's own environment"));
            }
        }
        let mut entries = facts.variable("PYTHONPATH").unwrap_or_default().split(':');
        // Nix hands over every package in this way.
        if entries.any(|dir| dir.ends_with("site-packages") && !dir.starts_with("/nix/") && self.is_foreign(dir)) {
            harms.push(("PYTHONPATH", "so every Python takes another environment's packages before its own"));
        }
        if facts.variable("PYTHONOPTIMIZE").is_some_and(|level| level != "0") {
            harms.push(("PYTHONOPTIMIZE", "so Python skips `assert`, and tests pass that should fail"));
        }
        harms
    }

    /// Whether a path lies outside the repository.
    pub(super) fn is_foreign(&self, path: impl AsRef<Path>) -> bool {
        !fs::canonical(&self.setup.dir.join(path)).starts_with(self.project.top())
    }
}
