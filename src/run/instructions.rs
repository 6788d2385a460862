//! The files from which an agent takes instructions, rules and skills, each recorded as a digest.
//!
//! A file is listed if any version may read it, whatever the flags. Two runs that were alike may then look
//! different, but two that differed never look alike.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use itertools::Itertools;

use serde_json::Value;

use super::{destination::Destination, program::digest};
use crate::{
    Result,
    agent::{Agent, Flags, InstructionFiles, Launch, imports, workspace},
    bail,
    host::fs,
    profile::AgentName,
    text::{self, secret},
};

/// The limits on reading one agent's files. What lies beyond them is recorded as unknown.
const MAX_BYTES: u64 = 64 << 20;
const MAX_PATHS: usize = 20_000;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DEPTH: usize = 32;
/// What programs write among the instructions. An agent may unpack its built-in skills to `.system` when it first starts.
const GENERATED: [&str; 5] = [".git", ".system", ".venv", "__pycache__", "node_modules"];

/// Returns a digest for each kind of file that is there. Files of one name in the run's directory and those above it
/// share a digest, so that the depth of a worktree is no condition. It must be called as the run's user.
pub fn of(
    agent: &dyn Agent,
    flags: &Flags,
    destination: &Destination,
    launch: &Launch,
    unknown: &mut Vec<String>,
) -> BTreeMap<String, String> {
    let spec = &agent.name().spec().instructions;
    let mut places = default_paths(agent, &destination.dir, launch);
    places.extend(configured_paths(agent, flags, destination, launch));
    let mut lister = FileLister {
        launch,
        imports: spec.imports,
        bytes_left: MAX_BYTES,
        paths_left: MAX_PATHS,
        deadline: Instant::now() + TIMEOUT,
        seen: BTreeSet::new(),
    };
    let mut listings = BTreeMap::<String, String>::new();
    let mut listed = BTreeSet::new();
    for (name, path) in places {
        // The home is often above the run's directory, and what is in it counts once.
        if !listed.insert(path.clone()) {
            continue;
        }
        lister.seen.clear();
        if let Err(error) = lister.add(&path, "", 0, listings.entry(text::safe(&name)).or_default()) {
            unknown.push(text::safe(&format!("the instructions of {} ({error})", agent.name())));
            break;
        }
    }
    let lists = spec.path_settings.iter().filter_map(|key| agent.settings().merged[key].as_array());
    if lists.flatten().filter_map(Value::as_str).any(|source| source.contains("://")) {
        unknown.push(format!("the instructions that {} fetches", agent.name()));
    }
    listings.retain(|_, listing| !listing.is_empty());
    listings.into_iter().map(|(name, listing)| (name, digest(listing.as_bytes()))).collect()
}

/// Lists where the agent looks by default, each path with the name under which it is recorded.
fn default_paths(agent: &dyn Agent, dir: &Path, launch: &Launch) -> Vec<(String, PathBuf)> {
    let spec = &agent.name().spec().instructions;
    let own = format!(".{}", agent.name());
    let mut places = Vec::new();
    let mut add = |prefix: &str, dir: &Path, names: &str| {
        places.extend(names.split_whitespace().map(|name| (format!("{prefix}{name}"), dir.join(name))));
    };
    let renamed = spec.renamed_by.and_then(|pointer| agent.settings().merged.pointer(pointer));
    let renamed = renamed.into_iter().flat_map(strings).join(" ");
    for user_dir in [agent.storage().dirs, (spec.more_user_dirs)(launch)].concat() {
        add("user/", &user_dir, spec.own);
        add("user/", &user_dir, &renamed);
        if let Some(memory) = spec.project_memory {
            add("user/", &user_dir.join(memory(&workspace::project_of(dir))), "memory");
        }
    }
    add("~/", &launch.user.home, spec.home);
    let system = launch.sysconf.join(spec.system_dir);
    add("system/", &system, spec.own);
    add("system/", &system.join(&own), spec.own);

    let top = workspace::top_of(dir);
    for above in dir.ancestors().take_while(|above| spec.leaves_repository || above.starts_with(&top)) {
        add("project/", above, spec.project);
        add("project/", above, &renamed);
        add(&format!("project/{own}/"), &above.join(&own), spec.own);
        // The settings that are recorded one by one are the workspace's.
        let workspace = fs::canonical(&launch.workspace);
        if above.starts_with(&workspace) && above != workspace {
            for any_agent in all_specs() {
                add(&format!("project/{own}/"), &above.join(&own), any_agent.own_settings);
                add("project/", above, any_agent.project_settings);
            }
        }
    }
    places
}

/// Lists what the agent's settings, flags and variables point to.
fn configured_paths(
    agent: &dyn Agent,
    flags: &Flags,
    destination: &Destination,
    launch: &Launch,
) -> Vec<(String, PathBuf)> {
    let spec = &agent.name().spec().instructions;
    let mut places = Vec::new();
    for layer in agent.settings().iter() {
        let mut named = Vec::new();
        files_in("", &layer.tree, spec.path_settings, &mut named);
        let beside = layer.path.as_deref().map_or(destination.start.as_path(), fs::dir_of);
        for (key, path) in named {
            let path = launch.user.expand(Path::new(path));
            places.extend([beside, &destination.dir].map(|dir| (key.to_owned(), dir.join(&path))));
        }
    }
    for &option in spec.path_options {
        places.extend(flags.values(&[option]).into_iter().map(|path| (option.into(), destination.start.join(path))));
    }
    for &variable in all_specs().flat_map(|any_agent| any_agent.path_variables) {
        if let Some(path) = agent.env().non_empty(variable) {
            places.push((variable.into(), destination.dir.join(launch.user.expand(Path::new(path)))));
        }
    }
    places
}

/// Some files count whichever agent reads them, since one agent may start another.
fn all_specs() -> impl Iterator<Item = &'static InstructionFiles> {
    AgentName::ALL.into_iter().map(|agent| &agent.spec().instructions)
}

/// Finds the paths in a setting, each with its key: the values of `path_keys` and of keys that end in `_file`, and
/// references of the form `{file:PATH}`.
fn files_in<'a>(key: &'a str, value: &'a Value, path_keys: &[&str], found: &mut Vec<(&'a str, &'a str)>) {
    match value {
        _ if secret::is_secret_name(key) => {}
        Value::Object(table) => table.iter().for_each(|(key, value)| files_in(key, value, path_keys, found)),
        Value::Array(items) => items.iter().for_each(|item| files_in(key, item, path_keys, found)),
        Value::String(text) => {
            let references = text.split("{file:").skip(1).filter_map(|rest| rest.split_once('}'));
            found.extend(references.map(|(path, _)| (key, path)));
            let names_file = key.ends_with("_file") || path_keys.contains(&key);
            if names_file && !text.is_empty() {
                found.push((key, text));
            }
        }
        _ => {}
    }
}

fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

struct FileLister<'a> {
    launch: &'a Launch,
    imports: bool,
    bytes_left: u64,
    paths_left: usize,
    deadline: Instant,
    /// The real paths that the current place has led to, since links and imports may go round in a circle.
    seen: BTreeSet<PathBuf>,
}

impl FileLister<'_> {
    /// Adds a line to `listing` for each file at or below `path`, which is known there as `name`.
    fn add(&mut self, path: &Path, name: &str, depth: usize, listing: &mut String) -> Result<()> {
        self.count(depth)?;
        // What the run's user cannot reach, the agent cannot either.
        let Ok(Some(metadata)) = fs::metadata(path) else {
            return if depth == 0 { self.add_matches(path, listing) } else { Ok(()) };
        };
        if !self.seen.insert(fs::canonical(path)) {
            return Ok(());
        }
        if metadata.is_dir() {
            for entry in fs::list(path)? {
                let inner = entry.file_name().unwrap_or_default().to_string_lossy();
                if !GENERATED.contains(&&*inner) {
                    self.add(&entry, &format!("{name}/{inner}"), depth + 1, listing)?;
                }
            }
        } else if metadata.is_file() {
            let Some(left) = self.bytes_left.checked_sub(metadata.len()) else {
                bail!("they are larger than {} MiB", MAX_BYTES >> 20)
            };
            self.bytes_left = left;
            let content = fs::read(path)?.unwrap_or_default();
            listing.push_str(&format!("{} {name}\n", text::sha256(&content)));
            if self.imports && path.extension().is_none_or(|extension| extension == "md" || extension == "txt") {
                self.add_imports(&content, path, depth, listing)?;
            }
        }
        Ok(())
    }

    fn add_imports(&mut self, content: &[u8], file: &Path, depth: usize, listing: &mut String) -> Result<()> {
        let real = fs::canonical(file);
        for import in imports(content) {
            self.count(depth)?;
            for dir in BTreeSet::from([fs::dir_of(file), fs::dir_of(&real)]) {
                let path = dir.join(self.launch.user.expand(Path::new(&import)));
                if fs::is_file(&path) == Ok(true) {
                    self.add(&path, "@", depth + 1, listing)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the files that a pattern such as `docs/**/*.md` matches. The walk is our own, so that the limits hold.
    fn add_matches(&mut self, pattern: &Path, listing: &mut String) -> Result<()> {
        let is_plain = |path: &&Path| !path.to_string_lossy().contains(['*', '?']);
        let Some(base) = pattern.ancestors().find(is_plain).filter(|base| *base != pattern) else { return Ok(()) };
        let Ok(pattern) = glob::Pattern::new(&pattern.strip_prefix(base).unwrap_or(pattern).to_string_lossy()) else {
            return Ok(());
        };
        let is_deep = pattern.as_str().contains('/');
        let mut dirs = vec![base.to_owned()];
        while let Some(dir) = dirs.pop() {
            for (path, kind) in fs::list_with_types(&dir)? {
                self.count(0)?;
                let name = path.strip_prefix(base).unwrap_or(&path).to_string_lossy();
                if !kind.is_dir() && pattern.matches(&name) {
                    self.add(&path, &name, 1, listing)?;
                } else if kind.is_dir() && is_deep && !GENERATED.iter().any(|generated| path.ends_with(generated)) {
                    dirs.push(path);
                }
            }
        }
        Ok(())
    }

    /// Counts one more path against the limits.
    fn count(&mut self, depth: usize) -> Result<()> {
        if self.paths_left == 0 || depth > MAX_DEPTH {
            bail!("they are more than {MAX_PATHS} files, or nested more than {MAX_DEPTH} deep");
        }
        if Instant::now() > self.deadline {
            bail!("reading them took more than {} s", TIMEOUT.as_secs());
        }
        self.paths_left -= 1;
        Ok(())
    }
}
