//! What a package says of itself, in its `package.json` or in its entry of npm's lockfile.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;

use crate::{Result, error::ErrorContext, host::fs};

/// Published manifests hold every shape of value, so a field of the wrong type counts as missing.
#[derive(Default, Deserialize)]
pub struct Manifest(Value);

pub struct Dependency<'a> {
    pub name: &'a str,
    /// A range, a tag, an alias, or a source other than the registry.
    pub spec: &'a str,
    pub optional: bool,
}

impl Manifest {
    pub fn read(package: &Path) -> Result<Self> {
        let Some(text) = fs::read_text(&package.join("package.json"))? else { return Ok(Self::default()) };
        serde_json::from_str(&text).context(|| "cannot understand its package.json")
    }

    pub fn text(&self, field: &str) -> Option<&str> {
        self.0[field].as_str()
    }

    pub fn flag(&self, field: &str) -> Option<bool> {
        self.0[field].as_bool()
    }

    /// The texts in an object, such as `scripts`, with their keys.
    pub fn table(&self, field: &str) -> impl Iterator<Item = (&str, &str)> + use<'_> {
        let entries = self.0[field].as_object().into_iter().flatten();
        entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
    }

    pub fn entry(&self, field: &str, key: &str) -> Option<&str> {
        self.0[field][key].as_str()
    }

    /// Where a name is in several tables, `optionalDependencies` counts first, and `peerDependencies` last.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'_>> {
        let mut all = BTreeMap::new();
        for (name, spec) in self.table("peerDependencies") {
            all.insert(name, (spec, self.0["peerDependenciesMeta"][name]["optional"] == true));
        }
        all.extend(self.table("dependencies").map(|(name, spec)| (name, (spec, false))));
        all.extend(self.table("optionalDependencies").map(|(name, spec)| (name, (spec, true))));
        all.into_iter().map(|(name, (spec, optional))| Dependency { name, spec, optional })
    }

    /// Whether its `os`, `cpu` or `libc` admits `value`. Each is a list of names, or of names after a `!`.
    pub fn admits(&self, field: &str, value: &str) -> bool {
        let names: Vec<_> = match &self.0[field] {
            Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
            other => other.as_str().into_iter().collect(),
        };
        let is_listed = names.contains(&value) || names == ["any"] || names.iter().all(|name| name.starts_with('!'));
        is_listed && !names.iter().any(|name| name.strip_prefix('!') == Some(value))
    }

    /// Each program's name, and its file's path from `package`. As in npm, neither can lead out of its directory.
    pub fn programs(&self, package: &Path) -> Result<BTreeMap<String, PathBuf>> {
        let mut named: Vec<(PathBuf, PathBuf)> = match (&self.0["bin"], self.text("name")) {
            (Value::String(file), Some(name)) => vec![(name.into(), inside(file))],
            (Value::Array(files), _) => {
                files.iter().filter_map(Value::as_str).map(|file| (file.into(), inside(file))).collect()
            }
            _ => self.table("bin").map(|(name, file)| (name.into(), inside(file))).collect(),
        };
        if let Some(dir) = self.entry("directories", "bin").map(inside)
            && named.is_empty()
            && fs::is_dir(&package.join(&dir))?
        {
            for file in fs::list(&package.join(&dir))? {
                named.push((file.clone(), dir.join(file.file_name().unwrap_or_default())));
            }
        }
        let programs =
            named.into_iter().filter_map(|(name, file)| Some((name.file_name()?.to_str()?.to_owned(), file)));
        Ok(programs.filter(|(name, _)| !name.starts_with('.')).collect())
    }
}

fn inside(path: &str) -> PathBuf {
    let mut kept = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => kept.push(name),
            Component::ParentDir => drop(kept.pop()),
            _ => {}
        }
    }
    kept
}
