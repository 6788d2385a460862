//! The tool that a set of conda packages makes: one prefix, with `bin`, `lib` and the rest.
//!
//! No script of a package is run, neither on linking nor on activation.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;
use rattler_conda_types::package::{
    EntryPoint, FileMode, IndexJson, LinkJson, NoArchLinks, PackageFile, PathType, PathsEntry, PathsJson,
};

use super::{bytecode, channel, is_manual, launcher, npm, placeholder, solve::dependency_name};
use crate::{
    Error, Result, bail,
    error::ErrorContext,
    host::{fs, location::open_file, parallel},
    profile::{CondaPin, CondaPins},
    store::{Archive, Builder, Digest, Mirror, Provided, Recipe, Unpack, authorities, recipe::tool_name},
};

pub struct Prefix {
    name: String,
    pins: CondaPins,
}

impl Prefix {
    pub fn new(pins: &CondaPins) -> Self {
        let hashes = pins.packages.values().map(|pin| &pin.sha256).collect_vec();
        Self { name: tool_name("conda", &(pins.declared.keys().collect_vec(), hashes)), pins: pins.clone() }
    }

    /// Where a package of pure Python goes.
    fn site_packages(&self) -> Result<PathBuf> {
        let Some(python) = self.pins.python_minor() else { bail!("it needs Python, and none is pinned") };
        Ok(format!("lib/python{python}/site-packages").into())
    }
}

fn archive_of(pin: &CondaPin) -> Archive {
    Archive {
        path: pin.file.clone(),
        digest: Digest::Sha256(pin.sha256.clone()),
        size: Some(pin.size),
        unpack: if pin.file.ends_with(".conda") { Unpack::Conda } else { Unpack::CondaTar },
    }
}

impl Recipe for Prefix {
    fn name(&self) -> &str {
        &self.name
    }

    fn needs(&self) -> Vec<Arc<dyn Recipe>> {
        Vec::new()
    }

    fn archives(&self) -> Vec<Archive> {
        self.pins.packages.values().map(archive_of).collect()
    }

    fn mirror(&self, builder: &Builder) -> Result<Mirror> {
        let channel = channel::locate(&builder.env)?;
        Ok(Box::new(move |archive| Ok(channel.join(&archive.path))))
    }

    fn build(&self, builder: &Builder, staging: &Path) -> Result<Vec<Provided>> {
        let prefix = builder.store.tool(&self.name);
        let Some(prefix) = prefix.to_str() else { bail!("the store's path {prefix:?} is not UTF-8") };
        let packages = parallel::map(&Vec::from_iter(&self.pins.packages), parallel::cores(), |&(name, pin)| {
            let package = Package::read(builder.store.package(&archive_of(pin).digest), self);
            Ok((name.as_str(), package.map_err(|error| error.at(&pin.file))?))
        });
        let packages: BTreeMap<_, _> = packages.into_iter().collect::<Result<_>>()?;
        link(&packages, staging, prefix)?;
        follow_the_machine(builder, staging)?;
        npm::adapt(builder, staging, prefix)?;
        if let Ok(site_packages) = self.site_packages() {
            keep_pip_out(&staging.join(site_packages))?;
        }
        let provided = |name: &String| {
            let mut programs = programs(&packages, name, staging);
            if runs_other_programs(&packages, name) {
                programs = launcher::wrap_scripts(programs, staging, prefix)?;
            }
            Ok(Provided { package: name.clone(), programs })
        };
        self.pins.declared.keys().map(provided).collect()
    }

    fn conda_pins(&self) -> Option<&CondaPins> {
        Some(&self.pins)
    }
}

struct Package {
    dir: PathBuf,
    depends: Vec<String>,
    /// Each with its path in the prefix.
    files: Vec<(PathBuf, PathsEntry)>,
    /// The programs that a package of pure Python asks for.
    entry_points: Vec<EntryPoint>,
}

impl Package {
    fn read(dir: PathBuf, prefix: &Prefix) -> Result<Self> {
        let unreadable = || "its `info` folder is damaged";
        let index = IndexJson::from_package_directory(&dir).context(unreadable)?;
        let paths = PathsJson::from_package_directory_with_deprecated_fallback(&dir).context(unreadable)?;
        let mut entry_points = Vec::new();
        if let Ok(LinkJson { noarch: NoArchLinks::Python(python), .. }) = LinkJson::from_package_directory(&dir) {
            entry_points = python.entry_points;
        }
        let mut files = Vec::new();
        for entry in paths.paths.into_iter().filter(|entry| !is_manual(&entry.relative_path)) {
            let path = &entry.relative_path;
            require_inside(path)?;
            let target = match (path.strip_prefix("site-packages"), path.strip_prefix("python-scripts")) {
                (Ok(module), _) if index.noarch.is_python() => prefix.site_packages()?.join(module),
                (_, Ok(script)) if index.noarch.is_python() => Path::new("bin").join(script),
                _ => path.components().collect(),
            };
            files.push((target, entry));
        }
        entry_points.iter().try_for_each(|entry| require_inside(entry.command.as_ref()))?;
        Ok(Self { dir, depends: index.depends, files, entry_points })
    }

    fn programs(&self) -> impl Iterator<Item = PathBuf> {
        let files = self.files.iter().map(|(path, _)| path).filter(|path| path.parent() == Some(Path::new("bin")));
        files.cloned().chain(self.entry_points.iter().map(|entry| Path::new("bin").join(&entry.command)))
    }
}

fn require_inside(path: &Path) -> Result<()> {
    if path.as_os_str().is_empty() || !path.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(Error::new(format!("its path {path:?} leads outside the folder")));
    }
    Ok(())
}

/// Whether a package depends on one that has programs.
fn runs_other_programs(packages: &BTreeMap<&str, Package>, name: &str) -> bool {
    let dependencies = packages.get(name).into_iter().flat_map(|package| &package.depends);
    dependencies
        .filter_map(|dependency| packages.get(dependency_name(dependency)))
        .any(|package| package.programs().next().is_some())
}

/// The programs of a package. One that has none only stands for others, and gives theirs.
fn programs(packages: &BTreeMap<&str, Package>, name: &str, staging: &Path) -> Vec<PathBuf> {
    let Some(package) = packages.get(name) else { return Vec::new() };
    let is_program = |path: &PathBuf| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden && which::which(staging.join(path)).is_ok()
    };
    let own = package.programs().filter(is_program).collect_vec();
    if !own.is_empty() {
        return own;
    }
    let dependencies = package.depends.iter().filter_map(|dependency| packages.get(dependency_name(dependency)));
    dependencies.flat_map(Package::programs).filter(is_program).unique().collect()
}

/// Puts every package's files in `staging`. All directories are made first and all symlinks last, so that nothing is
/// written through a symlink. Where two packages have one path, the later by name wins.
fn link(packages: &BTreeMap<&str, Package>, staging: &Path, prefix: &str) -> Result<()> {
    let mut entries = BTreeMap::new();
    for package in packages.values() {
        entries.extend(package.files.iter().map(|(path, entry)| (path.as_os_str(), (package, entry))));
    }
    let mut dirs = BTreeSet::from(["bin".as_ref()]);
    for (path, (_, entry)) in &entries {
        for dir in Path::new(*path).ancestors().skip(usize::from(entry.path_type != PathType::Directory)) {
            if !dirs.insert(dir.as_os_str()) {
                break;
            }
        }
    }
    for dir in dirs.iter().filter(|dir| !dir.is_empty()) {
        fs::create_dir(&staging.join(dir), 0o755)?;
    }
    entries.retain(|path, _| !dirs.contains(path));
    let placed = parallel::map(&Vec::from_iter(&entries), parallel::cores(), |(path, (package, entry))| {
        let (source, target) = (package.dir.join(&entry.relative_path), staging.join(path));
        if entry.path_type == PathType::SoftLink
            && let Some(link) = fs::read_link(&source)
        {
            return Ok(Some((link, target)));
        }
        let Some(module) = bytecode::source_of(path.as_ref()) else {
            return place_file(&source, entry, &target, prefix).map(|()| None);
        };
        // A module that holds the prefix is no longer what was compiled.
        let module = entries.get(module.as_os_str()).filter(|(_, module)| module.prefix_placeholder.is_none());
        if let Some(size) = module.and_then(|(_, module)| module.size_in_bytes) {
            bytecode::copy_unchecked(&source, &target, size)?;
        }
        Ok(None)
    });
    for symlink in placed {
        if let Some((link, path)) = symlink? {
            fs::symlink(&link, &path)?;
        }
    }
    for EntryPoint { command, module, function } in packages.values().flat_map(|package| &package.entry_points) {
        let shebang = placeholder::shebang(&format!("{prefix}/bin/python"), "");
        let script = format!(
            "{shebang}\nimport sys\nimport {module}\nif __name__ == '__main__':\n    sys.exit({module}.{function}())\n"
        );
        let path = staging.join("bin").join(command);
        fs::remove(&path)?;
        fs::write_new(&path, script.as_bytes(), 0o755)?;
    }
    Ok(())
}

fn place_file(source: &Path, entry: &PathsEntry, target: &Path, prefix: &str) -> Result<()> {
    let Some(held) = &entry.prefix_placeholder else { return fs::hard_link(source, target) };
    let mode = std::os::unix::fs::MetadataExt::mode(&fs::stat(source)?) & 0o555;
    let mut bytes = Vec::with_capacity(entry.size_in_bytes.unwrap_or_default().min(1 << 30) as usize);
    fs::copy(&mut open_file(source)?, &mut bytes, source)?;
    match held.file_mode {
        FileMode::Text => bytes = placeholder::in_text(&bytes, &held.placeholder, prefix),
        FileMode::Binary => placeholder::in_binary(&mut bytes, &held.placeholder, prefix)
            .map_err(|error| error.at(entry.relative_path.display()))?,
    }
    fs::write_new(target, &bytes, mode)
}

/// conda's programs read their system-wide settings from the prefix. This makes them follow the machine's instead.
fn follow_the_machine(builder: &Builder, staging: &Path) -> Result<()> {
    let bundle = staging.join("ssl/cacert.pem");
    if fs::read_link(&staging.join("ssl")).is_none() && fs::is_file(&bundle)? {
        authorities::keep_fallback(builder, &bundle)?;
        fs::remove(&bundle)?;
        fs::symlink(Path::new("../../../authorities.pem"), &bundle)?;
    }
    if fs::exists(&staging.join("bin/git"))? && fs::read_link(&staging.join("etc")).is_none() {
        let path = staging.join("etc/gitconfig");
        let own = fs::read_text(&path)?.unwrap_or_default();
        fs::create_open_dir(&staging.join("etc"))?;
        fs::remove(&path)?;
        fs::write_new(&path, format!("{own}\n[include]\n\tpath = /etc/gitconfig\n").as_bytes(), 0o644)?;
    }
    Ok(())
}

/// pip run by root would write even into a read-only prefix. PEP 668's marker stops it.
fn keep_pip_out(site_packages: &Path) -> Result<()> {
    const MARKER: &str = "[externally-managed]\nError=This Python is in preflight's store. Use a virtual environment, or [tools.pypi].\n";
    let marker = site_packages.with_file_name("EXTERNALLY-MANAGED");
    if fs::is_dir(site_packages)? && !fs::exists(&marker)? {
        fs::write_new(&marker, MARKER.as_bytes(), 0o644)?;
    }
    Ok(())
}
