//! Where an agent is installed, and which version it is.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use semver::Version;
use serde::Deserialize;

use super::Launch;
use crate::{
    Result,
    host::{Command, command::Output, fs},
    profile::AgentName,
};

pub struct Installation {
    pub agent: AgentName,
    /// As found on the run's PATH.
    pub program: Option<PathBuf>,
    launch: &'static Launch,
    version: OnceLock<Option<Version>>,
}

impl Installation {
    pub fn find(agent: AgentName, launch: &'static Launch) -> Self {
        let program = launch.programs.get(&agent).cloned().or_else(|| launch.env.which(agent.as_str(), Path::new("/")));
        Self { agent, program, launch, version: OnceLock::new() }
    }

    /// Its files are read first, since starting an agent for `--version` takes far longer than all the checks.
    pub fn version(&self) -> Option<&Version> {
        let find = |program| self.stated_version(program).or_else(|| self.ask());
        self.version.get_or_init(|| self.program.as_deref().and_then(find)).as_ref()
    }

    /// The version of any install of this agent, as far as its files tell.
    pub fn stated_version(&self, program: &Path) -> Option<Version> {
        let real = fs::canonical(program);
        // An agent's own installer may name the program after its version, as in `versions/2.1.358`.
        let named = || Version::parse(real.file_name()?.to_str()?).ok();
        let beside =
            || Some(Manifest::read(&real.parent()?.with_file_name(self.agent.spec().version_manifest?))?.version);
        self.packaged_version(&real).or_else(named).or_else(beside)
    }

    fn packaged_version(&self, program: &Path) -> Option<Version> {
        let name = self.agent.spec().npm_package;
        let package = program.ancestors().find(|dir| dir.ends_with(name))?;
        let manifest = Manifest::read(&package.join("package.json"))?;
        (manifest.name == name).then_some(manifest.version)
    }

    fn ask(&self) -> Option<Version> {
        find_version(&self.print_version(Duration::from_secs(5))?.ok()?.success().ok()?)
    }

    /// Starts it with `--version`, if it is installed.
    pub fn print_version(&self, timeout: Duration) -> Option<Result<Output>> {
        let mut env = self.launch.env.clone();
        env.extend(self.agent.spec().version_env.iter().copied());
        Some(Command::new(self.program.as_ref()?, &env).arg("--version").dir(Path::new("/")).timeout(timeout).run())
    }

    /// Whether it is this `major.minor` or later. An unknown version is taken for the newest.
    pub fn is_at_least(&self, major: u64, minor: u64) -> bool {
        self.version().is_none_or(|version| (version.major, version.minor) >= (major, minor))
    }
}

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    name: String,
    version: Version,
}

impl Manifest {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()??).ok()
    }
}

/// The first dotted number in what a program says about itself, such as "git version 2.39.5" or "jq-1.6".
pub fn find_version(text: &str) -> Option<Version> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
        let mut numbers = word.trim_matches('.').split('.').map(|number| number.parse().ok());
        Some(Version::new(numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_versions_as_programs_print_them() {
        for (said, version) in [
            ("git version 2.39.5.windows.1", "2.39.5"),
            ("jq-1.6", "1.6.0"),
            ("v20.20.2", "20.20.2"),
            ("bzip2, a compressor.  Version 1.0.8, 13-Jul-2019.", "1.0.8"),
            ("go version go1.22.05 linux/amd64", "1.22.5"),
        ] {
            assert_eq!(find_version(said).unwrap().to_string(), version);
        }
        assert_eq!(find_version("usage: x86_64 tool"), None);
    }
}
