//! npm's global packages. Starting npm takes longer than all the checks, so its files are asked wherever they can say.

use std::{
    collections::BTreeMap,
    env::consts::ARCH,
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
};
use crate::{Error, Result, error::ErrorContext, text};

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
        let variable = |key: &str| {
            let name = format!("npm_config_{key}");
            let found = self.env.iter().filter(|(known, value)| known.eq_ignore_ascii_case(&name) && !value.is_empty());
            found.last().map(|(_, value)| value.to_owned())
        };
        let home = Path::new(self.env.non_empty("HOME")?);
        let user = Npmrc::read(&variable("userconfig").map_or(home.join(".npmrc"), PathBuf::from))?;
        let built_in = Npmrc::read(&own_dir.join("npmrc"))?;
        let prefix = variable("prefix").or_else(|| user.get("prefix")).or_else(|| {
            let default = self.env.non_empty("PREFIX").map_or(beside_node, Path::new).display().to_string();
            let fallback = built_in.get("prefix").unwrap_or(default);
            let global = variable("globalconfig").or(user.get("globalconfig")).or(built_in.get("globalconfig"));
            let global = Npmrc::read(&global.map_or(Path::new(&fallback).join("etc/npmrc"), PathBuf::from))?;
            Some(global.get("prefix").unwrap_or(fallback))
        })?;
        let prefix = prefix.replace("${HOME}", home.to_str()?);
        let is_plain = !prefix.contains(['$', '\\', ';', '#']);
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
        #[derive(Deserialize)]
        struct PackageJson {
            version: String,
            #[serde(default)]
            bin: Value,
            #[serde(default, rename = "optionalDependencies")]
            optional: BTreeMap<String, Value>,
        }
        let manifest = fs::read_text(&self.dir().join(name).join("package.json"))?;
        let Some(Ok(PackageJson { version, bin, optional })) = manifest.map(|text| serde_json::from_str(&text)) else {
            return Ok(None);
        };
        let programs = match &bin {
            Value::Object(programs) => programs.keys().map(String::as_str).collect(),
            Value::String(_) => vec![name],
            _ => Vec::new(),
        };
        let is_linked = |program: &&str| {
            fs::is_visible(&self.prefix.join("bin").join(program.rsplit('/').next().unwrap_or(program)))
        };
        // An agent's real program is an optional dependency, and npm says nothing when fetching one fails.
        let platform = format!("linux-{}", if ARCH == "x86_64" { "x64" } else { ARCH }.replace("aarch64", "arm64"));
        let native: Vec<_> = optional.keys().filter(|dependency| dependency.contains(&platform)).collect();
        let has = |dependency: &&String| fs::is_visible(&self.dir().join(name).join("node_modules").join(dependency));
        let is_whole = programs.iter().all(is_linked)
            && (native.is_empty() || native.iter().any(has))
            && !self.unfinished()?.lines().any(|line| line == name);
        Ok(is_whole.then_some(version))
    }

    fn unfinished(&self) -> Result<String> {
        Ok(fs::read_text(&self.dir().join(UNFINISHED))?.unwrap_or_default())
    }

    /// Fetches the archive that npm would install for this range into `dir`, which is new. It runs none of its code.
    pub fn fetch(&self, name: &str, range: &str, dir: &Path) -> Result<Archive> {
        fs::create_private_dir(dir)?;
        let pack = self.command(&["pack", "--json", "--ignore-scripts", "--loglevel=error", "--"]);
        let printed = success(pack.arg(format!("{name}@{range}")).dir(dir).run()?)?;
        let listed: Vec<Archive> = serde_json::from_slice(&printed).context(|| "cannot understand `npm pack`")?;
        // npm 8 reports a scoped package's file under a name that it does not have.
        let found = listed.into_iter().next().zip(fs::list(dir)?.pop());
        found.map(|(archive, path)| Archive { path, ..archive }).ok_or_else(|| Error::new("`npm pack` wrote nothing"))
    }

    /// Installs each package from its `name@range` or its archive, with no dependency that is newer than `before`.
    pub fn install(&self, packages: &BTreeMap<String, String>, before: Option<Timestamp>) -> Result<()> {
        let dir = self.dir();
        let unfinished = self.unfinished()?;
        fs::create_open_dir(&dir)?;
        for name in packages.keys().filter(|name| unfinished.lines().any(|line| line == *name)) {
            remove_leftovers(&dir.join(name))?;
        }
        let names: String = packages.keys().map(|name| format!("{name}\n")).collect();
        fs::replace(&dir.join(UNFINISHED), names.as_bytes(), Some(0o644))?;
        let install = self.command(&["install", "--global"]).args(before.map(|time| format!("--before={time}")));
        let output = install.arg("--").args(packages.values()).run()?;
        // npm takes back an install that fails, unless it is killed.
        if matches!(output.exit, Exit::Exited(_)) {
            fs::remove(&dir.join(UNFINISHED))?;
        }
        success(output)?;
        packages.keys().try_for_each(|name| contents::record(&dir.join(name)))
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

struct Npmrc(String);

impl Npmrc {
    /// A missing file is an empty one.
    fn read(path: &Path) -> Option<Self> {
        Some(Self(fs::read_text(path).ok()?.unwrap_or_default()))
    }

    fn get(&self, key: &str) -> Option<String> {
        let settings = self.0.lines().take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
        let (_, value) = settings.filter(|(known, _)| known.trim() == key).last()?;
        Some(value.trim().trim_matches(['"', '\'']).to_owned())
    }
}
