//! npm's global packages. Starting npm takes longer than all the checks, so its files are asked wherever they can say.

use std::{
    collections::BTreeMap,
    env::consts::ARCH,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Command, Env,
    command::{Exit, Output},
    contents, fs,
    npmrc::Npmrc,
};
use crate::{Error, Result, bail, error::ErrorContext, text};

/// Lists the packages of an install that has begun and not ended. npm itself cannot tell that it was cut off.
const UNFINISHED: &str = ".preflight-installing";

#[derive(Clone)]
pub struct Npm {
    program: PathBuf,
    env: Env,
    /// Global packages go in its `lib/node_modules`, and their programs in its `bin`.
    pub prefix: PathBuf,
}

/// A package's archive, as the registry serves it.
#[derive(Deserialize)]
pub struct Archive {
    pub version: String,
    /// Computed from its bytes.
    pub integrity: String,
    #[serde(skip)]
    pub path: PathBuf,
}

/// What `npm pack --json` prints.
#[derive(Deserialize)]
#[serde(untagged)]
enum Packed {
    List(Vec<Archive>),
    /// Since npm 12.
    ByName(BTreeMap<String, Archive>),
}

/// A package's `package.json`.
#[derive(Deserialize)]
pub struct Manifest {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    version: String,
    #[serde(default)]
    bin: Value,
    #[serde(default, rename = "optionalDependencies")]
    optional: BTreeMap<String, Value>,
    #[serde(default)]
    scripts: Value,
    #[serde(default)]
    engines: Value,
}

impl Manifest {
    fn read(package: &Path) -> Result<Option<Self>> {
        Ok(fs::read_text(&package.join("package.json"))?.and_then(|text| serde_json::from_str(&text).ok()))
    }

    /// Finds that of the package which holds `file`, or the file that it links to. A `package.json` that only sets the
    /// type of a directory's modules is passed over.
    pub fn around(file: &Path) -> Option<Self> {
        let file = fs::canonical(file);
        let mut manifests = file.ancestors().skip(1).filter_map(|dir| Self::read(dir).ok()?);
        manifests.find(|manifest| !manifest.name.is_empty() || manifest.node_range().is_some())
    }

    /// The range of node versions that it states.
    pub fn node_range(&self) -> Option<&str> {
        self.engines["node"].as_str()
    }

    /// Whether `program` is still the text that the package's install script should have replaced.  Those of claude-code 2.1
    /// and opencode 1.19 are shell commands with no `#!` line.
    pub fn is_placeholder(&self, program: &Path) -> bool {
        if !["install", "postinstall"].iter().any(|event| self.scripts[event].is_string()) {
            return false;
        }
        let mut start = [0; 4];
        let read = || fs::open(program, fs::OFlags::RDONLY | fs::OFlags::NONBLOCK)?.read_exact(&mut start);
        fs::attempt("read", "a read", program, read).is_ok() && start != *b"\x7fELF" && !start.starts_with(b"#!")
    }

    /// The names of its programs.
    fn programs(&self) -> impl Iterator<Item = &str> {
        let names = match &self.bin {
            Value::Object(programs) => programs.keys().collect(),
            Value::String(_) => vec![&self.name],
            _ => Vec::new(),
        };
        names.into_iter().map(|name| name.rsplit('/').next().unwrap_or(name))
    }
}

/// The command that installs a package by hand. npm 12 runs no install script that has not been allowed, and an older
/// npm passes over the option.
pub fn install_command(name: &str) -> String {
    let name = text::shell_word(name);
    format!("npm install -g {name} --allow-scripts={name}")
}

impl Npm {
    /// Finds the first npm on this PATH.
    pub fn find(env: &Env) -> Result<Option<Self>> {
        let Some(program) = env.which("npm", Path::new("/")) else { return Ok(None) };
        let mut env = env.clone();
        env.extend(["update_notifier", "fund", "audit"].map(|name| (format!("npm_config_{name}"), "false")));
        let mut npm = Self { program, env, prefix: PathBuf::new() };
        npm.prefix = match npm.configured_prefix() {
            Some(prefix) => prefix,
            None => npm.command(&["prefix", "--global"]).timeout(Duration::from_secs(30)).run()?.success()?.into(),
        };
        Ok(Some(npm))
    }

    /// Follows npm's layers: variables, then the user's, the global and the built-in npmrc, then node's own place.
    /// `None` where only npm can say, as behind a version manager's shim.
    fn configured_prefix(&self) -> Option<PathBuf> {
        let script = fs::canonical(&self.program);
        let node = fs::canonical(&self.env.which("node", Path::new("/"))?);
        if !script.ends_with("bin/npm-cli.js") || !node.ends_with("bin/node") {
            return None;
        }
        let own_dir = script.ancestors().nth(2)?;
        let beside_node = node.ancestors().nth(2)?;
        let home = Path::new(self.env.non_empty("HOME")?);
        let read = |path: &Path| Npmrc::read(path, &self.env).ok();
        let variables = Npmrc::of_variables(&self.env);
        let user = read(&variables.get("userconfig").map_or(home.join(".npmrc"), PathBuf::from))?;
        let (chosen, built_in) = (variables.over(user), read(&own_dir.join("npmrc"))?);
        let prefix = chosen.get("prefix").map(String::from).or_else(|| {
            let fallback = built_in.get("prefix").or(self.env.non_empty("PREFIX")).or(beside_node.to_str())?;
            let global = chosen.get("globalconfig").or(built_in.get("globalconfig"));
            let global = read(&global.map_or(Path::new(fallback).join("etc/npmrc"), PathBuf::from))?;
            Some(global.get("prefix").unwrap_or(fallback).to_owned())
        })?;
        let is_plain = !prefix.contains(['$', '\\']);
        let prefix = prefix.strip_prefix("~/").map_or(PathBuf::from(&prefix), |rest| home.join(rest));
        (is_plain && prefix.is_absolute()).then_some(prefix)
    }

    fn command(&self, words: &[&str]) -> Command<'_> {
        // Under a stricter umask, what root installs would be closed to the run's user.
        let npm = Command::shell(r#"umask 022; exec "$0" "$@""#, &self.env).arg(&self.program);
        npm.args(words).timeout(Duration::from_secs(1800))
    }

    pub fn dir(&self) -> PathBuf {
        self.prefix.join("lib/node_modules")
    }

    /// `None` unless it is installed whole.
    pub fn version(&self, name: &str) -> Result<Option<String>> {
        let Some(manifest) = Manifest::read(&self.dir().join(name))? else { return Ok(None) };
        let is_linked = |program: &str| fs::is_visible(&self.prefix.join("bin").join(program));
        // An agent's real program is an optional dependency, and npm says nothing when fetching one fails.
        let platform = format!("linux-{}", if ARCH == "x86_64" { "x64" } else { ARCH }.replace("aarch64", "arm64"));
        let native: Vec<_> = manifest.optional.keys().filter(|dependency| dependency.contains(&platform)).collect();
        let has = |dependency: &&String| fs::is_visible(&self.dir().join(name).join("node_modules").join(dependency));
        let is_whole = !manifest.version.is_empty()
            && manifest.programs().all(is_linked)
            && (native.is_empty() || native.iter().any(has))
            && !self.unfinished()?.lines().any(|line| line == name);
        Ok(is_whole.then_some(manifest.version))
    }

    /// Whether a package's install script has left one of its programs [a placeholder](Manifest::is_placeholder).
    pub fn has_placeholder(&self, name: &str) -> Result<bool> {
        let Some(manifest) = Manifest::read(&self.dir().join(name))? else { return Ok(false) };
        Ok(manifest.programs().any(|program| manifest.is_placeholder(&self.prefix.join("bin").join(program))))
    }

    fn unfinished(&self) -> Result<String> {
        Ok(fs::read_text(&self.dir().join(UNFINISHED))?.unwrap_or_default())
    }

    /// Fetches the archive that npm would install for this range into `dir`, which is new. It runs none of its code.
    pub fn fetch(&self, name: &str, range: &str, dir: &Path) -> Result<Archive> {
        fs::create_private_dir(dir)?;
        let pack = self.command(&["pack", "--json", "--ignore-scripts", "--loglevel=error", "--"]);
        let printed = success(pack.arg(format!("{name}@{range}")).dir(dir).run()?)?;
        let archive = match serde_json::from_slice(&printed).context(|| "cannot understand `npm pack`")? {
            Packed::List(archives) => archives.into_iter().next(),
            Packed::ByName(archives) => archives.into_values().next(),
        };
        // npm 8 reports a scoped package's file under a name that it does not have.
        let found = archive.zip(fs::list(dir)?.pop());
        found.map(|(archive, path)| Archive { path, ..archive }).ok_or_else(|| Error::new("`npm pack` wrote nothing"))
    }

    /// Installs each package from its `name@range` or its archive, with no dependency that is newer than `before`.
    pub fn install(&self, packages: &BTreeMap<String, String>, before: Option<Timestamp>) -> Result<()> {
        let allowed = self.allow_scripts(packages)?;
        let dir = self.dir();
        let unfinished = self.unfinished()?;
        fs::create_open_dir(&dir)?;
        for name in packages.keys().filter(|name| unfinished.lines().any(|line| line == *name)) {
            remove_leftovers(&dir.join(name))?;
        }
        let names: String = packages.keys().map(|name| format!("{name}\n")).collect();
        fs::replace(&dir.join(UNFINISHED), names.as_bytes(), Some(0o644))?;
        let install = self.command(&["install", "--global"]).args(before.map(|time| format!("--before={time}")));
        let output = install.args(allowed).arg("--").args(packages.values()).run()?;
        // npm takes back an install that fails, unless it is killed.
        if matches!(output.exit, Exit::Exited(_)) {
            fs::remove(&dir.join(UNFINISHED))?;
        }
        success(output)?;
        for name in packages.keys() {
            contents::record(&dir.join(name))?;
            if self.has_placeholder(name)? {
                bail!(
                    "npm did not run the install script of {name}; see whether `npm config get ignore-scripts` is true"
                );
            }
        }
        Ok(())
    }

    /// Returns the options that let npm 12 run these packages' install scripts. It knows an archive by its path, and
    /// not by the name inside it.
    fn allow_scripts(&self, packages: &BTreeMap<String, String>) -> Result<Vec<String>> {
        // The option replaces what the machine's own settings allow.
        let configured = self.command(&["config", "get", "allow-scripts"]).run()?.success()?;
        if configured == "undefined" {
            return Ok(Vec::new());
        }
        let mut allowed = vec![configured];
        for (name, source) in packages {
            allowed.push(if source.starts_with('/') { format!("file:{source}") } else { name.clone() });
        }
        Ok(allowed.iter().filter(|names| !names.is_empty()).map(|names| format!("--allow-scripts={names}")).collect())
    }
}

/// npm gives the cause of a failure first, and general advice after it.
fn success(output: Output) -> Result<Vec<u8>> {
    if output.ok() {
        return Ok(output.stdout);
    }
    let printed = String::from_utf8_lossy(&output.stderr);
    let first: Vec<_> = printed.lines().filter(|line| !line.to_lowercase().starts_with("npm warn")).take(8).collect();
    Err(Error::new(format!("npm {}\n{}", output.exit, text::excerpt(first.join("\n").as_bytes(), 8))))
}

/// npm would take a half-installed package for done, and stops with ENOTEMPTY at the `.NAME-HASH` that it set aside.
fn remove_leftovers(package: &Path) -> Result<()> {
    let set_aside = format!(".{}-", package.file_name().unwrap_or_default().display());
    let is_remnant = |path: &&PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        *path == package || name.strip_prefix(&set_aside).is_some_and(|hash| hash.len() == 8)
    };
    fs::list(fs::dir_of(package))?.iter().filter(is_remnant).try_for_each(|path| fs::remove_tree(path))
}
