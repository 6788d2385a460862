//! Loads a profile by its name or path, with all that it imports.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    ImportedCommit, LOCK_FILE, LoadOptions, Pins, Profile, SecretSource, Unfilled,
    inherit::{Layer, Layers},
    interpolate::{self, Braces, UsedVars},
    merge::{self, Module},
    parse::ProfileFile,
    reader::{Folder, Reader, Reads},
    sources::{Location, Source, Sources},
    template, validate,
};
use crate::{
    Error, Result,
    text::{self, secret},
};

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
    /// Its part of `preflight.lock`, with what the locks of its imports add.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pins: Option<Pins>,
    /// It is the copy that root has left for the run's user, and lacks these parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<super::Withheld>,
    /// Whether it was loaded on another machine, whose files and variables its secrets' sources then name. Earlier
    /// releases did not record this, and a local profile with no secrets does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<bool>,
    /// Of its imports from git.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<ImportedCommit>,
    /// `None` unless its strings use variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfilled: Option<Unfilled>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub braces: Vec<Braces>,
    #[serde(skip)]
    pub for_lock: ForLock,
}

/// What `lock` needs to know of a profile that has just been loaded.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ForLock {
    /// The name of its entry. That is the profile's, unless variables from outside change what there is to pin.
    pub entry: String,
    /// Other values of the variables may import other repositories.
    pub has_variable_imports: bool,
    /// The names after `--update` that are imports.
    pub updated_imports: BTreeSet<String>,
}

impl Resolved {
    /// `reference` is a built-in name, or a path from the current directory.
    pub fn load(reference: &str, overrides: &Map<String, Value>, options: &LoadOptions) -> Result<Self> {
        let location = Location::find(reference, &Folder::default())?;
        let mut sources = Sources::find(&location, overrides, options)?;
        let mut resolved = Self {
            name: location.name(),
            origin: location.origin().display().to_string(),
            overrides: overrides.clone(),
            commits: sources.commits(),
            ..Self::default()
        };
        let varied = resolved.assemble(&sources.files, Reads::default(), sources.import_vars.clone())?;
        resolved.sent = (!resolved.profile.secret_sources().is_empty()).then_some(false);
        resolved.for_lock = ForLock {
            entry: match varied.is_empty() {
                true => resolved.name.clone(),
                false => format!("{}+{:.12}", resolved.name, text::sha256(json!(varied).to_string().as_bytes())),
            },
            has_variable_imports: !sources.import_vars.is_empty(),
            updated_imports: std::mem::take(&mut sources.updated_names),
        };
        if resolved.profile.has_anything_to_pin() {
            resolved.pins = resolved.read_pins(&mut sources, options)?;
        }
        Ok(resolved)
    }

    /// Fills, merges and validates the files. Returns the overrides that change what there is to pin.
    fn assemble(
        &mut self,
        sources: &[Source],
        mut reads: Reads,
        import_vars: BTreeSet<String>,
    ) -> Result<Vec<(String, Value)>> {
        let (mut defaults, mut vars) = (Map::new(), Map::new());
        if sources.iter().any(|source| source.interpolate == Some(true)) {
            let only_vars = |source: &Source| Module {
                source: source.file(),
                value: json!({ "vars": source.vars }),
                imports: source.imports.clone(),
            };
            defaults = merge::all(&Vec::from_iter(sources.iter().map(only_vars)))?.vars;
            vars = defaults.clone();
            template::override_vars(&mut vars, &self.overrides);
            // An error may quote a filled value.
            secret::remember_in_tree("", &json!(vars));
        }
        let mut used = UsedVars::default();
        let mut modules = Vec::new();
        // By SHA-256, which is all that a module holds of a file's content.
        let mut contents = HashMap::new();
        for written in sources {
            let source = interpolate::fill(written, &vars, &mut used)?;
            let mut profile = Profile { imports: Vec::new(), interpolate: None, ..source.parse()? };
            inline_files(&mut profile, &mut Reader { folder: &written.folder, reads: &mut reads }, &source)?;
            profile.share_contents(&mut contents);
            modules.push(Module { source, value: profile.to_value(), imports: written.imports.clone() });
        }
        let mut profile = merge::all(&modules)?;
        for content in profile.contents_mut() {
            *content = contents[&*String::from_utf8_lossy(&content.bytes)].clone();
        }
        if !profile.commands.is_empty() {
            profile.place_commands(modules.iter().flat_map(|module| module.source.keys_in("commands")));
        }
        validate::whole(&profile).map_err(|(key, error)| {
            let key: Vec<_> = key.iter().map(String::as_str).collect();
            match modules.iter().rfind(|module| module.sets(&key[..key.len().min(2)])) {
                Some(module) => module.source.error_at(&key, error),
                None => error,
            }
        })?;
        self.braces = interpolate::unfilled_braces(sources, &profile);
        profile.expand_folders(&reads)?;
        template::override_vars(&mut profile.vars, &self.overrides);
        let varied = |name: &String| {
            let value = self.overrides.get(name).filter(|_| defaults.get(name) != vars.get(name))?;
            Some((name.clone(), value.clone()))
        };
        let varied = used.in_pinned.union(&import_vars).filter_map(varied).collect();
        self.unfilled = Unfilled::new(sources, reads, &profile, used.all, import_vars);
        self.hash = profile.hash();
        self.profile = profile;
        Ok(varied)
    }

    fn read_pins(&self, sources: &mut Sources, options: &LoadOptions) -> Result<Option<Pins>> {
        let (top, imported) = sources.locations.split_last().expect("a profile has its own file");
        // Values that have not been locked yet start from the pins of the profile's own.
        let own = match sources.locks.pins(top, &self.for_lock.entry)? {
            None => sources.locks.pins(top, &self.name)?,
            found => found,
        };
        let mut own = Pins { imports: Vec::new(), ..own.unwrap_or_default().1 };
        if options.updates_all() {
            let platforms = own.tools.into_keys().map(|platform| (platform, Default::default()));
            own = Pins { tools: platforms.collect(), ..Pins::default() };
        }
        let mut layers = Layers { own, imported: Vec::new(), options };
        for (index, location) in imported.iter().enumerate() {
            if let Location::File(..) = location
                && let Some((label, pins)) = sources.locks.pins(location, &location.name())?
            {
                let (imports, is_updated) = (sources.files[index].imports.clone(), sources.updated.contains(&index));
                layers.imported.push(Layer {
                    label: format!("{} in {label}", location.name()),
                    pins,
                    index,
                    imports,
                    is_updated,
                });
            }
        }
        Ok(Some(layers.merge(&self.profile)?).filter(|pins| *pins != Pins::default()))
    }

    /// The profile with these variables on top. It reads no file, and its pins stay as they are.
    pub fn with_vars(mut self, overrides: &Map<String, Value>) -> Result<Self> {
        if overrides.iter().all(|(name, value)| self.overrides.get(name) == Some(value)) {
            return Ok(self);
        }
        self.overrides.extend(overrides.clone());
        if let Some(unfilled) = &self.unfilled
            && let Some(refill) = unfilled.to_refill(&self.profile, overrides)?
        {
            self.assemble(&refill.sources, refill.reads, refill.import_vars)?;
            return Ok(self);
        }
        template::override_vars(&mut self.profile.vars, overrides);
        self.hash = self.profile.hash();
        Ok(self)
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

/// Reads what the profile refers to by a path from its own directory.
fn inline_files(profile: &mut Profile, reader: &mut Reader, source: &ProfileFile) -> Result<()> {
    for (target, file) in &mut profile.files {
        let target = target.to_string_lossy();
        let at = |key: &str, error| source.error_at(&["files", &target, key], error);
        if file.copied.is_some() {
            return Err(at("copied", Error::new("unknown key `copied`")));
        } else if file.private {
            return Err(at("private", Error::new("unknown key `private`")));
        }
        // Merging would hide a line that one file repeats.
        super::files::validate_lines(file.lines.as_deref().unwrap_or_default()).map_err(|error| at("lines", error))?;
        if let Some(path) = file.source.take() {
            if file.content.is_some() {
                return Err(at("source", validate::one_body()));
            }
            match reader.listing(&path).map_err(|error| at("source", error))? {
                // It is expanded after the merge, since another file may override it.
                Some(listed) => file.source = Some(listed),
                None => file.content = Some(reader.content(&path).map_err(|error| at("source", error))?),
            }
            file.private = reader.is_private(&path);
        }
        if let Some(path) = file.template.take() {
            file.template = Some(reader.text(path.as_ref()).map_err(|error| at("template", error))?);
            file.private = reader.is_private(path.as_ref());
        }
        if let Some(SecretSource::File(path)) = &mut file.secret {
            *path = reader.secret_path(path).map_err(|error| error.at(source.place(&["files", &target])))?;
        }
    }
    profile.packages.inline_files(reader, source)?;
    for (name, secret) in &mut profile.secrets {
        if let SecretSource::File(path) = secret {
            *path = reader.secret_path(path).map_err(|error| error.at(source.place(&["secrets", name])))?;
        }
    }
    Ok(())
}
