//! Loads a profile by its name or path, with all that it imports.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Content, LOCK_FILE, Lock, Pins, Profile, SecretSource,
    merge::{self, Module},
    parse::ProfileFile,
    validate,
};
use crate::{Error, Result, bail, host::fs, text};

/// The names and texts of the profiles in `profiles/`.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

const MAX_FILES: usize = 256;
const MAX_PROFILE_BYTES: usize = 8 << 20;

/// A profile with its imports merged and its files read, which can travel to another host.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    pub name: String,
    /// The built-in name or the full path. A profile owns what it declared under this.
    pub origin: String,
    /// The variables given from outside.
    pub overrides: Map<String, Value>,
    pub hash: String,
    pub profile: Profile,
    /// Its part of `preflight.lock`, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pins: Option<Pins>,
}

impl Resolved {
    /// `reference` is a built-in name, or a path from the current directory.
    pub fn load(reference: &str, overrides: &Map<String, Value>) -> Result<Self> {
        let location = Location::find(reference, Path::new(""))?;
        let mut loader = Loader::default();
        loader.import(&location)?;
        let mut profile = merge::all(&loader.modules)?;
        for content in profile.contents_mut() {
            *content = loader.contents[&*String::from_utf8_lossy(&content.bytes)].clone();
        }
        if !profile.commands.is_empty() {
            profile.place_commands(loader.modules.iter().flat_map(|module| module.source.keys_in("commands")));
        }
        validate::whole(&profile).map_err(|(key, error)| {
            let key: Vec<_> = key.iter().map(String::as_str).collect();
            match loader.modules.iter().rfind(|module| module.sets(&key[..key.len().min(2)])) {
                Some(module) => module.source.error_at(&key, error),
                None => error,
            }
        })?;
        let (name, origin) = match location {
            Location::BuiltIn(name, _) => (name.to_owned(), name.to_owned()),
            Location::File(path) => {
                (path.file_stem().unwrap_or_default().display().to_string(), path.display().to_string())
            }
        };
        let mut resolved = Self { name, origin, overrides: Map::new(), hash: String::new(), profile, pins: None };
        if resolved.profile.has_anything_to_pin() {
            resolved.pins = Lock::read(&resolved.lock_path())?.profiles.remove(&resolved.name);
        }
        Ok(resolved.with_vars(overrides))
    }

    pub fn with_vars(mut self, overrides: &Map<String, Value>) -> Self {
        if !self.hash.is_empty() && overrides.iter().all(|(name, value)| self.overrides.get(name) == Some(value)) {
            return self;
        }
        self.overrides.extend(overrides.clone());
        self.profile.vars.extend(overrides.clone());
        self.hash = self.profile.hash();
        self
    }

    /// A copy without its large contents, which are to be kept or sent beside it.
    pub fn detached(&self) -> Self {
        let mut copy = self.clone();
        copy.profile.detach();
        copy
    }

    /// Its lock lies beside its file. A built-in profile has no file, so its lock is in the current directory.
    pub fn lock_path(&self) -> PathBuf {
        self.path().map_or(LOCK_FILE.into(), |path| path.with_file_name(LOCK_FILE))
    }

    /// The file that it was loaded from, unless it is built in.
    pub fn path(&self) -> Option<&Path> {
        Some(Path::new(&self.origin)).filter(|path| path.is_absolute())
    }
}

#[derive(Clone, PartialEq)]
enum Location {
    BuiltIn(&'static str, &'static str),
    File(PathBuf),
}

impl Location {
    /// A bare word is always a built-in name, so that no file in a workspace can take a built-in's place.
    fn find(reference: &str, dir: &Path) -> Result<Self> {
        if reference.contains(['/', '.']) {
            let path = dir.join(reference);
            return match fs::metadata(&path)? {
                Some(_) => Ok(Self::File(fs::canonical(&path))),
                None => bail!("there is no profile at {}", path.display()),
            };
        }
        let found = BUILT_IN.iter().find(|(name, _)| *name == reference);
        found.map(|&(name, text)| Self::BuiltIn(name, text)).ok_or_else(|| {
            let names = text::list(BUILT_IN.iter().map(|(name, _)| name));
            Error::new(format!("there is no built-in profile `{reference}`"))
                .hint(format!("they are {names}; for a file, give a path such as ./{reference}.toml"))
        })
    }

    fn read(&self) -> Result<ProfileFile> {
        match self {
            Self::BuiltIn(name, text) => Ok(ProfileFile { label: format!("built-in {name}"), text: (*text).into() }),
            Self::File(path) => match fs::read_text(path)?.unwrap_or_default() {
                text if text.len() > MAX_PROFILE_BYTES => {
                    bail!("{} is larger than the limit of {} MiB", path.display(), MAX_PROFILE_BYTES >> 20)
                }
                // CRLF inside a multi-line string would otherwise reach the host, and the hash.
                text => Ok(ProfileFile { label: path.display().to_string(), text: text.replace("\r\n", "\n") }),
            },
        }
    }

    fn dir(&self) -> &Path {
        match self {
            Self::BuiltIn(..) => Path::new("/"),
            Self::File(path) => fs::dir_of(path),
        }
    }
}

#[derive(Default)]
struct Loader {
    /// Each file once, after all that it imports. `locations` is in the same order.
    modules: Vec<Module>,
    locations: Vec<Location>,
    in_progress: Vec<Location>,
    /// By SHA-256, which is all that a module holds of a file's content.
    contents: HashMap<String, Content>,
}

impl Loader {
    /// Returns the module's index.
    fn import(&mut self, location: &Location) -> Result<usize> {
        if let Some(index) = self.locations.iter().position(|known| known == location) {
            return Ok(index);
        }
        let source = location.read()?;
        let mut profile = source.parse()?;
        inline_files(&mut profile, location.dir(), &source)?;
        self.contents.extend(profile.contents().map(|content| (content.sha256().to_owned(), content.clone())));
        self.in_progress.push(location.clone());
        let mut imports = BTreeSet::new();
        for reference in std::mem::take(&mut profile.imports) {
            let imported =
                self.locate_import(&reference, location.dir()).map_err(|error| source.error_at(&["imports"], error))?;
            let index = self.import(&imported)?;
            imports.insert(index);
            imports.extend(&self.modules[index].imports);
        }
        self.locations.extend(self.in_progress.pop());
        self.modules.push(Module { source, value: profile.to_value(), imports });
        Ok(self.modules.len() - 1)
    }

    fn locate_import(&self, reference: &str, dir: &Path) -> Result<Location> {
        let location = Location::find(reference, dir)?;
        if self.in_progress.contains(&location) {
            bail!("importing `{reference}` makes a cycle");
        } else if self.modules.len() + self.in_progress.len() >= MAX_FILES {
            bail!("a profile may import at most {MAX_FILES} files");
        }
        Ok(location)
    }
}

/// Reads what the profile refers to by a path from its own directory.
fn inline_files(profile: &mut Profile, dir: &Path, source: &ProfileFile) -> Result<()> {
    for (target, file) in &mut profile.files {
        let target = target.to_string_lossy();
        let at = |key: &str, error| source.error_at(&["files", &target, key], error);
        let missing = |path: &Path| Error::new(format!("there is no file at {}", path.display()));
        if let Some(path) = file.source.take().map(|path| dir.join(path)) {
            if file.content.is_some() {
                return Err(at("source", validate::one_body()));
            }
            let bytes = fs::read(&path).and_then(|bytes| bytes.ok_or_else(|| missing(&path)));
            file.content = Some(bytes.map_err(|error| at("source", error))?.into());
        }
        if let Some(path) = file.template.take().map(|path| dir.join(path)) {
            let text = fs::read_text(&path).and_then(|text| text.ok_or_else(|| missing(&path)));
            file.template = Some(text.map_err(|error| at("template", error))?);
        }
    }
    profile.packages.inline_files(dir, source)?;
    for secret in profile.secrets.values_mut().chain(profile.files.values_mut().flat_map(|file| &mut file.secret)) {
        if let SecretSource::File(path) = secret
            && !path.starts_with("~")
        {
            *path = dir.join(&path);
        }
    }
    Ok(())
}
