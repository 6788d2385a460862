//! The store's npm, which is asked for versions and for its default registry.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;

use super::{lockfile::not_from_registry, registries::Registries};
use crate::{
    Error, Result, bail,
    host::{Command, Env, command::Output, fs},
    profile::{CondaPins, NODE_PACKAGE},
    store::{Builder, conda},
    text,
};

const TIMEOUT: Duration = Duration::from_secs(600);

/// Stands in for git, so that npm clones nothing and runs no repository's `prepare` script.
const NO_GIT: &str = "/bin/false";

const RESOLVE: [&str; 12] = [
    "install",
    "--package-lock-only",
    "--lockfile-version=3",
    "--ignore-scripts",
    // As in a global install, all that the package needs goes inside it.
    "--install-strategy=shallow",
    // npm 8 knows it only by this name.
    "--global-style",
    // Without it npm refuses a package that is not for this machine, and the pins may be for another.
    "--force",
    "--no-audit",
    "--no-fund",
    "--fetch-retries=3",
    "--fetch-retry-mintimeout=250",
    "--fetch-retry-maxtimeout=3000",
];

pub struct Client<'a> {
    builder: &'a Builder,
    prefix: PathBuf,
}

impl<'a> Client<'a> {
    /// Builds an npm for this machine. Its node is like the one in `conda`, since npm prefers versions that fit its own.
    pub fn new(builder: &'a Builder, conda: &CondaPins) -> Result<Self> {
        let prefix = match builder.builds_closure {
            true => builder.tool(&conda::Prefix::new(conda))?,
            false => {
                let major = node_version(conda)?.split('.').next().unwrap_or("*");
                conda::helper(builder, NODE_PACKAGE, major, conda)?
            }
        };
        Ok(Self { builder, prefix })
    }

    /// An environment in which npm reads none of the machine's settings.
    fn env(&self, home: &Path) -> Result<Env> {
        Ok(Builder::clean_env(home, [self.prefix.join("bin")])?
            .with("npm_config_globalconfig", home.join("global.npmrc"))
            .with("npm_config_update_notifier", "false")
            // npm 12 takes an archive that it opens for its bundled packages for a dependency on a URL.
            .with("npm_config_allow_remote", "all")
            .with("npm_config_git", NO_GIT))
    }

    pub fn default_registry(&self) -> Result<String> {
        let home = self.builder.scratch()?;
        let env = self.env(home.path())?;
        // With `--global`, npm looks for no project.
        let ask = Command::new(self.prefix.join("bin/npm"), &env).args(["config", "get", "registry", "--global"]);
        ask.dir(home.path()).timeout(Duration::from_secs(60)).run()?.success()
    }

    /// The `package-lock.json` of a project that depends on one package, with nothing that is newer than `before`.
    pub fn lock(&self, registries: &Registries, name: &str, range: &str, before: Option<Timestamp>) -> Result<String> {
        let scratch = self.builder.scratch()?;
        let project = scratch.path().join("project");
        fs::create_private_dir(&project)?;
        let manifest = json!({"dependencies": {name: range}});
        fs::write_new(&project.join("package.json"), manifest.to_string().as_bytes(), 0o600)?;
        let mut env = self.env(scratch.path())?;
        registries.configure(self.builder, &mut env, scratch.path())?;
        let npm = Command::new(self.prefix.join("bin/npm"), &env).args(RESOLVE).arg("--prefix").arg(&project);
        let output = npm.args(before.map(|time| format!("--before={time}"))).dir(&project).timeout(TIMEOUT).run()?;
        if !output.ok() {
            return Err(explain(&output));
        }
        fs::read_text(&project.join("package-lock.json"))?.ok_or_else(|| Error::new("npm wrote no package-lock.json"))
    }
}

pub fn node_version(conda: &CondaPins) -> Result<&str> {
    match conda.packages.get(NODE_PACKAGE) {
        Some(node) => Ok(&node.version),
        None => bail!("it needs {NODE_PACKAGE}, and none is pinned"),
    }
}

/// npm gives a code and the cause of a failure first, and general advice after them.
fn explain(output: &Output) -> Error {
    let printed = String::from_utf8_lossy(&output.stderr);
    let errors = printed.lines().filter_map(|line| line.strip_prefix("npm error ").or(line.strip_prefix("npm ERR! ")));
    let errors = errors.filter(|line| !line.contains("log of this run")).collect_vec();
    let code = errors.iter().find_map(|line| line.strip_prefix("code ")).unwrap_or_default();
    let quoted = |lines| text::excerpt(errors.iter().take(lines).join("\n").as_bytes(), lines);
    let between = |start: &str, end: &str| {
        errors.iter().find_map(|line| Some(text::safe(line.split_once(start)?.1.rsplit_once(end)?.0)))
    };
    match code {
        "E404" if let Some(package) = between("'", "'") => {
            Error::new(format!("npm's registry has no package {package}"))
                .hint("check its name; a private package needs its registry and a login in ~/.npmrc")
        }
        "ETARGET" if let Some(wanted) = between("No matching version found for ", ".") => {
            Error::new(format!("npm's registry has no version that fits {wanted}"))
        }
        "E401" | "E403" => Error::new(format!("npm's registry refuses the request\n{}", quoted(3)))
            .hint("look at its login in ~/.npmrc"),
        _ if code.starts_with("EALLOW") || errors.iter().any(|line| line.contains(NO_GIT)) => {
            let error = not_from_registry("one of its dependencies");
            Error { message: format!("{}\n{}", error.message, quoted(4)), ..error }
        }
        _ if errors.is_empty() => Error::new(format!("npm {}\n{}", output.exit, output.stderr_tail()).trim_end()),
        _ => Error::new(format!("npm {}\n{}", output.exit, quoted(6))),
    }
}
