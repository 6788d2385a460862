//! Finds the files that a profile is made of, by following its imports.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
    rc::Rc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Import, LOCK_FILE, Lock, Pins,
    commits::Commits,
    import::{GitImport, ImportedCommit},
    parse::ProfileFile,
    reader::{Checkout, Folder},
    template,
};
use crate::{Error, Result, bail, host::fs, text};

/// The names and texts of the profiles in `profiles/`.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

const MAX_FILES: usize = 256;
const MAX_PROFILE_BYTES: usize = 8 << 20;

/// How far loading may go for the imports from git, and which pins it obeys.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LoadOptions {
    pub offline: bool,
    pub locked: bool,
    /// The names after `lock --update`. An empty list stands for all.
    pub update: Option<Vec<String>>,
}

impl LoadOptions {
    pub const OFFLINE: Self = Self { offline: true, locked: false, update: None };

    pub(super) fn updates_all(&self) -> bool {
        self.update.as_ref().is_some_and(Vec::is_empty)
    }

    pub(super) fn updates(&self, name: &str) -> bool {
        self.update.iter().flatten().any(|updated| updated.trim_end_matches('/') == name.trim_end_matches('/'))
    }
}

/// One file as it is written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub label: String,
    pub text: String,
    pub folder: Folder,
    pub interpolate: Option<bool>,
    pub vars: Map<String, Value>,
    /// The indexes of all that it imports, directly or not.
    pub imports: BTreeSet<usize>,
}

impl Source {
    pub fn file(&self) -> ProfileFile {
        ProfileFile::new(self.label.clone(), self.text.clone())
    }
}

/// What must be known of a file before its strings can be filled.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    interpolate: Option<bool>,
    imports: Vec<Import>,
    vars: Map<String, Value>,
    run: Value,
}

#[derive(Clone)]
pub enum Location {
    BuiltIn(&'static str, &'static str),
    File(PathBuf, Option<Checkout>),
}

impl Location {
    /// A bare word is always a built-in name, so that no file in a workspace can take a built-in's place.
    pub fn find(reference: &str, folder: &Folder) -> Result<Self> {
        if is_path(reference) {
            return Self::file(reference, folder).map_err(|error| match looks_like_url(reference) {
                true => Error::new("a URL cannot stand for a profile's path")
                    .hint("import it from git: imports = [{ git = \"URL\", rev = \"main\", path = \"base.toml\" }]"),
                false => error,
            });
        }
        let found = BUILT_IN.iter().find(|(name, _)| *name == reference);
        found.map(|&(name, text)| Self::BuiltIn(name, text)).ok_or_else(|| {
            let names = text::list(BUILT_IN.iter().map(|(name, _)| name));
            Error::new(format!("there is no built-in profile `{reference}`"))
                .hint(format!("they are {names}; for a file, give a path such as ./{reference}.toml"))
        })
    }

    fn file(reference: &str, folder: &Folder) -> Result<Self> {
        let path = folder.join(Path::new(reference))?;
        match fs::metadata(&path)? {
            Some(_) => Ok(Self::File(fs::canonical(&path), folder.checkout.clone())),
            None => bail!("there is no profile at {}", folder.show(&path)),
        }
    }

    /// The built-in name or the full path.
    pub fn origin(&self) -> &Path {
        match self {
            Self::BuiltIn(name, _) => Path::new(name),
            Self::File(path, _) => path,
        }
    }

    /// The name under which a lock has its pins.
    pub fn name(&self) -> String {
        self.origin().file_stem().unwrap_or_default().display().to_string()
    }

    fn read(&self) -> Result<ProfileFile> {
        let path = match self {
            Self::BuiltIn(name, text) => return Ok(ProfileFile::new(format!("built-in {name}"), (*text).into())),
            Self::File(path, _) => path,
        };
        let folder = self.folder();
        let text = fs::read_text(path).map_err(|error| folder.reword(error))?.unwrap_or_default();
        if text.len() > MAX_PROFILE_BYTES {
            bail!("{} is larger than the limit of {} MiB", folder.show(path), MAX_PROFILE_BYTES >> 20);
        }
        // CRLF inside a multi-line string would otherwise reach the host, and the hash.
        Ok(ProfileFile::new(folder.show(path), text.replace("\r\n", "\n")))
    }

    fn folder(&self) -> Folder {
        match self {
            Self::BuiltIn(..) => Folder { dir: "/".into(), checkout: None },
            Self::File(path, checkout) => Folder { dir: fs::dir_of(path).into(), checkout: checkout.clone() },
        }
    }
}

/// Whether a profile is named by its path, and not by a built-in name.
pub fn is_path(reference: &str) -> bool {
    reference.contains(['/', '.'])
}

fn looks_like_url(reference: &str) -> bool {
    reference.contains("://") || reference.split_once(':').is_some_and(|(host, _)| host.contains('@'))
}

/// The locks that have been read, by their paths.
#[derive(Default)]
pub struct Locks(HashMap<PathBuf, Rc<Lock>>);

impl Locks {
    /// A profile's entry in the lock beside it, and that lock's name in messages. A built-in profile has a lock only when it
    /// is named on the command line: the one in the current directory.
    pub fn pins(&mut self, location: &Location, entry: &str) -> Result<Option<(String, Pins)>> {
        let folder = match location {
            Location::BuiltIn(..) => Folder::default(),
            Location::File(..) => location.folder(),
        };
        let path = folder.join(Path::new(LOCK_FILE))?;
        if !self.0.contains_key(&path) {
            self.0.insert(path.clone(), Rc::new(Lock::read(&path).map_err(|error| folder.reword(error))?));
        }
        Ok(self.0[&path].profiles.get(entry).map(|pins| (folder.show(&path), pins.clone())))
    }
}

/// A file whose imports are being followed.
struct Importer {
    location: Location,
    vars: Map<String, Value>,
    /// `lock --update` names it.
    is_updated: bool,
}

/// All the files of one profile.
pub struct Sources<'a> {
    /// Each file once, after all that it imports. `locations` is in the same order.
    pub files: Vec<Source>,
    pub locations: Vec<Location>,
    /// The indexes of the imports that `lock --update` names, and of all that they import.
    pub updated: BTreeSet<usize>,
    /// The names after `lock --update` that turned out to be imports.
    pub updated_names: BTreeSet<String>,
    /// The variables that entries of `imports` are filled from.
    pub import_vars: BTreeSet<String>,
    pub locks: Locks,
    commits: Commits<'a>,
    options: &'a LoadOptions,
    overrides: &'a Map<String, Value>,
    importers: Vec<Importer>,
    run_user: Option<String>,
}

impl<'a> Sources<'a> {
    pub fn find(top: &Location, overrides: &'a Map<String, Value>, options: &'a LoadOptions) -> Result<Self> {
        let mut disputed = BTreeSet::new();
        loop {
            let mut sources = Self {
                files: Vec::new(),
                locations: Vec::new(),
                updated: BTreeSet::new(),
                updated_names: BTreeSet::new(),
                import_vars: BTreeSet::new(),
                locks: Locks::default(),
                commits: Commits::new(options, disputed.clone()),
                options,
                overrides,
                importers: Vec::new(),
                run_user: None,
            };
            let outcome = sources.import(top, false);
            // `lock --update` settles a dispute over a commit by taking today's, which may import other files.
            if !options.updates_all() || sources.commits.disputed == disputed {
                return outcome.map(|_| sources);
            }
            disputed = sources.commits.disputed;
        }
    }

    pub fn commits(&self) -> Vec<ImportedCommit> {
        self.commits.chosen()
    }

    /// Returns the file's index.
    fn import(&mut self, location: &Location, is_updated: bool) -> Result<usize> {
        if let Some(index) = self.locations.iter().position(|known| known.origin() == location.origin()) {
            return Ok(index);
        }
        let file = location.read()?;
        let Head { interpolate, imports: entries, vars, run } = file.parse()?;
        if self.run_user.is_none() {
            let fill = |user: &str| template::fill(user, &self.vars_over(&vars)).ok();
            let user = run["user"].as_str();
            self.run_user = if interpolate == Some(true) { user.and_then(fill) } else { user.map(str::to_owned) };
        }
        let folder = location.folder();
        self.importers.push(Importer { location: location.clone(), vars: vars.clone(), is_updated });
        let mut imports = BTreeSet::new();
        for (number, mut entry) in entries.into_iter().enumerate() {
            let key = ["imports", &number.to_string()];
            if interpolate == Some(true) {
                self.fill(&mut entry).map_err(|error| file.error_at(&key, error))?;
            }
            let imported = self.locate(&entry, &folder, &|| file.place(&key));
            let imported = imported.map_err(|error| file.error_at(&key, error))?;
            let is_updated = self.is_named_for_update(&entry, &imported);
            let index = self.import(&imported, is_updated)?;
            let brought: Vec<_> = self.files[index].imports.iter().copied().chain([index]).collect();
            if is_updated {
                self.updated.extend(&brought);
            }
            imports.extend(brought);
        }
        self.importers.pop();
        self.locations.push(location.clone());
        self.files.push(Source { label: file.label, text: file.text, folder, interpolate, vars, imports });
        Ok(self.files.len() - 1)
    }

    /// The variables of an import that has not been read are unknown, so only these can choose what is imported: the ones
    /// from outside, those of the importers, and `own`.
    fn vars_over(&self, own: &Map<String, Value>) -> Map<String, Value> {
        let stronger = self.importers.iter().rev().map(|importer| &importer.vars).chain([self.overrides]);
        let mut vars = own.clone();
        stronger.for_each(|table| template::override_vars(&mut vars, table));
        vars
    }

    fn fill(&mut self, entry: &mut Import) -> Result<()> {
        let vars = self.vars_over(&Map::new());
        for string in entry.strings_mut() {
            self.import_vars.extend(template::variables(string, &vars));
            *string = template::fill(string, &vars)?;
        }
        Ok(())
    }

    fn is_named_for_update(&mut self, entry: &Import, location: &Location) -> bool {
        let is_its_name = |name: &&String| match entry {
            Import::Git(import) => import.git.trim_end_matches('/') == name.trim_end_matches('/'),
            Import::Named(written) => {
                is_path(name) && (written == *name || fs::canonical(Path::new(name)) == location.origin())
            }
        };
        let names: Vec<_> = self.options.update.iter().flatten().filter(is_its_name).cloned().collect();
        self.updated_names.extend(names.iter().cloned());
        !names.is_empty()
    }

    fn locate(&mut self, entry: &Import, folder: &Folder, place: &dyn Fn() -> String) -> Result<Location> {
        if self.files.len() + self.importers.len() >= MAX_FILES {
            bail!("a profile may import at most {MAX_FILES} files");
        }
        let (location, name) = match entry {
            Import::Named(reference) => (Location::find(reference, folder)?, reference.clone()),
            Import::Git(import) => {
                import.validate()?;
                let pin = self.pin_of(import)?;
                let root = self.commits.check_out(import, pin, self.run_user.as_deref(), place);
                let root = root.map_err(|error| error.at(format!("cannot import {}", import.label())))?;
                let top = Folder { dir: root.clone(), checkout: Some(Checkout { root, label: import.label() }) };
                let location = Location::file(import.path.as_deref().unwrap_or("preflight.toml"), &top)?;
                let name = top.show(location.origin());
                (location, name)
            }
        };
        if self.importers.iter().any(|importer| importer.location.origin() == location.origin()) {
            bail!("importing `{name}` makes a cycle");
        }
        Ok(location)
    }

    /// The commit that the outermost importer's lock pins. An import that is being updated has the first word, and with a
    /// bare `--update` the top one has none.
    fn pin_of(&mut self, import: &GitImport) -> Result<Option<String>> {
        let mut order: BTreeMap<(bool, usize), &Importer> = BTreeMap::new();
        let mut is_updated = false;
        for (depth, importer) in self.importers.iter().enumerate().skip(usize::from(self.options.updates_all())) {
            is_updated |= importer.is_updated;
            order.insert((!is_updated, depth), importer);
        }
        for Importer { location, .. } in order.into_values() {
            let pins = self.locks.pins(location, &location.name())?.unwrap_or_default().1;
            if let Some(pin) = pins.imports.into_iter().find(|pin| pin.url == import.git && pin.rev == import.rev) {
                return Ok(Some(pin.commit));
            }
        }
        Ok(None)
    }
}
